"""Which device is chosen, and what is said when there is none."""

import functools
import os
import sys
import tomllib
from types import SimpleNamespace
from unittest import mock

import pytest
from packaging.requirements import Requirement

import gpu
from dtypes import InvalidValueError
from gpu._runtime import discovery
from tests.gpu.runtime import metal_stand_in


@pytest.fixture
def install(monkeypatch):
    """Forget the machine's devices for one test, and give a way to replace a backend."""
    monkeypatch.delenv("GPU_DTYPES_DEVICE", raising=False)
    monkeypatch.setattr(discovery, "_find", functools.cache(discovery._find.__wrapped__))

    def install(kind, backend):
        monkeypatch.setitem(sys.modules, f"gpu._runtime.{kind}", backend)

    install("metal", None)
    install("opencl", None)
    return install


def backend_with(**faults):
    found = [
        mock.Mock(language="opencl", compile=mock.Mock(side_effect=fault))
        for fault in faults.values()
    ]
    for candidate, name in zip(found, faults, strict=True):
        candidate.name = name
    return SimpleNamespace(find_devices=lambda: found)


def test_devices_are_made_once_and_the_emulator_is_last(opencl, emulator):
    assert gpu.device("opencl") is opencl
    assert gpu.devices()[-1] is emulator
    assert gpu.device() is gpu.devices()[0] is not emulator
    assert (opencl.kind, opencl.language, emulator.language) == ("opencl", "opencl", "metal")


def test_an_unknown_kind_lists_the_kinds():
    with pytest.raises(InvalidValueError, match="'hip'; use metal, opencl, cuda, metal-"):
        gpu.device("hip")


def test_with_only_the_emulator_the_error_says_what_to_install(emulator, install):
    assert [found.kind for found in gpu.devices()] == ["metal-emulator"]
    with pytest.raises(gpu.DeviceError, match=r"gpu-dtypes\[opencl\].*gpu-dtypes\[metal\]"):
        gpu.device()


def test_a_device_that_cannot_compile_is_passed_over(install):
    install("opencl", backend_with(old=gpu.CompileError("unknown target CPU"), new=None))
    assert gpu.device().name == "new"
    assert "old" not in [found.name for found in gpu.devices()]


def test_when_no_device_compiles_the_error_says_why(install):
    install("opencl", backend_with(old=gpu.CompileError("unknown target CPU")))
    with pytest.raises(gpu.DeviceError, match=r"unknown target CPU.*apt install pocl-opencl-icd"):
        gpu.device("opencl")


def test_the_environment_chooses_by_name(emulator, install, monkeypatch):
    install("opencl", backend_with(Radeon=None, NVIDIA=None))
    monkeypatch.setenv("GPU_DTYPES_DEVICE", "nvidia")
    assert gpu.device().name == "NVIDIA"
    assert gpu.device("metal-emulator").kind == "metal-emulator"
    monkeypatch.setenv("GPU_DTYPES_DEVICE", "emulator")
    with pytest.raises(gpu.DeviceError, match="GPU_DTYPES_DEVICE=emulator rules out Radeon"):
        gpu.device()


def test_a_mac_picks_metal(emulator, install, monkeypatch):
    install("opencl", backend_with(cpu=None))
    install("metal", metal_stand_in.load_backend(emulator))
    assert gpu.device().kind == "metal"
    monkeypatch.setenv("GPU_DTYPES_DEVICE", "opencl")
    assert gpu.device().name == "cpu"


def test_the_emulator_says_when_there_is_no_compiler(install, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(gpu.DeviceError, match=r"no-such-compiler.*apt install g\+\+"):
        gpu.device("metal-emulator")


def test_the_emulator_is_passed_over_on_windows(install, monkeypatch):
    monkeypatch.delattr(os, "sysconf")
    assert gpu.devices() == ()
    with pytest.raises(gpu.DeviceError, match="Linux or macOS"):
        gpu.device("metal-emulator")


def test_the_emulator_is_passed_over_when_its_compiler_is_broken(install, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    assert gpu.devices() == ()


def test_the_extras_ask_for_versions_that_work(pytestconfig):
    """Older ones lack `cl.create_image`, and leak each Metal object that `new...` makes."""
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    for extra, too_old in [("opencl", "2024.2.7"), ("pocl", "2024.2.7"), ("metal", "13.0")]:
        assert too_old not in Requirement(extras[extra][0]).specifier


def test_opencl_gpus_come_before_cpus_and_empty_platforms_are_ignored(opencl, monkeypatch):
    import pyopencl as cl

    from gpu._runtime.opencl import find_devices

    def platform(name, kind):
        found = mock.Mock(type=kind, max_work_item_sizes=[1, 1, 1])
        found.name = name
        return mock.Mock(get_devices=lambda: [found])

    empty = mock.Mock(get_devices=mock.Mock(side_effect=cl.LogicError))
    platforms = [platform("cpu", cl.device_type.CPU), empty, platform("gpu", cl.device_type.GPU)]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    assert [found.name for found in find_devices()] == ["gpu", "cpu"]


def test_opencl_raises_instead_of_hanging_after_a_fork(opencl, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(gpu.DeviceError, match="forked process"):
        opencl.empty(1, "f32")
