"""Builds the conversion between two types, once for each set of arguments.

A builder's `options` are those of `rounding_step`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from conversions._arrays.inputs import value_form
from conversions._arrays.rows import code_form, holds_bits
from conversions._cast.complex_parts import ByParts
from conversions._cast.options import rounding_step, wants_native
from conversions._cast.plan import FLOAT32, FLOAT64, ORDERS, Form, Plan, Step, container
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
_Built = TypeVar("_Built")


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
            f"to={element_layout(default).name!r}, or transcode to round"
        )
    return target


def _decoding(source: ElementLayout, target: ElementLayout) -> tuple[Step, ...]:
    if source.format == target.format:
        return ()
    return (Step(target.format, decodes=target.format in (FLOAT32, FLOAT64)),)


def refuse_complex(is_complex: bool, target: ElementLayout) -> None:
    """Refuse complex values for a real type."""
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
    form = _lane_form(target) if gives_codes else Form.plain(target.format)
    result = form.item if gives_codes else _part(numpy_dtype(target.dtype))
    is_bits = holds_bits(given, source) or source.is_complex
    plan = Plan(_lane_form(source), steps, form)
    conversion = Conversion(plan, given, result, wants_native(engine), is_bits)
    coded = source if source.is_complex else None
    return ByParts(conversion, coded, gives_codes) if target.is_complex else conversion


def encoder(given: DType, dtype: Spec, engine: object, *options: object) -> Runner:
    layout = element_layout(dtype)
    refuse_complex(given.kind == "c", layout)
    step, form = rounding_step(layout, *options), _lane_form(layout)
    plan = Plan(value_form(_part(given)), (step,), form)
    conversion = Conversion(plan, given, form.item, wants_native(engine))
    return ByParts(conversion, None, True) if layout.is_complex else conversion


def rounder(given: DType, dtype: Spec, to: Spec, engine: object, *options: object) -> Runner:
    layout = element_layout(dtype)
    refuse_complex(given.kind == "c", layout)
    target = value_layout(layout, to)
    steps = (rounding_step(layout, *options), *_decoding(layout, target))
    plan = Plan(value_form(_part(given)), steps, Form.plain(target.format))
    conversion = Conversion(plan, given, _part(numpy_dtype(target.dtype)), wants_native(engine))
    return ByParts(conversion, None, False) if target.is_complex else conversion


def decoder(given: DType, dtype: Spec, to: Spec, engine: object) -> Runner:
    source = element_layout(dtype)
    target = value_layout(source, to)
    return _from_codes(given, source, _decoding(source, target), target, False, engine)


def transcoder(
    given: DType, source: Spec, target: Spec, engine: object, *options: object
) -> Runner:
    before, after = element_layout(source), element_layout(target)
    refuse_complex(before.is_complex, after)
    step = rounding_step(after, *options)
    return _from_codes(given, before, (step,), after, True, engine)


def _lane_and_stream(dtype: Spec, order: object) -> tuple[ElementLayout, Form]:
    layout = element_layout(dtype)
    lane = element_layout(DataType.Raw32 if layout.is_complex else layout.lane_dtype)
    high_first = check_choice(order, "order", ORDERS) == "high_first"
    return lane, Form(lane.format, np.dtype(np.uint8), lane.lane_bits, 8, high_first)


def packer(given: DType, dtype: Spec, order: object, engine: object) -> Runner:
    lane, stream = _lane_and_stream(dtype, order)
    plan = Plan(Form.plain(lane.format), (), stream)
    is_words = element_layout(dtype).is_complex and given.kind == "i" and given.itemsize == 4
    return Conversion(
        plan, given, stream.item, wants_native(engine), is_words or holds_bits(given, lane)
    )


def unpacker(given: DType, dtype: Spec, order: object, engine: object) -> Runner:
    lane, stream = _lane_and_stream(dtype, order)
    if given.kind not in "iu":
        raise InvalidTypeError(f"packed data must be bytes (uint8), not {given}")
    plan = Plan(stream, (), Form.plain(lane.format))
    # The native engine reads wide lanes in place, and bytes may not be aligned for that.
    native = wants_native(engine) and stream.width not in (16, 32, 64)
    return Conversion(plan, given, plan.target.item, native, given.itemsize == 1)


@lru_cache(maxsize=1024, typed=True)
def _cached(build: Callable[..., Any], *arguments: object) -> Any:
    return build(*arguments)


def prepared(build: Callable[..., _Built], *arguments: object) -> _Built:
    """What a builder, such as those above, gives for these arguments."""
    try:
        return _cached(build, *arguments)  # type: ignore[no-any-return]
    except TypeError:  # perhaps an unhashable argument, which the builder names
        pass
    return build(*arguments)
