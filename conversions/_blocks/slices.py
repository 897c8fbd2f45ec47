"""Which values an index picks from a block tensor. It must take whole blocks."""

import operator
from typing import NamedTuple

from conversions._arrays import Box, extents
from conversions._blocks.format import BlockFormat
from dtypes import InvalidTypeError, InvalidValueError
from dtypes._internal import quote


class Selection(NamedTuple):
    """A box of values, and the axes that the result keeps."""

    box: Box
    kept: tuple[int, ...]

    def squeezed(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.kept if axis < len(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.squeezed(extents(self.box))


def _per_axis(index: object, rank: int) -> list[object]:
    items = list(index) if isinstance(index, tuple) else [index]
    at = next((at for at, item in enumerate(items) if item is ...), len(items))
    before, after = items[:at], items[at + 1 :]
    if len(before) + len(after) > rank:
        raise InvalidValueError(f"the index {quote(index)} has more than the tensor's {rank} axes")
    return [*before, *[slice(None)] * (rank - len(before) - len(after)), *after]


def _side(item: object, extent: int, axis: int) -> slice:
    try:
        if isinstance(item, slice) and item.step in (None, 1):
            start, stop, _ = item.indices(extent)
            return slice(start, max(start, stop))
        position = operator.index(None if isinstance(item, bool) else item)  # type: ignore[arg-type]
    except TypeError:
        raise InvalidTypeError(
            f"a BlockTensor takes integers, slices without a step and one ..., not {quote(item)}; "
            "dequantize it first"
        ) from None
    if not -extent <= position < extent:  # IndexError is also what ends a loop over the tensor
        raise IndexError(f"index {position} is outside axis {axis}, of length {extent}")
    return slice(position % extent, position % extent + 1)


def select(index: object, fmt: BlockFormat, shape: tuple[int, ...], along: int) -> Selection:
    """Read an index into a tensor whose blocks run along an axis."""
    items, sizes = _per_axis(index, len(shape)), fmt.block_shape(shape, along)
    box = tuple(_side(item, shape[axis], axis) for axis, item in enumerate(items))
    # Any part of a whole row or tensor shares its scale as the whole did.
    is_fixed = not isinstance(fmt.block_size, str)
    for axis, (item, side, size) in enumerate(zip(items, box, sizes, strict=False)):
        if not isinstance(item, slice) and (axis == along or (is_fixed and size > 1)):
            raise InvalidValueError(
                f"an integer would drop axis {axis}, which the blocks of {fmt} lie along; "
                "use a slice of whole blocks"
            )
        cuts = [end for end in (side.start, side.stop) if end % size and end != shape[axis]]
        if is_fixed and cuts:
            raise InvalidValueError(
                f"{side.start}:{side.stop} cuts a block of {fmt} on axis {axis}; use multiples "
                f"of {size}"
            )
    return Selection(box, tuple(axis for axis, x in enumerate(items) if isinstance(x, slice)))
