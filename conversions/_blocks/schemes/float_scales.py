"""What the schemes share whose scale is a Float, Half or BFloat16 that just multiplies."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from conversions._blocks.floats import LARGEST, single
from conversions._blocks.scaling import Elements, Recipe, Scaling, Scheme, Spread, centre
from conversions._codec import decode, encode, round_to
from conversions._plans import Array
from dtypes import DataType, IntFormat

Rounder: TypeAlias = Callable[[Scaling, Array], Array]  # follows each operation of a recipe

INTEGERS = Elements(
    "an integer of 2 to 8 bits", lambda fmt: isinstance(fmt, IntFormat) and 2 <= fmt.bits <= 8
)
EXTREMES = (np.positive, np.negative)  # give a block's maximum, and minus its minimum


def stored(scaling: Scaling, values: Array) -> Array:
    """The codes of scales or offsets, which stop at their type's largest value."""
    return encode(values, scaling.scale, saturate=True)


def units(scaling: Scaling, codes: Array) -> Array:
    """The values of stored scales or offsets."""
    return decode(codes, scaling.scale, to=DataType.Double)


def divided(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    """Exact enough quotients. Under a scale of zero, which a caller may give, they are zero."""
    divisors = units(scaling, scales)
    return np.asarray(values / spread(np.where(divisors == 0, np.inf, divisors)))


def reciprocal(scales: Array) -> Array:
    """1 / scale as a finite float32, or 0 for a scale of zero."""
    return np.where(scales == 0, 0, single(1 / scales).clip(-LARGEST, LARGEST))


def in_float32(scaling: Scaling, values: Array) -> Array:
    """Round as a kernel does."""
    return single(values).clip(-LARGEST, LARGEST)


def in_scale_type(scaling: Scaling, values: Array) -> Array:
    """Round as torch does on weights of the scale's type: to float32, and then to that."""
    return round_to(single(values), scaling.scale, to=DataType.Double, saturate=True)


def never_zero(scaling: Scaling, scales: Array) -> Array:
    """Stored scales, with the type's epsilon in place of 0, as in compressed-tensors."""
    codes = stored(scaling, scales)
    return np.where(codes == 0, stored(scaling, np.array(scaling.scale.eps)), codes)


def centred_recipe(name: str, story: str, rounded: Rounder) -> Recipe:
    """Puts a block's largest magnitude on half of the element's range, such as 7.5 for Int4."""

    def choose(scaling: Scaling, largest: Array) -> tuple[Array]:
        half_range = (scaling.element.max - scaling.element.min) / 2
        return (never_zero(scaling, rounded(scaling, largest / half_range)),)

    def apply(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
        scaled = rounded(scaling, divided(scaling, values, spread, scales))
        return scaled + middle if (middle := centre(scaling.element)) else scaled

    return Recipe(name, story, choose, apply)


MIN_MAX = ("min_max", "spreads a block over the element's whole range, in float32", in_float32)
COMPRESSED_TENSORS = (
    "compressed_tensors",
    "spreads a block over the element's whole range, and rounds each step to the scale's type",
    in_scale_type,
)

float_scheme = partial(
    Scheme,
    takes_scale=lambda layout: layout.dtype in (DataType.Float, DataType.Half, DataType.BFloat16),
    units=units,
    option="recipe",
)
