"""Work stays on its own GPU, and no array leaves a job in the memory of the job's stream."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock
from weakref import ref

import numpy as np
import pytest

import gpuseg
from gpuseg.backends.cuda.driver import CupyDriver
from gpuseg.consensus.extremes import reduce_each
from gpuseg.execute.jobs import run_jobs
from tests.consensus_reference import photo
from tests.host import host_backend, streams, traffic


def test_the_runner_sees_both_faults():
    backend = host_backend()
    with traffic.tally() as seen:
        list(run_jobs(backend, lambda worker, n: worker.xp.zeros(n), [1, 2]))
        reduce_each(backend.xp.zeros((2, 2)), "min")
    assert {kind for kind, _ in streams.faults(seen)} == {"escapes", "strays"}


@pytest.mark.parametrize("options", [{}, {"preset": "paper"}, {"size": 20}])
def test_segmentations_of_gpu_images(options):
    backend = host_backend()
    backend.grain = backend.grain._replace(batch_images=2)
    images = [backend.to_device(photo(10, width)) for width in (12, 12, 12, 11)]
    outs = [None, backend.xp.empty((10, 12), np.int32), None, None]
    with streams.no_faults():
        results = list(gpuseg.segment_many(images, out=outs, device=backend, **options))
        answers = [results[0].confidence, results[0].boundaries, results[0].cut(1)]
    assert all(answer.shape == (10, 12) for answer in answers)


def test_live_rounds_on_a_gpu_image():
    pytest.importorskip("lightgbm")
    backend = host_backend()
    image = backend.to_device(photo(10, 12))
    scribbles = np.zeros((10, 12), np.uint8)
    scribbles[[2, 7]] = [[1], [2]]
    with streams.no_faults():
        assert gpuseg.LiveClassifier(image, device=backend).update(scribbles).shape == (10, 12)


def test_a_result_that_its_job_drops_is_kept_until_the_stream_is_done(monkeypatch):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceProperties", lambda ordinal: MagicMock())
    driver = CupyDriver(0)
    driver.xp = SimpleNamespace(cuda=MagicMock(Device=nullcontext), empty=np.empty)
    alive_at_the_wait = []
    driver.xp.cuda.Stream().synchronize = lambda: alive_at_the_wait.append(result() is not None)
    with driver.new_stream():
        result = ref(driver.hand_over(np.ones(3)))
    assert alive_at_the_wait == [True] and result() is None
