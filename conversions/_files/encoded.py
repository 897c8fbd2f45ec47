"""Codes that remember their type, for the types that no NumPy dtype stands for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from conversions._blocks.shapes import check_width
from conversions._codec import decode
from conversions._inputs import as_array
from conversions._plans import Array, container
from dtypes import (
    DataType,
    ElementLayout,
    InvalidTypeError,
    InvalidValueError,
    NumberFormat,
    Spec,
    byte_count,
    element_layout,
)
from dtypes._internal import check_integer


def code_type(layout: ElementLayout) -> np.dtype[Any]:
    """The type of the array that `encode` gives."""
    return np.dtype(np.uint32) if layout.is_packed else container(layout.format.bits)


def _word_shape(words: Array, layout: ElementLayout, count: object) -> tuple[int, ...]:
    """The shape of the values in a packed or complex type's words."""
    if words.dtype.newbyteorder("=") != np.uint32 or words.ndim == 0:
        raise InvalidTypeError(
            f"{layout.name} comes in rows of uint32 words, not {words.dtype} of shape {words.shape}"
        )
    held = 4 * words.shape[-1]
    if count is None:
        count = held // byte_count(1, layout.dtype) * (1 if layout.is_complex else layout.lanes)
    count = check_integer(count, "count", 0)
    if (needed := byte_count(count, layout.dtype)) != held:
        raise InvalidValueError(
            f"a row has {held // 4} words, but {count} values of {layout.name} take {needed // 4}"
        )
    return (*words.shape[:-1], count)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class EncodedArray:
    """Codes with their type, so that `save` can keep a packed type or a custom format.

    Attributes:
        codes: The codes as `encode` gives them.
        dtype: Their type.
        shape: The shape of the values. It ends in `count`, if that was given.
    """

    codes: Array
    dtype: DataType | NumberFormat
    shape: tuple[int, ...]

    def __init__(self, codes: object, dtype: Spec, *, count: int | None = None) -> None:
        layout, array = element_layout(dtype), as_array(codes, "codes")
        if array.dtype.kind not in "iu":
            raise InvalidTypeError(
                f"the codes of {layout.name} are {array.dtype}; pass integers, as encode gives them"
            )
        if layout.is_packed:
            shape = _word_shape(array, layout, count)
        else:
            shape = array.shape
            check_width("code", array, layout.format.bits, layout.name)
            if count is not None and (check_integer(count, "count", 0),) != shape[-1:]:
                raise InvalidValueError(
                    f"count is {count}, but codes of shape {shape} have no padding in "
                    f"{layout.name}; leave it out"
                )
        array = array.astype(code_type(layout), copy=False)
        vars(self).update(codes=array, dtype=layout.dtype, shape=shape)

    def __repr__(self) -> str:
        return f"<EncodedArray {self.dtype.name} of shape {self.shape}>"

    def __eq__(self, other: object) -> bool:
        """Whether the type, shape and every code are the same."""
        if not isinstance(other, EncodedArray):
            return NotImplemented
        same_kind = (self.dtype, self.shape) == (other.dtype, other.shape)
        return same_kind and np.array_equal(self.codes, other.codes)

    def decode(self, *, to: Spec = None, engine: str | None = None) -> Array:
        """The values, as `conversions.decode` gives them, without a packed type's padding."""
        count = self.shape[-1] if element_layout(self.dtype).is_packed else None
        return decode(self.codes, self.dtype, to=to, count=count, engine=engine)
