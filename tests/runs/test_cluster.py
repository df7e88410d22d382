import os
import signal
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile

import gpuseg
from gpuseg.backends import resolve
from gpuseg.runs import Progress, cluster, workers
from tests.runs.fakes import (
    LETHAL,
    REFUSED,
    Bands,
    Signing,
    contents,
    expected,
    picture,
    pictures,
    record_lines,
    run_bands,
    totals,
)

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")


class Saboteur(Progress):
    """Notes where the cluster listens, and kills one of its workers midway."""

    def start(self, summary):
        self.summary = summary
        self.addresses = None

    def finish(self, outcome):
        if self.summary.n_done >= 10 and self.addresses is None:
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            listening = {
                p: [c.laddr.ip for c in p.net_connections() if c.status == "LISTEN"] for p in processes
            }
            self.addresses = {address for addresses in listening.values() for address in addresses}
            os.kill(next(p.pid for p in processes[1:] if listening[p]), signal.SIGKILL)


def test_workers_survive_a_kill_and_a_lethal_input_and_equal_one_process(tmp_path):
    pictures(tmp_path / "in", 60)
    picture(tmp_path / "in" / "020-refused.png", first=REFUSED)
    run_bands(tmp_path / "in", tmp_path / "alone", save="overlay")
    picture(tmp_path / "in" / "040-lethal.png", first=LETHAL)
    saboteur = Saboteur()
    summary = run_bands(
        tmp_path / "in", tmp_path / "out", Bands(pause=0.005), save="overlay", workers=2, progress=saboteur
    )
    assert saboteur.addresses == {"127.0.0.1"}
    assert totals(summary) == (60, 0, 2)
    assert [os.path.basename(outcome.input) for outcome in summary.failures] == [
        "020-refused.png",
        "040-lethal.png",
    ]
    assert "kills its worker" in summary.failures[1].error
    assert contents(tmp_path / "out") == contents(tmp_path / "alone")
    assert len(record_lines(summary.record)) == 62


def test_an_existing_scheduler_is_joined_and_its_version_checked(tmp_path, monkeypatch):
    pictures(tmp_path / "in", 8)
    run_bands(tmp_path / "in", tmp_path / "alone")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as joined:
        options = {"scheduler": joined.scheduler_address, "threads": None}
        summary = run_bands(tmp_path / "in", tmp_path / "out", **options)
        monkeypatch.setattr(gpuseg, "__version__", "99.0")
        with pytest.raises(ValueError, match="another version of gpuseg"):
            run_bands(tmp_path / "in", tmp_path / "out", **options)
    assert (summary.device, summary.n_done) == ("1 x cpu (1 thread)", 8)
    assert contents(tmp_path / "out") == contents(tmp_path / "alone")


def test_every_gpu_means_one_dask_cuda_worker_each(tmp_path, monkeypatch):
    def start(**options):
        raise LookupError(options)

    picture(tmp_path / "a.png")
    monkeypatch.setattr(workers, "resolve", lambda device, threads: resolve("cpu", threads))
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=start))
    monkeypatch.setattr(workers, "gpu_count", lambda: 4)
    with pytest.raises(LookupError) as asked:
        run_bands(tmp_path, tmp_path / "out", device="cuda:all")
    assert {"n_workers": 4, "host": "127.0.0.1"}.items() <= asked.value.args[0].items()

    monkeypatch.setitem(sys.modules, "dask_cuda", None)
    with pytest.raises(ValueError, match="extra 'cluster'"):
        run_bands(tmp_path, tmp_path / "out", device="cuda:all")
    monkeypatch.setattr(workers, "gpu_count", lambda: 1)
    assert run_bands(tmp_path, tmp_path / "out", device="cuda:all").n_done == 1


def test_the_boxes_of_a_huge_image_are_shared_and_the_environment_is_left_alone(tmp_path, monkeypatch):
    for name in cluster._VARIABLES:
        monkeypatch.delenv(name, raising=False)
    image = np.zeros((6000, 6000), np.uint8)
    image[::7, ::5] = 200
    tifffile.imwrite(tmp_path / "huge.tif", image, tile=(512, 512))
    before = dict(os.environ)
    summary = run_bands(tmp_path / "huge.tif", tmp_path / "out", Signing(), save="confidence", workers=2)
    assert dict(os.environ) == before and totals(summary) == (1, 0, 0)
    np.testing.assert_array_equal(gpuseg.read_labels(tmp_path / "out/huge.tif"), expected(image))
    signatures = set(np.unique(tifffile.imread(tmp_path / "out/confidence/huge.tif")[::512, ::512]))
    assert len(signatures) == 2 and os.getpid() not in signatures


def test_workers_on_one_gpu_share_its_memory(cuda, monkeypatch):
    monkeypatch.setattr(cuda, "memory", 8 << 30)
    for module in (workers, cluster):
        monkeypatch.setattr(module, "resolve", lambda *_: cuda)
    team = workers.Workers(Bands(), "cuda", None, 4, None, ExitStack())
    assert team._settings.backend().free_bytes() == 2 << 30
