"""Gabor filtering by separable terms, on tiles that stay in cache. Mirrored taps share one multiplication."""

import math

import numpy as np

from gpuseg.backends.base import Backend
from gpuseg.backends.borders import border_indices
from gpuseg.backends.cpu.simd import Vector, fma, line_lanes, load, splat, store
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
    """The lower half of the terms' sum as (columns, rows, real and imaginary), or none if they are quicker."""
    radius_y, radius_x = terms.radii[0].tolist()
    cost_of_terms = len(terms.taps) * (radius_y + 2 * radius_x)
    if len(terms.taps) == 1 or cost_of_terms < (radius_y + 1) * (2 * radius_x + 1):
        return np.empty((0, 0, 2))
    taps = terms.taps[:, :, 0] + 1j * terms.taps[:, :, 1]
    half = np.einsum("ty,tx->xy", taps[:, 0, radius_y : 2 * radius_y + 1], taps[:, 1, : 2 * radius_x + 1])
    half[:, 0] /= 2  # The middle row is its own mirror image.
    return np.ascontiguousarray(np.stack([half.real, half.imag], axis=-1))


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
def _filter_whole(
    tile: np.ndarray, holes: bool, y: int, count: int, whole: np.ndarray, products: np.ndarray
) -> None:
    """As :func:`_filter` for all terms at once, and for four rows from ``y``, each with its own ``products``.

    The real part stands as even-even, the other as even-odd. Loads cost more than the arithmetic, so the four
    rows hand theirs on to each other as they go down a column of the kernel.
    """
    radius, lanes, stride = (tile.shape[1] - TILE_HEIGHT) // 2, line_lanes(tile), tile.shape[2]
    for layer in range(1 + holes):
        for x in range(0, count, lanes):
            centre = (layer * tile.shape[1] + y + radius) * stride + radius + x
            zero = splat(0.0, lanes)
            sums0 = sums1 = sums2 = sums3 = (zero, zero)
            for column in range(len(whole)):
                across = column - len(whole) // 2
                ahead, behind = centre + across, centre - across
                after0, before1 = load(tile, ahead, lanes), load(tile, behind + stride, lanes)
                after1, before2 = load(tile, ahead + stride, lanes), load(tile, behind + 2 * stride, lanes)
                after2, before3 = (
                    load(tile, ahead + 2 * stride, lanes),
                    load(tile, behind + 3 * stride, lanes),
                )
                for row in range(whole.shape[1]):
                    after3 = load(tile, ahead + (row + 3) * stride, lanes)
                    before0 = load(tile, behind - row * stride, lanes)
                    tap = whole[column, row, 0], whole[column, row, 1]
                    sums0 = _add_mirrored(sums0, after0, before0, tap)
                    sums1 = _add_mirrored(sums1, after1, before1, tap)
                    sums2 = _add_mirrored(sums2, after2, before2, tap)
                    sums3 = _add_mirrored(sums3, after3, before3, tap)
                    after0, after1, after2 = after1, after2, after3
                    before1, before2, before3 = before0, before1, before2
            for row, sums in enumerate((sums0, sums1, sums2, sums3)):
                at = (2 * row + layer) * 4 * TILE_WIDTH + x
                store(products, at, sums[0])
                store(products, at + TILE_WIDTH, sums[1])
    for row in range(4 if holes else 0):
        _fill_holes(tile, y + row, count, products[row])


@inline
def _add_mirrored(sums: tuple, after: Vector, before: Vector, tap: tuple) -> tuple:
    """Add a complex tap, and its conjugate at the opposite offset, to a real and an imaginary sum."""
    return fma(after + before, tap[0], sums[0]), fma(after - before, tap[1], sums[1])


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
    of_four_rows = np.zeros((4, *work[2].shape))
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
                        if y % 4 == 0:
                            _filter_whole(work[0], holes, y, count, whole, of_four_rows)
                        sums = of_four_rows[y % 4, 0]
                    else:
                        _filter(work, holes, y, count, taps, radii, term)
                        sums = work[2][0]
                    for x in range(count):  # The passes correlate, and a convolution flips the odd taps.
                        real[x] += sums[0, x] - sums[3, x]
                        imaginary[x] -= sums[1, x] + sums[2, x]
                first, second = out[0, top + y, left:], out[1, top + y, left:]
                for x in range(count):
                    first[x] = cosine * real[x] - sine * imaginary[x]
                    second[x] = sine * real[x] + cosine * imaginary[x]
                    real[x] = imaginary[x] = 0
