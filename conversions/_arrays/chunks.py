"""Memory: where results go, and pieces that fit the cache and bound what a call needs."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, TypeAlias

import numpy as np

from conversions._arrays.forms import Array

Box: TypeAlias = tuple[slice, ...]

CHUNK = 1 << 16

_HUGE_PAGE = 2 << 20
_FRESH = 32 << 20  # from here up, malloc maps new pages for every array


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array for a result. A large one lies on whole huge pages, since the small pages at the
    ends of an ordinary one take as long to fault in as a fifth of a conversion."""
    size = prod(shape) * dtype.itemsize
    if size < _FRESH:
        return np.empty(shape, dtype)
    space = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % _HUGE_PAGE)


def boxes(shape: Sequence[int], grain: Sequence[int], limit: int = CHUNK) -> Iterator[Box]:
    """Boxes that cover a shape in C order and start on multiples of the grain.

    Each has at most `limit` elements, unless one grain has more. If the grain is 1 on all axes but
    the last, a box is a run of consecutive elements.
    """
    if 0 in shape:
        return
    steps = [min(unit, extent) for unit, extent in zip(grain, shape, strict=True)]
    for axis in reversed(range(len(shape))):
        steps[axis] = min(steps[axis] * max(limit // prod(steps), 1), shape[axis])
        if steps[axis] < shape[axis]:
            break
    yield from product(
        *(
            [slice(start, min(start + step, extent)) for start in range(0, extent, step)]
            for extent, step in zip(shape, steps, strict=True)
        )
    )


def gathered(chunk: Array, dtype: np.dtype[Any]) -> Array:
    """A chunk as a contiguous, aligned array of a type; itself, if it is one."""
    if chunk.ndim > 1 and abs(chunk.strides[-1]) > max(abs(chunk.strides[-2]), chunk.itemsize):
        chunk = chunk.copy("K")  # read a transposed array in its own order, then turn it in cache
    return np.require(chunk, dtype, ["C", "A"])


def extents(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def first_index(box: Box, shape: Sequence[int]) -> int:
    """The flat index of a box's first element."""
    index = 0
    for side, extent in zip(box, shape, strict=True):
        index = index * extent + side.start
    return index
