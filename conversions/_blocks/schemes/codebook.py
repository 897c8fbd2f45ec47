"""Elements that index a table, as in NF4. The value is codebook[code] * scale."""

import numpy as np

from conversions._blocks.floats import narrow, single, widen
from conversions._blocks.scaling import Elements, Recipe, Scaling, Spread
from conversions._blocks.schemes.float_scales import float_scheme, reciprocal, stored, units
from conversions._plans import Array
from dtypes import IntFormat

# QLoRA's quantiles of the normal distribution (Dettmers et al., 2023).
NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
BNB_FP4 = tuple(sign * n / 192 for sign in (1, -1) for n in (0, 1, 128, 192, 64, 96, 32, 48))
IQ4_NL = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)

_LEAST_MAXIMUM = float(single(1e-38)[0])  # that bitsandbytes takes the reciprocal of
_NEGLIGIBLE = 1e-15  # llama.cpp gives a block with no larger value the scale 0
_TRIES = 7


def _levels(scaling: Scaling) -> Array:
    return np.frombuffer(scaling.codebook)


def _nearest(levels: Array, values: Array, passes: np.ufunc) -> Array:
    """The codes of the levels nearest to float32 values. `passes` settles ties at a midpoint."""
    order = np.argsort(levels, kind="stable").astype(np.uint8)
    ranks = np.zeros(values.shape, np.uint8)
    for midpoint in narrow((levels[order[:-1]] + levels[order[1:]]) / 2):
        # A subnormal is compared by its bits, since the processor may take it for zero.
        is_tiny = abs(midpoint) < np.finfo(np.float32).tiny
        pair = (_ordinal(values), _ordinal(midpoint)) if is_tiny else (values, midpoint)
        ranks += passes(*pair)
    return order.take(ranks)


def _ordinal(singles: Array) -> Array:
    bits = singles.view(np.int32)
    return np.asarray((bits & 0x7FFFFFFF) * (bits >> 31 | 1))


def _by_maximum(scaling: Scaling, largest: Array) -> tuple[Array]:
    return (stored(scaling, single(largest / np.abs(_levels(scaling)).max())),)


def _round_down_ties(scaling: Scaling, values: Array, spread: Spread, scales: Array) -> Array:
    steps = units(scaling, scales)
    factors = reciprocal(np.copysign(np.maximum(np.abs(steps), _LEAST_MAXIMUM), steps))
    return _nearest(_levels(scaling), narrow(values * spread(factors)), np.greater)


def _by_search(scaling: Scaling, values: Array) -> tuple[Array, Array]:
    """Tries scales that put the peak near the lowest level, and fits each by least squares.

    The squares are weighted by the values' own, and summed in float32 in their order. Blocks are
    first brought near 1 by a power of two, which changes no bit and keeps the sums in range.
    """
    levels = _levels(scaling)
    table, lowest = narrow(levels), np.float32(levels[np.abs(levels).argmax()])
    peaks = np.take_along_axis(values, np.abs(values).argmax(axis=0)[None], 0)[0]
    powers = np.ldexp(1.0, np.frexp(peaks)[1])
    x, peak = narrow(values / powers), narrow(peaks / powers)
    weights, step = x * x, abs(lowest) / np.float32(127)

    def sums(factors: Array) -> tuple[Array, Array]:
        q = table.take(_nearest(levels, factors * x, np.greater_equal))
        weighted = weights * q
        return np.asarray(sum(weighted * x)), np.asarray(sum(weighted * q))

    cross, square = sums(1 / (-peak / lowest))
    scales = np.where(square > 0, cross / square, 0)
    best = scales * cross
    for nudge in range(-_TRIES, _TRIES + 1):
        cross, square = sums((nudge * step + lowest) / peak)
        is_better = (square > 0) & (cross * cross > best * square)
        scales = np.where(is_better, cross / square, scales)
        best = np.where(is_better, scales * cross, best)
    found = np.where(np.abs(peaks) < _NEGLIGIBLE, 0, single(widen(scales) * powers))
    return stored(scaling, found), found.clip(-scaling.scale.max, scaling.scale.max)


def _round_up_ties(
    scaling: Scaling, values: Array, spread: Spread, scales: Array, unrounded: Array | None = None
) -> Array:
    factors = reciprocal(units(scaling, scales) if unrounded is None else unrounded)
    return _nearest(_levels(scaling), narrow(values * spread(factors)), np.greater_equal)


_RECIPES = (
    Recipe(
        "bitsandbytes",
        "puts a block's maximum on the codebook's",
        _by_maximum,
        _round_down_ties,
        rounds_itself=True,
    ),
    Recipe(
        "iq4_nl",
        "searches for the scale with the least weighted error, as llama.cpp does",
        _by_search,
        _round_up_ties,
        measures=None,
        rounds_itself=True,
    ),
)

CODEBOOK = float_scheme(
    "codebook",
    recipes=_RECIPES,
    elements=Elements(
        "an unsigned integer of at most 8 bits",
        lambda fmt: isinstance(fmt, IntFormat) and not fmt.signed and fmt.bits <= 8,
    ),
    levels=_levels,
    takes_codebook=True,
)
