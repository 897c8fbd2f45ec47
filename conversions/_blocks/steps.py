"""How the recipes with float scales get from a value to an element, as data that both engines run.

Their scales are chosen in Python alone, since there are few. stepped.h is the twin of this file.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conversions._blocks.floats import LARGEST, narrow, single
from conversions._blocks.scaling import Recipe, Scaling, Spread, Steps
from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from dtypes import DataType


def in_float32(scaling: Scaling, values: Array) -> Array:
    """Round as a kernel does."""
    return single(values).clip(-LARGEST, LARGEST)


def in_scale_type(scaling: Scaling, values: Array) -> Array:
    """Round as torch does on weights of the scale's type: to float32, and then to that."""
    return round_to(single(values), scaling.scale, to=DataType.Double, saturate=True)


def ordinals(singles: Array) -> Array:
    """Integers in the order of float32s. Unlike those, a processor never takes one for zero."""
    bits = singles.view(np.int32)
    return np.asarray((bits & 0x7FFFFFFF) * (bits >> 31 | 1))


def look_up(table: Array, singles: Array) -> Array:
    """Of a table's columns (bound, code), in rising order, the last whose bound is not above."""
    (bounds, codes), keys = table, ordinals(singles)
    ranks = np.zeros(singles.shape, np.uint8)
    for bound in bounds[1:]:
        ranks += keys >= bound
    return np.asarray(codes.take(ranks))


def _run(
    steps_for: Callable[..., Steps], scaling: Scaling, values: Array, spread: Spread, *parts: Array
) -> Array:
    steps = steps_for(scaling, *parts)
    rounded = partial(in_scale_type if steps.narrows else in_float32, scaling)
    if steps.origins is not None:
        values = in_float32(scaling, values - spread(steps.origins))
    factors = spread(steps.factors)
    values = rounded(values / factors if steps.divides else values * factors)
    if steps.biases is not None:
        values = rounded(values + spread(steps.biases))
    if steps.table is not None:
        return look_up(steps.table, narrow(values))
    if steps.finish == "floor":
        values = np.floor(values)
    elif steps.finish == "away":
        values = np.trunc(values + np.copysign(0.5, values))
    return values + steps.shift if steps.shift else values


def stepped_recipe(
    name: str,
    story: str,
    choose: Callable[..., tuple[Array, ...]],
    steps: Callable[..., Steps],
    **more: Any,
) -> Recipe:
    """A recipe whose `apply` follows from its steps."""
    return Recipe(name, story, choose, partial(_run, steps), steps=steps, **more)
