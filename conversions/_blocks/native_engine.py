"""Hands contiguous blocks to the native engine, which sees them as batches of rows."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from conversions import _native
from conversions._blocks.floats import INF_BITS, scalar_value
from conversions._blocks.scaling import Scaling
from conversions._inputs import value_form
from conversions._native.source import c_fields
from conversions._plans import FLOAT32, ROUNDINGS, Array, Form, Plan, Randomness, container


class Geometry(NamedTuple):
    rows: int
    columns: int
    batch_rows: int
    block_rows: int
    block_columns: int


def geometry(shape: tuple[int, ...], sizes: tuple[int, ...], scaling: Scaling) -> Geometry | None:
    """The tensor as rows and columns, if its blocks are rectangles there and C has its recipe."""
    if scaling.recipe.method is None:
        return None
    sizes = tuple(map(min, sizes, shape))
    total, last = prod(shape), len(shape) - 1
    unpadded = shape[-1] * scaling.element.bits % 8 == 0
    first = next((axis for axis, size in enumerate(sizes) if size > 1), last)
    if unpadded and sizes == shape:
        return Geometry(1, total, 1, 1, total)
    if first == last and unpadded and shape[-1] % sizes[-1] == 0:
        return Geometry(1, total, 1, 1, sizes[-1])
    if first == last:
        return Geometry(total // shape[-1], shape[-1], 1, 1, sizes[-1])
    if first == last - 1 or (unpadded and prod(sizes[first + 1 :]) == 1):
        columns = prod(shape[first + 1 :])
        return Geometry(total // columns, columns, shape[first], sizes[first], sizes[-1])
    return None


@lru_cache(maxsize=256)
def _job(values: np.dtype[Any] | None, scaling: Scaling) -> tuple[bytes, tuple[object, ...]]:
    """The prepared job that quantizes values of a type, or else dequantizes, and its constants."""
    element, scale = scaling.element, scaling.scale
    packed = Form(element, np.dtype(np.uint8), element.bits, 8)
    ends = (packed, Form.plain(FLOAT32)) if values is None else (value_form(values), packed)
    constants = (
        8 * container(scale.bits).itemsize,
        c_fields(element),
        c_fields(scale),
        scaling.recipe.method,
        scaling.global_bits,
    )
    return _native.prepare(Plan(ends[0], (), ends[1])), constants


def largest(values: Array, scaling: Scaling) -> float:
    """The largest magnitude, with NaN taken for Inf."""
    bits = _native.largest(_job(values.dtype, scaling)[0], values)
    return scalar_value(np.uint32(min(bits, INF_BITS)).view(np.float32))


def quantize(
    values: Array,
    data: Array,
    scales: Array,
    grid: Geometry,
    scaling: Scaling,
    rounding: str,
    randomness: Randomness,
) -> bool:
    """Fill `data` and `scales`. Gives whether all the values were finite."""
    job, constants = _job(values.dtype, scaling)
    blocks = (True, scales, *constants, ROUNDINGS.index(rounding), *grid[2:])
    return _native.scale(job, values, data, grid.rows, grid.columns, randomness, blocks)


def dequantize(data: Array, scales: Array, out: Array, grid: Geometry, scaling: Scaling) -> None:
    """Fill `out`, which is float32."""
    job, constants = _job(None, scaling)
    blocks = (False, scales, *constants, 0, *grid[2:])
    _native.scale(job, data, out, grid.rows, grid.columns, Randomness(), blocks)
