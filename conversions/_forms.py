"""Builds the conversion between two types, once for each set of arguments."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from conversions._complex import ByParts
from conversions._driver import Conversion
from conversions._inputs import value_form
from conversions._options import rounding_step, wants_native
from conversions._plans import FLOAT32, FLOAT64, ORDERS, Form, Plan, Step, container
from dtypes import (
    DataType,
    DTypesError,
    ElementLayout,
    IntFormat,
    InvalidTypeError,
    InvalidValueError,
    Spec,
    byte_count,
    can_cast,
    element_layout,
    numpy_dtype,
)
from dtypes._internal import check_choice

DType: TypeAlias = np.dtype[Any]
Runner: TypeAlias = Conversion | ByParts

_WORD = np.dtype(np.uint32)


def _part(dtype: DType) -> DType:
    """The type of a complex array's parts, or else the type itself."""
    return np.empty(0, dtype).real.dtype if dtype.kind == "c" else dtype


def _code_form(layout: ElementLayout) -> Form:
    if layout.is_packed and not layout.is_complex:
        return Form(layout.format, _WORD, layout.lane_bits, layout.lanes * layout.lane_bits)
    return Form.plain(layout.format)


def _is_own_type(given: DType, layout: ElementLayout) -> bool:
    """Whether an array holds values of the layout's own type, rather than integer codes."""
    try:
        own = element_layout(given)
    except DTypesError:
        own = None
    if own and own.dtype == layout.dtype:
        return True
    if given.kind not in "iu":
        holds = "floats" if own and not isinstance(own.format, IntFormat) else "not integers"
        raise InvalidTypeError(
            f"the codes of {layout.name} are {holds} ({given}); pass unsigned integers, "
            "or use encode or round_to on values"
        )
    # In uint64, a Bool64 mask with a zero upper half would pass for one word of the two.
    is_whole = given.kind == "u" and given.itemsize == 8 and byte_count(1, layout.dtype) % 8 == 0
    if layout.is_packed and (given.itemsize < _WORD.itemsize or is_whole):
        raise InvalidTypeError(
            f"{layout.name} comes in uint32 words, not {given}; use .view(np.uint32) on packed "
            f"data, or the type {layout.format.name} for one code an item"
        )
    return False


def _value_layout(layout: ElementLayout, to: Spec) -> ElementLayout:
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
            f"to={element_layout(default).name!r}, or transcode to round"
        )
    return target


def _decoding(source: ElementLayout, target: ElementLayout) -> tuple[Step, ...]:
    if source.format == target.format:
        return ()
    return (Step(target.format, decodes=target.format in (FLOAT32, FLOAT64)),)


def _refuse_complex(is_complex: bool, target: ElementLayout) -> None:
    if is_complex and not target.is_complex:
        raise InvalidTypeError(
            f"complex values do not fit {target.name}; pass their .real and .imag separately"
        )


def _from_codes(
    given: DType,
    source: ElementLayout,
    steps: tuple[Step, ...],
    target: ElementLayout,
    gives_codes: bool,
    engine: object,
) -> Runner:
    form = _code_form(target) if gives_codes else Form.plain(target.format)
    result = form.item if gives_codes else _part(numpy_dtype(target.dtype))
    holds_bits = _is_own_type(given, source) or source.is_complex
    plan = Plan(_code_form(source), steps, form)
    conversion = Conversion(plan, given, result, wants_native(engine), holds_bits)
    return ByParts(conversion, source.is_complex, gives_codes) if target.is_complex else conversion


def encoder(
    given: DType, dtype: Spec, rounding: object, saturate: object, nan: object, engine: object
) -> Runner:
    layout = element_layout(dtype)
    _refuse_complex(given.kind == "c", layout)
    step, form = rounding_step(layout, rounding, saturate, nan), _code_form(layout)
    plan = Plan(value_form(_part(given)), (step,), form)
    conversion = Conversion(plan, given, form.item, wants_native(engine))
    return ByParts(conversion, False, True) if layout.is_complex else conversion


def rounder(
    given: DType,
    dtype: Spec,
    to: Spec,
    rounding: object,
    saturate: object,
    nan: object,
    engine: object,
) -> Runner:
    layout = element_layout(dtype)
    _refuse_complex(given.kind == "c", layout)
    target = _value_layout(layout, to)
    steps = (rounding_step(layout, rounding, saturate, nan), *_decoding(layout, target))
    plan = Plan(value_form(_part(given)), steps, Form.plain(target.format))
    conversion = Conversion(plan, given, _part(numpy_dtype(target.dtype)), wants_native(engine))
    return ByParts(conversion, False, False) if target.is_complex else conversion


def decoder(given: DType, dtype: Spec, to: Spec, engine: object) -> Runner:
    source = element_layout(dtype)
    target = _value_layout(source, to)
    return _from_codes(given, source, _decoding(source, target), target, False, engine)


def transcoder(
    given: DType,
    source: Spec,
    target: Spec,
    rounding: object,
    saturate: object,
    nan: object,
    engine: object,
) -> Runner:
    before, after = element_layout(source), element_layout(target)
    _refuse_complex(before.is_complex, after)
    step = rounding_step(after, rounding, saturate, nan)
    return _from_codes(given, before, (step,), after, True, engine)


def _lane_and_stream(dtype: Spec, order: object) -> tuple[ElementLayout, Form]:
    layout = element_layout(dtype)
    lane = element_layout(DataType.Raw32 if layout.is_complex else layout.lane_dtype)
    high_first = check_choice(order, "order", ORDERS) == "high_first"
    return lane, Form(lane.format, np.dtype(np.uint8), lane.lane_bits, 8, high_first)


def packer(given: DType, dtype: Spec, order: object, engine: object) -> Runner:
    lane, stream = _lane_and_stream(dtype, order)
    plan = Plan(Form.plain(lane.format), (), stream)
    return Conversion(plan, given, stream.item, wants_native(engine), _is_own_type(given, lane))


def unpacker(given: DType, dtype: Spec, order: object, engine: object) -> Runner:
    lane, stream = _lane_and_stream(dtype, order)
    if given.kind not in "iu":
        raise InvalidTypeError(f"packed data must be bytes (uint8), not {given}")
    plan = Plan(stream, (), Form.plain(lane.format))
    # The native engine reads wide lanes in place, and bytes may not be aligned for that.
    native = wants_native(engine) and stream.width not in (16, 32, 64)
    return Conversion(plan, given, plan.target.item, native, False)


@lru_cache(maxsize=1024, typed=True)
def _cached(build: Callable[..., Runner], *arguments: object) -> Runner:
    return build(*arguments)


def prepared(build: Callable[..., Runner], *arguments: object) -> Runner:
    """What a builder above gives for these arguments."""
    try:
        return _cached(build, *arguments)
    except TypeError:  # perhaps an unhashable argument, which the builder names
        pass
    return build(*arguments)
