"""Hands contiguous blocks to the native engine, which sees them as batches of rows."""

from collections.abc import Mapping
from functools import lru_cache
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from conversions import _native
from conversions._arrays.inputs import Shape, value_form
from conversions._blocks.floats import INF_BITS, narrow, scalar, scalar_value, widen
from conversions._blocks.scaling import EXTREMES, FINISHES, PLAIN_METHOD, Scaling, Steps
from conversions._cast.plan import ROUNDINGS, Array, Randomness, container
from conversions._native.portable.source import c_fields

_LONGEST = 1 << 18  # values in a tensor's only block, beyond which it is worth sharing out
_PIECE = 2048


class Geometry(NamedTuple):
    rows: int
    columns: int
    batch_rows: int
    block_rows: int
    block_columns: int


def geometry(shape: tuple[int, ...], sizes: tuple[int, ...], scaling: Scaling) -> Geometry | None:
    """The tensor as rows and columns, if its blocks are rectangles there."""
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
def job_for(values: np.dtype[Any], scaling: Scaling, rounding: str) -> bytes:
    """A scaling with its constants worked out."""
    form, element, scale = value_form(values), scaling.element, scaling.scale
    method = scaling.recipe.method
    return _native._loops.prepare_blocks(
        (c_fields(form.format), form.width),
        (c_fields(element), element.bits),
        (c_fields(scale), 8 * container(scale.bits).itemsize),
        PLAIN_METHOD if method is None else method,
        ROUNDINGS.index(rounding),
        scaling.global_bits,
    )


def _call(values: Array, scaling: Scaling, rounding: str = ROUNDINGS[0]) -> tuple[bytes, int, int]:
    return _native.call(job_for(values.dtype, scaling, rounding), values.size)


def _in_pieces(grid: Geometry) -> tuple[Geometry, int] | None:
    """One thread takes a block, without a pause. So a huge one goes as many with equal parts."""
    if grid.rows == 1 and grid.block_columns == grid.columns > _LONGEST:
        return grid._replace(block_columns=_PIECE), -(-grid.columns // _PIECE)
    return None


def largest(values: Array, scaling: Scaling) -> float:
    """The largest magnitude in a contiguous array, with NaN taken for Inf."""
    bits = ~_native._loops.largest(_call(values, scaling), values, values.size)
    return scalar_value(np.uint32(min(bits, INF_BITS)).view(np.float32))


def quantize(
    values: Array,
    data: Array,
    scales: Array,
    grid: Geometry,
    scaling: Scaling,
    rounding: str,
    randomness: Randomness,
    chooses: bool,
) -> bool:
    """Fill `data`, and `scales` if it `chooses`. Gives whether all the values were finite."""
    if (pieces := _in_pieces(grid)) and isfinite(top := largest(values, scaling)):
        if chooses:
            alone, one = np.array([scalar(top)]), Geometry(1, 1, 1, 1, 1)
            quantize(alone, np.empty(2, "u1"), scales, one, scaling, rounding, Randomness(), True)
        grid, scales, chooses = pieces[0], scales.repeat(pieces[1]), False
    call = _call(values, scaling, rounding)
    return _native._loops.quantize(call, grid, values, data, scales, randomness, chooses) < 0


def statistics(values: Array, grid: Geometry, scaling: Scaling, blocks: Shape) -> Array | None:
    """What `numpy_engine.statistics` gives for contiguous values, or None if it takes them all."""
    recipe, found = scaling.recipe, np.empty((3, *blocks), np.float32)
    if recipe.measures is None and not recipe.needs_only_peak:
        return None
    _native._loops.extremes(_call(values, scaling), grid, values, *found)
    if recipe.measures is EXTREMES:
        return widen(np.stack([found[0], -found[1]]))
    return np.abs(widen(found[2:])) if recipe.measures else widen(found[2:])


def run_steps(values: Array, data: Array, grid: Geometry, scaling: Scaling, steps: Steps) -> None:
    """Fill `data` with the elements of finite, contiguous values, rounded to nearest even."""
    # Without an origin or a bias, these zeros leave every value and its sign as they are.
    terms = tuple(
        np.full(steps.factors.shape, zero, np.float32) if given is None else narrow(given)
        for given, zero in ((steps.origins, 0.0), (steps.factors, 0.0), (steps.biases, -0.0))
    )
    manner = steps.divides, steps.narrows, FINISHES.index(steps.finish), steps.shift
    call = _call(values, scaling)
    _native._loops.run_steps(call, grid, values, data, terms, manner, steps.table)


def dequantize(
    data: Array, parts: Mapping[str, Array], out: Array, grid: Geometry, scaling: Scaling
) -> None:
    """Fill `out`, which is float32 or narrower, with (level - zero point) * scale + offset."""
    if pieces := _in_pieces(grid):
        grid, parts = pieces[0], {name: part.repeat(pieces[1]) for name, part in parts.items()}
    levels = None if (exact := scaling.levels) is None else narrow(exact)
    terms = levels, parts.get("zero_points"), parts.get("offsets")
    _native._loops.dequantize(_call(out, scaling), grid, out, data, parts["scales"], terms)
