"""Distances between codes, counted in steps of their format."""

import numpy as np

from conversions import decode, encode, round_to
from conversions._arrays import Array, as_array, at
from dtypes import (
    DataType,
    ElementLayout,
    FloatFormat,
    IntFormat,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
)


def is_nan(codes: Array, fmt: NumberFormat) -> Array:
    """Which codes are NaN. One that is too wide for the format is not."""
    if isinstance(fmt, IntFormat) or not fmt.has_nan:
        return np.zeros(codes.shape, bool)
    if fmt.signed and not fmt.has_negative_zero:
        return np.asarray(codes == fmt.nan_code)
    magnitude = codes & ((1 << fmt.bits - fmt.signed) - 1)
    return np.asarray((magnitude > fmt.max_code + fmt.has_inf) & (codes <= (1 << fmt.bits) - 1))


def _ranks(codes: Array, fmt: NumberFormat) -> Array:
    """Unsigned integers that count up by one from each value to the next."""
    codes, sign = np.atleast_1d(codes), fmt.signed << fmt.bits - 1
    if isinstance(fmt, FloatFormat):
        return np.where(codes & sign, sign - (codes ^ sign), sign + codes)
    return codes ^ sign


def code_distance(first: Array, second: Array, fmt: NumberFormat) -> Array:
    """`ulp_distance` on one code an item."""
    one, other = _ranks(first, fmt), _ranks(second, fmt)
    distance = (np.maximum(one, other) - np.minimum(one, other)).astype(np.float64)
    nan, other_nan = is_nan(first, fmt), is_nan(second, fmt)
    np.copyto(distance, np.inf, where=nan | other_nan)
    np.copyto(distance, 0, where=nan & other_nan)
    return distance.reshape(np.broadcast_shapes(first.shape, second.shape))


def complex_parts(values: Array) -> Array:
    """Complex values as their real and imaginary parts in turn, along the last axis."""
    return np.ascontiguousarray(values).view(values.real.dtype)


def _lane_codes(given: object, layout: ElementLayout, count: int | None) -> Array:
    array = as_array(given, "codes")
    is_integers = array.dtype == object and all(type(item) is int for item in array.flat)
    are_codes = array.dtype.kind in "iu" or is_integers
    values = decode(given, layout.dtype, count=count) if are_codes else array
    values = complex_parts(values) if layout.is_complex and values.dtype.kind == "c" else values
    if not are_codes:
        exact = round_to(values, DataType.Double)
        rounded = round_to(values, layout.lane_dtype)
        if (inexact := (rounded != exact) & ~np.isnan(exact)).any():
            index = int(np.argmax(inexact))
            raise InvalidValueError(
                f"{exact.flat[index]} {at(index, exact.shape)} is not a value of {layout.name}; "
                "use encode or round_to first"
            )
    return encode(values, layout.lane_dtype)


def ulp_distance(first: object, second: object, dtype: Spec, *, count: int | None = None) -> Array:
    """How many steps of a type lie between two arrays, as one float64 for each value.

    +0 and -0 are 0 apart, and Inf is one step past the largest value. Two NaNs are 0 apart, and a
    NaN is infinitely far from a number. A complex value gives a distance for each part.

    Args:
        first, second: Integers are codes, as `encode` gives them. Floats are values, which the
            type must hold exactly. The two are broadcast together.
        dtype: The type whose steps are counted.
        count: How many codes to keep along the last axis, to drop a packed type's padding.
    """
    layout = element_layout(dtype)
    one, other = _lane_codes(first, layout, count), _lane_codes(second, layout, count)
    try:
        np.broadcast_shapes(one.shape, other.shape)
    except ValueError:
        raise InvalidValueError(
            f"cannot compare values of shapes {one.shape} and {other.shape}"
        ) from None
    return code_distance(one, other, layout.format)
