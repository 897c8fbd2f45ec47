"""The exact sums with the sizes of their terms, and how far an output lies from them."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from conversions._blocks.tensor import BlockTensor
from conversions._cast.plan import Array
from conversions.arithmetic._matmul.problem import DOUBLE, FLOAT
from conversions.arithmetic._matmul.specials import Sum, not_finite
from conversions.testing._products.given import GivenProduct, OutputPatch, Side
from dtypes import DataType, FloatFormat, IntFormat, NumberFormat, number_format

_CHECKPOINTS = 8  # places along K at which the running sum is looked at
_TAME = 2.0**30  # within this factor of 1, a float32 holds the product of two squares
_BAND = 1 << 15  # outputs
_EXPONENT_BITS = 0x7FF << 52


class Sums(NamedTuple):
    """What is known of each output, in arrays that broadcast against each other.

    Attributes:
        exact: Its value, in float64.
        size: The sum of its terms' magnitudes.
        spread: The root of the sum of their squares: how far a sum in any order strays by chance.
        peak: The largest magnitude that the sum in rising k was seen to have.
        terms: How many of them are not zero, at most.
        underflow: What each addition may lose at the bottom of the accumulator's range.
        flushable: The most that its terms with a subnormal operand can add up to.
        may_overflow: Whether a sum on the way can be too large for the accumulator.
    """

    exact: Array
    size: Array
    spread: Array
    peak: Array
    terms: Array
    underflow: Array
    flushable: Array
    may_overflow: Array

    def on(self, patch: OutputPatch) -> "Sums":
        """Those of a patch."""
        return Sums(*map(patch.of, self))


def in_bands(function: Callable[..., Array], *arrays: Array) -> Array:
    """An elementwise function of arrays that broadcast, some rows at a time, within the cache.

    Its result may have more axes in front.
    """
    *_, rows, _ = shape = np.broadcast_shapes(*(array.shape for array in arrays))
    step = max(_BAND * rows // max(prod(shape), 1), 1)
    if step >= rows:
        return function(*arrays)
    for start in range(0, rows, step):
        band = np.s_[..., start : start + step, :]
        part = function(*(array[band] if array.shape[-2] > 1 else array for array in arrays))
        if not start:
            whole = np.empty((*part.shape[:-2], rows, part.shape[-1]), part.dtype)
        whole[band] = part
    return whole


def _finite(values: Array) -> Array:
    return values if np.isfinite(values).all() else np.where(np.isfinite(values), values, 0)


def _magnitudes(values: Array, side: Side) -> Array:
    """|values|. A subnormal counts as the smallest normal, since units align it as that."""
    sizes, fmt = np.abs(values), number_format(side.operand.dtype)
    is_plain = side.scale is None and not isinstance(side.operand.stored, BlockTensor)
    if is_plain and isinstance(fmt, FloatFormat):
        np.maximum(sizes, fmt.smallest_normal, out=sizes, where=sizes > 0)
    is_tame = sizes.max(initial=0) < _TAME and not ((sizes < 1 / _TAME) & (sizes > 0)).any()
    return sizes.astype(np.float32) if is_tame else sizes


def subnormal_limit(side: Side) -> float:
    """Below this, some device reads an operand as zero. None flushes FP8 or a narrower type."""
    fmt = number_format(side.operand.dtype)
    is_plain = isinstance(fmt, FloatFormat) and not side.grids
    return fmt.smallest_normal if is_plain and fmt.bits >= 16 else FLOAT.smallest_normal


def _flushable(a: Array, b: Array, given: GivenProduct) -> Array:
    """Each row's subnormals times the other's largest value, which costs no product."""
    tiny, largest = [], []
    for values, side in (a, given.a), (b, given.b):
        sizes = np.abs(values)
        tiny.append(sizes.sum(-1, keepdims=True, where=sizes < subnormal_limit(side)))
        largest.append(sizes.max(-1, keepdims=True, initial=0))
    if not (tiny[0].any() or tiny[1].any()):
        return np.zeros((1, 1))
    lost: Array = tiny[0] * largest[1].mT + largest[0] * tiny[1].mT
    return lost


def _with_specials(exact: Array, a: Array, b: Array, c: Array | None) -> Array:
    *batch, m, n = exact.shape
    a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])).reshape(-1, *x.shape[-2:]) for x in (a, b))
    c = None if c is None else np.broadcast_to(c, exact.shape).reshape(-1, m, n)
    special = not_finite(Sum(a, b, c)) if a.size else 0.0 if c is None else c
    return np.where(np.isfinite(special), exact.reshape(-1, m, n), special).reshape(exact.shape)


def summing_format(given: GivenProduct) -> FloatFormat:
    """The accumulator. Integer sums are exact, but for the error of our own float64."""
    fmt = number_format(given.accumulator)
    return fmt if isinstance(fmt, FloatFormat) else DOUBLE


def _scale_range(given: GivenProduct) -> tuple[float, float]:
    """The least and the most by which scales can multiply what an accumulator holds."""
    least = most = 1.0
    for grid in given.a.grids + given.b.grids:
        sizes = np.abs(_finite(grid.values))
        least *= sizes.min(where=sizes > 0, initial=1.0)
        most *= sizes.max(initial=1.0)
    return least, most


def measure(given: GivenProduct, a: Array, b: Array, c: Array | None) -> Sums:
    """The sums of a @ b.T + c, for float64 arrays that stand for the product or a part of it."""
    x, y, z = _finite(a), _finite(b), np.zeros((1, 1)) if c is None else _finite(c)
    sizes_a, sizes_b = _magnitudes(x, given.a), _magnitudes(y, given.b)
    size = sizes_a @ sizes_b.mT + np.abs(z)
    spread = np.sqrt(np.square(sizes_a) @ np.square(sizes_b).mT + np.square(z))
    exact, peak, scratch = np.zeros(size.shape), np.zeros(size.shape), np.empty(size.shape)
    step = max(-(-a.shape[-1] // _CHECKPOINTS), 1)
    for start in range(0, a.shape[-1], step):
        exact += np.matmul(x[..., start : start + step], y[..., start : start + step].mT, scratch)
        np.maximum(peak, np.abs(exact, out=scratch), out=peak)
    if c is not None:
        exact += z
        peak += np.abs(z)
    if given.accumulator is DataType.Int32 and given.format.bits == 32:
        exact = (exact - given.format.min) % 2.0**32 + given.format.min  # integer sums wrap
    if x is not a or y is not b or not (c is None or z is c):
        exact = _with_specials(exact, a, b, c)

    counts = [np.count_nonzero(each, -1, keepdims=True).astype(np.float32) for each in (x, y)]
    # Dense operands have about the same count everywhere, and one number is quicker to work with.
    terms = np.minimum(*(each.max(keepdims=True, initial=0) for each in counts))
    if min(each.min(initial=np.inf) for each in counts) < 0.9 * terms.item():
        terms = np.minimum(counts[0], counts[1].mT)
    fmt, (least, most) = summing_format(given), _scale_range(given)
    # Devices flush what is subnormal in a Float. A Half accumulator keeps its own subnormals.
    lost = max(fmt.smallest_subnormal / 2, min(fmt.smallest_normal, FLOAT.smallest_normal))
    # A kernel may sum before it scales, and may first convert its operands to Float.
    formats = [number_format(side.operand.dtype) for side in (given.a, given.b)]
    can_fill = formats[0].max * formats[1].max * a.shape[-1] > fmt.max
    is_huge = [
        each.max(-1, keepdims=True, initial=0) > np.float64(max(fmt.max, FLOAT.max))
        for each in (sizes_a, sizes_b)
    ]
    return Sums(
        exact,
        size,
        np.minimum(spread, size, out=spread),
        peak,
        terms=terms + (c is not None),
        underflow=np.full((1, 1), lost * most),
        flushable=_flushable(x, y, given),
        may_overflow=(size > fmt.max / 2 * (least if can_fill else 1)) | is_huge[0] | is_huge[1].mT,
    )


def _rounding_range(fmt: NumberFormat, truncated: bool, values: Array) -> Array:
    size = np.minimum(np.abs(values), max(fmt.max, -fmt.min))
    above = below = np.ones(1)
    if isinstance(fmt, FloatFormat):
        power = (size.view(np.int64) & _EXPONENT_BITS).view(np.float64)
        above = np.maximum(power, fmt.smallest_normal) * 2.0**-fmt.mantissa_bits
        below = np.where((size == power) & (size > fmt.smallest_normal), above / 2, above)
    inner = size - (above * (size == 0) if truncated else below / 2)
    outer = size + (above if truncated else above / 2)
    np.copyto(inner, outer, where=np.isinf(values))
    np.copyto(outer, np.inf, where=(values >= fmt.max) | (values <= min(fmt.min, -fmt.max)))
    return np.where(np.signbit(values), [-outer, -inner], [inner, outer])


class Observed(NamedTuple):
    """Outputs as float64, each with the ends of the range of sums that round to it."""

    values: Array
    low: Array
    high: Array
    format: NumberFormat

    @staticmethod
    def of(values: Array, fmt: NumberFormat, truncated: bool = False) -> "Observed":
        """The largest value of a format also stands for all beyond it: kernels may saturate."""
        low, high = in_bands(partial(_rounding_range, fmt, truncated), values)
        return Observed(values, low, high, fmt)

    def on(self, patch: OutputPatch) -> "Observed":
        """Those of a patch."""
        return Observed(patch.of(self.values), patch.of(self.low), patch.of(self.high), self.format)

    def excess(self, exact: Array, may_overflow: Array) -> Array:
        """The error that rounding the result does not account for, with its sign.

        It is infinite where an infinity or a NaN is wrong or missing.
        """
        return in_bands(self._excess, self.values, self.low, self.high, exact, may_overflow)

    def _excess(
        self, values: Array, low: Array, high: Array, exact: Array, may_overflow: Array
    ) -> Array:
        nearest = np.minimum(np.maximum(exact, low), high)
        excess: Array = nearest - exact
        if np.isfinite(excess).all() and np.isfinite(values).all():
            return excess
        fmt, is_nan = self.format, np.isnan(values)
        excess = np.where(np.isfinite(excess), excess, np.inf)
        if not fmt.has_inf:  # its NaN also stands for overflow
            short = np.maximum(fmt.max - np.abs(exact), 0)
            excess = np.where(is_nan & ~np.isnan(exact), short, excess)
        is_right = (nearest == exact) | (np.isnan(exact) & (is_nan | (not fmt.has_nan)))
        return np.where(is_right | (may_overflow & ~np.isfinite(values)), 0, excess)


def rounding_error(values: Array, fmt: NumberFormat) -> Array:
    """The most that rounding to nearest can change these values."""
    if isinstance(fmt, IntFormat):
        return np.full(values.shape, 0.5)
    power = (_finite(values).view(np.int64) & _EXPONENT_BITS).view(np.float64)
    error: Array = np.maximum(power, fmt.smallest_normal) * 2.0 ** -(fmt.mantissa_bits + 1)
    return error
