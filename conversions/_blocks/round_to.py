"""Values rounded to a type or to a block format, and which of them the rounding clips."""

from typing import Any

import numpy as np

from conversions import _native
from conversions._arrays.inputs import as_array, as_bits
from conversions._blocks import numpy_engine
from conversions._blocks.floats import scalar_value
from conversions._blocks.format import BlockFormat, chosen_recipe, find_block_format, scaling_for
from conversions._blocks.quantizer import quantize
from conversions._blocks.tensor import BlockTensor
from conversions._cast import codec as _codec
from conversions._cast import planning as _forms
from conversions._cast.options import engines, flushes
from conversions._cast.plan import Array
from conversions._native import recall
from dtypes import DataType, InvalidTypeError, InvalidValueError, NumberFormat, Spec
from dtypes._internal import check_choice, check_flag

BLOCK_OPTIONS = ("axis", "scale_rule", "recipe", "global_scale", "scales", "zero_points", "offsets")


def round_to(
    values: object,
    dtype: Spec,
    *,
    to: Spec = None,
    rounding: str = "nearest_even",
    saturate: bool = False,
    nan: str = "raise",
    flush_subnormals: bool | str = False,
    wrap: bool = False,
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    out: Array | None = None,
    engine: str | None = None,
    **block_options: Any,
) -> Array:
    """`encode` then `decode` in one pass, with their options. The result has the values' shape.

    For a block format it is `quantize` then `dequantize`, with their options.
    """
    call = (
        _native.instruction_set, None, out, seed, offset, random_bits,
        _forms.rounder, dtype, to, engine, rounding, saturate, nan, flush_subnormals, wrap,
    )  # fmt: skip
    result: Array | None = None if block_options else recall(values, call)
    if result is not None:
        return result
    fmt = find_block_format(dtype)
    for name in block_options:
        check_option(name, fmt)
    if fmt is None:
        return _codec.run_call(as_array(values, "values"), call, rounding)
    check_flag(saturate, "saturate")
    if nan != "raise" or any(flushes(flush_subnormals)) or check_flag(wrap, "wrap"):
        raise InvalidValueError(
            f"nan, flush_subnormals and wrap are for types, and {fmt} is a block format, which "
            "saturates and keeps NaN in a block's scale; leave them out"
        )
    block_options |= {"rounding": rounding, "seed": seed, "offset": offset}
    tensor = quantize(values, fmt, random_bits=random_bits, engine=engine, **block_options)
    return tensor.dequantize(to=to, out=out, engine=engine)


def check_option(name: str, fmt: BlockFormat | None) -> None:
    """Refuse a keyword unless it is one of a block format's own, and there is such a format."""
    if name not in BLOCK_OPTIONS:
        try:
            check_choice(name, "option", [*(round_to.__kwdefaults__ or ()), *BLOCK_OPTIONS])
        except InvalidValueError as error:
            raise InvalidTypeError(str(error)) from None
    elif fmt is None:
        raise InvalidTypeError(f"{name} is an option of block formats; leave it out for a type")


def type_clips(values: Array, fmt: NumberFormat) -> Array:
    """Which values lie beyond a format's range."""
    floats = values if values.itemsize > 2 else _codec.round_to(values, DataType.Float)
    return np.asarray((floats > np.float64(fmt.max)) | (floats < np.float64(min(fmt.min, 0))))


@np.errstate(all="ignore")
def block_clips(
    values: Array, tensor: BlockTensor, scale_rule: object = None, recipe: object = None
) -> Array:
    """Which of the values that gave this tensor lay beyond its elements' range, once scaled."""
    fmt, whole = tensor.format, tensor.global_scale
    if isinstance(whole, np.ndarray):
        each = [block_clips(values[i], tensor[i], scale_rule, recipe) for i in range(len(whole))]
        return np.array(each, bool).reshape(values.shape)
    method = chosen_recipe(fmt, scale_rule, recipe)
    scaling = scaling_for(fmt, method, 1.0 if whole is None else scalar_value(whole))
    parts = [as_bits(getattr(tensor, part.name)) for part in fmt.scheme.parts if part.per_block]
    rows, sizes = np.atleast_1d(values), fmt.block_shape(tensor.shape, tensor.axis)
    marks, ends = (
        np.empty(rows.shape, bool),
        fmt.codebook or (scaling.element.min, scaling.element.max),
    )
    for box in numpy_engine.chunks(rows.shape):
        chunk = numpy_engine.read(rows[box], fmt.scheme, engines()[0])
        spread, own = numpy_engine.around(box, sizes, parts)
        if fmt.codebook:  # its recipes go straight to the nearest code
            scaled = chunk / spread(scaling.units(own[0]))
        else:
            scaled = scaling.apply(chunk, spread, own)
        marks[box] = (scaled < min(ends)) | (scaled > max(ends))
    return marks.reshape(values.shape)
