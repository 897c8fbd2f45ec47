"""`encode` and `decode` on a device. The functions in `conversions` are their references."""

from collections.abc import Callable
from typing import Any

import conversions
from conversions._internal import CastOptions, CastPlan, plan_codes, value_layout
from dtypes import DataType, InvalidValueError, Spec, can_cast, element_layout
from gpu._kernels.block_buffer import BlockBuffer, dequantize
from gpu._kernels.buffer_checks import checked_buffer, result_buffer
from gpu._kernels.cuda_arrays import as_buffer
from gpu._kernels.job_launcher import Launcher
from gpu._kernels.lane_walk import Lanes, Walk
from gpu._kernels.random_bits import Rounding
from gpu._runtime import Buffer


def encode(
    buffer: Buffer,
    dtype: Spec,
    *,
    rounding: str = "nearest_even",
    saturate: bool = False,
    nan: str = "raise",
    flush_subnormals: bool | str = False,
    wrap: bool = False,
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    out: Buffer | None = None,
) -> Buffer:
    """Round each value of a buffer of any type once to `dtype`, on its device.

    The options, the bits and the errors are those of `conversions.encode`. `random_bits` may also
    be a buffer of the same shape, and `out` is a buffer to write into. Another library's CUDA
    array can stand for any of the buffers.
    """
    buffer = checked_buffer(as_buffer(buffer), "the input")
    keywords: dict[str, Any] = {
        "rounding": rounding,
        "saturate": saturate,
        "nan": nan,
        "flush_subnormals": flush_subnormals,
        "wrap": wrap,
    }
    options, target = CastOptions.checked(**keywords), element_layout(dtype)
    plan = plan_codes(element_layout(buffer.dtype), target, options)
    chosen = Rounding.checked(buffer, options, seed, offset, random_bits)
    result = result_buffer(out, buffer.shape, target, buffer, chosen.bits or buffer)

    def on_host() -> None:
        conversions.encode(buffer.values(), dtype, **keywords, **chosen.host_randomness())

    _convert(buffer, result, plan, chosen, on_host)
    return result


def decode(buffer: Buffer | BlockBuffer, *, to: Spec = None, out: Buffer | None = None) -> Buffer:
    """Give the exact values of a buffer, on its device, with the bits of `conversions.decode`.

    `to` must hold every value. By default it is Float if that does, and else the type that the
    host decodes to. A BlockBuffer gives Float, with the bits of `BlockTensor.dequantize`.
    """
    if isinstance(buffer, BlockBuffer):
        if to is not None and element_layout(to).dtype is not DataType.Float:
            raise InvalidValueError(
                f"a BlockBuffer decodes to Float, not {element_layout(to).name}; encode the result"
            )
        return dequantize(buffer, out)
    buffer = checked_buffer(as_buffer(buffer), "the input")
    source = element_layout(buffer.dtype)
    if to is None and can_cast(source.dtype, DataType.Float):
        to = DataType.Float
    target = value_layout(source, to)
    result = result_buffer(out, buffer.shape, target, buffer)
    _convert(buffer, result, plan_codes(source, target, None), Rounding(), buffer.values)
    return result


def _convert(
    buffer: Buffer,
    result: Buffer,
    plan: CastPlan,
    rounding: Rounding,
    on_host: Callable[[], object],
) -> None:
    if not buffer.nbytes:
        return
    source, target, shape = Lanes.of(buffer), Lanes.of(result), buffer.shape
    if source.layout.is_complex:
        shape = (*shape, 2)
    elif target.layout.is_complex:  # a lane spans both parts, which leaves the second zero
        target = target._replace(width=2 * target.width)
    walk = Walk.over(shape, source, target)
    job = {
        **walk.job(source=source, target=target),
        "options": rounding.options.c_fields,
        "copies": not plan.steps,
        "decodes": any(step.decodes for step in plan.steps),
        "rounding": rounding.fields(walk.size),
        "fits_float": can_cast(source.layout.format, DataType.Float),
        "is_complex": source.layout.is_complex,
    }
    launcher = Launcher(buffer.device, "convert", job, walk.size)
    launcher.run("convert", buffer, rounding.bits or buffer, result, items=walk.runs, each=2)
    launcher.check(on_host)
