"""Checks on the sizes and arrays that users give."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dtypes import InvalidTypeError, InvalidValueError

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = int | Sequence[int]


def as_integers(given: Any, what: str) -> Shape:
    """Read an integer or a sequence of integers as a tuple."""
    given = given.tolist() if isinstance(given, np.ndarray) else given
    items = given if isinstance(given, tuple | list | range) else (given,)
    try:
        if not any(isinstance(item, bool) for item in items):
            return tuple(operator.index(item) for item in items)
    except TypeError:
        pass
    raise InvalidTypeError(f"{what} must be an integer or a tuple of integers, not {given!r}")


def as_shape(given: ShapeLike, what: str = "shape") -> Shape:
    """Read sizes as a tuple, none of them negative."""
    shape = as_integers(given, what)
    if any(size < 0 for size in shape):
        raise InvalidValueError(f"{what} {shape} has a negative size; sizes start at 0")
    return shape


def as_array(given: ArrayLike, what: str) -> NDArray[Any]:
    """Read an array that has no mask to lose."""
    if isinstance(given, np.ma.MaskedArray):
        raise InvalidTypeError(f"{what} cannot be a masked array; use .filled()")
    try:
        return np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InvalidValueError(f"{what} do not form an array: {error}") from None


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide, rounding up."""
    return -(-dividend // divisor)
