"""`encode` and `decode` on a device. The functions in `conversions` are their references."""

from collections.abc import Callable
from typing import Any

import numpy as np

import conversions
from conversions._internal import CastOptions, plan_codes, value_layout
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
    chosen = Rounding.checked(buffer, options, seed, offset, random_bits)
    result = result_buffer(out, buffer.shape, target, buffer, chosen.bits or buffer)

    def on_host() -> None:
        conversions.encode(buffer.values(), dtype, **keywords, **chosen.host_randomness())

    _convert(buffer, result, chosen, on_host)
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
    _convert(buffer, result, None, buffer.values)
    return result


def check_result_options(beside: Buffer, dtype: Spec, options: dict[str, Any]) -> None:
    """Refuse a result's type and options before any work. Those with a shape have to wait."""
    element_layout(dtype)
    if options:
        no_bits = None if options.get("random_bits") is None else np.zeros(0, np.uint8)
        trial: dict[str, Any] = options | {"random_bits": no_bits, "out": None}
        encode(beside.device.empty(0, DataType.Float), dtype, **trial)


def as_result(floats: Buffer, dtype: Spec, options: dict[str, Any]) -> Buffer:
    """A Float result in the type that the caller asked for."""
    is_ready = element_layout(dtype).dtype is DataType.Float and not options
    return floats if is_ready else encode(floats, dtype, **options)


def _convert(
    buffer: Buffer, result: Buffer, rounding: Rounding | None, on_host: Callable[[], object]
) -> None:
    """Fill `result` with the buffer's values. Without a rounding, its type holds them all."""
    source, target, shape = Lanes.of(buffer), Lanes.of(result), buffer.shape
    steps = plan_codes(source.layout, target.layout, rounding.options if rounding else None).steps
    rounding = rounding or Rounding()
    if not buffer.nbytes:
        return
    if source.layout.is_complex:
        shape = (*shape, 2)
    elif target.layout.is_complex:  # a lane spans both parts, which leaves the second zero
        target = target._replace(width=2 * target.width)
    walk = Walk.over(shape, source, target)
    job = {
        **walk.job(source=source, target=target),
        "options": rounding.options.c_fields,
        "copies": not steps,
        "decodes": any(step.decodes for step in steps),
        "rounding": rounding.fields(),
        "fits_float": can_cast(source.layout.format, DataType.Float),
        "is_complex": source.layout.is_complex,
    }
    launcher = Launcher(buffer.device, "convert", job, walk.size)
    launcher.run("convert", buffer, rounding.bits or buffer, result, items=walk.runs, each=2)
    launcher.check(on_host)
