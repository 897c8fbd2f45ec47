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
    stored_global_scale,
    with_global_scale,
)
from dtypes import DataType
from gpu._kernels.blocks import BlockBuffer, Blocking, element_form
from gpu._kernels.foreign import as_buffer
from gpu._kernels.jobs import raise_as_on_host
from gpu._kernels.rounding import Rounding
from gpu._kernels.runs import Lanes, checked_buffer
from gpu._kernels.scaling import scaling_passes
from gpu._runtime import Buffer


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
    buffer = checked_buffer(as_buffer(buffer), "the input")
    fmt, shape, device = BlockFormat.get(block_format), buffer.shape, buffer.device
    scales_shape = fmt.scales_shape(shape, axis)
    refuse_complex_blocks(Lanes.of(buffer).layout.is_complex)
    scaling = scaling_for(fmt, chosen_recipe(fmt, scale_rule, recipe))
    chosen = Rounding.checked(buffer, rounding, seed, offset, random_bits)

    def explain() -> None:
        conversions.quantize(buffer.values(), fmt, axis=axis, global_scale=global_scale)

    # These come first: zeroing them would push out of the cache what the search leaves there.
    data = device.empty(packed_shape(shape, fmt.element), DataType.UInt8)
    scales = device.empty(scales_shape, fmt.scale)
    scaling = with_global_scale(fmt, scaling, global_scale, partial(_largest, buffer, explain))
    blocking = Blocking(fmt, shape, axis, scaling)
    result = BlockBuffer(
        data,
        scales,
        fmt,
        shape,
        axis=axis,
        global_scale=stored_global_scale(fmt, scaling),
        global_divides=scaling.recipe.global_divides,
    )
    if 0 not in shape:
        forms = Lanes.of(buffer), element_form(result.data, fmt)
        plan = scaling_passes(blocking, chosen.fields(math.prod(shape)), *forms)
        plan.run(buffer, chosen.bits or buffer, result.data, result.scales)[0].check(explain)
    return result


def _largest(buffer: Buffer, explain: Callable[[], None]) -> float:
    """The largest magnitude in a buffer, rounded to float32, which must be finite."""
    if 0 in buffer.shape:
        return 0
    whole = BlockFormat("whole", DataType.FP8, "tensor", DataType.Float)
    blocking, source = Blocking.by_default(whole, buffer.shape), Lanes.of(buffer)
    plan = scaling_passes(blocking, Rounding().fields(0), source, source, derives=True)
    _, scratch = plan._replace(passes=plan.passes[:1]).run(buffer, buffer, buffer, buffer)
    if not np.isfinite(largest := scratch.read().view(np.float32)[0]):
        raise_as_on_host(explain)
    return scalar_value(largest)
