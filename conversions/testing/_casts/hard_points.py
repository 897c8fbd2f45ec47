"""The places where rounding is hard: a format's values, the ties above them, and their neighbours.

Neighbours are found on integer bits, so the results are the same on every platform.
"""

from functools import cache
from typing import Any

import numpy as np

from conversions import BlockFormat, encode, quantize, round_to
from conversions._arrays import Array
from conversions._blocks.format import find_block_format
from conversions._cast.plan import FLOAT32
from conversions.testing._verdict.intervals import precision
from dtypes import (
    DataType,
    ElementLayout,
    IntFormat,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
    number_format,
    numpy_dtype,
)

# Whether a point is the tie above a code's value, and its distance from there in input steps.
PLACES = ((0, 0), (1, 0), (1, -1), (1, 1), (0, 1), (0, -1))

_INPUT_TYPES = (DataType.Half, DataType.BFloat16, DataType.Float, DataType.Double)


def block_or_layout(dtype: Spec) -> BlockFormat | ElementLayout:
    """A block format, if that is what was named, or else the layout of a type."""
    return find_block_format(dtype) or element_layout(dtype)


def input_type(fmt: NumberFormat, to: Spec) -> DataType:
    """The caller's type for inputs, or float32 if it has every tie and a value on each side."""
    if to is None:
        # A tie takes one more bit than a value, and its neighbours another.
        in_range = fmt.smallest_subnormal / 4 >= FLOAT32.smallest_subnormal
        in_range &= fmt.max_exponent <= FLOAT32.max_exponent
        fits = in_range and precision(fmt) + 2 <= precision(FLOAT32)
        return DataType.Float if fits else DataType.Double
    layout = element_layout(to)
    if not isinstance(layout.dtype, DataType) or layout.dtype not in _INPUT_TYPES:
        raise InvalidValueError(
            f"inputs cannot be {layout.name}; use to='float16', 'bfloat16', 'float32' or 'float64'"
        )
    return layout.dtype


def last_code(fmt: NumberFormat) -> int:
    """The largest magnitude, as a code. An integer's magnitude is its own code."""
    return max(fmt.max_code, -fmt.min) if isinstance(fmt, IntFormat) else fmt.max_code


def values_or_ties(fmt: NumberFormat, codes: Array, ties: Array | int = 0) -> Array:
    """The float64 value of each magnitude code, or the tie above it, even past the last code."""
    if isinstance(fmt, IntFormat):
        return np.asarray(codes + ties / 2, np.float64)
    field, mantissa = np.divmod(codes.astype(np.int64), 1 << fmt.mantissa_bits)
    significand = mantissa + ((field >= fmt.has_zero) << fmt.mantissa_bits) + ties / 2
    exponent = np.maximum(field, fmt.has_zero) - fmt.bias - fmt.mantissa_bits
    with np.errstate(all="ignore"):
        return np.asarray(np.ldexp(significand, exponent.astype(np.int32)))


def nudged(magnitudes: Array, steps: Array | int, negative: Array | bool, to: DataType) -> Array:
    """Finite inputs that lie some steps of their own type from these magnitudes."""
    fmt, codes = number_format(to), encode(magnitudes, to, saturate=True)
    moved = np.clip(codes.astype(np.int64) + steps, 0, fmt.max_code).astype(codes.dtype)
    signs = np.asarray(negative, codes.dtype) << (fmt.bits - 1)
    return np.asarray(moved | signs).view(numpy_dtype(to))


def extremes(to: DataType) -> list[float]:
    """The least and greatest magnitudes that an input can have, and the limits of its kinds."""
    fmt = number_format(to)
    return [0.0, 1.0, fmt.smallest_subnormal, fmt.smallest_normal, fmt.max, np.inf, np.nan]


def as_inputs(values: object, to: DataType) -> Array:
    """Values rounded to the inputs' type."""
    return encode(values, to).view(numpy_dtype(to))


def clipped_inputs(values: Array, limit: float, to: DataType) -> Array:
    """The same, with finite values brought within a limit first."""
    values = round_to(values, DataType.Double)
    return as_inputs(np.where(np.isinf(values), values, values.clip(-limit, limit)), to)


@cache
def quantizable(fmt: BlockFormat, largest: float) -> float:
    """This magnitude; or a smaller one, if `quantize` refuses it because a scale overflows."""
    try:
        for recipe in fmt.scheme.recipes if number_format(fmt.scale).has_inf else ():
            options: dict[str, Any] = {fmt.scheme.option: recipe.name}
            quantize([largest, -largest], fmt, **options)
    except InvalidValueError:
        smaller = quantizable(fmt, largest / 2)
        return min(smaller, largest / 4)  # with room, since other blocks may need a larger scale
    return largest


def usable(inputs: Array, fmt: NumberFormat, finite: bool, saturate: bool) -> Array:
    """Which inputs `encode` takes in every rounding mode, less those that the caller left out."""
    values = round_to(inputs, DataType.Double)
    if isinstance(fmt, IntFormat) and not saturate:
        top = round_to(fmt.max, DataType.Double, rounding="down")
        return np.asarray((values >= float(fmt.min)) & (values <= top))
    return np.asarray(np.isfinite(values) if finite else ~np.isnan(values) | fmt.has_nan)


def as_complex(real: Array, imaginary: Array) -> Array:
    """Two parts joined without arithmetic, which would spread NaN from one to the other."""
    pairs = np.stack([real, imaginary], axis=-1)
    pairs = pairs.astype(np.float32) if pairs.itemsize < 4 else pairs
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]
