"""Gabor filtering by separable terms, on tiles that stay in cache. Mirrored taps share one multiplication."""

import math

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.borders import border_indices
from gpuseg.backends.cpu.simd import fma, line_lanes, load, splat, store
from gpuseg.backends.jit import inline, jit
from gpuseg.backends.primitives.gabor import Bank, Terms

TILE_HEIGHT = 64
TILE_WIDTH = 512
_SLACK = 32  # Whole vectors run past the end of a row.
_GRAIN = 1 << 14  # Pixels times terms that are worth a thread.


def gabor_magnitudes(
    backend: Backend,
    images: np.ndarray,
    bank: Bank,
    margin: int,
    mode: str,
    cval: float,
    level: float,
    out: np.ndarray,
) -> None:
    n_images, height, width = images.shape
    taps, radii = bank.terms.taps.astype(np.float32), bank.terms.radii
    rows, columns = (border_indices(length, int(radii.max()), mode) for length in (height, width))
    rows, columns = rows[margin : len(rows) - margin], columns[margin : len(columns) - margin]
    levels = (level * bank.gains).astype(np.float32)
    backend.map(
        lambda span: _magnitudes(
            images, rows, columns, float(cval), taps, radii, bank.planes, levels, out, *span
        ),
        backend.spans(n_images * out.shape[2], 1 + _GRAIN // (width * len(taps))),
    )


def gabor_response(
    backend: Backend, image: np.ndarray, terms: Terms, phase: float, mode: str, cval: float
) -> np.ndarray:
    height, width = image.shape
    rows, columns = (border_indices(length, int(terms.radii.max()), mode) for length in (height, width))
    out = np.empty((2, height, width), image.dtype)
    turn = math.cos(phase), math.sin(phase)
    whole = _whole_kernel(terms)
    backend.map(
        lambda span: _response(image, rows, columns, float(cval), *terms, whole, *turn, out, *span),
        backend.spans(height, 1 + _GRAIN // (width * len(terms.taps))),
    )
    return out


def _whole_kernel(terms: Terms) -> np.ndarray:
    """The lower half of the terms' sum as (rows, columns, real and imaginary), or none if they are quicker."""
    radius_y, radius_x = terms.radii[0].tolist()
    cost_of_terms = len(terms.taps) * (radius_y + 2 * radius_x)
    if len(terms.taps) == 1 or cost_of_terms < (radius_y + 1) * (2 * radius_x + 1):
        return np.empty((0, 0, 2))
    taps = terms.taps[:, :, 0] + 1j * terms.taps[:, :, 1]
    half = np.einsum("ty,tx->yx", taps[:, 0, radius_y : 2 * radius_y + 1], taps[:, 1, : 2 * radius_x + 1])
    half[0] /= 2  # The middle row is its own mirror image.
    return np.stack([half.real, half.imag], axis=-1)


@inline
def _workspace(taps: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A tile with its map of holes, the two rows of the y pass, and two sets of products."""
    stride = (TILE_WIDTH + 2 * radius + _SLACK) // 16 * 16 | 16  # Odd in cache lines, so rows share no sets.
    tile = np.empty((2, TILE_HEIGHT + 2 * radius, stride), taps.dtype)
    return tile, np.zeros((2, stride + _SLACK), taps.dtype), np.empty((2, 4, TILE_WIDTH), taps.dtype)


@jit
def _fetch(image: np.ndarray, rows: np.ndarray, columns: np.ndarray, cval: float, tile: np.ndarray) -> bool:
    """Copy pixels to ``tile[0]``. If there are holes, say so, zero them, and mark them in ``tile[1]``."""
    n_holes = 0
    for y in range(len(rows)):
        values, source = tile[0, y], image[rows[y]]
        for x in range(len(columns)):
            values[x] = source[np.uint32(columns[x])] if (rows[y] | columns[x]) >= 0 else cval
        values[len(columns) : len(columns) + _SLACK] = 0
        for x in range(len(columns)):
            n_holes += not np.isfinite(values[x])
    for y in range(len(rows) if n_holes else 0):
        for x in range(min(len(columns) + _SLACK, tile.shape[2])):
            hole = not np.isfinite(tile[0, y, x])
            tile[0, y, x], tile[1, y, x] = 0 if hole else tile[0, y, x], hole
    return n_holes > 0


@inline
def _filter_columns(
    tile: np.ndarray, start: int, count: int, taps: np.ndarray, first: int, radius: int, passed: np.ndarray
) -> None:
    """The y pass of ``count`` pixels from ``tile.flat[start]``, with the taps from ``taps.flat[first]``."""
    lanes, stride, flat = line_lanes(tile), tile.shape[2], taps.ravel()
    evens, odds = flat[first + radius :], flat[first + radius + taps.shape[3] :]
    for x in range(0, count, lanes):
        centre = load(tile, start + x, lanes)
        even, odd = centre * evens[0], centre * odds[0]
        for tap in range(1, radius + 1):
            after, before = (
                load(tile, start + x + tap * stride, lanes),
                load(tile, start + x - tap * stride, lanes),
            )
            even = fma(after + before, evens[tap], even)
            odd = fma(after - before, odds[tap], odd)
        store(passed, x, even)
        store(passed, passed.shape[1] + x, odd)


@inline
def _filter_row(
    passed: np.ndarray,
    early: int,
    count: int,
    taps: np.ndarray,
    first: int,
    radius: int,
    products: np.ndarray,
    start: int,
) -> None:
    """The x pass, to four rows from ``products.flat[start]``: even-even, even-odd, odd-even and odd-odd."""
    lanes, second, flat = line_lanes(passed), passed.shape[1], taps.ravel()
    evens, odds = flat[first + radius :], flat[first + radius + taps.shape[3] :]
    for x in range(0, count, lanes):
        at = early + x + radius
        a, b = load(passed, at, lanes), load(passed, second + at, lanes)
        even_even, even_odd, odd_even, odd_odd = a * evens[0], a * odds[0], b * evens[0], b * odds[0]
        for tap in range(1, radius + 1):
            after, before = load(passed, at + tap, lanes), load(passed, at - tap, lanes)
            even_even = fma(after + before, evens[tap], even_even)
            even_odd = fma(after - before, odds[tap], even_odd)
            after, before = load(passed, second + at + tap, lanes), load(passed, second + at - tap, lanes)
            odd_even = fma(after + before, evens[tap], odd_even)
            odd_odd = fma(after - before, odds[tap], odd_odd)
        store(products, start + x, even_even)
        store(products, start + TILE_WIDTH + x, even_odd)
        store(products, start + 2 * TILE_WIDTH + x, odd_even)
        store(products, start + 3 * TILE_WIDTH + x, odd_odd)


@jit
def _filter(
    work: tuple, holes: bool, y: int, count: int, taps: np.ndarray, radii: np.ndarray, term: int
) -> None:
    """Leave in ``products[0]`` one term's products at ``count`` pixels of the tile's row ``y``."""
    tile, passed, products = work
    radius = (tile.shape[1] - TILE_HEIGHT) // 2
    radius_y, radius_x, n_taps = radii[term, 0], radii[term, 1], taps.shape[3]
    for layer in range(1 + holes):
        start = (layer * tile.shape[1] + y + radius) * tile.shape[2] + radius - radius_x
        early = start % 16  # Starting on a cache line is worth a few pixels more.
        _filter_columns(
            tile, start - early, early + count + 2 * radius_x, taps, 4 * term * n_taps, radius_y, passed
        )
        _filter_row(
            passed, early, count, taps, (4 * term + 2) * n_taps, radius_x, products, 4 * layer * TILE_WIDTH
        )
    if holes:
        _fill_holes(tile, y, count, products)


@jit
def _filter_whole(work: tuple, holes: bool, y: int, count: int, whole: np.ndarray) -> None:
    """As :func:`_filter` for all terms at once. The real part stands as even-even, the other as even-odd."""
    tile, _, products = work
    radius, lanes, stride = (tile.shape[1] - TILE_HEIGHT) // 2, line_lanes(tile), tile.shape[2]
    for layer in range(1 + holes):
        for x in range(0, count, 2 * lanes):
            centre = (layer * tile.shape[1] + y + radius) * stride + radius + x
            real = imaginary = next_real = next_imaginary = splat(0.0, lanes)
            for row in range(len(whole)):
                taps, first = whole[row], row * stride - whole.shape[1] // 2
                for tap in range(len(taps)):
                    ahead, behind = centre + first + tap, centre - first - tap
                    after, before = load(tile, ahead, lanes), load(tile, behind, lanes)
                    real = fma(after + before, taps[tap, 0], real)
                    imaginary = fma(after - before, taps[tap, 1], imaginary)
                    after, before = load(tile, ahead + lanes, lanes), load(tile, behind + lanes, lanes)
                    next_real = fma(after + before, taps[tap, 0], next_real)
                    next_imaginary = fma(after - before, taps[tap, 1], next_imaginary)
            at = 4 * layer * TILE_WIDTH + x
            store(products, at, real)
            store(products, at + lanes, next_real)
            store(products, at + TILE_WIDTH, imaginary)
            store(products, at + TILE_WIDTH + lanes, next_imaginary)
        products[layer, 2:, :count] = 0
    if holes:
        _fill_holes(tile, y, count, products)


@inline
def _fill_holes(tile: np.ndarray, y: int, count: int, products: np.ndarray) -> None:
    """Count the holes, whose own products are in ``products[1]``, as the centre pixel's value."""
    radius = (tile.shape[1] - TILE_HEIGHT) // 2
    for x in range(count):
        centre = tile[0, y + radius, x + radius]
        for product in range(4):
            products[0, product, x] += centre * products[1, product, x]
        if tile[1, y + radius, x + radius]:
            products[0, 0, x] = products[0, 1, x] = np.nan


@jit
def _magnitudes(
    images: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    cval: float,
    taps: np.ndarray,
    radii: np.ndarray,
    planes: np.ndarray,
    levels: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    height, width = out.shape[2:]
    span = len(rows) - height
    work = _workspace(taps, span // 2)
    sums = work[2][0]
    while start < stop:
        image, top = divmod(start, height)
        n_rows = min(TILE_HEIGHT, height - top, stop - start)
        start += n_rows
        for left in range(0, width, TILE_WIDTH):
            count = min(TILE_WIDTH, width - left)
            holes = _fetch(
                images[image],
                rows[top : top + n_rows + span],
                columns[left : left + count + span],
                cval,
                work[0],
            )
            for term in range(len(taps)):
                for y in range(n_rows):
                    _filter(work, holes, y, count, taps, radii, term)
                    for side in range(1 + (planes[term, 1] >= 0)):
                        sign, level = np.float32(1 - 2 * side), levels[term]
                        result = out[planes[term, side], image, top + y, left:]
                        for x in range(count):
                            real = sums[0, x] + level - sign * sums[3, x]
                            imaginary = sums[1, x] + sign * sums[2, x]
                            result[x] = np.sqrt(real * real + imaginary * imaginary)


@jit
def _response(
    image: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    cval: float,
    taps: np.ndarray,
    radii: np.ndarray,
    whole: np.ndarray,
    cosine: float,
    sine: float,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    height, width = image.shape
    span = len(rows) - height
    work = _workspace(taps, span // 2)
    sums = work[2][0]
    real, imaginary = np.zeros(TILE_WIDTH), np.zeros(TILE_WIDTH)
    for top in range(start, stop, TILE_HEIGHT):
        n_rows = min(TILE_HEIGHT, stop - top)
        for left in range(0, width, TILE_WIDTH):
            count = min(TILE_WIDTH, width - left)
            holes = _fetch(
                image, rows[top : top + n_rows + span], columns[left : left + count + span], cval, work[0]
            )
            for y in range(n_rows):
                for term in range(1 if len(whole) else len(taps)):
                    if len(whole):
                        _filter_whole(work, holes, y, count, whole)
                    else:
                        _filter(work, holes, y, count, taps, radii, term)
                    for x in range(count):  # The passes correlate, and a convolution flips the odd taps.
                        real[x] += sums[0, x] - sums[3, x]
                        imaginary[x] -= sums[1, x] + sums[2, x]
                first, second = out[0, top + y, left:], out[1, top + y, left:]
                for x in range(count):
                    first[x] = cosine * real[x] - sine * imaginary[x]
                    second[x] = sine * real[x] + cosine * imaginary[x]
                    real[x] = imaginary[x] = 0
