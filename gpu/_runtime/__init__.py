"""Devices, their memory and their kernels, for the rest of `gpu`."""

from gpu._runtime.backend import Language, Limits
from gpu._runtime.buffer import Buffer
from gpu._runtime.discovery import device, devices
from gpu._runtime.errors import CompileError, DeviceError
from gpu._runtime.program import Kernel, Program
from gpu._runtime.protocol import Device
from gpu._runtime.shapes import Shape, ShapeLike, as_array, as_integers, as_shape, ceil_div
from gpu._runtime.texels import from_texels, to_texels
from gpu._runtime.texture import Image, Texture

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
    "as_array",
    "as_integers",
    "as_shape",
    "ceil_div",
    "device",
    "devices",
    "from_texels",
    "to_texels",
]
