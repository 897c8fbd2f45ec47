"""Float32 arithmetic done in float64, where a processor that flushes subnormals cannot alter it.

Float64 has over twice the precision, so rounding its product or quotient gives float32's.
"""

import numpy as np

from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from dtypes import DataType, NumberFormat, can_cast

SMALLEST = 2.0**-149
LARGEST = float(np.finfo(np.float32).max)
INF_BITS = 0x7F800000  # NaN and every negative float32 have more
_SMALLEST_NORMAL = 2.0**-126
_REACH = 2.0**48
_NEGLIGIBLE = np.float64(2.0**-500).view(np.uint64)  # rounds like anything smaller but not zero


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
    if (tiny := np.abs(doubles) < _SMALLEST_NORMAL).any():
        steps = np.rint(np.abs(doubles[tiny]) / SMALLEST).astype(np.uint32)
        singles.view(np.uint32)[tiny] = steps | np.signbit(doubles[tiny]) * np.uint32(1 << 31)
    return singles


def single(doubles: Array | float) -> Array:
    """Float64 values rounded to float32's precision and range."""
    return widen(narrow(np.atleast_1d(doubles)))


def scalar_value(scalar: np.float32) -> float:
    """`widen` for one value that is not negative, without the cost of an array."""
    bits = int(scalar.view(np.uint32))
    return bits * SMALLEST if bits < 1 << 23 else float(scalar)


def scalar(value: float) -> np.float32:
    """`narrow` for one value that is not negative, which stops at the largest float32."""
    if value < _SMALLEST_NORMAL:
        return np.uint32(round(value / SMALLEST)).view(np.float32)
    return np.float32(min(value, LARGEST))


def rounded(value: float) -> float:
    """`single` for one value, which stops at the largest float32."""
    return scalar_value(scalar(value))


def positive_finite(values: Array) -> Array:
    """Values clipped to what a float32 can be divided by."""
    return np.clip(values, SMALLEST, LARGEST)


def is_modest(fmt: NumberFormat) -> bool:
    """Whether a format is narrow enough that float32 has the range for any product of two such."""
    return fmt.bits <= 16 and fmt.smallest_subnormal >= 1 / _REACH and 0 < fmt.max <= _REACH


def fits_single(values: Array) -> bool:
    """Whether float32 holds every value of the array's type."""
    return values.dtype.kind != "O" and values.itemsize <= 4 and can_cast(values.dtype, "float32")


def as_doubles(values: Array, engine: str) -> Array:
    """Any values as float64 that round like them in every block format."""
    if values.dtype == np.float32:
        return widen(values)
    if fits_single(values):
        return widen(round_to(values, DataType.Float, engine=engine))
    if values.dtype != np.float64:
        values = round_to(values, DataType.Double, rounding="to_odd", engine=engine)
    bits = values.view(np.uint64)
    magnitude = bits & np.uint64(2**63 - 1)
    if (negligible := magnitude - 1 < _NEGLIGIBLE).any():
        return np.where(negligible, bits ^ magnitude | _NEGLIGIBLE, bits).view(np.float64)
    return values
