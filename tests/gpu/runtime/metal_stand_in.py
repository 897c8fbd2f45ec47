"""A strict stand-in for PyObjC's `Metal` module that runs kernels on the emulator.

It has only the selectors below, checks every argument against the selector's type encoding, and
fails on misuse that Metal's validation layer would abort on. test_metal.py compares the
encodings and constants with PyObjC's own metadata.
"""

import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import gpu
from tests.gpu.runtime.objc_stand_in import (
    ORIGIN,
    SELECTORS,
    SIZE,
    MTLOrigin,
    MTLSize,
    NSObject,
    autorelease_pool,
    selector,
)

CONSTANTS = {
    "MTLCommandBufferStatusCompleted": 4,
    "MTLCommandBufferStatusError": 5,
    "MTLLanguageVersion2_3": 0x20003,
    "MTLLanguageVersion3_1": 0x30001,
    "MTLMathFloatingPointFunctionsPrecise": 1,
    "MTLMathModeSafe": 0,
    "MTLPixelFormatRGBA16Float": 115,
    "MTLPixelFormatRGBA32Float": 125,
    "MTLResourceStorageModeShared": 0,
    "MTLStorageModePrivate": 2,
    "MTLTextureType2D": 2,
    "MTLTextureType2DArray": 3,
    "MTLTextureUsageShaderRead": 1,
    "MTLTextureUsageShaderWrite": 2,
}
MACROS = {
    0x20003: "#define __METAL_VERSION__ 230\n",
    0x30001: "#define __METAL_VERSION__ 310\n#define __HAVE_BFLOAT__ 1\n",
    0x40000: "#define __METAL_VERSION__ 400\n#define __HAVE_BFLOAT__ 1\n",
}
APPLE_HEADER = "MetalPerformancePrimitives/MetalPerformancePrimitives.h"
MTL = SimpleNamespace(**{name.removeprefix("MTL"): value for name, value in CONSTANTS.items()})


class NSError(NSObject):
    def __init__(self, text):
        self.text = text

    @selector("@")
    def localizedDescription(self):
        return self.text


class MTLCompileOptions(NSObject):
    has_math_mode = True
    language = 0x10002  # What a Python built with an old SDK gets.
    safe_arithmetic = precise_functions = False

    @classmethod
    @selector("@")
    def new(cls):
        return cls()

    @selector("Z", ":")
    def respondsToSelector_(self, name):
        return name in SELECTORS and (self.has_math_mode or not name.startswith("setMath"))

    @selector("Q")
    def languageVersion(self):
        return self.language

    @selector("v", "Q")
    def setLanguageVersion_(self, version):
        assert self.has_math_mode or version < MTL.LanguageVersion3_1
        self.language = version

    @selector("v", "q")
    def setMathMode_(self, mode):
        assert self.has_math_mode
        self.safe_arithmetic = mode == MTL.MathModeSafe

    @selector("v", "q")
    def setMathFloatingPointFunctions_(self, functions):
        assert self.has_math_mode
        self.precise_functions = functions == MTL.MathFloatingPointFunctionsPrecise

    @selector("v", "Z")
    def setFastMathEnabled_(self, enabled):
        self.safe_arithmetic = self.precise_functions = not enabled


class MTLTextureDescriptor(NSObject):
    texture_type, slices, usage, storage = MTL.TextureType2D, 1, MTL.TextureUsageShaderRead, None

    @classmethod
    @selector("@", "Q", "Q", "Q", "Z")
    def texture2DDescriptorWithPixelFormat_width_height_mipmapped_(cls, pixel, width, height, mip):
        assert not mip
        self = cls()
        self.channel = {MTL.PixelFormatRGBA16Float: "f2", MTL.PixelFormatRGBA32Float: "f4"}[pixel]
        self.width, self.height = width, height
        return self

    @selector("v", "Q")
    def setTextureType_(self, texture_type):
        self.texture_type = texture_type

    @selector("v", "Q")
    def setArrayLength_(self, slices):
        self.slices = slices

    @selector("v", "Q")
    def setUsage_(self, usage):
        self.usage = usage

    @selector("v", "Q")
    def setStorageMode_(self, storage):
        self.storage = storage


class MTLBuffer(NSObject):
    kind = "buffer"

    def __init__(self, handle):
        self.handle = handle

    @selector("^v")
    def contents(self):
        return SimpleNamespace(as_buffer=self.view)

    def view(self, length):
        assert length <= self.handle.bytes.size
        return memoryview(self.handle.bytes[:length])


class MTLTexture(NSObject):
    def __init__(self, emulator, descriptor):
        self.kind = {MTL.TextureType2D: "image", MTL.TextureType2DArray: "texture"}[
            descriptor.texture_type
        ]
        assert self.kind == "texture" or descriptor.slices == 1
        shape = (descriptor.slices, descriptor.height, descriptor.width, 4)
        self.handle = emulator._allocate_texels(np.full(shape, np.nan, descriptor.channel))
        self.rows = self.handle.texels.bytes.reshape(*shape[:2], -1)
        self.size = MTLSize(descriptor.width, descriptor.height, 1)


class MTLFunction(NSObject):
    def __init__(self, entry_point):
        self.entry_point = entry_point


class MTLLibrary(NSObject):
    def __init__(self, program):
        self.program = program

    @selector("@", "@")
    def newFunctionWithName_(self, name):
        known = name in self.program.kernel_names
        return MTLFunction(self.program.kernel(name)._entry_point) if known else None


class MTLComputePipelineState(MTLFunction):
    @selector("Q")
    def maxTotalThreadsPerThreadgroup(self):
        return 512  # Less than the device's limit, as for a kernel that needs many registers.

    @selector("Q")
    def staticThreadgroupMemoryLength(self):
        return 0


class MTLCommandEncoder(NSObject):
    def __init__(self, commands):
        assert commands.encoder is None, "the last encoder was not ended"
        self.commands, commands.encoder = commands, self
        self.buffers, self.textures = {}, {}

    def encode(self, work):
        assert self.commands.encoder is self, "the encoder has ended"
        self.commands.work.append(work)

    @selector("v")
    def endEncoding(self):
        assert self.commands.encoder is self
        self.commands.encoder = None


class MTLComputeCommandEncoder(MTLCommandEncoder):
    @selector("v", "@")
    def setComputePipelineState_(self, pipeline):
        assert type(pipeline) is MTLComputePipelineState
        self.pipeline = pipeline

    @selector("v", "@", "Q", "Q")
    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        assert offset == 0
        self.buffers[index] = buffer

    @selector("v", "^v", "Q", "Q")
    def setBytes_length_atIndex_(self, data, length, index):
        assert 0 < length == len(data) <= 4096
        self.buffers[index] = SimpleNamespace(kind="value", handle=data)

    @selector("v", "@", "Q")
    def setTexture_atIndex_(self, texture, index):
        self.textures[index] = texture

    @selector("v", SIZE, SIZE)
    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, group):
        assert min(*groups, *group) > 0
        assert np.prod(group) <= self.pipeline.maxTotalThreadsPerThreadgroup()
        entry_point, arguments = self.pipeline.entry_point, []
        for parameter in entry_point.parameters:
            table = self.textures if parameter.kind in ("image", "texture") else self.buffers
            assert table[parameter.index].kind == parameter.kind
            arguments.append(table[parameter.index].handle)
        grid = tuple(count * size for count, size in zip(groups, group, strict=True))
        self.encode(lambda: entry_point.run(arguments, grid, group))


class MTLBlitCommandEncoder(MTLCommandEncoder):
    @staticmethod
    def rows(buffer, offset, row_bytes, image_bytes, size, texture, index, level, origin):
        """The same whole slice in the buffer and in the texture."""
        assert (level, origin, size) == (0, (0, 0, 0), texture.size)
        assert (row_bytes, image_bytes) == (texture.rows.shape[2], texture.rows[index].size)
        in_buffer = buffer.handle.bytes[offset : offset + image_bytes]
        return in_buffer.reshape(size.height, row_bytes), texture.rows[index]

    @selector("v", "@", "Q", "Q", "Q", SIZE, "@", "Q", "Q", ORIGIN)
    def copyFromBuffer_sourceOffset_sourceBytesPerRow_sourceBytesPerImage_sourceSize_toTexture_destinationSlice_destinationLevel_destinationOrigin_(  # noqa: E501
        self, *arguments
    ):
        in_buffer, in_texture = self.rows(*arguments)
        self.encode(lambda: np.copyto(in_texture, in_buffer))

    @selector("v", "@", "Q", "Q", ORIGIN, SIZE, "@", "Q", "Q", "Q")
    def copyFromTexture_sourceSlice_sourceLevel_sourceOrigin_sourceSize_toBuffer_destinationOffset_destinationBytesPerRow_destinationBytesPerImage_(  # noqa: E501
        self, *arguments
    ):
        in_buffer, in_texture = self.rows(*arguments[5:], arguments[4], *arguments[:4])
        self.encode(lambda: np.copyto(in_buffer, in_texture))


class MTLCommandBuffer(NSObject):
    def __init__(self):
        self.encoder, self.work, self.committed = None, [], False
        self.state, self.failure, self.seconds = 0, None, 0.0

    @selector("@")
    def computeCommandEncoder(self):
        return MTLComputeCommandEncoder(self)

    @selector("@")
    def blitCommandEncoder(self):
        return MTLBlitCommandEncoder(self)

    @selector("v")
    def commit(self):
        assert self.encoder is None, "the last encoder was not ended"
        assert not self.committed
        self.committed = True

    @selector("v")
    def waitUntilCompleted(self):
        """Nothing runs before this, so a caller that does not wait sees stale memory."""
        assert self.committed
        try:
            self.seconds = sum(work() or 0.0 for work in self.work)
            self.state = MTL.CommandBufferStatusCompleted
        except gpu.DeviceError as error:
            self.state, self.failure = MTL.CommandBufferStatusError, NSError(str(error))

    @selector("q")
    def status(self):
        return self.state

    @selector("@")
    def error(self):
        return self.failure

    @selector("d")
    def GPUStartTime(self):
        return 1000.0

    @selector("d")
    def GPUEndTime(self):
        return 1000.0 + self.seconds


class MTLCommandQueue(NSObject):
    @selector("@")
    def commandBuffer(self):
        return MTLCommandBuffer()


class MTLDevice(NSObject):
    def __init__(self, emulator):
        self.emulator = emulator

    @selector("@")
    def name(self):
        return "Stand-in GPU"

    @selector("Q")
    def maxBufferLength(self):
        return self.emulator.limits.allocation_bytes

    @selector(SIZE)
    def maxThreadsPerThreadgroup(self):
        return MTLSize(1024, 1024, 1024)

    @selector("Q")
    def maxThreadgroupMemoryLength(self):
        return 32768

    @selector("@")
    def newCommandQueue(self):
        return MTLCommandQueue()

    @selector("@", "Q", "Q")
    def newBufferWithLength_options_(self, length, options):
        assert length > 0
        assert options == MTL.ResourceStorageModeShared
        return MTLBuffer(self.emulator._allocate(length, None))

    @selector("@", "@")
    def newTextureWithDescriptor_(self, descriptor):
        assert descriptor.storage == MTL.StorageModePrivate
        assert descriptor.usage == MTL.TextureUsageShaderRead | MTL.TextureUsageShaderWrite
        return MTLTexture(self.emulator, descriptor)

    @selector("@", "@", "@", "^@")
    def newLibraryWithSource_options_error_(self, source, options, _):
        assert options.safe_arithmetic, "fast math is on"
        assert options.language >= MTL.LanguageVersion2_3, "buffers cannot hold long"
        assert options.precise_functions, "fast math functions are on"
        # What Apple's compiler has and the emulator lacks.
        macros = f"#undef __METAL_VERSION__\n{MACROS[options.language]}#line 1\n"
        source = macros + source.replace(f"#include <{APPLE_HEADER}>", "")
        try:
            return MTLLibrary(self.emulator.compile(source)), NSError("warning: unused variable")
        except gpu.CompileError as error:
            return None, NSError(str(error))

    @selector("@", "@", "^@")
    def newComputePipelineStateWithFunction_error_(self, function, _):
        return MTLComputePipelineState(function.entry_point), None


def modules(emulator):
    """Entries for `sys.modules`."""
    classes = (MTLSize, MTLOrigin, MTLCompileOptions, MTLTextureDescriptor)
    names = {**CONSTANTS, **{kind.__name__: kind for kind in classes}}
    return {
        "Metal": SimpleNamespace(MTLCreateSystemDefaultDevice=lambda: MTLDevice(emulator), **names),
        "objc": SimpleNamespace(autorelease_pool=autorelease_pool),
    }


def load_backend(emulator):
    """A private copy of the real Metal backend that has imported the stand-in."""
    path = Path(gpu.__file__).parent / "_runtime" / "metal.py"
    spec = importlib.util.spec_from_file_location("metal_on_the_stand_in", path)
    backend = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, modules(emulator)):
        spec.loader.exec_module(backend)
    return backend
