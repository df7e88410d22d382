"""Training in someone else's process."""

import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpuseg import PixelClassifier
from gpuseg.backends.grain import GPU_GRAIN
from gpuseg.classifier import base_learners, guest, placement, training
from tests.classifier.scenes import DATA, scene

IMAGE, MASK = scene(0, (36, 44))


def fit(threads, device="cpu"):
    return PixelClassifier(device=device, threads=threads).fit(IMAGE, MASK)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fit_works_in_a_child_that_was_forked_after_a_fit(learners):
    code = (
        "import os, signal; from tests.classifier.test_guest import fit\n"
        "fit(8)\n"
        "if os.fork(): raise SystemExit(os.wait()[1] != 0)\n"
        "signal.alarm(120); fit(8)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=DATA.parents[2])


def test_overlapping_fits_leave_the_host_as_it_was(quick, capfd):
    fit(1)
    environment = dict(os.environ)
    with threadpool_limits(3), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        reports = [model.report_ for model in [*pool.map(fit, (1, 8, 2)), fit(8)]]
        assert threadpool_info() == before
    assert all(report == reports[0] for report in reports)
    assert dict(os.environ) == environment and not capfd.readouterr().err


def test_an_interrupt_stops_the_learners(quick, monkeypatch):
    started = threading.Event()
    ends = []

    def endless(*arguments):
        *_, check = arguments
        started.set()
        with pytest.raises(CancelledError):
            while True:
                check()
        ends.append(threading.current_thread())
        raise CancelledError

    def interrupted(*_):
        started.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(base_learners, "fit_lightgbm", endless)
    monkeypatch.setattr(guest, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(1)
    assert len(ends) == 1 and not ends[0].is_alive()


def test_a_shared_limit_is_lifted_by_its_last_user_and_never_raised_for_one():
    limits = []

    @contextlib.contextmanager
    def apply(threads):
        limits.append(threads)
        yield
        limits.append(None)

    shared = guest.SharedLimit(apply)
    stop = guest.Stop()
    first, second = shared.at_most(4, stop), shared.at_most(8, stop)
    assert (first.__enter__(), second.__enter__()) == (4, 4)
    first.__exit__(None, None, None)
    stop.set()
    with pytest.raises(CancelledError), shared.at_most(2, stop):
        pass
    assert limits == [4]
    second.__exit__(None, None, None)
    assert limits == [4, None]


@pytest.mark.parametrize(("where", "threads", "expected"), [("cpu", 1, 1), ("cpu", 8, 2), ("cuda:1", 8, 8)])
def test_lightgbm_gets_its_share_of_the_threads(quick, monkeypatch, where, threads, expected):
    granted = set()

    def watched(features, labels, n_classes, settings, *_, real=base_learners.fit_lightgbm):
        granted.add(settings["num_threads"])
        return real(features, labels, n_classes, settings | {"num_threads": 1}, "cpu")

    monkeypatch.setattr(base_learners, "fit_lightgbm", watched)
    monkeypatch.setattr(training, "place", lambda *_: placement.Placement(lightgbm=where))
    fit(threads)
    assert granted == {expected}


def test_lightgbm_takes_the_chosen_gpu_and_only_for_large_tables(monkeypatch):
    logs = {
        "opencl:0:1": "Using GPU Device: pthread, Vendor: GenuineIntel",
        "opencl:1:1": "Using requested OpenCL platform 1 device 1\nUsing GPU Device: H100, Vendor: NVIDIA",
    }
    monkeypatch.setattr(placement, "_lightgbm_log", logs.get)
    monkeypatch.setattr(placement, "_place_lightgbm", placement._place_lightgbm.__wrapped__)
    monkeypatch.setattr(placement, "_place_xgboost", str)
    monkeypatch.setattr(placement, "cuml_problem", lambda backend: "absent")
    gpu = SimpleNamespace(grain=GPU_GRAIN, name="cuda:1", threads=2, active=contextlib.nullcontext)
    assert placement.place(gpu, 5000 * 77).lightgbm == "cpu"
    options = placement.lightgbm_options(placement.place(gpu, 120_000 * 119).lightgbm)
    assert (options["gpu_platform_id"], options["gpu_device_id"]) == (1, 1)
