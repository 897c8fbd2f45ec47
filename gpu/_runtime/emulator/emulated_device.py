"""The emulator as a device: its memory, its builds and its launches."""

import ctypes
import functools
import os
import platform
import struct
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu._runtime.backend import EntryPoint, EntryPoints, Handle, Limits, Size3
from gpu._runtime.build_cache import cached_build
from gpu._runtime.device_memory import Device
from gpu._runtime.emulator.translate import explain_log, launcher_name, translate
from gpu._runtime.errors import CompileError, DeviceError
from gpu._runtime.metal_source import (
    TEXTURE_LIMITS,
    Binding,
    bindings,
    declarations,
    find_compiler,
    preprocess,
    read_signature,
    run_compiler,
)

_HEADERS = Path(__file__).parent
_FLAGS = (
    "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
    "-ffp-contract=off", "-fsigned-char", "-fwrapv", "-fno-strict-aliasing",
    "-Wno-attributes", "-Werror=narrowing",  # GCC allows narrowing that Metal's clang refuses.
)  # fmt: skip
_LANGUAGE_VERSION = 300  # The last without bfloat.
_GUARD_BYTES = 256
_GUARD = 0xA5
_TEXELS = struct.Struct("P4I")  # `metal_emulator::texels`

# The scheduler and `threadgroup` variables are global to the process.
_launch_lock = threading.Lock()


def find_devices() -> list["EmulatorDevice"]:
    """List the one emulated device."""
    if not hasattr(os, "sysconf"):
        raise DeviceError("it runs on Linux or macOS")
    find_compiler()
    return [EmulatorDevice()]


class _GuardedMemory:
    """Aligned host memory between two runs of guard bytes."""

    def __init__(self, nbytes: int, data: NDArray[np.uint8] | None) -> None:
        block = np.zeros(nbytes + 3 * _GUARD_BYTES, np.uint8)
        start = _GUARD_BYTES + -block.ctypes.data % _GUARD_BYTES
        end = start + nbytes
        self.bytes = block[start:end]
        self.address: int = self.bytes.ctypes.data
        self._guards = (block[start - _GUARD_BYTES : start], block[end : end + _GUARD_BYTES])
        self.restore_guards()
        if data is not None:
            self.bytes[:] = data

    def restore_guards(self) -> bool:
        """Restore the guard bytes, and say whether any had changed."""
        changed = any((guard != _GUARD).any() for guard in self._guards)
        for guard in self._guards:
            guard.fill(_GUARD)
        return changed


class _TextureMemory(_GuardedMemory):
    """A description of texels, which is what a kernel gets, and the texels themselves."""

    def __init__(self, texels: NDArray[Any]) -> None:
        self.texels = _GuardedMemory(texels.nbytes, texels.reshape(-1).view(np.uint8))
        slices, height, width, _ = (1, *texels.shape)[-4:]
        record = _TEXELS.pack(self.texels.address, width, height, slices, texels.itemsize)
        super().__init__(len(record), np.frombuffer(record, np.uint8))


class EmulatorDevice(Device):
    """A Metal device on the host, with the limits of an Apple GPU."""

    kind = "metal-emulator"
    language = "metal"

    def __init__(self) -> None:
        limits = Limits(
            allocation_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2,
            group_size=1024,
            group_shape=(1024, 1024, 1024),
            local_memory_bytes=32768,
            **TEXTURE_LIMITS,
        )
        super().__init__("Metal emulator", limits)

    def _allocate(self, nbytes: int, data: NDArray[np.uint8] | None) -> Handle:
        return _GuardedMemory(nbytes, data)

    def _read(self, handle: Handle, out: NDArray[np.uint8]) -> None:
        out[:] = handle.bytes[: out.size]

    def _allocate_texels(self, texels: NDArray[Any]) -> Handle:
        return _TextureMemory(texels)

    def _read_texels(self, handle: Handle, out: NDArray[Any]) -> None:
        self._read(handle.texels, out.reshape(-1).view(np.uint8))

    def _build(self, source: str) -> EntryPoints:
        preprocessed = preprocess(source, _LANGUAGE_VERSION)
        kernels = declarations(preprocessed)
        signatures = {name: read_signature(name, kernels[name].parameter_list) for name in kernels}
        program = translate(
            preprocessed, {kernels[name].function: signatures[name] for name in kernels}
        )
        try:
            library = _load(program)
        except CompileError as error:
            raise CompileError(explain_log(str(error))) from None
        has_barriers = "threadgroup_barrier" in preprocessed

        def entry_point(name: str) -> EntryPoint:
            parameters = bindings(signatures[name])
            launcher = library[launcher_name(kernels[name].function)]
            run = functools.partial(_run, name, launcher, parameters, has_barriers)
            return EntryPoint(parameters, self.limits.group_size, 0, run)

        return {name: functools.partial(entry_point, name) for name in signatures}


def _load(source: str) -> ctypes.CDLL:
    """Build C++ into a shared library, and load a copy with variables of its own."""
    with tempfile.TemporaryDirectory(prefix="metal-emulator-") as folder:
        path = Path(folder, "program.so")

        def build() -> bytes:
            run_compiler([*_FLAGS, f"-I{_HEADERS}", "-o", str(path)], source)
            return path.read_bytes()

        path.write_bytes(cached_build([*_toolchain(*find_compiler()), source], build))
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            raise CompileError(f"the Metal emulator cannot load the program: {error}") from None


@functools.cache
def _toolchain(*compiler: str) -> list[str]:
    """All that decides a build, apart from its source."""
    version = run_compiler(["--version"], "")
    files = sorted(path for path in _HEADERS.iterdir() if path.is_file())
    headers = [path.read_text("utf-8") for path in files if path.suffix != ".py"]
    return [platform.machine(), *compiler, version, *_FLAGS, *headers]


@functools.cache
def _scheduler() -> Any:
    run_grid = _load('#include "scheduler.inc"').run_grid
    run_grid.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_bool]
    run_grid.restype = ctypes.c_char_p
    return run_grid


def _run(
    name: str,
    launcher: Any,
    parameters: Sequence[Binding],
    has_barriers: bool,
    arguments: Sequence[Handle | bytes],
    grid: Size3,
    group: Size3,
) -> float:
    memories = [
        _GuardedMemory(len(item), np.frombuffer(item, np.uint8))
        if isinstance(item, bytes)
        else item
        for item in arguments
    ]
    addresses = (ctypes.c_void_p * len(memories))(*(memory.address for memory in memories))
    size3 = ctypes.c_uint * 3
    with _launch_lock:
        run_grid = _scheduler()
        start = time.perf_counter()
        failure = run_grid(launcher, addresses, size3(*grid), size3(*group), has_barriers)
        seconds = time.perf_counter() - start
        overrun = [
            parameter.name
            for parameter, memory in zip(parameters, memories, strict=True)
            if memory.restore_guards()
        ]
    if failure:
        raise DeviceError(f"kernel {name} was stopped: {failure.decode()}")
    if overrun:
        raise DeviceError(f"kernel {name} wrote outside the buffer {', '.join(overrun)}")
    return seconds
