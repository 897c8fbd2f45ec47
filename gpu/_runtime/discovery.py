"""Finds the devices that work, and picks one."""

import functools
import importlib
import os
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dtypes import DTypesError, InvalidValueError
from gpu._runtime.errors import DeviceError
from gpu._runtime.protocol import Device

_CHOICE = "GPU_DTYPES_DEVICE"
_EMULATOR = "metal-emulator"


class _Kind(NamedTuple):
    module: str
    remedy: str


# Best first.
_BACKENDS = {
    "metal": _Kind(".metal", "Metal needs macOS and `pip install 'gpu-dtypes[metal]'`."),
    "opencl": _Kind(
        ".opencl",
        "OpenCL needs a driver: your GPU's, or PoCL for the CPU (`apt install pocl-opencl-icd` or "
        "`conda install -c conda-forge pocl`). It also needs `pip install 'gpu-dtypes[opencl]'`; "
        "the driver in the `[pocl]` extra is too old for the newest processors.",
    ),
    _EMULATOR: _Kind(".emulator", "The emulator needs only a C++17 compiler."),
}

# A device must be made once only, or threads would hold buffers on different copies of it.
_lock = threading.Lock()


def devices() -> tuple[Device, ...]:
    """List every device that works, best first. The Metal emulator comes last."""
    return tuple(_usable(list(_BACKENDS), []))


def device(kind: str | None = None) -> Device:
    """Give the best device of a kind: "opencl", "metal" or "metal-emulator".

    With no kind, the best of all: a GPU before a CPU, and never the emulator. Set the environment
    variable GPU_DTYPES_DEVICE to a kind or to part of a name to hide the other hardware.
    """
    if not isinstance(kind, str | None) or kind not in (None, *_BACKENDS):
        raise InvalidValueError(f"unknown device kind {kind!r}; choose from {', '.join(_BACKENDS)}")
    kinds = [kind] if kind else [name for name in _BACKENDS if name != _EMULATOR]
    reasons: list[str] = []
    for found in _usable(kinds, reasons):
        return found
    remedies = " ".join(_BACKENDS[name].remedy for name in reversed(kinds))
    raise DeviceError(f"no {kind or 'OpenCL or Metal'} device: {'; '.join(reasons)}. {remedies}")


def _usable(kinds: Sequence[str], reasons: list[str]) -> Iterator[Device]:
    """Yield the devices that work, and add to `reasons` why each of the others is passed over."""
    choice = os.environ.get(_CHOICE, "").strip()
    for kind in kinds:
        with _lock:
            found, absence = _find(kind)
        if not found:
            reasons.append(absence)
        for candidate in found:
            if kind != _EMULATOR and choice.lower() not in f"{kind} {candidate.name}".lower():
                reasons.append(f"{_CHOICE}={choice} rules out {candidate.name}")
            elif fault := _compile_fault(candidate):
                reasons.append(fault)
            else:
                yield candidate


@functools.cache
def _find(kind: str) -> tuple[Sequence[Device], str]:
    """Give a backend's devices, and what to say if there are none."""
    try:
        backend = importlib.import_module(_BACKENDS[kind].module, __package__)
        return backend.find_devices(), f"no {kind} driver reports a device"
    except (ImportError, DeviceError) as error:
        return (), f"the {kind} backend did not load ({error})"


@functools.cache
def _compile_fault(candidate: Device) -> str | None:
    """A driver can list a device and yet build nothing, as PoCL does on a CPU newer than it."""
    space = "global" if candidate.language == "opencl" else "device"
    try:  # NVIDIA's driver fails on a kernel without parameters
        candidate.compile(f"kernel void probe({space} int *x) {{}}")
    except DTypesError as error:
        return " ".join(str(error).splitlines()[:2])
    return None
