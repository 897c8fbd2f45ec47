"""The Metal backend for macOS, on PyObjC."""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import Metal
import numpy as np
import objc
from numpy.typing import NDArray

from gpu._runtime.backend import EntryPoint, EntryPoints, Handle, Limits, Size3
from gpu._runtime.device_memory import Device
from gpu._runtime.errors import CompileError, DeviceError
from gpu._runtime.metal_source import (
    TEXTURE_LIMITS,
    Binding,
    bindings,
    declarations,
    find_compiler,
    preprocess,
    read_signature,
)

# These lie inside Apple's compiler, which has found them by the time that signatures are read.
_SYSTEM_INCLUDE = re.compile(r"^[ \t]*#[ \t]*(?:include|import)[ \t]*<\w.*?>", re.M)
_PIXEL_FORMATS = {4: Metal.MTLPixelFormatRGBA32Float, 2: Metal.MTLPixelFormatRGBA16Float}


def find_devices() -> list["MetalDevice"]:
    """List the system's default GPU, if it has one."""
    device = Metal.MTLCreateSystemDefaultDevice()
    if device is None:
        return []
    find_compiler()  # Its preprocessor reads the kernels' signatures.
    return [MetalDevice(device)]


class MetalDevice(Device):
    """One Metal device. Buffers are in shared memory; textures are private to the GPU."""

    kind = "metal"
    language = "metal"

    def __init__(self, device: Any) -> None:
        with objc.autorelease_pool():
            group = device.maxThreadsPerThreadgroup()
            limits = Limits(
                allocation_bytes=device.maxBufferLength(),
                group_size=group.width,
                group_shape=(group.width, group.height, group.depth),
                local_memory_bytes=device.maxThreadgroupMemoryLength(),
                **TEXTURE_LIMITS,
            )
            super().__init__(str(device.name()), limits)
            self._device = device
            self._queue = self._made(device.newCommandQueue(), "a command queue")

    def _made(self, result: Any, what: str) -> Any:
        """Metal answers nil when it cannot make something."""
        if result is None:
            raise DeviceError(f"{self.name} failed to make {what}")
        return result

    @contextmanager
    def _commands(self, action: str) -> Iterator[Any]:
        """Give a command buffer to fill, then run it. The pool frees it and its encoders."""
        with objc.autorelease_pool():
            commands = self._made(self._queue.commandBuffer(), "a command buffer")
            yield commands
            commands.commit()
            commands.waitUntilCompleted()
            if commands.status() != Metal.MTLCommandBufferStatusCompleted:
                raise DeviceError(f"{self.name} failed to {action}: {_text(commands.error())}")

    def _allocate(self, nbytes: int, data: NDArray[np.uint8] | None) -> Handle:
        with objc.autorelease_pool():
            shared = Metal.MTLResourceStorageModeShared
            buffer = self._device.newBufferWithLength_options_(nbytes, shared)  # Metal zeroes it.
            self._made(buffer, f"a buffer of {nbytes:,} bytes")
            if data is not None:
                _contents(buffer, nbytes)[:] = data
            return buffer

    def _read(self, handle: Handle, out: NDArray[np.uint8]) -> None:
        with objc.autorelease_pool():
            out[:] = _contents(handle, out.size)

    def _allocate_texels(self, texels: NDArray[Any]) -> Handle:
        # Textures cannot be shared on every Mac, so texels travel through a buffer.
        staging = self._allocate(texels.nbytes, texels.reshape(-1).view(np.uint8))
        with self._commands("fill a texture") as commands:
            texture = self._device.newTextureWithDescriptor_(_texture_descriptor(texels))
            self._made(texture, f"a texture of {texels.nbytes:,} bytes")
            encoder = commands.blitCommandEncoder()
            origin = Metal.MTLOrigin(0, 0, 0)
            for index, size, pitches in _slices(texels):
                encoder.copyFromBuffer_sourceOffset_sourceBytesPerRow_sourceBytesPerImage_sourceSize_toTexture_destinationSlice_destinationLevel_destinationOrigin_(
                    staging, *pitches, size, texture, index, 0, origin
                )
            encoder.endEncoding()
        return texture

    def _read_texels(self, handle: Handle, out: NDArray[Any]) -> None:
        staging = self._allocate(out.nbytes, None)
        with self._commands("read a texture") as commands:
            encoder = commands.blitCommandEncoder()
            origin = Metal.MTLOrigin(0, 0, 0)
            for index, size, pitches in _slices(out):
                encoder.copyFromTexture_sourceSlice_sourceLevel_sourceOrigin_sourceSize_toBuffer_destinationOffset_destinationBytesPerRow_destinationBytesPerImage_(
                    handle, index, 0, origin, size, staging, *pitches
                )
            encoder.endEncoding()
        self._read(staging, out.reshape(-1).view(np.uint8))

    def _build(self, source: str) -> EntryPoints:
        with objc.autorelease_pool():
            options = _compile_options()
            major, minor = divmod(options.languageVersion(), 1 << 16)
            library, error = self._device.newLibraryWithSource_options_error_(source, options, None)
            if library is None:  # An error beside a library holds only warnings.
                raise CompileError(f"{self.name} cannot compile:\n{_text(error)}")
        preprocessed = preprocess(_SYSTEM_INCLUDE.sub("", source), 100 * major + 10 * minor)
        return {
            name: functools.partial(self._entry_point, library, name, kernel.parameter_list)
            for name, kernel in declarations(preprocessed).items()
        }

    def _entry_point(self, library: Any, name: str, parameter_list: str) -> EntryPoint:
        parameters = bindings(read_signature(name, parameter_list))
        with objc.autorelease_pool():
            function = self._made(library.newFunctionWithName_(name), f"function {name}")
            pipeline, error = self._device.newComputePipelineStateWithFunction_error_(
                function, None
            )
            if pipeline is None:
                raise CompileError(f"{self.name} cannot load kernel {name}:\n{_text(error)}")
            return EntryPoint(
                parameters=parameters,
                max_group_size=pipeline.maxTotalThreadsPerThreadgroup(),
                local_memory_bytes=pipeline.staticThreadgroupMemoryLength(),
                run=functools.partial(self._run, name, pipeline, parameters),
            )

    def _run(
        self,
        name: str,
        pipeline: Any,
        parameters: Sequence[Binding],
        arguments: Sequence[Handle | bytes],
        grid: Size3,
        group: Size3,
    ) -> float:
        groups = (threads // size for threads, size in zip(grid, group, strict=True))
        with self._commands(f"run kernel {name}") as commands:
            encoder = commands.computeCommandEncoder()
            encoder.setComputePipelineState_(pipeline)
            for parameter, argument in zip(parameters, arguments, strict=True):
                if parameter.kind == "value":
                    encoder.setBytes_length_atIndex_(argument, len(argument), parameter.index)
                elif parameter.kind == "buffer":
                    encoder.setBuffer_offset_atIndex_(argument, 0, parameter.index)
                else:
                    encoder.setTexture_atIndex_(argument, parameter.index)
            encoder.dispatchThreadgroups_threadsPerThreadgroup_(
                Metal.MTLSize(*groups), Metal.MTLSize(*group)
            )
            encoder.endEncoding()
        return float(commands.GPUEndTime() - commands.GPUStartTime())


def _compile_options() -> Any:
    """Metal's defaults are fast math, and a language as old as the SDK that built Python."""
    options = Metal.MTLCompileOptions.new()
    if options.respondsToSelector_("setMathMode:"):  # macOS 15 and later.
        options.setMathMode_(Metal.MTLMathModeSafe)
        options.setMathFloatingPointFunctions_(Metal.MTLMathFloatingPointFunctionsPrecise)
        language = Metal.MTLLanguageVersion3_1
    else:
        options.setFastMathEnabled_(False)
        language = Metal.MTLLanguageVersion2_3  # The first with 64-bit integers in buffers.
    options.setLanguageVersion_(max(language, options.languageVersion()))
    return options


def _texture_descriptor(texels: NDArray[Any]) -> Any:
    *slices, height, width, _ = texels.shape
    descriptor = Metal.MTLTextureDescriptor.texture2DDescriptorWithPixelFormat_width_height_mipmapped_(  # noqa: E501
        _PIXEL_FORMATS[texels.itemsize], width, height, False
    )  # fmt: skip
    descriptor.setUsage_(Metal.MTLTextureUsageShaderRead | Metal.MTLTextureUsageShaderWrite)
    descriptor.setStorageMode_(Metal.MTLStorageModePrivate)
    if slices:
        descriptor.setTextureType_(Metal.MTLTextureType2DArray)
        descriptor.setArrayLength_(slices[0])
    return descriptor


def _slices(texels: NDArray[Any]) -> Iterator[tuple[int, Any, tuple[int, int, int]]]:
    """Give each slice's index and size, with its offset, row and image lengths in bytes."""
    height, width, channels = texels.shape[-3:]
    row = width * channels * texels.itemsize
    for index, offset in enumerate(range(0, texels.nbytes, height * row)):
        yield index, Metal.MTLSize(width, height, 1), (offset, row, height * row)


def _contents(buffer: Any, nbytes: int) -> NDArray[np.uint8]:
    """View a buffer's memory. The view does not keep the buffer alive."""
    return np.frombuffer(buffer.contents().as_buffer(nbytes), np.uint8)


def _text(error: Any) -> str:
    return "Metal gave no reason" if error is None else str(error.localizedDescription())
