"""Quantizes and dequantizes blocks of any shape with NumPy, a chunk at a time."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from conversions._blocks.floats import as_doubles, fits_single, narrow, single
from conversions._blocks.scaling import Scaling
from conversions._chunks import Box, boxes, extents
from conversions._codec import decode, encode, pack, unpack
from conversions._plans import Array
from dtypes import DataType, byte_count

Sizes: TypeAlias = tuple[int, ...]  # a block's extent on each axis
BitsFor: TypeAlias = Callable[
    [Box], Array | None
]  # the random bits of a box, if rounding takes any


def chunks(shape: Sizes) -> Iterator[Box]:
    """Chunks that start on whole bytes of packed elements."""
    return boxes(shape, (1,) * (len(shape) - 1) + (8,))


def bytes_of(box: Box, scaling: Scaling) -> Box:
    """The part of the packed data that holds a box of elements."""
    start, stop = (byte_count(n, scaling.format.element) for n in (box[-1].start, box[-1].stop))
    return (*box[:-1], slice(start, stop))


def blocks_of(box: Box, sizes: Sizes) -> Box:
    """The blocks that a box of elements touches."""
    pairs = zip(box, sizes, strict=True)
    return tuple(slice(side.start // size, -(-side.stop // size)) for side, size in pairs)


def _starts(box: Box, sizes: Sizes) -> Iterator[tuple[int, Array]]:
    """Each blocked axis, and where in the box each block starts on it."""
    for axis, (side, size) in enumerate(zip(box, sizes, strict=True)):
        if size > 1:
            yield axis, np.arange(-(side.start % size), side.stop - side.start, size).clip(0)


def _spread(per_block: Array, box: Box, sizes: Sizes) -> Array:
    for axis, starts in _starts(box, sizes):
        per_block = per_block.repeat(np.diff(starts, append=extents(box)[axis]), axis)
    return per_block


def read(values: Array, scaling: Scaling, engine: str) -> Array:
    """A chunk as float64. Recipes defined in float32 take their input in float32."""
    doubles = as_doubles(values, engine)
    return doubles if scaling.is_power_of_two or fits_single(values) else single(doubles)


def maxima(values: Array, sizes: Sizes, scaling: Scaling, engine: str) -> Array:
    """The largest magnitude in each block; NaN is above Inf."""
    blocks = blocks_of(tuple(slice(0, extent) for extent in values.shape), sizes)
    largest = np.zeros(extents(blocks), np.int64)
    for box in chunks(values.shape):
        found = read(values[box], scaling, engine).view(np.int64) & (2**63 - 1)
        for axis, starts in _starts(box, sizes):
            found = np.maximum.reduceat(found, starts, axis)
        place = largest[blocks_of(box, sizes)]
        np.maximum(place, found, out=place)
    return largest.view(np.float64)


@np.errstate(all="ignore")
def quantize(
    values: Array,
    data: Array,
    scales: Array,
    sizes: Sizes,
    scaling: Scaling,
    rounding: str,
    bits_for: BitsFor,
    engine: str,
) -> bool:
    """Fill `data` and `scales`. Gives whether all the values were finite."""
    largest, element = maxima(values, sizes, scaling, engine), scaling.format.element
    scales[...] = scaling.scales(largest)
    factors = scaling.factors(scales)
    for box in chunks(values.shape):
        factor = _spread(factors[blocks_of(box, sizes)], box, sizes)
        scaled = scaling.apply(read(values[box], scaling, engine), factor)
        codes = encode(
            scaled,
            element,
            rounding=rounding,
            saturate=True,
            random_bits=bits_for(box),
            engine=engine,
        )
        data[bytes_of(box, scaling)] = pack(codes, element, engine=engine)
    return bool(np.isfinite(largest).all())


@np.errstate(all="ignore")
def dequantize(
    data: Array, scales: Array, out: Array, sizes: Sizes, scaling: Scaling, engine: str
) -> None:
    """Fill `out`, which is float32 or float64."""
    element = scaling.format.element
    for box in chunks(out.shape):
        codes = unpack(data[bytes_of(box, scaling)], element, count=extents(box)[-1], engine=engine)
        values = decode(codes, element, to=DataType.Double, engine=engine)
        values *= _spread(scaling.units(scales[blocks_of(box, sizes)]), box, sizes)
        values[np.isnan(values)] = np.nan  # one NaN, whatever the processor makes of the operands
        out[box] = narrow(values) if out.dtype == np.float32 else values
