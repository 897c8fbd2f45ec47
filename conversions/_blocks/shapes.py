"""Shapes and codes that come from a caller or a file, checked before they are used."""

from math import prod
from reprlib import repr as short_repr

import numpy as np

from conversions._inputs import at
from conversions._options import whole_number
from conversions._plans import Array
from dtypes import InvalidTypeError, InvalidValueError, Spec, byte_count

_MAX_RANK = 64  # NumPy's
_MAX_SIZE = 2**56  # NumPy limits even an empty array, by its other extents times the item's size


def checked_shape(shape: object) -> tuple[int, ...]:
    """A shape that an array of any type can have."""
    if not isinstance(shape, tuple | list):
        raise InvalidTypeError(f"shape must be a tuple, not {type(shape).__name__}")
    extents = tuple(whole_number("an extent of shape", extent) for extent in shape)
    if len(extents) > _MAX_RANK or prod(filter(None, extents)) > _MAX_SIZE:
        raise InvalidValueError(
            f"shape {short_repr(extents)} is too large; the limits are {_MAX_RANK} axes and 2^56 "
            "elements"
        )
    return extents


def packed_shape(shape: tuple[int, ...], dtype: Spec) -> tuple[int, ...]:
    """The shape of the bytes that `pack` gives. A 0-d tensor counts as one row."""
    *lead, length = shape or (1,)
    return (*lead, byte_count(length, dtype))


def check_width(role: str, codes: Array, bits: int, type_name: str) -> None:
    """Refuse integer codes that are negative or have more bits than their type."""
    if codes.min(initial=0) < 0 or int(codes.max(initial=0)) >> bits:
        index = int(np.argmax((codes < 0) | (codes >= 1 << bits)))
        raise InvalidValueError(
            f"{role} {codes.flat[index]} {at(index, codes.shape)} does not fit the {bits} bits of "
            f"{type_name}"
        )
