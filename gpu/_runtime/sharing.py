"""How a buffer's rows of codes look to DLPack, in each direction."""

import math
from typing import NamedTuple

from conversions._internal import Exported, Rows, dense_strides
from dtypes import DataType, InvalidTypeError, InvalidValueError, dlpack_code, element_layout
from gpu._runtime.backend import Shape

_FP4_PAIRS = (*dlpack_code(DataType.FP4)[:2], 2)  # torch's float4_e2m1fn_x2
_UNSIGNED = dlpack_code(DataType.UInt8)[0]


class Items(NamedTuple):
    """An array of whole bytes: its shape, its strides in items, and the bytes in an item."""

    shape: Shape
    strides: Shape
    size: int

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return 0 in self.shape or all(n == 1 or stride == dense for n, stride, dense in pairs)


def as_exported(rows: Rows) -> tuple[Items, tuple[int, int, int]]:
    """The items and DLPack type of a buffer: its own where frameworks have it, else its codes."""
    layout = rows.layout
    try:
        dtype = dlpack_code(layout.dtype if layout.is_complex else layout.lane_dtype)
    except InvalidValueError:
        dtype = None
    if layout.dtype is DataType.FP4x8:
        dtype, shape = _FP4_PAIRS, (*rows.shape[:-1], (rows.count + 1) // 2)
    elif dtype and dtype[1] >= 8 and (layout.lane_bits >= 8 or not layout.is_packed):
        shape = rows.shape
    else:
        dtype, shape = (_UNSIGNED, 8 * rows.code_type.itemsize, 1), rows.code_shape
    size = dtype[1] * dtype[2] // 8
    pitch = rows.nbytes // size // (math.prod(shape[:-1]) or 1)
    return Items(shape, dense_strides((*shape[:-1], pitch)) if shape else (), size), dtype


def as_imported(array: Exported) -> tuple[Items, Rows]:
    """The bytes of another library's array, and the buffer that its values would make."""
    items = Items(array.shape, array.strides, array.bits * array.lanes // 8)
    if array.bits >= 8:
        return items, Rows(array.value_shape, element_layout(array.element))
    if array.bits * array.lanes % 8:  # an item is no whole bytes, so a row must be
        *lead, length = array.value_shape or (1,)
        if length * array.bits % 8 or not items.is_dense:
            raise InvalidValueError(
                f"the rows of this {array.element} array of shape {array.shape} do not start on "
                "whole bytes; pad them, and make it contiguous"
            )
        shape = (*lead, length * array.bits // 8)
        items = Items(shape, dense_strides(shape), 1)
    for layout in (element_layout(dtype) for dtype in DataType if dtype is not DataType.NONE):
        if layout.is_packed and layout.lane_dtype is array.element:
            return items, Rows(array.value_shape, layout)
    raise InvalidTypeError(f"no buffer holds packed {array.element}; pass its bytes as uint8")
