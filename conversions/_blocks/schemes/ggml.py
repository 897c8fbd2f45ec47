"""llama.cpp's recipes for GGUF's Q4_0, Q4_1 and Q8_0, at any width.

They multiply by the reciprocal of a float32 scale, and only then round that scale for storage.
"""

import numpy as np

from conversions._blocks.floats import LARGEST, single
from conversions._blocks.scaling import Recipe, Scaling, Spread, centre
from conversions._blocks.schemes.float_scales import EXTREMES, reciprocal, stored, units
from conversions._plans import Array


def _with_codes(scaling: Scaling, *floats: Array) -> tuple[Array, ...]:
    """Parts as stored, then as float32. Both stop at the stored type's limit, and so agree."""
    kept = [single(each).clip(-scaling.scale.max, scaling.scale.max) for each in floats]
    return (*(stored(scaling, each) for each in kept), *kept)


def _scaled(
    scaling: Scaling, values: Array, spread: Spread, scales: Array, unrounded: Array | None
) -> Array:
    """Scales that the caller gave come with no unrounded ones."""
    factors = reciprocal(units(scaling, scales) if unrounded is None else unrounded)
    return single(values * spread(factors))


def _by_peak(scaling: Scaling, values: Array) -> tuple[Array, ...]:
    peaks = np.take_along_axis(values, np.abs(values).argmax(axis=0)[None], 0)[0]
    return _with_codes(scaling, peaks / -(2 ** (scaling.element.bits - 1)))


def _half_up(
    scaling: Scaling, values: Array, spread: Spread, scales: Array, unrounded: Array | None = None
) -> Array:
    half = 2 ** (scaling.element.bits - 1)
    shifted = single(_scaled(scaling, values, spread, scales, unrounded) + (half + 0.5))
    return np.asarray(np.floor(shifted) - half + centre(scaling.element))


def _by_maximum(scaling: Scaling, largest: Array) -> tuple[Array, ...]:
    return _with_codes(scaling, largest / (2 ** (scaling.element.bits - 1) - 1))


def _half_away(
    scaling: Scaling, values: Array, spread: Spread, scales: Array, unrounded: Array | None = None
) -> Array:
    scaled = _scaled(scaling, values, spread, scales, unrounded)
    return np.asarray(np.trunc(scaled + np.copysign(0.5, scaled)) + centre(scaling.element))


def _by_range(scaling: Scaling, highest: Array, minus_lowest: Array) -> tuple[Array, ...]:
    return _with_codes(scaling, single(highest + minus_lowest) / scaling.element.max, -minus_lowest)


def _from_minimum(
    scaling: Scaling, values: Array, spread: Spread, scales: Array, offsets: Array, *floats: Array
) -> Array:
    unrounded, lowest = floats or (None, units(scaling, offsets))
    above = single(values - spread(lowest)).clip(-LARGEST, LARGEST)
    return np.asarray(np.floor(single(_scaled(scaling, above, spread, scales, unrounded) + 0.5)))


Q4_0 = Recipe(
    "q4_0",
    "puts a block's first peak, with its sign, on the lowest code, and rounds ties up",
    _by_peak,
    _half_up,
    measures=None,
    rounds_itself=True,
)
Q8_0 = Recipe(
    "q8_0",
    "puts a block's maximum on the highest code, and rounds ties away from zero",
    _by_maximum,
    _half_away,
    rounds_itself=True,
)
Q4_1 = Recipe(
    "q4_1",
    "counts from a block's minimum before the scale and offset are rounded, and rounds ties up",
    _by_range,
    _from_minimum,
    measures=EXTREMES,
    rounds_itself=True,
)
