"""The types and shapes of tiles, and how Python numbers become lanes."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

import conversions
from dtypes import (
    DataType,
    IntFormat,
    InvalidTypeError,
    InvalidValueError,
    Spec,
    element_layout,
    number_format,
)
from dtypes._internal import check_integer, quote

Number: TypeAlias = bool | int | float | np.bool_ | np.integer[Any] | np.floating[Any]
Kind: TypeAlias = Literal["bool", "unsigned", "signed", "float"]

# The types of tiles, and how a kernel holds one lane of each.
C_TYPES = {
    DataType.Bool: "bool",
    DataType.UInt8: "uchar",
    DataType.Int8: "signed char",  # CUDA's char has no sign on Arm.
    DataType.UInt16: "ushort",
    DataType.Int16: "short",
    DataType.UInt32: "uint",
    DataType.Int32: "int",
    DataType.Half: "float",  # kept rounded to Half, since many OpenCL devices have no fp16
    DataType.Float: "float",
}
INTEGER_KINDS = ("signed", "unsigned")
WIDTHS = (1, 2, 3, 4, 8, 16)
_MAX_HEIGHT = 64  # Tiles belong in registers, and far larger ones overflow a CPU driver's stack.


@dataclass(frozen=True, init=False)
class TileInfo:
    """The type and shape of a tile: up to 64 rows of 1, 2, 3, 4, 8 or 16 lanes.

    The type is Float, Half, Bool, or an integer of 8, 16 or 32 bits.
    """

    dtype: DataType
    height: int
    width: int

    def __init__(self, dtype: Spec, height: int = 1, width: int = 1) -> None:
        height = check_integer(height, "a tile's height", 1, _MAX_HEIGHT)
        width = check_integer(width, "a tile's width")
        if width not in WIDTHS:
            raise InvalidValueError(f"a tile's width is one of {WIDTHS}, not {width}")
        vars(self).update(dtype=tile_type(dtype), height=height, width=width)

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return (self.height, self.width)

    def __str__(self) -> str:
        return f"{self.dtype} {self.height}x{self.width}"


def kind_of(dtype: Spec) -> Kind:
    """The family of a tile's or a tensor's numbers."""
    layout = element_layout(dtype)
    if layout.is_bool:
        return "bool"
    if isinstance(layout.format, IntFormat):
        return "signed" if layout.format.signed else "unsigned"
    return "float"


def tile_type(spec: Spec) -> DataType:
    """Resolve a type that tiles can have."""
    dtype = element_layout(spec).dtype
    if not isinstance(dtype, DataType) or dtype not in C_TYPES:
        raise InvalidTypeError(
            f"a tile holds {', '.join(map(str, C_TYPES))}, not {dtype.name}; narrow and "
            "packed types stay in tensors, and a load decodes them"
        )
    return dtype


def default_type(*numbers: object) -> DataType:
    """The type of Python numbers that meet no tile: Float if any is one, or else the first's."""
    for each in numbers:
        if not isinstance(each, int | float | np.bool_ | np.integer | np.floating):
            raise InvalidTypeError(f"expected a tile or a number, not {quote(each)}")
    if any(isinstance(each, float | np.floating) for each in numbers):
        return DataType.Float
    return DataType.Bool if isinstance(numbers[0], bool | np.bool_) else DataType.Int32


def as_lane(number: Any, dtype: DataType) -> int | float:
    """Give a Python number as a value of `dtype`. Only a float type rounds."""
    given, kind = default_type(number), kind_of(dtype)
    allowed = {DataType.Bool: ("bool",), DataType.Int32: (*INTEGER_KINDS, "float")}
    if kind not in allowed.get(given, ("float",)):
        raise InvalidTypeError(
            f"{number!r} is not a value of {dtype}; change the number, or .cast() the tile"
        )
    limits = number_format(dtype)
    if kind == "float":
        rounded = float(conversions.round_to(number, dtype))
        if not math.isinf(rounded) or abs(number) == math.inf:
            return rounded
    elif limits.min <= int(number) <= limits.max:
        return int(number)
    raise InvalidValueError(
        f"{quote(number)} does not fit {dtype}, which runs from {limits.min} to {limits.max}"
    )


def literal(lane: int | float, dtype: DataType) -> str:
    """Spell a value of `dtype` so that every compiler reads the same bits."""
    if dtype is DataType.Bool:
        return "true" if lane else "false"
    if kind_of(dtype) == "float":
        single = np.float32(lane)
        if lane == 0 or 1e-4 <= abs(lane) < 1e10:
            return f"{np.format_float_positional(single, trim='0')}f"
        if 2.0**-126 <= abs(lane) < math.inf:
            return f"{np.format_float_scientific(single, trim='0')}f"
        return f"GPU_BITCAST(float, {int(single.view(np.uint32)):#010x}u)"
    if lane == -(2**31):  # C reads this as the negation of a number that is not an int.
        return "-2147483647 - 1"
    return f"{lane}u" if dtype is DataType.UInt32 else str(lane)
