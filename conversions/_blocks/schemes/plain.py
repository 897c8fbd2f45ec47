"""A float scale for each block, as in DeepSeek's FP8. The value is element * scale."""

import numpy as np

from conversions._arrays import Array
from conversions._blocks.floats import LARGEST, single
from conversions._blocks.scaling import Method, Recipe, Scaling, Spread
from conversions._blocks.schemes import float_scales

DEEPGEMM_LEAST = float(np.float32(1e-4))  # DeepGEMM takes no block's maximum for less


def _choose(scaling: Scaling, largest: Array) -> tuple[Array]:
    scales = np.maximum(single(largest / scaling.element.max), scaling.scale.smallest_subnormal)
    return (float_scales.stored(scaling, np.where(largest == 0, 1, scales)),)


def _apply(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    return single(float_scales.divided(scaling, values, spread, scales))


def _with_a_floor(scaling: Scaling, largest: Array) -> tuple[Array]:
    return _choose(scaling, np.maximum(largest, DEEPGEMM_LEAST))


def _as_a_power_of_two(scaling: Scaling, largest: Array) -> tuple[Array]:
    wanted = single(np.maximum(largest, DEEPGEMM_LEAST) / scaling.element.max)
    half, exponent = np.frexp(np.minimum(wanted, LARGEST))
    powers = np.ldexp(1.0, exponent - (half == 0.5))
    return (float_scales.stored(scaling, np.maximum(powers, scaling.scale.smallest_subnormal)),)


def _by_reciprocal(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    return single(values * spread(float_scales.reciprocal(scaling.units(scales))))


_RECIPES = (
    Recipe("plain", "divides a block's maximum by the element's", _choose, _apply, Method.PLAIN),
    float_scales.COMPRESSED_TENSORS,
    Recipe(
        "deepgemm",
        "takes a block's maximum for at least 1e-4, and multiplies by the scale's reciprocal",
        _with_a_floor,
        _by_reciprocal,
        Method.DEEPGEMM,
    ),
    Recipe(
        "deepgemm_ue8m0",
        "takes a block's maximum for at least 1e-4, and rounds the scale up to a power of two",
        _as_a_power_of_two,
        _by_reciprocal,
        Method.DEEPGEMM_UE8M0,
    ),
)

PLAIN = float_scales.float_scheme("plain", recipes=_RECIPES)
