"""Shapes and arrays that come from a caller or a file, checked before they are used."""

import sys
from math import prod
from typing import Any

import numpy as np

from conversions._codec import unpack
from conversions._inputs import as_array, at
from conversions._plans import Array
from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec, byte_count, numpy_dtype
from dtypes._internal import check_integer, quote

_MAX_RANK = 64  # NumPy's
_MAX_SIZE = 2**56  # NumPy limits even an empty array, by its other extents times the item's size


def checked_shape(shape: object) -> tuple[int, ...]:
    """A shape that an array of any type can have."""
    if not isinstance(shape, tuple | list):
        raise InvalidTypeError(f"shape must be a tuple, not {type(shape).__name__}")
    extents = tuple(check_integer(extent, "an extent of shape", 0) for extent in shape)
    if len(extents) > _MAX_RANK or prod(filter(None, extents)) > _MAX_SIZE:
        raise InvalidValueError(
            f"shape {quote(extents)} is too large; the limits are {_MAX_RANK} axes and 2^56 "
            "elements"
        )
    return extents


def packed_shape(shape: tuple[int, ...], dtype: Spec) -> tuple[int, ...]:
    """The shape of the bytes that `pack` gives. A 0-d tensor counts as one row."""
    *lead, length = shape or (1,)
    return (*lead, byte_count(length, dtype))


def as_unpaired(given: Any, role: str) -> Array:
    """`as_array`, but torch's pairs of FP4 are taken too, and give one value an item."""
    torch = sys.modules.get("torch")
    if torch and str(getattr(given, "dtype", None)) == "torch.float4_e2m1fn_x2":
        pairs = as_array(given.view(torch.uint8), role)
        return unpack(pairs, DataType.FP4).view(numpy_dtype(DataType.FP4))
    return as_array(given, role)


def check_width(role: str, codes: Array, bits: int, type_name: str) -> None:
    """Refuse integer codes that are negative or have more bits than their type."""
    if codes.min(initial=0) < 0 or int(codes.max(initial=0)) >> bits:
        index = int(np.argmax(codes >> bits != 0))
        raise InvalidValueError(
            f"{role} {codes.ravel()[index]} {at(index, codes.shape)} does not fit the {bits} "
            f"bits of {type_name}"
        )
