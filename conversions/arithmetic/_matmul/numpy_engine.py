"""A unit's steps in the order of a schedule. This is the specification of a schedule."""

from collections.abc import Callable

import numpy as np

from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from conversions.arithmetic._matmul.problem import Factor, UnitProblem, total_format
from conversions.arithmetic._matmul.steps import STEPS, Terms, exponents, fused, rounded
from conversions.arithmetic._matmul.tiles import Patch, as_float64, tiles
from dtypes import FloatFormat

_TILE_SIDE = 64
_INTEGER_TILE_SIDE = 1024


def _terms(factor: Factor, take: Callable[[Array], Array], problem: UnitProblem) -> Terms:
    """A tile's side as the unit sees it: of shape (K, batch, rows), padded to whole steps."""
    values = as_float64(take(factor.values))
    depth, scales = values.shape[2], factor.scales
    terms = Terms(values, exponents(values, factor.format))
    if scales and problem.scales_in_unit:
        spread = as_float64(take(scales.values))[..., np.arange(depth) // scales.block]
        if problem.unit.group > 1:  # the element's own exponent plays no part, unless it is zero
            terms = Terms(values, np.where(values == 0, terms.exponents, 0))
        terms = terms.times(Terms(spread, exponents(spread, scales.format)))
    zeros = np.zeros((*values.shape[:2], -depth % problem.unit.terms))
    padding = Terms(zeros, exponents(zeros, factor.format))
    padded = (np.concatenate(pair, 2) for pair in zip(terms, padding, strict=True))
    return Terms(*(np.ascontiguousarray(np.moveaxis(array, 2, 0)) for array in padded))


def _cut(span: range, length: int) -> list[range]:
    return [span[start : start + length] for start in range(0, len(span), length)]


def _float_tile(problem: UnitProblem, tile: Patch, accumulator: FloatFormat) -> Array:
    unit, wide = problem.unit, total_format(problem.accumulator)
    a = Terms(*(x[:, :, :, None] for x in _terms(problem.a, tile.of_a, problem)))
    b = Terms(*(x[:, :, None, :] for x in _terms(problem.b, tile.of_b, problem)))
    c = as_float64(tile.of_c(problem.c))
    zero = np.zeros(c.shape)

    def chain(span: range, total: Array) -> Array:
        for start in span[:: unit.terms]:
            step = slice(start, start + unit.terms)
            total = STEPS[unit.kind](a.take(step), b.take(step), total, unit, accumulator)
        return total

    def promoted(span: range, total: Array) -> Array:
        for part in _cut(span, problem.promote_every or len(span)):
            partial, left, right = chain(part, zero), problem.a.scales, problem.b.scales
            if left and right and not problem.scales_in_unit:
                rows = as_float64(tile.of_a(left.values[..., part.start // left.block, None]))
                columns = as_float64(tile.of_b(right.values[..., part.start // right.block, None]))
                columns = columns.swapaxes(1, 2)
                x, y, last = {
                    "together": (rows, columns, partial),
                    "a_first": (partial, rows, columns),
                    "b_first": (partial, columns, rows),
                }[problem.scale_order]
                total = fused(rounded(x * y, wide), last, total, wide)
            else:
                total = rounded(total + partial, wide)
        return total

    whole = range(problem.a.values.shape[-1])
    if not problem.k_slice:
        return promoted(whole, c) if problem.promote_every else chain(whole, c)
    run_slice = promoted if problem.promote_every else chain
    for span in _cut(whole, problem.k_slice):
        c = rounded(c + run_slice(span, zero), wide)
    return c


def _integer_tile(problem: UnitProblem, tile: Patch) -> Array:
    """Sums that wrap are the same in any order, and float64 holds these without wrapping."""
    a, b = as_float64(tile.of_a(problem.a.values)), as_float64(tile.of_b(problem.b.values))
    total: Array = (a @ b.swapaxes(1, 2)).astype(np.int64) + tile.of_c(problem.c)
    return total.astype(np.int32)


@np.errstate(all="ignore")
def run(problem: UnitProblem) -> Array:
    """The NumPy engine."""
    result, accumulator = np.empty(problem.c.shape, problem.c.dtype), problem.accumulator
    depth = problem.a.values.shape[-1]
    if isinstance(accumulator, FloatFormat):
        for tile in tiles(result.shape, depth, _TILE_SIDE):
            result[tile.outputs] = round_to(_float_tile(problem, tile, accumulator), result.dtype)
    else:
        for tile in tiles(result.shape, depth, _INTEGER_TILE_SIDE):
            result[tile.outputs] = _integer_tile(problem, tile)
    return result
