"""The ``backend`` fixture runs one test body on the CPU, on the kernels built for the host, and on a GPU."""

import pytest
from hypothesis import HealthCheck, settings

from gpuseg.backends import DeviceError, resolve
from tests.host import host_backend

settings.register_profile(
    "gpuseg",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("gpuseg")


def _backend(name):
    if name == "cpu":
        return resolve("cpu", 2)
    if name == "gpu":
        try:
            return resolve("cuda", 2)
        except DeviceError as error:
            pytest.skip(str(error))
    return host_backend()


@pytest.fixture(params=["cpu", "host", "gpu"])
def backend(request):
    """Every backend in turn. Public functions take it as ``device=``."""
    return _backend(request.param)


@pytest.fixture(params=["host", "gpu"])
def cuda(request):
    """The CUDA backends alone, for comparisons with ``cpu``."""
    return _backend(request.param)


@pytest.fixture
def cpu():
    return _backend("cpu")
