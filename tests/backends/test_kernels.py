"""Every kernel file compiles for real GPUs, and every primitive has both forms."""

import importlib
import importlib.util
import inspect
import pkgutil
import re

import pytest

from gpuseg.backends import primitives
from gpuseg.backends.cuda import loader
from tests.host import require

STEMS = sorted(path.stem for path in loader.KERNEL_DIR.glob("*.cu"))


def compile_report(stem, architecture):
    require(importlib.util.find_spec("cuda"), "NVRTC needs the packages cuda-bindings and nvidia-cuda-nvrtc")
    from cuda.bindings import nvrtc

    options = [*loader.OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(loader.source(stem).encode(), f"{stem}.cu".encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("stem", STEMS)
def test_compiles_without_spills_or_local_arrays(stem, architecture):
    report = compile_report(stem, architecture)
    assert set(re.findall(r"entry function '(\w+)'", report)) == set(loader.signatures(stem))
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", report)) == {"0"}, report


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
@pytest.mark.parametrize("stem", [module.name for module in pkgutil.iter_modules(primitives.__path__)])
def test_implementations_follow_their_contracts(stem, kind):
    contracts = importlib.import_module(f"gpuseg.backends.primitives.{stem}")
    module = importlib.import_module(f"gpuseg.backends.{kind}.{stem}")
    declared = [
        function
        for function in vars(contracts).values()
        if inspect.isfunction(function) and function.__module__ == contracts.__name__
        if function.__code__.co_name == "dispatch"
    ]
    assert declared
    for contract in declared:
        implementation = getattr(module, contract.__name__)
        assert list(inspect.signature(implementation).parameters) == list(
            inspect.signature(contract).parameters
        )
