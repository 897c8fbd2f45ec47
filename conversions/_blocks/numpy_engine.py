"""Quantizes and dequantizes blocks of any shape with NumPy, a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from conversions._arrays.chunks import Box, boxes, extents
from conversions._blocks.floats import as_doubles, fits_single, narrow, single
from conversions._blocks.scaling import HAIR, Measures, Scaling, Scheme, Spread
from conversions._cast.codec import decode, encode, pack, unpack
from conversions._cast.plan import Array
from dtypes import DataType, byte_count

Sizes: TypeAlias = tuple[int, ...]  # a block's extent on each axis
# The random bits of a box, if rounding takes any.
BitsFor: TypeAlias = Callable[[Box], Array | None]


def chunks(shape: Sizes) -> Iterator[Box]:
    """Chunks that start on whole bytes of packed elements."""
    return boxes(shape, (1,) * (len(shape) - 1) + (8,))


def bytes_of(box: Box, scaling: Scaling) -> Box:
    """The part of the packed data that holds a box of elements."""
    start, stop = (byte_count(n, scaling.element) for n in (box[-1].start, box[-1].stop))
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


def read(values: Array, scheme: Scheme, engine: str) -> Array:
    """A chunk as float64, rounded to float32 if the scheme is defined on that."""
    doubles = as_doubles(values, engine)
    return single(doubles) if scheme.reads_single and not fits_single(values) else doubles


def _side_by_side(values: Array, sizes: Sizes) -> Array:
    """Each block's values along a new first axis. A short block is padded with zeros."""
    sizes = tuple(map(min, sizes, values.shape))
    padded = np.pad(values, [(0, -n % size) for n, size in zip(values.shape, sizes, strict=True)])
    grid = [extent // size for extent, size in zip(padded.shape, sizes, strict=True)]
    split = padded.reshape([n for pair in zip(grid, sizes, strict=True) for n in pair])
    turned = split.transpose(*range(1, split.ndim, 2), *range(0, split.ndim, 2))
    return np.ascontiguousarray(turned).reshape(-1, *grid)


@np.errstate(all="ignore")
def statistics(
    values: Array, sizes: Sizes, scheme: Scheme, engine: str, measures: Measures = (np.abs,)
) -> Array:
    """Along a first axis, the greatest of each measure in each block; NaN is above Inf."""
    if measures is None:
        return _side_by_side(read(values, scheme, engine), sizes)
    blocks = blocks_of(tuple(slice(0, extent) for extent in values.shape), sizes)
    results = np.full((len(measures), *extents(blocks)), -np.inf)
    for box in chunks(values.shape):
        chunk = read(values[box], scheme, engine)
        for measure, greatest in zip(measures, results, strict=True):
            found = measure(chunk)
            for axis, starts in _starts(box, sizes):
                found = np.maximum.reduceat(found, starts, axis)
            place = greatest[blocks_of(box, sizes)]
            np.maximum(place, found, out=place)
    results[np.abs(results) == HAIR] *= 0
    return results


def around(box: Box, sizes: Sizes, parts: Sequence[Array]) -> tuple[Spread, list[Array]]:
    """What a scheme needs for a box: a way to spread over it, and the parts of its blocks."""
    return partial(_spread, box=box, sizes=sizes), [part[blocks_of(box, sizes)] for part in parts]


@np.errstate(all="ignore")
def quantize(
    values: Array,
    data: Array,
    parts: Sequence[Array],
    sizes: Sizes,
    scaling: Scaling,
    rounding: str,
    bits_for: BitsFor,
    engine: str,
    chooses: bool,
) -> bool:
    """Fill `data`, and the codes of `parts` if it `chooses`. Gives whether no scale is NaN."""
    scheme, element = scaling.scheme, scaling.element
    if chooses:
        chosen = scaling.choose(statistics(values, sizes, scheme, engine, scaling.recipe.measures))
        for part, items in zip(parts, chosen, strict=False):
            part[...] = items
        parts = chosen
    for box in chunks(values.shape):
        scaled = scaling.apply(read(values[box], scheme, engine), *around(box, sizes, parts))
        codes = encode(
            scaled,
            element,
            rounding=rounding,
            saturate=True,
            random_bits=bits_for(box),
            engine=engine,
        )
        data[bytes_of(box, scaling)] = pack(codes, element, engine=engine)
    return not scaling.is_spoilt(parts).any()


@np.errstate(all="ignore")
def dequantize(
    data: Array, parts: Sequence[Array], out: Array, sizes: Sizes, scaling: Scaling, engine: str
) -> None:
    """Fill `out`. A narrower type than float32 gets the float32 values, rounded again."""
    element, levels = scaling.element, scaling.levels
    for box in chunks(out.shape):
        codes = unpack(data[bytes_of(box, scaling)], element, count=extents(box)[-1], engine=engine)
        if levels is None:
            elements = decode(codes, element, to=DataType.Double, engine=engine)
        else:
            elements = levels.take(codes)
        spread, own = around(box, sizes, parts)
        values = scaling.scheme.restore(scaling, elements, spread, *own)
        values[np.isnan(values)] = np.nan  # one NaN, whatever the processor makes of the operands
        values = values if out.dtype == np.float64 else narrow(values)
        if out.itemsize < 4:
            values = encode(values, out.dtype, engine=engine).view(out.dtype)
        out[box] = values
