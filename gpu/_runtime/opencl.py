"""The OpenCL backend, on pyopencl."""

import functools
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from gpu._runtime.backend import (
    EntryPoint,
    EntryPoints,
    Handle,
    Limits,
    Parameter,
    ParameterKind,
    Size3,
)
from gpu._runtime.device_memory import Device
from gpu._runtime.errors import CompileError, DeviceError

_IMAGE_KINDS: dict[str, ParameterKind] = {"image2d_t": "image", "image2d_array_t": "texture"}
_CHANNEL_TYPES = {4: cl.channel_type.FLOAT, 2: cl.channel_type.HALF_FLOAT}


def find_devices() -> list["OpenCLDevice"]:
    """List the devices of every platform, GPUs first."""
    found: list[cl.Device] = []
    with suppress(cl.Error):  # The loader reports "no driver" as an error.
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # A driver whose hardware is absent must not hide the others.
                found += platform.get_devices()
    found.sort(key=lambda device: not device.type & cl.device_type.GPU)
    return [OpenCLDevice(device) for device in found]


class OpenCLDevice(Device):
    """One OpenCL device, with a context and a queue of its own."""

    kind = "opencl"
    language = "opencl"

    def __init__(self, device: cl.Device) -> None:
        x, y, z, *_ = device.max_work_item_sizes
        images = bool(device.image_support)
        limits = Limits(
            allocation_bytes=device.max_mem_alloc_size,
            group_size=device.max_work_group_size,
            group_shape=(x, y, z),
            local_memory_bytes=device.local_mem_size,
            image_width=device.image2d_max_width if images else 0,
            image_height=device.image2d_max_height if images else 0,
            texture_slices=device.image_max_array_size if images else 0,
        )
        super().__init__(device.name.strip(), limits)
        self._device = device
        self._process = os.getpid()
        self._lock = threading.Lock()

    @functools.cached_property
    def _queue(self) -> cl.CommandQueue:
        """Made on first use: a context takes memory on a GPU that may never be chosen."""
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(cl.Context([self._device]), properties=profiling)

    @contextmanager
    def _driver(self, action: str) -> Iterator[cl.CommandQueue]:
        """Take turns at the driver (a kernel's arguments are shared state) and name its errors."""
        if os.getpid() != self._process:
            raise DeviceError(
                f"{self.name} cannot {action} in a forked process, where OpenCL drivers hang; "
                "start processes with multiprocessing's 'spawn' method"
            )
        with self._lock:
            try:
                yield self._queue
            except cl.Error as error:
                raise DeviceError(f"{self.name} failed to {action}: {error}") from error

    def _allocate(self, nbytes: int, data: NDArray[np.uint8] | None) -> Handle:
        with self._driver(f"allocate {nbytes:,} bytes") as queue:
            buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, nbytes)
            if data is None:
                cl.enqueue_fill_buffer(queue, buffer, np.zeros(1, np.uint8), 0, nbytes).wait()
            else:
                cl.enqueue_copy(queue, buffer, data)
            return buffer

    def _read(self, handle: Handle, out: NDArray[np.uint8]) -> None:
        with self._driver("read a buffer") as queue:
            cl.enqueue_copy(queue, out, handle)

    def _allocate_texels(self, texels: NDArray[Any]) -> Handle:
        image_format = cl.ImageFormat(cl.channel_order.RGBA, _CHANNEL_TYPES[texels.itemsize])
        extent = texels.shape[-2::-1]
        with self._driver("allocate an image") as queue:
            image = cl.create_image(
                queue.context,
                cl.mem_flags.READ_WRITE,
                image_format,
                shape=extent,
                is_array=len(extent) == 3,
            )
            cl.enqueue_copy(queue, image, texels, origin=(0, 0, 0), region=extent)
            return image

    def _read_texels(self, handle: Handle, out: NDArray[Any]) -> None:
        with self._driver("read an image") as queue:
            cl.enqueue_copy(queue, out, handle, origin=(0, 0, 0), region=out.shape[-2::-1])

    def _build(self, source: str) -> EntryPoints:
        options = ["-cl-kernel-arg-info", "-w"]
        if self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with self._driver("compile") as queue, warnings.catch_warnings():
            # Some drivers write to the log of every build, which pyopencl turns into a warning.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = cl.Program(queue.context, source + "\n")
            try:
                # A binary from pyopencl's own cache would have lost its parameter types.
                program.build(options, cache_dir=False)  # type: ignore[arg-type]
            except cl.Error as error:
                raise CompileError(f"{self.name} cannot compile:\n{_log(error)}") from None
            names = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
        return {name: functools.partial(self._entry_point, program, name) for name in names if name}

    def _entry_point(self, program: cl.Program, name: str) -> EntryPoint:
        info = cl.kernel_work_group_info
        with self._driver(f"load kernel {name}"):
            kernel = cl.Kernel(program, name)
            x, y, z = kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, self._device)
            return EntryPoint(
                parameters=[_parameter(kernel, index) for index in range(kernel.num_args)],
                max_group_size=kernel.get_work_group_info(info.WORK_GROUP_SIZE, self._device),
                local_memory_bytes=kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self._device),
                run=functools.partial(self._run, kernel),
                required_group=(x, y, z) if x else None,
            )

    def _run(
        self, kernel: cl.Kernel, arguments: Sequence[Handle | bytes], grid: Size3, group: Size3
    ) -> float:
        with self._driver(f"run kernel {kernel.function_name}") as queue:
            for index, argument in enumerate(arguments):
                kernel.set_arg(index, argument)
            event = cl.enqueue_nd_range_kernel(queue, kernel, grid, group)
            event.wait()
            return (event.profile.end - event.profile.start) * 1e-9


def _parameter(kernel: cl.Kernel, index: int) -> Parameter:
    name = str(kernel.get_arg_info(index, cl.kernel_arg_info.NAME))
    type_name = str(kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)).strip("\0 ")
    space = kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)
    where = f"parameter {name} of kernel {kernel.function_name}"
    if type_name in _IMAGE_KINDS:
        return Parameter(name, _IMAGE_KINDS[type_name], type_name)
    if space == cl.kernel_arg_address_qualifier.LOCAL:
        raise CompileError(f"{where} is a local pointer; declare the array inside the kernel")
    if type_name in ("sampler_t", "image3d_t") or type_name.startswith("image1d"):
        raise CompileError(
            f"{where} is a {type_name}; a launch passes buffers, values, image2d_t and "
            "image2d_array_t, and a sampler can be a constant in the source"
        )
    by_value = space == cl.kernel_arg_address_qualifier.PRIVATE
    return Parameter(name, "value" if by_value else "buffer", type_name.rstrip("* "))


def _log(error: Exception) -> str:
    """Cut the compiler's log out of pyopencl's message, which wraps it in boilerplate."""
    message = str(error)
    return message.partition(">:\n")[2].partition("\n(options:")[0].strip() or message
