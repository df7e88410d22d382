import numpy as np
import pytest

from gpuseg.backends.cuda import loader
from gpuseg.check import runner
from gpuseg.check.rules import CHECKS, Check, close_values, same_regions, same_values
from gpuseg.check.scene import Scene
from gpuseg.cli import main
from tests.host import host_backend

ENTRY_POINTS = {
    f"{path.stem}.{name}" for path in loader.KERNEL_DIR.glob("*.cu") for name in loader.signatures(path.stem)
}


def test_the_checks_pass_and_reach_every_kernel():
    backend = host_backend()
    scene = Scene(48)
    outcomes = [runner.run_check(check, scene, backend, repeat=False) for check in CHECKS]
    assert [str(outcome) for outcome in outcomes if outcome.failure] == []
    if missing := {outcome.missing for outcome in outcomes if outcome.missing}:
        pytest.skip(f"the checks need {missing}")
    unreached = sorted(ENTRY_POINTS - set(backend.driver.launches))
    assert unreached == [], "add a check in gpuseg/check/ that launches these"


def test_the_cpu_passes_at_the_size_that_doctor_uses(cpu):
    assert [str(outcome) for outcome in runner.run_checks(cpu, repeat=False) if outcome.failure] == []


def test_a_kernel_that_gives_a_wrong_value_is_found(monkeypatch):
    backend = host_backend()
    run = backend.driver.run

    def faulty(stem, name, grid, block, args, shared):
        run(stem, name, grid, block, args, shared)
        args[1].memory.flat[77] += 0.01

    monkeypatch.setattr(backend.driver, "run", faulty)
    (check,) = (check for check in CHECKS if check.name == "roberts")
    assert "agree with the CPU" in runner.run_check(check, Scene(32), backend).failure


def test_rules():
    labels = np.array([1, 1, 2, 2])
    assert same_values().apply([labels, labels], [labels, labels.clip(max=1)]) == 0.5
    assert same_values().apply(labels, labels[None]) == 0
    assert same_regions().apply(5 - labels, labels) == 1
    assert (
        close_values(0.1).apply(
            {"a": np.array([9.5, np.nan, np.nan, 2])}, {"a": np.array([10, np.nan, 0, 0])}
        )
        == 0.5
    )


def _raise(error):
    raise error


@pytest.mark.parametrize(
    ("call", "status", "shown"),
    [
        (lambda scene, device: 1, 0, "2 checks passed"),
        (lambda scene, device: device.threads, 1, "agree with the CPU"),
        (lambda scene, device: 2, 1, "agree with the truth"),
        (lambda scene, device: _raise(RuntimeError("illegal address")), 1, "illegal address"),
        (lambda scene, device: _raise(ModuleNotFoundError(name="xgboost")), 0, "1 could not run"),
    ],
)
def test_doctor_reports_each_outcome(monkeypatch, capsys, call, status, shown):
    tried = Check("tried", call, same_values(), lambda scene: 1, same_values())
    monkeypatch.setattr(runner, "CHECKS", [tried, tried._replace(name="later", call=lambda scene, device: 1)])
    assert main(["doctor", "--check", "--device", "cpu", "--threads", "2"]) == status
    printed = capsys.readouterr().out
    assert shown in printed and "later" in printed


def test_doctor_does_not_call_a_broken_dask_cuda_ready(tmp_path, monkeypatch, capsys):
    (tmp_path / "dask_cuda.py").write_text("raise AttributeError('no attribute parse_bytes')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert main(["doctor", "--device", "cpu"]) == 0
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "cuda:all" in line)
    assert "ready" not in line and "parse_bytes" in line
