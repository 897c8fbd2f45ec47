"""Checks on the sizes that users give."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from dtypes import InvalidTypeError, InvalidValueError

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = int | Sequence[int]


def as_integers(given: Any, what: str) -> Shape:
    """Read an integer or a sequence of integers as a tuple."""
    try:
        items = tuple(given) if isinstance(given, Iterable) else (given,)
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


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide, rounding up."""
    return -(-dividend // divisor)
