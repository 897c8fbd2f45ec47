"""`gather_rows`: an embedding look-up, written with the kernel writer."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from conversions._internal import as_array
from dtypes import DataType, InvalidTypeError, InvalidValueError, Spec
from gpu._kernels.buffer_checks import checked_buffer
from gpu._runtime import Buffer, Device, ceil_div
from gpu._writer.kernel_writer import KernelWriter
from gpu._writer.lane_codec import can_load
from gpu._writer.parameters import tensor_layout
from gpu._writer.sampler import TensorSampler
from gpu._writer.tile_types import C_TYPES, TileInfo, kind_of
from gpu._writer.written_kernel import WrittenKernel

_WIDTH = 4  # values that one thread copies
_GROUP = 256


def gather_rows(table: Buffer, indices: Buffer | ArrayLike) -> Buffer:
    """Look rows of a 2-D table up on its device, and decode them.

    The result has the shape of `indices` followed by a row's. It is Float for a table of floats,
    packed or not, and for a table of integers the narrowest type of 8, 16 or 32 bits that holds
    them. A negative index gives a row of zeros, and one past the last row raises.
    """
    if len(checked_buffer(table, "table").shape) != 2:
        raise InvalidValueError(f"table must have two axes, rows and columns, but is {table!r}")
    device, (rows, columns) = table.device, table.shape
    dtype, chosen = _result_type(table.dtype), _checked_indices(indices, rows)
    result = device.empty((*chosen.shape, columns), dtype)
    if threads := chosen.size * ceil_div(columns, _WIDTH):
        kernel = _kernel(device, table.dtype)
        flat = device.upload(chosen.reshape(-1), DataType.Int32)
        kernel(table, flat, result, grid=ceil_div(threads, _GROUP) * _GROUP)
    return result


def _result_type(dtype: Spec) -> DataType:
    layout = tensor_layout(dtype)
    for choice in C_TYPES:  # from narrow to wide
        is_same_kind = kind_of(choice) == kind_of(dtype)
        if is_same_kind and choice is not DataType.Half and can_load(layout, choice):
            return choice
    raise InvalidTypeError(f"gather_rows decodes to Float, which cannot hold every {layout.name}")


def _checked_indices(indices: Buffer | ArrayLike, rows: int) -> NDArray[Any]:
    """Read the indices on the host, since a kernel cannot raise. Every negative one becomes -1."""
    array = indices.values() if isinstance(indices, Buffer) else as_array(indices, "indices")
    if array.size and array.dtype.kind not in "iu":
        raise InvalidTypeError(f"indices must be integers of up to 64 bits, not {array.dtype}")
    if array.size and int(array.max()) >= rows:
        where = tuple(int(each) for each in np.argwhere(np.atleast_1d(array) >= rows)[0])
        raise InvalidValueError(
            f"index {np.atleast_1d(array)[where]} at {where} is past the end of a table with "
            f"{rows} rows; a negative index gives zeros"
        )
    return np.asarray(np.maximum(array.astype(np.int64), -1))


@functools.lru_cache(64)
def _kernel(device: Device, dtype: Spec) -> WrittenKernel:
    """Neighbouring threads take neighbouring pieces of a row, whatever its length."""
    result_type = _result_type(dtype)
    writer = KernelWriter("gather_rows")
    table = writer.tensor("table", dtype)
    indices = writer.tensor("indices", DataType.Int32)
    result = writer.tensor("result", result_type)

    pieces = writer.constant("pieces", (table.dim(0) - 1) // _WIDTH + 1)
    position = writer.constant("position", writer.global_id(0) // pieces)
    x = writer.constant("x", (writer.global_id(0) - position * pieces) * _WIDTH)
    with writer.if_(position < indices.dim(0)):
        index = writer.tile("index", DataType.Int32)
        piece = writer.tile("piece", TileInfo(result_type, 1, _WIDTH))
        look_up = TensorSampler(mode_x="masked", mode_y="skip_less_than_zero")
        writer.load(index, indices, x=position)
        writer.load_indirect(piece, table, look_up, x=x, y=index)
        # Rows follow one another without gaps, so y reaches them all for indices of any rank.
        writer.store(piece, result, TensorSampler(mode_x="masked"), x=x, y=position)
    return writer.compile(device)
