"""`quantize` on a device. `conversions.quantize` is its reference."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

import conversions
from conversions import BlockFormat
from conversions._internal import (
    chosen_recipe,
    packed_shape,
    refuse_complex_blocks,
    scalar_value,
    scaling_for,
    shares_a_scale,
    stored_global_scale,
    with_global_scale,
)
from dtypes import DataType, can_cast
from gpu._kernels.blocks import BlockBuffer, Blocking, element_form
from gpu._kernels.jobs import GROUP_SIZE, Launcher, Varying, raise_as_on_host
from gpu._kernels.rounding import Rounding
from gpu._kernels.runs import Lanes, Walk, checked_buffer
from gpu._runtime import Buffer, ceil_div

_MAX_LANES = 16  # as in runs.inc
_MAX_TEAM = 16
_LANES = 8  # in a run of the three passes; any elements fill whole bytes in eights
_BUSY_THREADS = 1 << 18  # enough to fill a large GPU
_MAX_REPEATS = 64


def quantize(
    buffer: Buffer,
    block_format: BlockFormat | str,
    *,
    axis: int = -1,
    scale_rule: str | None = None,
    recipe: str | None = None,
    global_scale: object = None,
    rounding: str = "nearest_even",
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
) -> BlockBuffer:
    """Quantize a buffer of any real type to a block format, on its device.

    The options, the bits and the errors are those of `conversions.quantize`. `random_bits` may
    also be a buffer of the same shape.
    """
    checked_buffer(buffer, "the input")
    fmt, shape, device = BlockFormat.get(block_format), buffer.shape, buffer.device
    scales_shape = fmt.scales_shape(shape, axis)
    refuse_complex_blocks(Lanes.of(buffer).layout.is_complex)
    scaling = scaling_for(fmt, chosen_recipe(fmt, scale_rule, recipe))
    chosen = Rounding.checked(buffer, rounding, seed, offset, random_bits)

    def explain() -> None:
        conversions.quantize(buffer.values(), fmt, axis=axis, global_scale=global_scale)

    scaling = with_global_scale(fmt, scaling, global_scale, partial(_largest, buffer, explain))
    blocking = Blocking(fmt, shape, axis, scaling)
    result = BlockBuffer(
        device.empty(packed_shape(shape, fmt.element), DataType.UInt8),
        device.empty(scales_shape, fmt.scale),
        fmt,
        shape,
        axis=axis,
        global_scale=stored_global_scale(fmt, scaling),
        global_divides=scaling.recipe.global_divides,
    )
    if 0 not in shape:
        _fill(result, buffer, blocking, chosen).check(explain)
    return result


def _fill(result: BlockBuffer, buffer: Buffer, blocking: Blocking, rounding: Rounding) -> Launcher:
    source, target = Lanes.of(buffer), element_form(result.data, result.format)
    one_pass = _one_pass_walk(blocking, source, target)
    walk = one_pass or blocking.walk(source, target, lanes=_LANES)
    launcher = _launcher(buffer, walk, target, blocking, rounding, one_pass is not None)
    arguments = buffer, rounding.bits or buffer, result.data
    if one_pass:
        launcher.run("quantize_runs", *arguments, result.scales, items=walk.runs)
        return launcher
    blocks = math.prod(result.scales.shape)
    ranks = buffer.device.empty(blocks, DataType.UInt32)
    _find_largest(launcher, buffer, ranks, walk)
    launcher.run("choose_scales", ranks, result.scales, items=blocks)
    launcher.run("quantize_elements", *arguments, ranks, items=walk.runs)
    return launcher


def _one_pass_walk(blocking: Blocking, source: Lanes, target: Lanes) -> Walk | None:
    """A walk in which a team of threads holds each block as float32, if there is one."""
    height, width, _ = blocking.sides
    lanes = min(width, _MAX_LANES)
    team, rest = divmod(width, lanes)
    fits = height == 1 and not rest and GROUP_SIZE % team == 0 and team <= _MAX_TEAM
    if not fits or lanes * source.width % 8 or lanes * target.width % 8 or not _fits_float(source):
        return None
    return blocking.walk(source, target, lanes=lanes)._replace(team=team)


def _fits_float(source: Lanes) -> bool:
    return can_cast(source.layout.format, DataType.Float)


def _largest(buffer: Buffer, explain: Callable[[], None]) -> float:
    """The largest magnitude in a buffer, rounded to float32, which must be finite."""
    if 0 in buffer.shape:
        return 0
    source = Lanes.of(buffer)
    whole = BlockFormat("whole", DataType.FP8, "tensor", DataType.Float)
    blocking = Blocking.by_default(whole, buffer.shape)
    walk = blocking.walk(source, lanes=_LANES)
    launcher = _launcher(buffer, walk, source, blocking, Rounding(), in_one_pass=False)
    rank = buffer.device.empty(1, DataType.Float)
    _find_largest(launcher, buffer, rank, walk)
    if not np.isfinite(largest := rank.values()).all():
        raise_as_on_host(explain)
    return scalar_value(largest[0])


def _find_largest(launcher: Launcher, buffer: Buffer, ranks: Buffer, walk: Walk) -> None:
    launcher.run("find_largest", buffer, ranks, items=walk.runs, each=_repeats(walk))


def _repeats(walk: Walk) -> int:
    return min(ceil_div(walk.runs, _BUSY_THREADS), _MAX_REPEATS)


def _launcher(
    buffer: Buffer,
    walk: Walk,
    target: Lanes,
    blocking: Blocking,
    rounding: Rounding,
    in_one_pass: bool,
) -> Launcher:
    fmt, source = blocking.format, Lanes.of(buffer)
    job = {
        **walk.job(source=source, target=target),
        "blocking": blocking.fields(),
        "rounding": rounding.fields(),
        "blocks": Varying(math.prod(fmt.scales_shape(blocking.shape, blocking.axis))),
        "team": walk.team,
        "repeats": Varying(_repeats(walk)),
        "is_wide": not (fmt.scheme.reads_single or _fits_float(source)),
        "is_shared": shares_a_scale(fmt),
    }
    macros = {"ONE_PASS": in_one_pass, "GROUP_SIZE": GROUP_SIZE}
    return Launcher(buffer.device, "quantize", job, walk.size, **macros)
