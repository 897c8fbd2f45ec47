"""A narrow float for each block under one float32 for the tensor, as in NVFP4.

Each recipe's least global scale is the one at which its later steps neither overflow nor give zero.
"""

import numpy as np

from conversions._arrays import SMALLEST, Array
from conversions._blocks.floats import is_modest, positive_finite, rounded, single
from conversions._blocks.scaling import (
    GLOBAL_SCALE,
    SCALES,
    Method,
    Recipe,
    Scaling,
    Scheme,
    Spread,
)
from conversions._cast.codec import decode, encode
from dtypes import DataType, ElementLayout, FloatFormat


def _takes_scale(layout: ElementLayout) -> bool:
    fmt = layout.format
    is_float = isinstance(fmt, FloatFormat) and fmt.has_zero and fmt.has_nan
    return is_float and is_modest(fmt) and not layout.is_packed


def _units(scaling: Scaling, scales: Array) -> Array:
    values, g = decode(scales, scaling.scale, to=DataType.Double), scaling.global_scale
    return single(values / g if scaling.recipe.global_divides else values * g)


def _stored(scaling: Scaling, wanted: Array) -> tuple[Array]:
    codes = encode(wanted, scaling.scale, saturate=True)
    codes[codes == 0] = encode(scaling.scale.eps, scaling.scale, saturate=True)
    return (codes,)


def _divide(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    """The libraries that divide take the sign from a comparison, so -0 loses it."""
    return single(values / spread(positive_finite(scaling.units(scales)))) + 0.0


def _multiply(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    factors = single(1 / scaling.global_scale) / decode(scales, scaling.scale, to=DataType.Double)
    return single(values * spread(positive_finite(single(factors))))


def _in_one_division(scaling: Scaling, largest: Array) -> tuple[Array]:
    wanted = single(largest / positive_finite(single(scaling.element.max * scaling.global_scale)))
    wanted = np.where(wanted == 0, 1, wanted)
    return _stored(scaling, np.maximum(wanted, scaling.scale.smallest_subnormal))


def _in_two_divisions(scaling: Scaling, largest: Array) -> tuple[Array]:
    wanted = single(single(largest / scaling.element.max) / scaling.global_scale)
    return _stored(scaling, np.maximum(wanted, scaling.scale.smallest_normal))


def _times_global(scaling: Scaling, largest: Array) -> tuple[Array]:
    return _stored(scaling, single(scaling.global_scale * single(largest / scaling.element.max)))


def _times_a_share(scaling: Scaling, largest: Array) -> tuple[Array]:
    """Here alone a scale may be zero."""
    share = positive_finite(single(scaling.global_scale * single(1 / scaling.element.max)))
    return (encode(single(largest * share), scaling.scale, saturate=True),)


def _by_reciprocals(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    inverse = positive_finite(single(1 / scaling.global_scale))
    units = positive_finite(single(decode(scales, scaling.scale, to=DataType.Double) * inverse))
    return single(values * spread(positive_finite(single(1 / units))))


_RECIPES = (
    Recipe(
        "modelopt",
        "finds a block's scale in one division, and divides the values by it",
        _in_one_division,
        _divide,
        Method.MODELOPT,
        global_scale=lambda largest, span: max(rounded(largest / rounded(span)), 2.0**-140),
    ),
    Recipe(
        "torchao",
        "keeps the scales normal, and multiplies the values by their reciprocals",
        _in_two_divisions,
        _multiply,
        Method.TORCHAO,
        global_scale=lambda largest, span: max(rounded(largest / rounded(span)), 2.0**-121),
    ),
    Recipe(
        "compressed_tensors",
        "divides the blocks' scales by the global scale",
        _times_global,
        _divide,
        Method.COMPRESSED_TENSORS,
        # The library writes span / largest, which torch computes by way of the reciprocal.
        global_scale=lambda largest, span: max(
            rounded(rounded(1 / largest) * rounded(span)), SMALLEST
        ),
        global_divides=True,
    ),
    Recipe(
        "transformer_engine",
        "multiplies by reciprocals throughout, and lets a scale be zero",
        _times_a_share,
        _by_reciprocals,
        Method.TRANSFORMER_ENGINE,
        global_scale=lambda largest, span: max(rounded(rounded(span) / largest), SMALLEST),
        global_divides=True,
    ),
)

TWO_LEVEL = Scheme(
    "two_level",
    takes_scale=_takes_scale,
    units=_units,
    recipes=_RECIPES,
    parts=(SCALES, GLOBAL_SCALE),
)
