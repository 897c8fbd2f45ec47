"""Bits on a device: typed buffers, OpenCL and Metal, and kernels that read narrow numbers."""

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

__all__ = [
    "Buffer",
    "CompileError",
    "Device",
    "DeviceError",
    "Image",
    "Kernel",
    "Limits",
    "Program",
    "Texture",
    "combine_sources",
    "device",
    "devices",
    "flatten",
    "from_texels",
    "library_source",
    "reshape",
    "reshape_reference",
    "to_texels",
]
