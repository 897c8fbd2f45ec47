"""Checks of a launch's arguments against the kernel's parameters."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from dtypes import DataType, IntFormat, InvalidTypeError, InvalidValueError, number_format
from gpu._runtime.backend import Handle, Parameter
from gpu._runtime.buffer import Buffer
from gpu._runtime.texture import Image, Texture

if TYPE_CHECKING:
    from gpu._runtime.program import Kernel

Argument: TypeAlias = Buffer | Image | Texture | np.generic | bytes

_MAX_VALUE_BYTES = 4096  # Metal's limit for an argument that is not in a buffer.
_MEMORY_CLASSES: dict[str, type[Buffer | Image | Texture]] = {
    "buffer": Buffer,
    "image": Image,
    "texture": Texture,
}

# The spellings of each scalar type in OpenCL C and Metal.
_SPELLINGS: dict[type[np.generic], tuple[str, ...]] = {
    np.bool_: ("bool",),
    np.int8: ("char", "signed char", "int8_t"),
    np.uint8: ("uchar", "unsigned char", "uint8_t"),
    np.int16: ("short", "int16_t"),
    np.uint16: ("ushort", "unsigned short", "uint16_t"),
    np.int32: ("int", "int32_t", "atomic_int"),
    np.uint32: ("uint", "unsigned", "unsigned int", "uint32_t", "atomic_uint"),
    np.int64: ("long", "int64_t"),
    np.uint64: ("ulong", "unsigned long", "uint64_t", "size_t"),
    np.float16: ("half",),
    np.float32: ("float",),
    np.float64: ("double",),
}
_SCALAR_TYPES = {name: np.dtype(kind) for kind, names in _SPELLINGS.items() for name in names}
_FLOAT_TYPES = {2: DataType.Half, 4: DataType.Float, 8: DataType.Double}
_VECTOR = re.compile(r"(?:packed_)?([a-z]+)(?:2|3|4|8|16)")


def bind(
    kernel: Kernel, parameters: Sequence[Parameter], arguments: Sequence[object]
) -> list[Handle | bytes]:
    """Turn arguments into what a backend passes on, or say which one is wrong."""
    if len(arguments) != len(parameters):
        names = ", ".join(parameter.name for parameter in parameters)
        raise InvalidTypeError(
            f"kernel {kernel.name}({names}) takes {len(parameters)} arguments, "
            f"but got {len(arguments)}"
        )
    bound = []
    for index, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True)):
        where = f"argument {index} ({parameter.name}) of kernel {kernel.name}"
        convert = _value_bytes if parameter.kind == "value" else _memory_handle
        bound.append(convert(kernel, parameter, argument, where))
    return bound


def _memory_handle(kernel: Kernel, parameter: Parameter, argument: Any, where: str) -> Handle:
    wanted = _MEMORY_CLASSES[parameter.kind]
    if not isinstance(argument, wanted):
        raise InvalidTypeError(
            f"{where} must be a gpu.{wanted.__name__}, not {_describe(argument)}"
        )
    if argument.device is not kernel.program.device:
        raise InvalidValueError(
            f"{where} is on {argument.device!r}, but the kernel is on "
            f"{kernel.program.device!r}; upload it there"
        )
    if isinstance(argument, Buffer) and not _may_point_to(parameter.type_name, argument):
        raise InvalidTypeError(
            f"{where} points to {parameter.type_name}, but got {argument!r}; pass a buffer of "
            "that type, or take the bits through a pointer to an unsigned type"
        )
    return argument._handle


def _may_point_to(type_name: str, buffer: Buffer) -> bool:
    """Unsigned types, bytes and structs see any buffer's bits; numbers need their own type."""
    vector = _VECTOR.fullmatch(type_name)
    scalar = _SCALAR_TYPES.get(vector[1] if vector else type_name)
    layout = buffer._storage.layout
    if scalar is None or scalar.kind == "u" or scalar.itemsize == 1:
        return True
    if scalar.kind == "f":
        return layout.format == number_format(_FLOAT_TYPES[scalar.itemsize])
    return isinstance(layout.format, IntFormat) and layout.lane_bits == 8 * scalar.itemsize


def _value_bytes(kernel: Kernel, parameter: Parameter, argument: Any, where: str) -> bytes:
    type_name = parameter.type_name
    scalar = _SCALAR_TYPES.get(type_name)
    if scalar is not None:
        if not isinstance(argument, np.generic) or argument.dtype != scalar:
            raise InvalidTypeError(
                f"{where} is a {type_name}, so it must be a numpy.{scalar}, "
                f"not {_describe(argument)}"
            )
        return argument.tobytes()
    if not isinstance(argument, bytes | np.generic):
        raise InvalidTypeError(
            f"{where} is a {type_name}, so it must be bytes or a NumPy scalar, "
            f"not {_describe(argument)}"
        )
    data = argument if isinstance(argument, bytes) else argument.tobytes()
    if len(data) > _MAX_VALUE_BYTES:
        raise InvalidValueError(
            f"{where} has {len(data):,} bytes; past {_MAX_VALUE_BYTES:,}, use a buffer"
        )
    if not kernel.program._has_size(type_name, len(data)):
        raise InvalidTypeError(
            f"{where} has {len(data)} bytes, which is not sizeof({type_name}); "
            "dtypes.Struct packs a struct with its padding"
        )
    return data


def _describe(argument: object) -> str:
    if isinstance(argument, Buffer | Image | Texture):
        return repr(argument)
    kind = type(argument)
    return kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
