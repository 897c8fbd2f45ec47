"""Bits on a device: typed buffers, OpenCL, Metal and CUDA, and kernels for narrow numbers."""

import importlib
from typing import TYPE_CHECKING

from gpu._check import check_codecs
from gpu._dispatch import (
    Dispatcher,
    KernelInstance,
    KernelKey,
    MatmulKernel,
    NoKernelError,
    Priority,
    Problem,
    Registry,
    matmul,
)
from gpu._kernels import (
    BlockBuffer,
    codec_header,
    decode,
    encode,
    from_dlpack,
    matmul_reference,
    quantize,
    vector_add,
    vector_add_reference,
)
from gpu._library import combine_sources, library_source
from gpu._reshape import flatten, reshape, reshape_reference
from gpu._runtime import (
    Buffer,
    CompileError,
    Device,
    DeviceError,
    Image,
    Kernel,
    Limits,
    Program,
    Texture,
    device,
    devices,
    from_texels,
    to_texels,
)
from gpu._writer import (
    KernelWriter,
    Tensor,
    TensorSampler,
    Tile,
    TileInfo,
    WrittenKernel,
    gather_rows,
)

__all__ = [
    "BlockBuffer",
    "Buffer",
    "CompileError",
    "Device",
    "DeviceError",
    "Dispatcher",
    "Image",
    "Kernel",
    "KernelInstance",
    "KernelKey",
    "KernelWriter",
    "Limits",
    "MatmulKernel",
    "NoKernelError",
    "Priority",
    "Problem",
    "Program",
    "Registry",
    "Tensor",
    "TensorSampler",
    "Texture",
    "Tile",
    "TileInfo",
    "WrittenKernel",
    "check_codecs",
    "codec_header",
    "combine_sources",
    "decode",
    "device",
    "devices",
    "encode",
    "flatten",
    "from_dlpack",
    "from_texels",
    "gather_rows",
    "library_source",
    "matmul",
    "matmul_reference",
    "quantize",
    "reshape",
    "reshape_reference",
    "to_texels",
    "vector_add",
    "vector_add_reference",
]

if not TYPE_CHECKING:  # a checker would take every misspelt name for a module

    def __getattr__(name: str) -> object:
        """`gpu.torch` and `gpu.jax` import their frameworks, so they wait for their first use."""
        if name in ("jax", "torch"):
            return importlib.import_module(f"gpu.{name}")
        raise AttributeError(f"module 'gpu' has no attribute {name!r}")
