"""A product as dt_matrix.h takes it, for the native engine and for devices."""

from typing import NamedTuple, cast

import numpy as np

from conversions._cast.plan import ROUNDINGS, Array
from conversions.arithmetic._matmul.problem import FLOAT, Factor, UnitProblem
from dtypes import FloatFormat

_KINDS = ("aligned", "widened", "staged", "exact", "rounded", "float_fma", "double_fma", "integer")
_STARTS = (None, "zero", "c")
_FMA_KINDS = {32: "float_fma", 64: "double_fma"}  # by the accumulator's width
_SCALE_ORDERS = ("together", "a_first", "b_first")
_NO_FLOOR = -1024
_MOST_QUICK_BITS = 28
_HALVES = np.dtype([("low", "<u4"), ("high", "<u4")])


class UnitFields(NamedTuple):
    """A `dt_unit`."""

    kind: int
    terms: int
    group: int
    bits: int
    floor: int
    rounding: int
    result_bits: int
    start: int
    flushes: int
    exponent_bits: int
    mantissa_bits: int
    has_float_products: int
    is_quick: int


class ScheduleFields(NamedTuple):
    """A `dt_schedule`."""

    depth: int
    promote_every: int
    k_slice: int
    scale_order: int


class Words(NamedTuple):
    """32-bit words of shape (*batch, rows, blocks), each of which serves `block` values of k."""

    array: Array
    block: int


class FactorFields(NamedTuple):
    """`extras` are the scales that go into the unit, or the upper halves of float64 values."""

    values: Words
    extras: Words
    chain_scales: Words
    lowest: int
    scale_lowest: int


def unit_fields(problem: UnitProblem) -> UnitFields:
    unit, accumulator = problem.unit, problem.accumulator
    kind = unit.kind
    if not isinstance(accumulator, FloatFormat):
        kind, accumulator = "integer", FLOAT
    elif kind == "exact" and unit.terms == 1:
        kind = _FMA_KINDS.get(accumulator.bits, kind)
    mantissa_bits = accumulator.mantissa_bits
    result_bits = min(unit.result_bits or mantissa_bits, mantissa_bits)
    has_float_products = (
        unit.bits is not None
        and unit.bits <= _MOST_QUICK_BITS
        and _precision(problem.a) + _precision(problem.b) <= 24
    )
    is_aligned = kind == "widened" or (kind == "aligned" and unit.group == 1)
    has_quick_rounding = (unit.rounding, mantissa_bits) == ("toward_zero", 23) or (
        unit.rounding == "nearest_even" and mantissa_bits == result_bits == 10
    )
    return UnitFields(
        kind=_KINDS.index(kind),
        terms=unit.terms,
        group=unit.group,
        bits=unit.bits or 0,
        floor=_NO_FLOOR if unit.floor is None else unit.floor,
        rounding=ROUNDINGS.index(unit.rounding),
        result_bits=result_bits,
        start=_STARTS.index(unit.start),
        flushes=unit.flush_subnormals,
        exponent_bits=accumulator.bits - 1 - mantissa_bits,
        mantissa_bits=mantissa_bits,
        has_float_products=has_float_products,
        is_quick=has_float_products and is_aligned and has_quick_rounding,
    )


def _precision(factor: Factor) -> int:
    return cast(FloatFormat, factor.format).mantissa_bits + 1


def schedule_fields(problem: UnitProblem) -> ScheduleFields:
    k = problem.a.values.shape[-1]
    depth = k + -k % problem.unit.terms
    promote_every, k_slice = (min(x or 0, depth) for x in (problem.promote_every, problem.k_slice))
    order = problem.scale_order if problem.a.scales and not problem.scales_in_unit else "together"
    return ScheduleFields(depth, promote_every, k_slice, _SCALE_ORDERS.index(order))


def factor_fields(factor: Factor, scales_in_unit: bool) -> FactorFields:
    values, scales = factor.values, factor.scales
    ones = Words(np.broadcast_to(np.float32(1), (*values.shape[:-1], 1)), values.shape[-1])
    plain = FactorFields(Words(values, 1), ones, ones, factor.format.min_exponent, 0)
    if values.dtype == np.float64:
        halves = values.view(_HALVES)
        return plain._replace(values=Words(halves["low"], 1), extras=Words(halves["high"], 1))
    if scales is None:
        return plain
    words = Words(scales.values, scales.block)
    if scales_in_unit:
        return plain._replace(extras=words, scale_lowest=scales.format.min_exponent)
    return plain._replace(chain_scales=words)
