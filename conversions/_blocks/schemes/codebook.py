"""Elements that index a table, as in NF4. The value is codebook[code] * scale."""

import numpy as np

from conversions._blocks.floats import narrow, single, widen
from conversions._blocks.scaling import Elements, Scaling, Steps
from conversions._blocks.schemes.float_scales import float_scheme, reciprocal, stored, units
from conversions._blocks.schemes.ggml import factors_for, first_peaks
from conversions._blocks.steps import look_up, ordinals, stepped_recipe
from conversions._cast.plan import Array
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


def _table(scaling: Scaling, ties: str) -> Array:
    """The least float32 that is nearest to each level, as `look_up` takes it."""
    levels = _levels(scaling)
    order = np.argsort(levels, kind="stable")
    bounds = ordinals(narrow((levels[order[:-1]] + levels[order[1:]]) / 2)) + (ties == "down")
    return np.array([[np.iinfo(np.int32).min, *bounds], order], np.int32)


def _by_maximum(scaling: Scaling, largest: Array) -> tuple[Array]:
    return (stored(scaling, single(largest / np.abs(_levels(scaling)).max())),)


def _round_down_ties(scaling: Scaling, scales: Array) -> Steps:
    values = units(scaling, scales)
    factors = reciprocal(np.copysign(np.maximum(np.abs(values), _LEAST_MAXIMUM), values))
    return Steps(factors, table=_table(scaling, ties="down"))


def _by_search(scaling: Scaling, values: Array) -> tuple[Array, Array]:
    """Tries scales that put the peak near the lowest level, and fits each by least squares.

    The squares are weighted by the values' own, and summed in float32 in their order. Blocks are
    first brought near 1 by a power of two, which changes no bit and keeps the sums in range.
    """
    levels = _levels(scaling)
    table, lowest = _table(scaling, ties="up"), np.float32(first_peaks(levels))
    table[1] = narrow(levels[table[1]]).view(np.int32)  # so that a look-up gives the level
    peaks = first_peaks(values)
    powers = np.ldexp(1.0, np.frexp(peaks)[1])
    x, peak = narrow(values / powers), narrow(peaks / powers)
    weights, step = x * x, abs(lowest) / np.float32(127)

    def sums(factors: Array) -> tuple[Array, Array]:
        q = look_up(table, factors * x).view(np.float32)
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


def _round_up_ties(scaling: Scaling, scales: Array, unrounded: Array | None = None) -> Steps:
    return Steps(factors_for(scaling, scales, unrounded), table=_table(scaling, ties="up"))


_RECIPES = (
    stepped_recipe(
        "bitsandbytes",
        "puts a block's maximum on the codebook's",
        _by_maximum,
        _round_down_ties,
        rounds_itself=True,
    ),
    stepped_recipe(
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
