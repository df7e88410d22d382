"""Choosing a device, and what only a real GPU can show: streams, threads, tensors and memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuseg
from gpuseg.backends import DeviceError, resolve
from gpuseg.backends.cuda.driver import gpu_count
from gpuseg.backends.threads import thread_map
from tests.consensus_reference import photo

CALLS = {
    "segment": lambda image: gpuseg.segment(image, device="cuda").labels,
    "segment_many": lambda image: next(gpuseg.segment_many([image], preset="paper", device="cuda")).labels,
    "felzenszwalb": lambda image: gpuseg.felzenszwalb(image, 100, device="cuda"),
    "gabor_bank": lambda image: gpuseg.gabor_bank(image[..., 0], [0.2], [0, 1], device="cuda"),
    "canny": lambda image: gpuseg.canny(image[..., 0], device="cuda"),
    "random_walker": lambda image: gpuseg.random_walker(
        image[..., 0], image[..., 1] % 97 * (image[..., 1] % 97 < 3), device="cuda"
    ),
}


@pytest.fixture
def cupy():
    if not gpu_count():
        pytest.skip("no GPU")
    return pytest.importorskip("cupy")


def test_auto_takes_a_gpu_where_there_is_one():
    assert resolve("auto").kind == ("cuda" if gpu_count() else "cpu")


def test_a_missing_gpu_is_an_error_that_says_why():
    with pytest.raises(DeviceError, match="numbered 0 to" if gpu_count() else "not available: (CuPy|CUDA)"):
        resolve("cuda:99")


def test_nested_thread_maps_keep_order_and_raise():
    assert thread_map(lambda n: thread_map(abs, range(-n, 0), 40), range(50), 40) == [
        list(range(n, 0, -1)) for n in range(50)
    ]
    with pytest.raises(ZeroDivisionError):
        thread_map(lambda n: 1 / n, range(-20, 20), 4)


@pytest.mark.parametrize("name", CALLS)
def test_gpu_calls_follow_the_current_stream_from_many_threads(cupy, name):
    image = photo(100, 90)
    expected = CALLS[name](image)

    def on_own_stream(_):
        with cupy.cuda.Stream(non_blocking=True):
            late, given = cupy.zeros(image.shape, np.uint8), cupy.asarray(image)
            cupy.arange(20_000_000)[::-1].argsort()
            late += given
            return CALLS[name](late).get()

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(on_own_stream, range(8)):
            np.testing.assert_array_equal(found, expected)


def test_gpu_tensors_of_other_libraries_give_cupy_arrays(cupy):
    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    for device in ("auto", "cpu"):
        labels = gpuseg.segment(Tensor(cupy.asarray(photo())), device=device).labels
        np.testing.assert_array_equal(labels.get(), gpuseg.segment(photo(), device=device).labels)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_gpu_memory_is_not_held_by_results(cupy, preset):
    gc.collect()
    before = cupy.get_default_memory_pool().used_bytes()
    results = list(gpuseg.segment_many([photo()] * 200, preset=preset, device="cuda"))
    assert results[-1].confidence.shape == results[0].cut(1).shape
    assert cupy.get_default_memory_pool().used_bytes() == before


def test_gpu_memory_capped_gives_smaller_batches(cupy):
    pool, images = cupy.get_default_memory_pool(), [photo(400, 400, 0, 0, 1)] * 70
    expected = gpuseg.segment(images[0], device="cuda").labels
    pool.free_all_blocks()
    pool.set_limit(256 << 20)
    try:
        with pytest.raises(MemoryError):
            gpuseg.felzenszwalb(np.zeros((4096, 4096), np.uint8), device="cuda")
        assert all(
            np.array_equal(result.labels, expected) for result in gpuseg.segment_many(images, device="cuda")
        )
    finally:
        pool.set_limit(0)
