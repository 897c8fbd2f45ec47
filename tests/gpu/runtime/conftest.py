"""The tests in this folder also drive the real Metal backend, through the stand-in module."""

import pytest

from tests.gpu.helpers import KINDS, device_or_skip
from tests.gpu.runtime import metal_stand_in


@pytest.fixture(scope="session")
def stand_in(emulator):
    return metal_stand_in.load_backend(emulator).find_devices()[0]


@pytest.fixture(scope="session", params=[*KINDS, "metal-stand-in"])
def bare_device(request):
    if request.param == "metal-stand-in":
        return request.getfixturevalue("stand_in")
    return device_or_skip(request.param)
