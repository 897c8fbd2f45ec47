"""Devices, their memory and their kernels, for the rest of `gpu`."""

from gpu._runtime.backend import Allocation, Limits, Shape, ShapeLike, ceil_div
from gpu._runtime.device_memory import Buffer, Device, Image, Texture
from gpu._runtime.discovery import cuda_device, device, devices, devices_of
from gpu._runtime.errors import CompileError, DeviceError
from gpu._runtime.program import Kernel, Program, define_lines
from gpu._runtime.sharing import Items, as_imported
from gpu._runtime.texels import from_texels, to_texels
