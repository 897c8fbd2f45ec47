"""Other libraries' CUDA arrays as buffers."""

import math
from typing import Any

import numpy as np

from conversions._internal import CUDA, Exported, Rows
from dtypes import DataType, InvalidTypeError, InvalidValueError
from gpu._library import combine_sources
from gpu._runtime import Allocation, Buffer, Items, as_imported, ceil_div, cuda_device

_GROUP = 256
_MAX_THREADS = 1 << 24  # beyond so many items, each thread copies several
_GATHER = """
// Copies a strided array into padded rows. `axes` has each length and stride, the last axis first.
GPU_KERNEL void gather(GPU_GLOBAL const uchar *source, GPU_GLOBAL uchar *target,
                       GPU_GLOBAL const long *axes, GPU_VALUE(uint) rank, GPU_VALUE(long) count,
                       GPU_VALUE(long) size, GPU_VALUE(long) row_bytes GPU_THREAD_IDS) {
    for (long index = GPU_GLOBAL_ID(0); index < count; index += GPU_GLOBAL_SIZE(0)) {
        long from = 0, rest = index;
        for (uint axis = 0; axis < rank; rest /= axes[2 * axis++])
            from += rest % axes[2 * axis] * axes[2 * axis + 1];
        const long to = index / axes[0] * row_bytes + index % axes[0] * size;
        for (long i = 0; i < size; i++) target[to + i] = source[from * size + i];
    }
}
"""


def _is_on_cuda(given: Any) -> bool:
    """Whether this is an array that can share memory on an NVIDIA GPU."""
    try:
        return bool(given.__dlpack_device__()[0] == CUDA)
    except (AttributeError, ValueError):  # torch has no answer for its "meta" device
        return False


def from_dlpack(tensor: object) -> Buffer:
    """Share the memory of a contiguous CUDA array of torch, CuPy, JAX or another library.

    Work that is queued on the library's current stream comes before anything that the buffer is
    used for. The memory lives as long as the buffer. Pairs of FP4 give an FP4x8 buffer.
    """
    if not isinstance(buffer := as_buffer(tensor, may_copy=False), Buffer):
        raise InvalidTypeError(
            f"this {type(tensor).__name__} is not an array on a CUDA device; move it there, or "
            "use Device.upload"
        )
    return buffer


def as_buffer(tensor: Any, may_copy: bool = True) -> Any:
    """A CUDA array as a buffer, copied only if its layout differs. Anything else stays as it is."""
    if isinstance(tensor, Buffer) or not _is_on_cuda(tensor):
        return tensor
    device = cuda_device(tensor.__dlpack_device__()[1])
    with device._driver("share an array"):  # torch exports only from the thread's current GPU
        array = Exported.of(tensor, stream=1)
    items, rows = as_imported(array)
    if not rows.nbytes:
        return device.empty(rows.shape, rows.layout.dtype)
    shared = Buffer(device, rows, Allocation(array.address, array, array.is_read_only))
    if items.is_dense and items.size * math.prod(items.shape) == rows.nbytes:
        return shared
    if may_copy:
        return gathered(shared, items, rows)
    fault = "is not contiguous" if not items.is_dense else "has rows that do not fill 32-bit words"
    raise InvalidValueError(
        f"this {array.element} array of shape {rows.shape} {fault}, so no buffer can share its "
        "memory; pass a copy that is laid out so, or give it straight to encode, quantize or matmul"
    )


def gathered(source: Buffer, items: Items, rows: Rows) -> Buffer:
    """Copy the items that start at a buffer's first byte into a new one."""
    device, count = source.device, math.prod(items.shape)
    result = device.empty(rows.shape, rows.layout.dtype)
    axes = np.array([items.shape or (1,), items.strides or (1,)], np.int64).T[::-1]
    table = device.upload(axes, DataType.Int64)
    sizes = np.array([count, items.size, rows.nbytes // (count // axes[0, 0])], np.int64)
    kernel = device.compile(combine_sources(device.language, _GATHER)).kernel("gather")
    threads = min(ceil_div(count, _GROUP) * _GROUP, _MAX_THREADS)
    kernel(source, result, table, np.uint32(len(axes)), *sizes, grid=threads, group=_GROUP)
    return result
