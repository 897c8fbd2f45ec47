"""Fake quantization on a device: values are rounded to a format and back in one kernel.

Nothing is read back, so nothing can be refused: what the host would raise on becomes NaN.
"""

import functools
import math
from typing import Any

from conversions import BlockFormat
from conversions._internal import (
    NAN_POLICIES,
    ROUNDINGS,
    Shape,
    chosen_recipe,
    find_block_format,
    rounding_step,
    scaling_for,
    with_global_scale,
)
from dtypes import DataType, InvalidTypeError, Spec, element_layout
from dtypes._internal import check_choice
from gpu._kernels.blocks import Blocking
from gpu._kernels.jobs import Job, format_fields, groups_for, job_macros, program_source
from gpu._kernels.rounding import Rounding, rounding_fields
from gpu._kernels.runs import Lanes, Walk
from gpu._kernels.scaling import GROUP_SIZE, Pass, Passes, scaling_passes
from gpu._runtime import Buffer, cuda_device, define_lines

_CARRIERS = (DataType.Float, DataType.Half, DataType.BFloat16)
_POINTERS = 5  # source, random bits, target, clips and scratch

# A kernel gets its numbers in the launch itself, and has nobody to tell of a refusal.
_BY_VALUE = """
struct Numbers {
    unsigned long long words[COUNT];
    __device__ unsigned long long operator[](int index) const { return words[index]; }
};
__device__ inline void refuse(Numbers) {}
#define NUMBERS const Numbers
"""


def _passes(
    dtype: Spec, shape: Shape, fmt: Any, rounding: Job, marks_clips: bool, options: dict[str, Any]
) -> Passes | None:
    """The kernels for values of this type and shape, or None if no kernel knows the scheme."""
    layout, size = element_layout(dtype), math.prod(shape)
    if layout.dtype not in _CARRIERS:
        raise InvalidTypeError(f"the values are {layout.name}; use Float, Half or BFloat16")
    values = Lanes(layout, layout.lane_bits, size * layout.lane_bits // 8)
    clips = Lanes(element_layout(DataType.UInt8), 8 * marks_clips, size * marks_clips)
    if block_format := find_block_format(fmt):
        return _to_blocks(shape, block_format, rounding, values, clips, **options)
    return _to_type(shape, fmt, rounding, values, clips, **options)


def _to_type(
    shape: Shape,
    dtype: Spec,
    rounding: Job,
    values: Lanes,
    clips: Lanes,
    *,
    saturate: bool = False,
    nan: str = "raise",
) -> Passes:
    layout = element_layout(element_layout(dtype).lane_dtype)
    step = rounding_step(layout, ROUNDINGS[0], saturate, nan)
    walk = Walk.over(shape, values)
    job: Job = {
        "rounding": rounding,
        **walk.job(source=values, clips=clips),
        "format": format_fields(layout),
        "saturate": step.saturate,
        "on_nan": NAN_POLICIES.index(step.nan),
    }
    return Passes("round", job, {}, [Pass("round_runs", walk.runs, 2)])


def _to_blocks(
    shape: Shape,
    fmt: BlockFormat,
    rounding: Job,
    values: Lanes,
    clips: Lanes,
    *,
    axis: int = -1,
    scale_rule: str | None = None,
    recipe: str | None = None,
    global_scale: object = None,
) -> Passes | None:
    fmt.scales_shape(shape, axis)
    scaling = scaling_for(fmt, chosen_recipe(fmt, scale_rule, recipe))
    if scaling.recipe.method is None or isinstance(global_scale, str):
        return None
    derives = fmt.has_global_scale and global_scale is None
    scaling = with_global_scale(fmt, scaling, global_scale, lambda: 0.0)
    blocking = Blocking(fmt, shape, axis, scaling)
    return scaling_passes(blocking, rounding, values, values, clips=clips, derives=derives)


def fake_quantize(
    buffer: Buffer,
    fmt: Any,
    *,
    clips: Buffer | None = None,
    rounding: str = "nearest_even",
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    **options: Any,
) -> Buffer | None:
    """Run the kernels of `cuda_launcher` on a buffer of any device, and wait for them."""
    device, chosen = buffer.device, Rounding.checked(buffer, rounding, seed, offset, random_bits)
    fields = chosen.fields(math.prod(buffer.shape))
    plan = _passes(buffer.dtype, buffer.shape, fmt, fields, clips is not None, options)
    if plan is None:
        return None
    result = device.empty(buffer.shape, buffer.dtype)
    plan.run(buffer, chosen.bits or buffer, result, clips or result)
    return result


class FusedLauncher:
    """Puts one fake quantization on a CUDA stream. It neither allocates nor waits."""

    def __init__(self, index: int, plan: Passes) -> None:
        macros, numbers = job_macros(plan.job, specialized=True)
        macros |= {**plan.macros, "COUNT": len(numbers)}
        source = define_lines(macros) + _BY_VALUE + program_source("cuda", plan.source)
        steps = [
            (name, groups_for(name, items, GROUP_SIZE, each), GROUP_SIZE)
            for name, items, each in plan.passes
        ]
        words, starts = [*[0] * _POINTERS, *numbers], [_POINTERS, *range(_POINTERS)]
        self._launch = cuda_device(index).launches(source, steps, words, starts)
        self.scratch_bytes = 4 * plan.scratch_words
        is_lone_search = plan.scratch_words == 1 and steps[0][1] == 1
        self._zeroed_bytes = 0 if is_lone_search else self.scratch_bytes

    def __call__(
        self,
        stream: int,
        source: int,
        target: int,
        scratch_ptr: int = 0,
        seed: int = 0,
        offset: int = 0,
        bits_ptr: int = 0,
        clips_ptr: int = 0,
    ) -> None:
        """Launch on contiguous arrays at these addresses, which are multiples of 16."""
        # The rounding comes first in a job, so its seed and offset follow the flag of refusal.
        words = [source, bits_ptr, target, clips_ptr, scratch_ptr, 0, seed, offset]
        self._launch(stream, words, scratch_ptr, self._zeroed_bytes)


@functools.lru_cache(1024, typed=True)
def cuda_launcher(
    index: int,
    dtype: Spec,
    shape: Shape,
    fmt: Any,
    bits_width: int = 0,
    marks_clips: bool = False,
    rounding: str = "nearest_even",
    **options: Any,
) -> FusedLauncher | None:
    """The launcher for a tensor that is not empty, on CUDA's GPU of that index.

    It is None if no kernel knows the format's scheme. `bits_width` is that of the caller's random
    bits, if any. `marks_clips` asks for a byte for each value: 1 where it lies outside the range
    of the format, or once scaled, outside that of the elements.
    """
    fields = rounding_fields(check_choice(rounding, "rounding", ROUNDINGS), bits_width)
    plan = _passes(dtype, shape, fmt, fields, marks_clips, options)
    return plan and FusedLauncher(index, plan)
