"""A stack's side of every layout: the arrays in which it stores one weight.

A weight's arrays are known by their suffixes: "weight_scale" stands for "<layer>.weight_scale".
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from conversions._arrays import Array
from conversions._blocks.floats import as_singles
from conversions._blocks.format import BlockFormat
from conversions._cast.codec import pack
from conversions._files.mapped_file import FileSpan
from conversions._layouts.settings import Settings
from dtypes import DataType, InvalidValueError, NumberFormat, element_layout, lookup

WEIGHT = "weight"
FLOATS = (DataType.Float, DataType.BFloat16, DataType.Half)
FP8S = (DataType.FP8, DataType.BF8, DataType.FP8_FNUZ, DataType.BF8_FNUZ)
EXPONENTS = (DataType.UInt8, DataType.E8M0)  # E8M0 scales, as bytes or in their own type


class StoredTensor(NamedTuple):
    """A tensor as its file lists it.

    Attributes:
        read: Gives it as `load` would. For a tensor in a file, it may be passed a `Fetch`.
        is_typed: Whether the file itself says how to decode it, so that no convention applies.
        metadata: The text that its file keeps with the tensors.
        span: Where its elements are in the file.
    """

    name: str
    file: Path
    dtype: DataType | NumberFormat | BlockFormat
    shape: tuple[int, ...]
    nbytes: int
    read: Callable[..., Any]
    is_typed: bool
    metadata: Mapping[str, str]
    span: FileSpan

    @staticmethod
    def of(name: str, array: Array) -> "StoredTensor":
        """An array that is in memory, and so has no span."""
        dtype, span = lookup(array.dtype), cast(FileSpan, None)
        return StoredTensor(
            name, Path(), dtype, array.shape, array.nbytes, array.view, False, {}, span
        )

    def __str__(self) -> str:
        return f"{self.name[:200]!r} is {self.dtype.name} of shape {self.shape}"


def bits_of(dtype: DataType | NumberFormat) -> int:
    return element_layout(dtype).format.bits


def as_bytes(array: Array) -> Array:
    """The bytes of each row. Files are little-endian, so words become one stream of bits."""
    return np.ascontiguousarray(array).view(np.uint8)


def part_names(name: str, suffix: str) -> list[str]:
    """What a weight's part may be called. A writer takes the first.

    Experts in one tensor are a parameter of their own, such as "experts.down_proj". Some stacks
    put the whole suffix after that name, and others only what follows the word "weight".
    """
    if name.endswith(WEIGHT):
        return [name.removesuffix(WEIGHT) + suffix]
    short = [name + suffix.removeprefix(WEIGHT)] if suffix.startswith(WEIGHT) else []
    return [*short, f"{name}_{suffix}"]


@dataclass(frozen=True)
class StoredWeight:
    """A tensor with all that belongs to it, before any convention is chosen.

    Attributes:
        name: What the checkpoint lists it as.
        data: The suffix of its elements.
        parts: Its stored tensors, by suffix.
        if_missing: What to advise if it lacks a part.
    """

    name: str
    data: str
    parts: Mapping[str, StoredTensor]
    if_missing: str = "if it lies in another shard, open the whole folder"

    @staticmethod
    def alone(tensor: StoredTensor) -> "StoredWeight":
        return StoredWeight(tensor.name, WEIGHT, {WEIGHT: tensor})

    @property
    def layer(self) -> str:
        return self.name.removesuffix(".weight")

    def shape(self, suffix: str) -> tuple[int, ...]:
        return self.parts[suffix].shape

    def dtype(self, suffix: str) -> DataType:
        return lookup(self.parts[suffix].dtype)

    def scale_type(self, suffix: str) -> DataType:
        """Stacks keep E8M0 scales as bytes, and UE4M3 ones as E4M3."""
        dtype = self.dtype(suffix)
        return {DataType.UInt8: DataType.E8M0, DataType.FP8: DataType.UE4M3}.get(dtype, dtype)

    def values_shape(self, element: DataType | NumberFormat) -> tuple[int, ...]:
        """The shape of the values whose codes fill the rows of its data."""
        stored = self.shape(self.data)
        if not stored or (bits := stored[-1] * bits_of(self.dtype(self.data))) % bits_of(element):
            raise self.misfit(self.data, f"whole rows of {element.name}")
        return (*stored[:-1], bits // bits_of(element))

    def packed_rows(self) -> Array:
        """Its data as bytes. A file gives FP4 one code to a byte."""
        data = self.array(self.data)
        return pack(data, DataType.FP4) if self.dtype(self.data) is DataType.FP4 else as_bytes(data)

    def array(self, suffix: str) -> Array:
        return np.asarray(self.parts[suffix].read())

    def floats(self, suffix: str) -> Array:
        return as_singles(self.array(suffix))

    def json(self, suffix: str) -> Settings:
        """A marker: text that is kept as a tensor of bytes."""
        return Settings.parse(repr(self.parts[suffix].name), self.array(suffix).tobytes())

    def with_arrays(self, arrays: Mapping[str, Array]) -> "StoredWeight":
        """The weight with other contents for some parts, which keep their names and types."""
        changed = {
            suffix: self.parts[suffix]._replace(shape=array.shape, read=array.view)
            for suffix, array in arrays.items()
        }
        return replace(self, parts={**self.parts, **changed})

    def lacks(self, suffix: str) -> InvalidValueError:
        name = part_names(self.name, suffix)[0]
        return InvalidValueError(f"{name!r} is missing; {self.if_missing}")

    def misfit(self, suffix: str, wanted: str) -> InvalidValueError:
        others = "" if suffix == self.data else f" where {self.parts[self.data]}"
        return InvalidValueError(f"{self.parts[suffix]}, but must be {wanted}{others}")

    def check(self, suffix: str, types: tuple[DataType, ...], *shapes: tuple[int, ...]) -> None:
        """Refuse a part unless it has one of these types and, if any are given, shapes."""
        if suffix not in self.parts:
            raise self.lacks(suffix)
        if self.parts[suffix].dtype not in types:
            raise self.misfit(suffix, " or ".join(dtype.name for dtype in types))
        if shapes and self.shape(suffix) not in shapes:
            raise self.misfit(suffix, f"of shape {' or '.join(map(str, dict.fromkeys(shapes)))}")

    def check_element(
        self, found: DataType | NumberFormat, wanted: DataType | NumberFormat | None
    ) -> None:
        """Refuse elements of another type than a config or the caller wants."""
        if wanted is not None and found != wanted:
            data = self.parts[self.data]
            raise InvalidValueError(
                f"its elements must be {wanted.name}, but {data}, which holds {found.name}"
            )
