"""A kernel's arguments: what the writer assumes of each, and the checks of that at a launch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conversions._internal import Rows
from dtypes import (
    DataType,
    ElementLayout,
    InvalidTypeError,
    InvalidValueError,
    Spec,
    element_layout,
    numpy_dtype,
)
from dtypes._internal import check_instance, check_integer
from gpu._runtime import Buffer, Image
from gpu._writer import expressions
from gpu._writer.kernel_body import KernelBody
from gpu._writer.tile import Tile
from gpu._writer.tile_types import C_TYPES, as_lane

MAX_INDEX = 2**31 - 1  # Dimensions and thread positions are Int32; offsets have 64 bits.
WORD_BITS = 32
_RANK = 4
# OpenCL has no bool parameters, and may have no half ones.
_PASSED_AS = {DataType.Bool: DataType.UInt8, DataType.Half: DataType.Float}
_UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint"}  # by their size in bytes


@dataclass
class TensorArgument:
    """A tensor as declared, and what the kernel has done with it so far."""

    name: str
    symbol: str
    layout: ElementLayout
    shape: tuple[int | None, ...] | None
    storage: str | None = None
    is_written: bool = False
    sizes: tuple[str, ...] = ()
    """The dimensions and strides that the kernel uses."""
    row_multiple: int = 1
    """What must divide dim0 for the kernel's stores to cover whole words."""

    @property
    def is_plain(self) -> bool:
        """Whether its items are numbers that every language has, and not codes."""
        return self.layout.dtype in C_TYPES.keys() - {DataType.Half, DataType.Bool}

    @property
    def item_type(self) -> str:
        """The type of what a pointer into the buffer points to."""
        if self.is_plain and isinstance(self.layout.dtype, DataType):
            return C_TYPES[self.layout.dtype]
        return _UNSIGNED[Rows((), self.layout).code_type.itemsize]

    @property
    def parameter(self) -> str:
        """Its declaration in the kernel's signature."""
        if self.storage == "image":
            return f"GPU_IMAGE_{'OUT' if self.is_written else 'IN'} {self.symbol}"
        return f"GPU_GLOBAL {'' if self.is_written else 'const '}{self.item_type} *{self.symbol}"

    def size(self, which: str) -> str:
        """The symbol of "dim0" to "dim3" or "stride1" to "stride3". A launch binds it."""
        if which not in self.sizes:
            self.sizes += (which,)
        return self.symbol + which

    def fixed_dim(self, axis: int) -> int | None:
        """A dimension, if the declared shape settles it."""
        if self.shape is None:
            return None
        sizes = _axes_of(self.shape, axis)
        return None if None in sizes else math.prod(size or 0 for size in sizes)

    def check_row(self, dim0: int, multiple: int) -> None:
        """Refuse a row length at which an overlapping_min store would end inside a word."""
        if dim0 % multiple:
            raise InvalidValueError(
                f"with rows of {dim0} values, the overlapping_min store to {self.name!r} would "
                f"share a word with another thread; use rows that are a multiple of {multiple}, "
                "or mode_x='masked'"
            )

    def bind(self, memory: object) -> list[int]:
        """Check what a launch was given, and give the values of `sizes`."""
        wanted = Image if self.storage == "image" else Buffer
        if not isinstance(memory, Buffer | Image) or (self.storage and type(memory) is not wanted):
            raise InvalidTypeError(
                f"tensor {self.name!r} must be a gpu.{wanted.__name__}, "
                f"not a {type(memory).__name__}"
            )
        if memory.dtype != self.layout.dtype:
            raise InvalidTypeError(
                f"tensor {self.name!r} was declared as {self.layout.name}, but got {memory!r}"
            )
        declared = memory.shape if self.shape is None else self.shape
        pairs = zip(declared, memory.shape, strict=False)
        if len(declared) != len(memory.shape) or any(
            size not in (None, got) for size, got in pairs
        ):
            raise InvalidValueError(
                f"tensor {self.name!r} was declared with shape {self.shape}, but got {memory!r}"
            )
        dims = [math.prod(_axes_of(memory.shape, axis)) for axis in range(_RANK)]
        if max(dims) > MAX_INDEX:
            raise InvalidValueError(
                f"tensor {self.name!r} has shape {memory.shape}, but a dimension holds at most "
                f"{MAX_INDEX:,} values; spread them over more axes"
            )
        self.check_row(dims[0], self.row_multiple)
        # Strides count a buffer's items, or an image's rows.
        row = Rows((dims[0],), self.layout).code_shape[0] if isinstance(memory, Buffer) else 1
        sizes = {f"dim{axis}": dims[axis] for axis in range(_RANK)}
        sizes |= {f"stride{axis}": row * math.prod(dims[1:axis]) for axis in range(1, _RANK)}
        return [sizes[which] for which in self.sizes]


def _axes_of(shape: Sequence[Any], axis: int) -> Sequence[Any]:
    """The sizes that make up a dimension: dim0 is the last axis, and dim3 all before dim2."""
    return shape[::-1][axis : axis + 1 if axis < _RANK - 1 else None]


def tensor_layout(dtype: Spec) -> ElementLayout:
    """Resolve a type that tensors can have."""
    layout = element_layout(dtype)
    if layout.is_complex or layout.lane_bits > WORD_BITS:
        raise InvalidTypeError(
            f"a kernel's tensors hold real numbers of up to 32 bits, not {layout.name}"
        )
    return layout


def declared_shape(shape: Sequence[int | None] | None) -> tuple[int | None, ...] | None:
    """Read a shape in which None stands for any size."""
    if shape is None:
        return None
    check_instance(shape, tuple | list, "shape must be a tuple of sizes and None")
    return tuple(
        None if size is None else check_integer(size, "a size of shape", 0, MAX_INDEX)
        for size in shape
    )


@dataclass(frozen=True)
class ScalarArgument:
    """A number that a launch supplies."""

    name: str
    symbol: str
    dtype: DataType
    multiple_of: int

    @property
    def parameter(self) -> str:
        """Its declaration in the kernel's signature."""
        return f"GPU_VALUE({C_TYPES[_PASSED_AS.get(self.dtype, self.dtype)]}) {self.symbol}"

    def bind(self, number: object) -> np.generic:
        """Check what a launch was given, and give it as the parameter's type."""
        try:
            lane = as_lane(number, self.dtype)
        except (InvalidTypeError, InvalidValueError) as error:
            raise type(error)(f"scalar {self.name!r}: {error}") from None
        if self.multiple_of > 1 and lane % self.multiple_of:
            raise InvalidValueError(
                f"scalar {self.name!r} was declared a multiple of {self.multiple_of}, but is {lane}"
            )
        scalar: np.generic = numpy_dtype(_PASSED_AS.get(self.dtype, self.dtype)).type(lane)
        return scalar


class Tensor:
    """A kernel's argument in memory. `KernelWriter.tensor` makes one."""

    def __init__(self, body: KernelBody, argument: TensorArgument) -> None:
        self._body = body
        self._argument = argument

    def dim(self, axis: int) -> Tile:
        """A size, as an Int32 scalar. Dim 0 is the last axis, and dim 3 all axes before dim 2."""
        axis = check_integer(axis, "a dim, counted from the last axis,", 0, _RANK - 1)
        if (fixed := self._argument.fixed_dim(axis)) is not None:
            return Tile(expressions.number(self._body, fixed, DataType.Int32))
        return Tile(
            expressions.read_only(self._body, DataType.Int32, self._argument.size(f"dim{axis}"))
        )

    def __repr__(self) -> str:
        return f"<Tensor {self._argument.name}: {self._argument.layout.name}>"
