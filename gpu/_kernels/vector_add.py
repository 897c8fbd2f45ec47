"""`vector_add` and its NumPy reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import conversions
from dtypes import DataType, InvalidValueError, Spec
from gpu._kernels.buffer_checks import check_operands
from gpu._kernels.cuda_arrays import as_buffer
from gpu._kernels.encode_decode import as_result, check_result_options
from gpu._kernels.job_launcher import Launcher
from gpu._kernels.lane_walk import Lanes, Walk
from gpu._runtime import Buffer


def vector_add(a: Buffer, b: Buffer, dtype: Spec = DataType.Float, **options: Any) -> Buffer:
    """Add two buffers of one shape and any real types in float32, on their device.

    Operands that float32 does not hold are first rounded to it. The sum is encoded as `dtype`,
    with the options of `encode`.
    """
    a, b = as_buffer(a), as_buffer(b)
    _check_summands(a, b)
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
    _check_summands(a, b)
    x, y = (conversions.round_to(operand.values(), DataType.Float) for operand in (a, b))
    with np.errstate(all="ignore"):
        total = x + y
    return np.where(np.isnan(total), np.float32(np.nan), total)


def _check_summands(a: Buffer, b: Buffer) -> None:
    check_operands(a, b)
    if a.shape != b.shape:
        raise InvalidValueError(f"a has shape {a.shape} and b has {b.shape}; they must be the same")
