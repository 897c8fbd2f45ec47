"""A float scale for each block, as in DeepSeek's FP8. The value is element * scale."""

import numpy as np

from conversions._blocks.floats import single
from conversions._blocks.scaling import PLAIN_METHOD, Recipe, Scaling, Spread
from conversions._blocks.schemes import float_scales
from conversions._plans import Array


def _choose(scaling: Scaling, largest: Array) -> tuple[Array]:
    scales = np.maximum(single(largest / scaling.element.max), scaling.scale.smallest_subnormal)
    return (float_scales.stored(scaling, np.where(largest == 0, 1, scales)),)


def _apply(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    return single(float_scales.divided(scaling, values, spread, scales))


_RECIPES = (
    Recipe("plain", "divides a block's maximum by the element's", _choose, _apply, PLAIN_METHOD),
    float_scales.centred_recipe(*float_scales.COMPRESSED_TENSORS),
)

PLAIN = float_scales.float_scheme("plain", recipes=_RECIPES)
