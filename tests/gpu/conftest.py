"""The devices that the suite runs on. GPU_DTYPES_DEVICE chooses among the OpenCL ones."""

import pytest

from tests.gpu.helpers import KINDS, device_or_skip, guard_bytes


@pytest.fixture(scope="session", params=KINDS)
def bare_device(request):
    """Each backend in turn, as users get it."""
    return device_or_skip(request.param)


@pytest.fixture
def device(bare_device):
    """Each backend in turn, with guard bytes round every buffer, checked when the test ends."""
    with guard_bytes(bare_device):
        yield bare_device


@pytest.fixture(scope="session")
def emulator():
    return device_or_skip("metal-emulator")


@pytest.fixture(scope="session")
def opencl():
    return device_or_skip("opencl")
