"""What the schemes share whose scale is a Float, Half or BFloat16 that just multiplies."""

from functools import partial

import numpy as np

from conversions._blocks.floats import LARGEST, single
from conversions._blocks.scaling import Elements, Recipe, Scaling, Scheme, Spread, Steps, centre
from conversions._blocks.steps import stepped_recipe
from conversions._cast.codec import decode, encode
from conversions._cast.plan import Array
from dtypes import DataType, IntFormat

INTEGERS = Elements(
    "an integer of 2 to 8 bits", lambda fmt: isinstance(fmt, IntFormat) and 2 <= fmt.bits <= 8
)


def stored(scaling: Scaling, values: Array) -> Array:
    """The codes of scales or offsets, which stop at their type's largest value."""
    return encode(values, scaling.scale, saturate=True)


def units(scaling: Scaling, codes: Array) -> Array:
    """The values of stored scales or offsets."""
    return decode(codes, scaling.scale, to=DataType.Double)


def divisors(scaling: Scaling, scales: Array) -> Array:
    """What values are divided by. Under a scale of zero, which a caller may give, they vanish."""
    values = units(scaling, scales)
    return np.where(values == 0, np.inf, values)


def divided(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    """Quotients that round to float32 as exact ones would."""
    return np.asarray(values / spread(divisors(scaling, scales)))


def reciprocal(scales: Array) -> Array:
    """1 / scale as a finite float32, or 0 for a scale of zero."""
    return np.where(scales == 0, 0, single(1 / scales).clip(-LARGEST, LARGEST))


def never_zero(scaling: Scaling, scales: Array) -> Array:
    """Stored scales, with the type's epsilon in place of 0, as in compressed-tensors."""
    codes = stored(scaling, scales)
    return np.where(codes == 0, stored(scaling, np.array(scaling.scale.eps)), codes)


def centred_recipe(name: str, story: str, narrows: bool) -> Recipe:
    """Puts a block's largest magnitude on half of the element's range, such as 7.5 for Int4."""

    def choose(scaling: Scaling, largest: Array) -> tuple[Array]:
        half_range = (scaling.element.max - scaling.element.min) / 2
        return (never_zero(scaling, single(largest / half_range)),)

    def steps(scaling: Scaling, scales: Array) -> Steps:
        shift = centre(scaling.element)
        return Steps(divisors(scaling, scales), divides=True, narrows=narrows, shift=shift)

    return stepped_recipe(name, story, choose, steps)


# A name, a story, and whether each step is rounded to the scale's type.
MIN_MAX = ("min_max", "spreads a block over the element's whole range, in float32", False)
COMPRESSED_TENSORS = (
    "compressed_tensors",
    "spreads a block over the element's whole range, and rounds each step to the scale's type",
    True,
)

float_scheme = partial(
    Scheme,
    takes_scale=lambda layout: layout.dtype in (DataType.Float, DataType.Half, DataType.BFloat16),
    units=units,
    option="recipe",
)
