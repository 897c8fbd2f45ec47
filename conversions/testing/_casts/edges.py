"""The fixed list of hard inputs for a type or block format."""

from math import prod

import numpy as np

from conversions import BlockFormat, round_to
from conversions._arrays import Array, as_bits
from conversions._blocks.quantize_plan import plan_quantize
from conversions._blocks.schemes.power_of_two import POWER_OF_TWO
from conversions.testing._casts import hard_points
from conversions.testing._verdict.intervals import precision
from dtypes import DataType, IntFormat, InvalidValueError, NumberFormat, Spec, number_format

_ALL_CODES = 1024  # up to this many magnitudes, every one is listed
_ROW = 32  # the length of a block that is a whole row or tensor
_MAX_BLOCK = 1 << 16
_GLOBAL_SCALE = 2.0**-4  # a power of two keeps ties exact, and 1 would hide an inverted scale


def _magnitude_codes(fmt: NumberFormat) -> Array:
    """Every magnitude of a narrow format, or those at both ends of a wide one's binades."""
    last = hard_points.last_code(fmt)
    if last <= _ALL_CODES:
        return np.arange(last + 3, dtype=np.uint64)
    if isinstance(fmt, IntFormat):
        starts = [1 << bit for bit in range(fmt.bits)]
    else:
        top = last >> fmt.mantissa_bits
        fields = [*range(0, top, top // 32 + 1), 1, 2, fmt.bias, fmt.bias + 1, top - 1, top]
        starts = [field << fmt.mantissa_bits for field in fields]
    near = {start + step for start in (0, *starts, last) for step in range(-2, 3)}
    return np.array(sorted(c for c in near if 0 <= c <= min(last + 2, 2**64 - 1)), np.uint64)


def _magnitudes(fmt: NumberFormat, to: DataType) -> Array:
    """The hard inputs without their signs, in rising order and ending with Inf and NaN."""
    codes = _magnitude_codes(fmt)
    parts = [
        hard_points.nudged(hard_points.values_or_ties(fmt, codes, tie), step, False, to)
        for tie, step in hard_points.PLACES
    ]
    far = [fmt.smallest_subnormal / 4, fmt.smallest_subnormal / 2, 4.0 * fmt.max]
    parts.append(hard_points.as_inputs([*hard_points.extremes(to), *far], to))
    return np.unique(as_bits(np.concatenate(parts))).view(parts[0].dtype)


def _reals(fmt: NumberFormat, to: DataType, finite: bool, saturate: bool) -> Array:
    magnitudes = _magnitudes(fmt, to)
    # The negatives run backward, so that no swap of neighbours passes, or looks like a wrong sign.
    values = np.stack([magnitudes, -magnitudes[::-1]], axis=-1).reshape(-1)
    return np.asarray(values[hard_points.usable(values, fmt, finite, saturate)])


def _block_maxima(fmt: BlockFormat, to: DataType) -> Array:
    """Largest magnitudes at which the choice of a block's scale changes."""
    element, own = number_format(fmt.element), number_format(to)
    if fmt.has_global_scale:
        scale = number_format(fmt.scale)
        codes = _magnitude_codes(scale)
        # The subnormal scales and the first normal ones, a sample of the rest, and the largest.
        codes = codes[(codes < 12) | (codes % 7 == 0) | (codes > scale.max_code - 3)]
        wanted = hard_points.values_or_ties(scale, codes[:, None], np.array([0, 1]))
        return np.asarray(wanted[wanted <= scale.max] * element.max * _GLOBAL_SCALE)
    # Recipes work in float32: its least subnormal, its least normal, and its last binade.
    top = hard_points.quantizable(fmt, min(own.max, 2.0**127 * 1.5))
    limits = [max(own.smallest_subnormal, 2.0**-149), 2.0**-126, top]
    if fmt.scheme is not POWER_OF_TWO:
        return np.array([*limits, 1.0, 3.0])
    even = 2 - 2.0 ** -(precision(element) + 1)
    significands = np.array([1, element.max / 2**element.max_exponent, even])
    powers = np.array([element.max_exponent - 127, -10, 0, 10, 127])
    maxima = np.ldexp(significands, powers[:, None].astype(np.int32)).reshape(-1, 1)
    around = hard_points.nudged(maxima, np.array([-1, 0, 1]), False, to)
    return np.append(round_to(around, DataType.Double), limits)


def _blocks(fmt: BlockFormat, to: DataType, finite: bool) -> Array:
    size = _ROW if isinstance(fmt.block_size, str) else fmt.block_size
    sides = size if isinstance(size, tuple) else (1, size)
    if (length := prod(sides)) > _MAX_BLOCK:
        raise InvalidValueError(
            f"a block of {fmt} has {length} elements; edge values are listed for up to {_MAX_BLOCK}"
        )
    element = number_format(fmt.element)

    # The element's own edges, in blocks that its maximum leads so that the scale is a power of two.
    if (levels := plan_quantize(fmt).scaling.levels) is None:
        edges, peak = _reals(element, to, finite=True, saturate=True), element.max
    else:
        ranked, peak = np.sort(levels), levels[np.abs(levels).argmax()]
        points = np.append(ranked, (ranked[1:] + ranked[:-1]) / 2)[:, None]
        edges = hard_points.nudged(np.abs(points), np.array([-1, 0, 1]), points < 0, to).reshape(-1)
    edges = round_to(edges, DataType.Double)
    edges, room = edges[np.abs(edges) <= abs(peak)], max(length - 1, 1)
    body = np.resize(edges, (-(-edges.size // room), room))
    blocks = [np.insert(body, 0, peak, axis=1)[:, -length:]]

    if fmt.block_size != "tensor":
        # Ramps, each with its largest magnitude at another place.
        ramp = 1 - np.arange(length) * 2 / length
        for place, largest in enumerate([*_block_maxima(fmt, to), 0.0]):
            blocks.append(np.roll(ramp * largest * (-1) ** place, place)[None])
        if not (finite or fmt.has_global_scale):
            blocks += [np.append(ramp[1:], special)[None] for special in (np.inf, -np.inf, np.nan)]
    values = np.concatenate(blocks).reshape(-1, sides[1])
    return hard_points.clipped_inputs(values, number_format(to).max, to)


def edge_values(
    dtype: Spec, *, to: Spec = None, finite: bool = False, saturate: bool = False
) -> Array:
    """The hard inputs for a type or block format, the same on every platform.

    They are each value and each tie with the inputs next to them, in both signs, and the underflow
    and overflow edges, Inf and NaN. Wide formats have those at the ends of their binades.
    `encode` or `quantize` takes them all in every rounding mode, so a format without NaN gets none.

    Args:
        dtype: A type, which gives one axis of whole elements; or a block format, which gives
            whole blocks along the last of two axes.
        to: The inputs' own type: float16, bfloat16, float32 or float64. By default float32, or
            float64 where that is needed to hold every tie.
        finite: Leave out NaN and Inf.
        saturate: For an integer type, add the values that need `saturate=True`.
    """
    target = hard_points.block_or_layout(dtype)
    if isinstance(target, BlockFormat):
        return _blocks(target, hard_points.input_type(number_format(target.element), to), finite)
    values = _reals(target.format, hard_points.input_type(target.format, to), finite, saturate)
    if target.is_complex:
        return hard_points.as_complex(values, values[::-1])
    return np.resize(values, values.size + -values.size % target.lanes)
