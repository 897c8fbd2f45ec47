"""Devices, their memory and their kernels, for the rest of `gpu`."""

from conversions._internal import Shape, as_shape
from gpu._runtime.backend import Language, Limits, ShapeLike, ceil_div
from gpu._runtime.discovery import device, devices
from gpu._runtime.errors import CompileError, DeviceError
from gpu._runtime.program import Kernel, Program
from gpu._runtime.protocol import Buffer, Device, Image, Texture
from gpu._runtime.texels import from_texels, to_texels

__all__ = [
    "Buffer",
    "CompileError",
    "Device",
    "DeviceError",
    "Image",
    "Kernel",
    "Language",
    "Limits",
    "Program",
    "Shape",
    "ShapeLike",
    "Texture",
    "as_shape",
    "ceil_div",
    "device",
    "devices",
    "from_texels",
    "to_texels",
]
