"""The shapes that users give, and their division into pieces."""

from collections.abc import Sequence
from typing import TypeAlias

from conversions._internal import Shape, as_array, as_integers, as_shape

__all__ = ["Shape", "ShapeLike", "as_array", "as_integers", "as_shape", "ceil_div"]

ShapeLike: TypeAlias = int | Sequence[int]


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide, rounding up."""
    return -(-dividend // divisor)
