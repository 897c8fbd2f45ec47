"""Between float32 and float64, in a way that a processor which flushes subnormals cannot alter."""

import numpy as np

from conversions._arrays.forms import Array

SMALLEST = 2.0**-149
SMALLEST_NORMAL = 2.0**-126


def widen(singles: Array) -> Array:
    """Float32 values as float64."""
    with np.errstate(invalid="ignore"):
        doubles = singles.astype(np.float64)
    magnitude = singles.view(np.uint32) & 0x7FFFFFFF
    if (subnormal := magnitude - 1 < 0x7FFFFF).any():
        doubles[subnormal] = np.copysign(magnitude[subnormal] * SMALLEST, doubles[subnormal])
    return doubles


def narrow(doubles: Array) -> Array:
    """Float64 values rounded to float32."""
    with np.errstate(all="ignore"):
        singles = doubles.astype(np.float32)
    if (tiny := np.abs(doubles) < SMALLEST_NORMAL).any():
        steps = np.rint(np.abs(doubles[tiny]) / SMALLEST).astype(np.uint32)
        singles.view(np.uint32)[tiny] = steps | np.signbit(doubles[tiny]) * np.uint32(1 << 31)
    return singles
