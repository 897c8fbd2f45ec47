"""llama.cpp's recipes for GGUF's Q4_0, Q4_1 and Q8_0, at any width.

They multiply by the reciprocal of a float32 scale, and only then round that scale for storage.
"""

import numpy as np

from conversions._blocks.floats import single
from conversions._blocks.scaling import EXTREMES, Scaling, Steps, centre
from conversions._blocks.schemes.float_scales import reciprocal, stored, units
from conversions._blocks.steps import stepped_recipe
from conversions._cast.plan import Array


def _with_codes(scaling: Scaling, *floats: Array) -> tuple[Array, ...]:
    """Parts as stored, then as float32. Both stop at the stored type's limit, and so agree."""
    kept = [single(each).clip(-scaling.scale.max, scaling.scale.max) for each in floats]
    return (*(stored(scaling, each) for each in kept), *kept)


def factors_for(scaling: Scaling, scales: Array, unrounded: Array | None) -> Array:
    """Scales that the caller gave come with no unrounded ones."""
    return reciprocal(units(scaling, scales) if unrounded is None else unrounded)


def first_peaks(values: Array) -> Array:
    """Along the first axis, the first value with the largest magnitude."""
    return np.asarray(np.take_along_axis(values, np.abs(values).argmax(axis=0)[None], 0)[0])


def _by_peak(scaling: Scaling, values: Array) -> tuple[Array, ...]:
    return _with_codes(scaling, first_peaks(values) / -(2 ** (scaling.element.bits - 1)))


def _half_up(scaling: Scaling, scales: Array, unrounded: Array | None = None) -> Steps:
    half, factors = 2 ** (scaling.element.bits - 1), factors_for(scaling, scales, unrounded)
    biases = np.full_like(factors, half + 0.5)
    return Steps(factors, biases=biases, finish="floor", shift=centre(scaling.element) - half)


def _by_maximum(scaling: Scaling, largest: Array) -> tuple[Array, ...]:
    return _with_codes(scaling, largest / (2 ** (scaling.element.bits - 1) - 1))


def _half_away(scaling: Scaling, scales: Array, unrounded: Array | None = None) -> Steps:
    return Steps(
        factors_for(scaling, scales, unrounded), finish="away", shift=centre(scaling.element)
    )


def _by_range(scaling: Scaling, highest: Array, minus_lowest: Array) -> tuple[Array, ...]:
    return _with_codes(scaling, single(highest + minus_lowest) / scaling.element.max, -minus_lowest)


def _from_minimum(scaling: Scaling, scales: Array, offsets: Array, *floats: Array) -> Steps:
    unrounded, lowest = floats or (None, units(scaling, offsets))
    factors = factors_for(scaling, scales, unrounded)
    return Steps(factors, origins=lowest, biases=np.full_like(factors, 0.5), finish="floor")


Q4_0 = stepped_recipe(
    "q4_0",
    "puts a block's first peak, with its sign, on the lowest code, and rounds ties up",
    _by_peak,
    _half_up,
    measures=None,
    needs_only_peak=True,
    rounds_itself=True,
)
Q8_0 = stepped_recipe(
    "q8_0",
    "puts a block's maximum on the highest code, and rounds ties away from zero",
    _by_maximum,
    _half_away,
    rounds_itself=True,
)
Q4_1 = stepped_recipe(
    "q4_1",
    "counts from a block's minimum before the scale and offset are rounded, and rounds ties up",
    _by_range,
    _from_minimum,
    measures=EXTREMES,
    rounds_itself=True,
)
