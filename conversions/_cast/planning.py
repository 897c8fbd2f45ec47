"""Plans the conversion between two types, once for each set of arguments.

A planner's `given` is the NumPy type of the array that the plan is for.
"""

from typing import Any, TypeAlias

import numpy as np

from conversions._arrays import Form, code_form, container, holds_bits, value_form
from conversions._cast.cache import cached_plan
from conversions._cast.complex_parts import ByParts
from conversions._cast.engines import wants_native
from conversions._cast.options import CastOptions
from conversions._cast.plan import FLOAT32, FLOAT64, ORDERS, CastPlan, Step
from conversions._cast.run import Conversion
from dtypes import (
    DataType,
    ElementLayout,
    IntFormat,
    InvalidTypeError,
    InvalidValueError,
    Spec,
    can_cast,
    element_layout,
    numpy_dtype,
)
from dtypes._internal import check_choice

DType: TypeAlias = np.dtype[Any]
Runner: TypeAlias = Conversion | ByParts


def _part(dtype: DType) -> DType:
    """The type of a complex array's parts, or else the type itself."""
    return np.empty(0, dtype).real.dtype if dtype.kind == "c" else dtype


def _lane_form(layout: ElementLayout) -> Form:
    """The codes that one conversion reads or writes: for a complex type, those of one part."""
    return Form.plain(layout.format) if layout.is_complex else code_form(layout)


def value_layout(layout: ElementLayout, to: Spec) -> ElementLayout:
    """The type that a type decodes to: the caller's, if it is wide enough."""
    fmt = layout.format
    if layout.is_complex or layout.is_bool:
        default: Spec = layout.dtype if layout.is_complex else DataType.Bool
    elif isinstance(fmt, IntFormat):
        default = np.dtype(f"{'i' if fmt.signed else 'u'}{container(fmt.bits).itemsize}")
    else:
        default = DataType.Float if can_cast(fmt, DataType.Float) else DataType.Double
    target = element_layout(default if to is None else to)
    if not can_cast(layout.dtype, target.dtype):
        raise InvalidValueError(
            f"{target.name} is too narrow: it cannot hold every value of {layout.name}; use "
            f"to={element_layout(default).name!r}, or encode the values to round them"
        )
    return target


def _decoding(source: ElementLayout, target: ElementLayout) -> tuple[Step, ...]:
    if source.format == target.format:
        return ()
    return (Step(target.format, decodes=target.format in (FLOAT32, FLOAT64)),)


def _rounding(is_complex: bool, target: ElementLayout, options: CastOptions) -> Step:
    """The step that rounds real or complex values to a type."""
    if is_complex and not target.is_complex:
        raise InvalidTypeError(
            f"complex values do not fit {target.name}; pass their .real and .imag separately"
        )
    if options.wraps and (target.is_bool or not isinstance(target.format, IntFormat)):
        raise InvalidValueError(f"wrap is for integer types, and {target.name} is not one")
    return Step(target.format, options, target.is_bool)


@cached_plan
def plan_codes(
    source: ElementLayout, target: ElementLayout, options: CastOptions | None
) -> CastPlan:
    """From one type's codes to another's, as devices and `transcode` run it.

    Without options it decodes: the target must hold every value, and NaN keeps its payload.
    """
    if options is None:
        steps = _decoding(source, value_layout(source, target.dtype))
    else:
        steps = (_rounding(source.is_complex, target, options),)
    return CastPlan(_lane_form(source), steps, _lane_form(target))


@cached_plan
def plan_encode(given: DType, dtype: Spec, options: CastOptions, engine: object) -> Runner:
    layout = element_layout(dtype)
    step, form = _rounding(given.kind == "c", layout, options), _lane_form(layout)
    plan = CastPlan(value_form(_part(given)), (step,), form)
    conversion = Conversion(plan, given, form.item, wants_native(engine))
    return ByParts(conversion, None, gives_codes=True) if layout.is_complex else conversion


@cached_plan
def plan_round(given: DType, dtype: Spec, to: Spec, options: CastOptions, engine: object) -> Runner:
    layout = element_layout(dtype)
    step, target = _rounding(given.kind == "c", layout, options), value_layout(layout, to)
    steps = (step, *_decoding(layout, target))
    plan = CastPlan(value_form(_part(given)), steps, Form.plain(target.format))
    conversion = Conversion(plan, given, _part(numpy_dtype(target.dtype)), wants_native(engine))
    return ByParts(conversion, None, gives_codes=False) if target.is_complex else conversion


def _from_codes(
    plan: CastPlan, given: DType, source: ElementLayout, result: DType, engine: object
) -> Conversion:
    is_bits = holds_bits(given, source) or source.is_complex
    return Conversion(plan, given, result, wants_native(engine), is_bits)


@cached_plan
def plan_decode(given: DType, dtype: Spec, to: Spec, engine: object) -> Runner:
    source = element_layout(dtype)
    target = value_layout(source, to)
    plan = plan_codes(source, target, None)._replace(target=Form.plain(target.format))
    conversion = _from_codes(plan, given, source, _part(numpy_dtype(target.dtype)), engine)
    return ByParts(conversion, source, gives_codes=False) if target.is_complex else conversion


@cached_plan
def plan_transcode(
    given: DType, source: Spec, target: Spec, options: CastOptions, engine: object
) -> Runner:
    before, after = element_layout(source), element_layout(target)
    plan = plan_codes(before, after, options)
    conversion = _from_codes(plan, given, before, plan.target.item, engine)
    return ByParts(conversion, before, gives_codes=True) if after.is_complex else conversion


def _lane_and_stream(dtype: Spec, order: object) -> tuple[ElementLayout, Form]:
    layout = element_layout(dtype)
    lane = element_layout(DataType.Raw32 if layout.is_complex else layout.lane_dtype)
    high_first = check_choice(order, "order", ORDERS) == "high_first"
    return lane, Form(lane.format, np.dtype(np.uint8), lane.lane_bits, 8, high_first)


@cached_plan
def plan_pack(given: DType, dtype: Spec, order: object, engine: object) -> Runner:
    lane, stream = _lane_and_stream(dtype, order)
    plan = CastPlan(Form.plain(lane.format), (), stream)
    is_words = element_layout(dtype).is_complex and given.kind == "i" and given.itemsize == 4
    return Conversion(
        plan, given, stream.item, wants_native(engine), is_words or holds_bits(given, lane)
    )


@cached_plan
def plan_unpack(given: DType, dtype: Spec, order: object, engine: object) -> Runner:
    lane, stream = _lane_and_stream(dtype, order)
    if given.kind not in "iu":
        raise InvalidTypeError(f"packed data must be bytes (uint8), not {given}")
    plan = CastPlan(stream, (), Form.plain(lane.format))
    # The native engine reads wide lanes in place, and bytes may not be aligned for that.
    native = wants_native(engine) and stream.width not in (16, 32, 64)
    return Conversion(plan, given, plan.target.item, native, given.itemsize == 1)
