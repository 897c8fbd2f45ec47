"""A summation as dt_matrix.h takes it, for the native engine and for devices."""

from typing import NamedTuple, cast

from conversions._cast.plan import ROUNDINGS
from conversions.arithmetic._matmul.summation import FLOAT, SCALE_ORDERS, FactorType, Summation
from dtypes import FloatFormat

_KINDS = ("aligned", "widened", "staged", "exact", "rounded", "float_fma", "double_fma", "integer")
_STARTS = (None, "zero", "c")
_FMA_KINDS = {32: "float_fma", 64: "double_fma"}  # by the accumulator's width
_NO_FLOOR = -1024  # below the exponent of any product
_MOST_QUICK_BITS = 28  # with more, an aligned term does not fit 32 bits
_FLOAT_PRECISION = FLOAT.mantissa_bits + 1


class UnitStruct(NamedTuple):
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


class ScheduleStruct(NamedTuple):
    """A `dt_schedule`."""

    depth: int
    promote_every: int
    k_slice: int
    scale_order: int


class FactorStruct(NamedTuple):
    """The lowest exponents of a side's elements and scales, and how many of K share a scale."""

    lowest: int
    scale_lowest: int
    block: int


class SummationStructs(NamedTuple):
    """All that the C code needs, apart from arrays."""

    unit: UnitStruct
    schedule: ScheduleStruct
    a: FactorStruct
    b: FactorStruct
    k: int
    scales_in_unit: bool


def _unit_struct(summation: Summation) -> UnitStruct:
    unit, accumulator = summation.unit, summation.accumulator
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
        and _precision(summation.a) + _precision(summation.b) <= _FLOAT_PRECISION
    )
    is_aligned = kind == "widened" or (kind == "aligned" and unit.group == 1)
    has_quick_rounding = (unit.rounding, mantissa_bits) == ("toward_zero", 23) or (
        unit.rounding == "nearest_even" and mantissa_bits == result_bits == 10
    )
    return UnitStruct(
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


def _precision(factor: FactorType) -> int:
    return cast(FloatFormat, factor.format).mantissa_bits + 1


def _factor_struct(factor: FactorType) -> FactorStruct:
    blocks = factor.blocks
    scale_lowest = blocks.format.min_exponent if blocks and blocks.go_into_unit else 0
    return FactorStruct(factor.format.min_exponent, scale_lowest, blocks.size if blocks else 1)


def summation_structs(summation: Summation) -> SummationStructs:
    depth = summation.depth + -summation.depth % summation.unit.terms
    schedule = ScheduleStruct(
        depth=depth,
        promote_every=min(summation.promote_every or 0, depth),
        k_slice=min(summation.k_slice or 0, depth),
        scale_order=SCALE_ORDERS.index(summation.scale_order),
    )
    unit, a, b = _unit_struct(summation), _factor_struct(summation.a), _factor_struct(summation.b)
    return SummationStructs(unit, schedule, a, b, summation.depth, summation.scales_in_unit)
