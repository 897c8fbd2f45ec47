"""`vector_add` and its NumPy reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import conversions
from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec, element_layout
from gpu._kernels.buffer_checks import check_beside, checked_buffer
from gpu._kernels.cuda_arrays import as_buffer
from gpu._kernels.encode_decode import encode
from gpu._kernels.job_launcher import Launcher
from gpu._kernels.lane_walk import Lanes, Walk
from gpu._runtime import Buffer


def vector_add(a: Buffer, b: Buffer, dtype: Spec = DataType.Float, **options: Any) -> Buffer:
    """Add two buffers of one shape and any real types in float32, on their device.

    Operands that float32 does not hold are first rounded to it. The sum is encoded as `dtype`,
    with the options of `encode`.
    """
    a, b = as_buffer(a), as_buffer(b)
    _check_operands(a, b)
    check_result_options(a, dtype, options)
    total = a.device.empty(a.shape, DataType.Float)
    if total.nbytes:
        forms = {"a": Lanes.of(a), "b": Lanes.of(b), "sum": Lanes.of(total)}
        walk = Walk.over(a.shape, *forms.values())
        launcher = Launcher(a.device, "vector_add", walk.job(**forms), walk.size)
        launcher.run("vector_add", a, b, total, items=walk.runs)
        launcher.check(lambda: vector_add_reference(a, b))
    return as_result(total, dtype, options)


def vector_add_reference(a: Buffer, b: Buffer) -> NDArray[np.float32]:
    """Compute with NumPy the Float result of `vector_add`, bit for bit. Every NaN is positive."""
    _check_operands(a, b)
    x, y = (conversions.round_to(operand.values(), DataType.Float) for operand in (a, b))
    with np.errstate(all="ignore"):
        total = x + y
    return np.where(np.isnan(total), np.float32(np.nan), total)


def check_real(buffer: Buffer, role: str) -> None:
    """Refuse a complex operand."""
    if element_layout(buffer.dtype).is_complex:
        raise InvalidTypeError(f"{role} is {buffer!r}; pass real and imaginary parts separately")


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


def _check_operands(a: Buffer, b: Buffer) -> None:
    for role, operand in (("a", a), ("b", b)):
        check_real(checked_buffer(operand, role), role)
    check_beside(b, "b", a)
    if a.shape != b.shape:
        raise InvalidValueError(f"a has shape {a.shape} and b has {b.shape}; they must be the same")
