"""One way to store a weight, and the checks that every one makes of the arrays."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conversions._blocks.format import BlockFormat, BlockSize
from conversions._cast.plan import Array
from conversions._layouts.parts import TensorParts
from conversions._layouts.stored import StoredWeight
from dtypes import DataType, InvalidValueError, NumberFormat, lookup, number_format


class Declared(NamedTuple):
    """What a config, a marker or a caller says of one weight. None leaves a fact to the arrays.

    Attributes:
        source: Who says so. It is empty when a layout is tried on names, types and shapes alone.
        variant: The stack's own word for one of its conventions.
    """

    source: str = ""
    element: DataType | NumberFormat | None = None
    block: BlockSize | None = None
    has_zero_points: bool = False
    variant: str = ""


class Decoding(NamedTuple):
    """What a weight is under one convention, and how to get it.

    Attributes:
        format: The tensor's format. If no BlockTensor can hold it, this is a name for it, and
            `build` gives its values: as float32, or as blocks of the flattened tensor.
    """

    format: DataType | NumberFormat | BlockFormat | str
    shape: tuple[int, ...]
    build: Callable[[], TensorParts | Array]


@dataclass(frozen=True, eq=False)
class Convention:
    """One way to store a weight. Stacks that agree on one share the record.

    Attributes:
        fit: Checks shapes against the convention, reading nothing but headers and small parts.
        data, scales, global_scale: Suffixes. `scales` is empty if they lie inside the data.
        data_types, scale_types: What those may be stored as.
        global_divides: Whether the global scale divides the blocks' scales.
        global_shape: The shape in which a single global scale is written.
        format: The built-in format whose element and block it has, unless a config says otherwise.
        needs, may_have: The suffixes of its other parts.
    """

    fit: Callable[["Convention", StoredWeight, Declared], Decoding]
    data: str
    scales: str
    data_types: tuple[DataType, ...]
    scale_types: tuple[DataType, ...]
    global_scale: str | None = None
    global_divides: bool = False
    global_shape: tuple[int, ...] = (1,)
    format: str | None = None
    needs: tuple[str, ...] = ()
    may_have: tuple[str, ...] = ()

    @property
    def usual(self) -> BlockFormat:
        assert self.format is not None
        return BlockFormat.get(self.format)

    @property
    def required(self) -> tuple[str, ...]:
        named = (self.data, self.scales, self.global_scale, *self.needs)
        return tuple(suffix for suffix in named if suffix and suffix not in self.may_have)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (*self.required, *self.may_have)

    @property
    def types(self) -> dict[str, tuple[DataType, ...]]:
        """What its elements and scales may be stored as, by suffix."""
        scales = {self.scales: self.scale_types} if self.scales else {}
        return {self.data: self.data_types, **scales}

    def stored_type(self, suffix: str, array: Array, fmt: BlockFormat) -> DataType:
        """The type that the stack gives an array. Bytes are codes, of the first type that fits."""
        if array.dtype != np.uint8:
            return lookup(array.dtype)
        types = [each for each in self.types.get(suffix, ()) if number_format(each).bits == 8]
        own = [each for each in types if suffix == self.data and each == fmt.element]
        return (own or types or [DataType.UInt8])[0]

    def decoding(
        self, weight: StoredWeight, declared: Declared, extras: Collection[str] = ()
    ) -> Decoding:
        """`fit`, once the parts' names and types are checked. `extras` may lie beside them."""
        if missing := [suffix for suffix in self.required if suffix not in weight.parts]:
            raise weight.lacks(missing[0])
        if unused := sorted(weight.parts.keys() - {*self.suffixes, *extras}):
            raise InvalidValueError(f"it has no use for {weight.parts[unused[0]].name!r}")
        for suffix, types in self.types.items():
            weight.check(suffix, types)
        return self.fit(self, weight, declared)

    def nearness(self, weight: StoredWeight) -> tuple[int, ...]:
        """How close it comes to fitting. Of several that do not fit, the nearest explains why."""
        data_fits, *scales_fit = (
            suffix in weight.parts and weight.parts[suffix].dtype in types
            for suffix, types in self.types.items()
        )
        present = len(weight.parts.keys() & set(self.suffixes))
        return data_fits, present, any(scales_fit), -len(self.required)
