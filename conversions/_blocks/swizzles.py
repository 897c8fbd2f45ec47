"""The tiled orders in which matrix units read block scales."""

from math import prod
from typing import NamedTuple

import numpy as np

from conversions._arrays import Array, as_array, as_shape
from dtypes import InvalidTypeError, InvalidValueError
from dtypes._internal import check_choice


class _Swizzle(NamedTuple):
    """Splits a row and a column index into digits, and stores the digits in another order.

    The digits are numbered from 0: the batch, the row's tile, `rows`, the column's tile, `columns`.
    """

    rows: tuple[int, ...]
    columns: tuple[int, ...]
    order: tuple[int, ...]

    def grid(self, shape: tuple[int, ...]) -> tuple[tuple[int, int, int], tuple[int, ...]]:
        """The padded (batch, rows, columns) of such scales, and the range of each digit."""
        *batch, rows, columns = (1, 1, *shape)
        height, width = prod(self.rows), prod(self.columns)
        count, down, across = prod(batch), -(-rows // height), -(-columns // width)
        padded = count, down * height, across * width
        return padded, (count, down, *self.rows, across, *self.columns)


SWIZZLES = {
    "cublas": _Swizzle(rows=(4, 32), columns=(4,), order=(0, 1, 4, 3, 2, 5)),
    "amd": _Swizzle(rows=(2, 16), columns=(2, 4), order=(0, 1, 4, 6, 3, 5, 2)),
}


def _as_bytes(given: object, role: str) -> Array:
    array = as_array(given, role)
    if array.itemsize > 1 or array.dtype.kind in "bS":
        raise InvalidTypeError(
            f"the {role} are {array.dtype}; a swizzle takes one byte a scale, as uint8 or float8"
        )
    return array.view(np.uint8)


def _unpadded(padded: Array, shape: tuple[int, ...]) -> Array:
    rows, columns = (1, 1, *shape)[-2:]
    return padded[:, :rows, :columns]


def swizzle(scales: object, layout: str) -> Array:
    """One-byte scales of shape (..., rows, columns) as flat bytes in the "cublas" or "amd" order.

    Each matrix is padded to whole tiles with code 0, which is never a NaN.
    """
    tiles = SWIZZLES[check_choice(layout, "swizzle layout", SWIZZLES)]
    codes = _as_bytes(scales, "scales")
    if codes.size == 0:
        return np.zeros(0, np.uint8)
    padded_shape, digits = tiles.grid(codes.shape)
    padded = np.zeros(padded_shape, np.uint8)
    used = _unpadded(padded, codes.shape)
    used[...] = codes.reshape(used.shape)
    return padded.reshape(digits).transpose(tiles.order).ravel()


def unswizzle(data: object, layout: str, shape: tuple[int, ...]) -> Array:
    """Undo `swizzle`: the uint8 scales of this shape. The padding may hold anything."""
    tiles, shape = SWIZZLES[check_choice(layout, "swizzle layout", SWIZZLES)], as_shape(shape)
    if isinstance(data, bytes | bytearray):
        data = np.frombuffer(data, np.uint8)
    codes = _as_bytes(data, "data")
    padded_shape, digits = tiles.grid(shape)
    if codes.size != prod(digits):
        raise InvalidValueError(
            f"the data has {codes.size} bytes, but scales of shape {shape} take {prod(digits)} in "
            f"the {layout} layout, which pads each matrix to {padded_shape[1:]}"
        )
    if codes.size == 0:
        return np.zeros(shape, np.uint8)
    stored = codes.reshape([digits[digit] for digit in tiles.order])
    padded = stored.transpose(np.argsort(tiles.order)).reshape(padded_shape)
    return _unpadded(padded, shape).copy().reshape(shape)
