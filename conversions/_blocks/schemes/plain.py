"""A float32 scale for each block, as in DeepSeek's FP8."""

import numpy as np

from conversions._blocks.floats import narrow, positive_finite, single, widen
from conversions._blocks.scaling import Recipe, Scaling, Scheme, Spread
from conversions._plans import Array
from dtypes import DataType


def _choose(scaling: Scaling, largest: Array) -> tuple[Array]:
    scales = positive_finite(single(largest / scaling.element.max))
    return (narrow(np.where(largest == 0, 1, scales)),)


def _apply(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    return single(values / spread(scaling.units(scales)))


PLAIN = Scheme(
    "plain",
    takes_scale=lambda layout: layout.dtype is DataType.Float,
    units=lambda scaling, scales: widen(scales),
    recipes=(Recipe("plain", "divides a block's maximum by the element's", _choose, _apply, 4),),
)
