"""The rules of rows of codes: their item type, their length and their padding.

A plain type has one code an item. A packed or complex type has uint32 words along the last axis,
and each row is padded to a whole element.
"""

from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from conversions._arrays.forms import Array, Form
from conversions._arrays.inputs import Shape, as_bits, at
from dtypes import (
    DTypesError,
    ElementLayout,
    IntFormat,
    InvalidTypeError,
    InvalidValueError,
    Spec,
    byte_count,
    element_layout,
)
from dtypes._internal import check_integer

_WORD = np.dtype(np.uint32)


def code_form(layout: ElementLayout) -> Form:
    """How `encode` lays out a type. Both parts of a complex value count as one code."""
    if not layout.is_packed:
        return Form.plain(layout.format)
    element = layout.lanes * layout.lane_bits
    return Form(layout.format, _WORD, element if layout.is_complex else layout.lane_bits, element)


def packed_shape(shape: Shape, dtype: Spec) -> Shape:
    """The shape of the bytes that `pack` gives. A 0-d tensor counts as one row."""
    *lead, length = shape or (1,)
    return (*lead, byte_count(length, dtype))


def holds_bits(given: np.dtype[Any], layout: ElementLayout) -> bool:
    """Whether an array's items are codes bit for bit, rather than integers whose values are.

    They are in an array of the type itself, and in int32 words, which is how torch keeps them.
    """
    try:
        own = element_layout(given)
    except DTypesError:
        own = None
    if own and own.dtype == layout.dtype:
        return True
    if given.kind not in "iu":
        holds = "floats" if own and not isinstance(own.format, IntFormat) else "not integers"
        raise InvalidTypeError(
            f"the codes of {layout.name} are {holds} ({given}); pass unsigned integers, "
            "or use encode or round_to on values"
        )
    # In uint64, a Bool64 mask with a zero upper half would pass for one word of the two.
    is_whole = given.kind == "u" and given.itemsize == 8 and byte_count(1, layout.dtype) % 8 == 0
    if layout.is_packed and (given.itemsize < _WORD.itemsize or is_whole):
        raise InvalidTypeError(
            f"{layout.name} comes in uint32 words, not {given}; use .view(np.uint32) on packed "
            f"data, or the type {layout.format.name} for one code an item"
        )
    return layout.is_packed and given.itemsize == _WORD.itemsize


def too_wide(code: str, bits: int, type_name: str) -> InvalidValueError:
    """The refusal of a code, which is given with its place."""
    return InvalidValueError(
        f"{code} does not fit the {bits} bits of {type_name}, whose codes are unsigned: "
        f"0 to {(1 << bits) - 1}"
    )


def check_width(role: str, codes: Array, bits: int, type_name: str) -> None:
    """Refuse integer codes that are negative or have more bits than their type."""
    if codes.dtype.kind == "u" and 8 * codes.itemsize <= bits:
        return
    if codes.min(initial=0) < 0 or int(codes.max(initial=0)) >> bits:
        index = int(np.argmax(codes >> bits != 0))
        raise too_wide(f"{role} {codes.ravel()[index]} {at(index, codes.shape)}", bits, type_name)


@dataclass(frozen=True)
class Rows:
    """Values of one shape and type, as `encode` lays out their codes."""

    shape: Shape
    layout: ElementLayout

    @classmethod
    def of_codes(cls, codes: Array, layout: ElementLayout, count: object = None) -> Self:
        """Describe an array of codes, whose rows hold `count` values or else are full."""
        form, name = code_form(layout), layout.name
        *lead, length = codes.shape or (1,)
        if holds_bits(codes.dtype, layout) and codes.dtype.kind == "c":
            length = form.length(length)
        form.check_whole(length)
        if count is None:
            has_axis = codes.ndim or layout.is_packed
            return cls((*lead, form.capacity(length)) if has_axis else (), layout)
        count = check_integer(count, "count", 0)
        if form.length(count) != length:
            problem = (
                f"a row has {length} words, but {count} values of {name} take {form.length(count)}"
                if layout.is_packed
                else f"count is {count}, but a row has {length} codes and {name} has no padding"
            )
            raise InvalidValueError(f"{problem}; leave count out to read the whole row")
        return cls((*lead, count), layout)

    @property
    def count(self) -> int:
        """Values in a row."""
        return self.shape[-1] if self.shape else 1

    @property
    def code_type(self) -> np.dtype[Any]:
        """The unsigned integer that holds a code, or a word of packed codes."""
        return code_form(self.layout).item

    @property
    def code_shape(self) -> Shape:
        """The shape of the array of codes."""
        if not self.layout.is_packed:
            return self.shape
        return (*self.shape[:-1], code_form(self.layout).length(self.count))

    @property
    def nbytes(self) -> int:
        """Bytes of all the codes."""
        return prod(self.code_shape) * self.code_type.itemsize

    def checked(self, codes: Array) -> Array:
        """The array that `of_codes` described, in the codes' own shape and container."""
        if codes.dtype.kind == "c":
            codes = np.ascontiguousarray(codes, codes.dtype.newbyteorder("=")).view(_WORD)
        elif holds_bits(codes.dtype, self.layout):
            codes = as_bits(codes)
        bits = 8 * _WORD.itemsize if self.layout.is_packed else self.layout.format.bits
        check_width("code", codes, bits, self.layout.name)
        codes = codes.astype(self.code_type, copy=False)
        return codes if codes.shape == self.code_shape else codes.reshape(self.code_shape)

    def zero_padded(self, codes: Array) -> Array:
        """Checked codes with zeros after the last value of each row. The given ones stay as is."""
        whole, spare = divmod(self.count * code_form(self.layout).width, 8 * _WORD.itemsize)
        if not self.layout.is_packed or whole == codes.shape[-1]:
            return codes
        codes = codes.copy()
        codes[..., whole] &= (1 << spare) - 1
        codes[..., whole + 1 :] = 0
        return codes
