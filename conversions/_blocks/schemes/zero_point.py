"""Integer groups in which a code of each block stands for zero. The value is (q - z) * scale."""

import numpy as np

from conversions._blocks.scaling import SCALES, Recipe, Scaling, Spread, StoredPart, centre
from conversions._blocks.schemes import float_scales
from conversions._plans import Array
from dtypes import DataType

# A whole byte each: GPTQ stores zero points less one, so they can be one past the element's range.
ZERO_POINTS = StoredPart(
    "zero_points", lambda element, scale: DataType.Int8 if element.signed else DataType.UInt8
)


def _values(scaling: Scaling, zero_points: Array) -> Array:
    return zero_points.view(np.int8 if scaling.element.signed else np.uint8).astype(np.float64)


def _recipe(name: str, story: str, rounded: float_scales.Rounder) -> Recipe:
    """The arithmetic is on signed integers, so both kinds of element stand for the same values."""

    def choose(scaling: Scaling, highest: Array, minus_lowest: Array) -> tuple[Array, Array]:
        above, below = np.maximum(highest, 0), np.maximum(minus_lowest, 0)  # 0 must be in range
        half = 2 ** (scaling.element.bits - 1)
        wanted = rounded(scaling, rounded(scaling, above + below) / (2 * half - 1))
        steps = rounded(scaling, below / float_scales.in_scale_type(scaling, wanted))
        points = np.rint(rounded(scaling, steps - half).clip(-half, half - 1))
        points = np.nan_to_num(points) + centre(scaling.element)  # a zero block gave 0 / 0
        return float_scales.never_zero(scaling, wanted), points.astype(np.int16).astype(np.uint8)

    def apply(
        scaling: Scaling, values: Array, spread: Spread, scales: Array, zero_points: Array
    ) -> Array:
        steps = rounded(scaling, float_scales.divided(scaling, values, spread, scales))
        middle = centre(scaling.element)
        return rounded(scaling, steps + spread(_values(scaling, zero_points) - middle)) + middle

    return Recipe(name, story, choose, apply, measures=float_scales.EXTREMES)


def _restore(
    scaling: Scaling, elements: Array, spread: Spread, scales: Array, zero_points: Array
) -> Array:
    elements -= spread(_values(scaling, zero_points))
    return np.asarray(elements * spread(scaling.units(scales)))


ZERO_POINT = float_scales.float_scheme(
    "zero_point",
    recipes=(_recipe(*float_scales.MIN_MAX), _recipe(*float_scales.COMPRESSED_TENSORS)),
    elements=float_scales.INTEGERS,
    parts=(SCALES, ZERO_POINTS),
    restore=_restore,
)
