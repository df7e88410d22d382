"""The RBF sum as two small matrix products per strip of pixels, with the exponential between them."""

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.cpu.simd import Vector, fma, load, splat, store, view, where
from gpuseg.backends.forest import check_operands
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.svm import Expansion, RbfMachine, panels

LANES = 16
PANEL = 6  # Six sums of 16 lanes, their operand and a factor just fit the registers of AVX2.
STRIPS = 16  # Strips that are fetched together, so that each feature is read in long runs.
_FLOOR = -80.0  # Smaller powers of two add nothing, and would lead to slow subnormal numbers.
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest whole number in the low bits of a float32.
_POWER_SERIES = tuple(
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial).coef
)


def prepare_rbf(backend: Backend, machine: RbfMachine) -> Expansion:
    expansion = machine.expand(PANEL, PANEL)
    return expansion._replace(
        slopes=panels(expansion.slopes, PANEL), weights=panels(expansion.weights, PANEL)
    )


def rbf_scores(backend: Backend, prepared: Expansion, features: np.ndarray, out: np.ndarray) -> None:
    check_operands(prepared.features, len(prepared.bias), features, out)
    spans = backend.spans(features.shape[1], 4 * STRIPS * LANES)
    backend.map(lambda span: _scores(*prepared, features, out, *span), spans)


@inline
def _multiply(matrix: np.ndarray, rows: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """``out = matrix.T @ rows + offsets[:, None]``, of a matrix in panels."""
    for panel in range(len(matrix)):
        a = b = c = d = e = f = splat(np.float32(0), LANES)
        for row in range(matrix.shape[1]):
            value = load(rows, row * LANES, LANES)
            a = fma(value, matrix[panel, row, 0], a)
            b = fma(value, matrix[panel, row, 1], b)
            c = fma(value, matrix[panel, row, 2], c)
            d = fma(value, matrix[panel, row, 3], d)
            e = fma(value, matrix[panel, row, 4], e)
            f = fma(value, matrix[panel, row, 5], f)
        first = panel * PANEL
        store(out, first * LANES, a + offsets[first])
        store(out, (first + 1) * LANES, b + offsets[first + 1])
        store(out, (first + 2) * LANES, c + offsets[first + 2])
        store(out, (first + 3) * LANES, d + offsets[first + 3])
        store(out, (first + 4) * LANES, e + offsets[first + 4])
        store(out, (first + 5) * LANES, f + offsets[first + 5])


@inline
def _exp2(exponent: Vector) -> Vector:
    """Of exponents that are at most 0 but for rounding; NaN, from an overflow, counts as very negative."""
    exponent = where(exponent > _FLOOR, exponent, _FLOOR)
    exponent = where(exponent > 0, 0, exponent)
    whole = exponent + _ROUNDER
    rest = exponent - (whole - _ROUNDER)
    c0, c1, c2, c3, c4, c5 = _POWER_SERIES
    power = fma(fma(fma(fma(fma(rest, c5, c4), rest, c3), rest, c2), rest, c1), rest, c0)
    return view(view(power, np.int32) + (view(whole, np.int32) << 23), np.float32)


@jit
def _scores(
    read: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    features: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    values = np.zeros(STRIPS * LANES, np.float32)
    strips = np.empty((STRIPS, len(read), LANES), np.float32)
    kernels = np.empty((len(intercepts), LANES), np.float32)
    offsets = np.zeros(len(weights) * PANEL, np.float32)
    sums = np.empty((len(offsets), LANES), np.float32)
    for first in range(start, stop, STRIPS * LANES):
        count = min(STRIPS * LANES, stop - first)
        for row in range(len(read)):
            source = features[read[row], first:]
            for pixel in range(count):
                values[pixel] = (source[pixel] - center[row]) * scale[row]
            for strip in range(STRIPS):
                store(strips, (strip * len(read) + row) * LANES, load(values, strip * LANES, LANES))
        for done in range(0, count, LANES):
            rows = strips[done // LANES]
            norm = splat(np.float32(0), LANES)
            for row in range(len(read)):
                value = load(rows, row * LANES, LANES)
                norm = fma(value, value, norm)
            _multiply(slopes, rows, intercepts, kernels)
            for vector in range(len(kernels)):
                store(kernels, vector * LANES, _exp2(load(kernels, vector * LANES, LANES) - norm))
            _multiply(weights, kernels, offsets, sums)
            for output in range(len(bias)):
                for lane in range(min(LANES, count - done)):
                    out[output, first + done + lane] = sums[output, lane] + bias[output]
