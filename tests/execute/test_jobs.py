import threading
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter

from gpuseg.backends import resolve
from gpuseg.core.box import Box
from gpuseg.execute.batches import Demand, run_batches, sort_into_batches
from gpuseg.execute.jobs import run_jobs
from gpuseg.execute.tiles import Halo, run_tiles

threads = st.integers(1, 4)


def square(side):
    return Demand(side % 2, (side, side), 1, side * side)


@given(st.lists(st.integers(1, 300)), threads, st.integers(1, 9))
def test_batches_are_halved_until_they_fit_and_results_keep_their_order(sides, threads, window):
    def work(backend, batch):
        assert len({side % 2 for side in batch}) == 1
        if sum(batch) > 300:
            raise MemoryError
        return [-side for side in batch]

    results = run_batches(resolve("cpu", threads), work, sides, square, window_images=window)
    assert list(results) == [-side for side in sides]


@given(threads, st.integers(0, 9), st.integers(1, 4))
def test_results_come_before_the_error_of_their_source(threads, n_good, window):
    def items():
        yield from range(1, n_good + 1)
        raise KeyError

    found = []
    with pytest.raises(KeyError):
        for result in run_batches(
            resolve("cpu", threads), lambda _, b: b, items(), square, window_images=window
        ):
            found.append(result)
    assert found == list(range(1, n_good + 1))


def test_one_image_that_does_not_fit_is_a_memory_error(cpu):
    def work(backend, batch):
        raise MemoryError

    with pytest.raises(MemoryError):
        list(run_batches(cpu, work, [5, 5, 5], square, window_images=2))


def test_a_job_that_did_not_fit_frees_its_arrays_before_it_is_tried_alone(cpu):
    def count_held(backend, job):
        if threading.current_thread() is caller:
            return sum(array() is not None for array in made)
        work = np.empty(1)
        made.append(weakref.ref(work))
        raise MemoryError

    caller = threading.current_thread()
    made = []
    assert [held for _, held in run_jobs(cpu, count_held, range(3))] == [0, 0, 0]


@pytest.mark.parametrize(("load", "expected"), [(0, 1), (0.5, 2), (1, 4)])
def test_jobs_share_the_threads_and_the_memory(load, expected):
    backend = resolve("cpu", 4)
    shares = run_jobs(backend, lambda own, _: (own.threads, own.free_bytes()), range(3), load=lambda _: load)
    assert {share for _, share in shares} == {(expected, backend.free_bytes() // 4)}


def test_portrait_and_landscape_images_are_not_padded_to_a_square():
    demands = [Demand(None, shape, 1, 1) for shape in [(160, 240), (240, 160)] * 20]
    assert list(sort_into_batches(demands, 1 << 30)) == [list(range(0, 40, 2)), list(range(1, 40, 2))]


@given(st.lists(st.tuples(st.integers(1, 400), st.integers(1, 400)), min_size=1), st.integers(1, 10**6))
def test_batches_hold_every_image_once_within_the_budget(shapes, budget):
    batches = list(sort_into_batches([Demand(None, shape, 2, 1) for shape in shapes], budget))
    assert sorted(position for batch in batches for position in batch) == list(range(len(shapes)))
    for batch in batches:
        padded = np.max([shapes[position] for position in batch], axis=0).prod()
        assert len(batch) == 1 or 2 * padded * len(batch) <= budget


@pytest.mark.parametrize("shape", [(150, 170), (40, 50, 90)])
def test_tiles_with_halos_give_the_result_of_the_whole_even_when_halved(cpu, shape):
    image = np.random.default_rng(0).random(shape)

    def work(backend, tile):
        if max(tile.core.shape) > 40:
            raise MemoryError
        return maximum_filter(image[tile.window.slices], 5)[tile.inner.slices]

    bounds = Box.whole(shape)
    out = np.zeros(shape)
    for tile, values in run_tiles(cpu, work, bounds.grid(100), Halo(bounds, 2)):
        out[tile.core.slices] += values
    np.testing.assert_array_equal(out, maximum_filter(image, 5))
    with pytest.raises(MemoryError):
        list(run_tiles(cpu, work, bounds.grid(100), Halo(bounds, 2), divisible=False))
