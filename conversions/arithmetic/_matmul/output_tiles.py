"""A product cut into pieces whose temporary arrays stay small."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from conversions import decode
from conversions._arrays import Array
from dtypes import DataType

_OPERAND_VALUES = 1 << 22  # on one side of a tile, unless a single row is longer


class OutputTile(NamedTuple):
    """Some rows and columns of some matrices. What it takes has one batch axis."""

    batch: tuple[Array, ...]
    rows: slice
    columns: slice

    @property
    def outputs(self) -> tuple[Array | slice | None, ...]:
        """The index into an array of shape (*batch, M, N)."""
        return (*(self.batch or (None,)), self.rows, self.columns)

    def of_a(self, array: Array) -> Array:
        """The rows of an array of shape (*batch, M, any)."""
        return array[self.outputs[:-1]]

    def of_b(self, array: Array) -> Array:
        """The rows of an array of shape (*batch, N, any)."""
        return array[(*self.outputs[:-2], self.columns)]

    def of_c(self, array: Array) -> Array:
        """The outputs of an array of shape (*batch, M, N)."""
        return array[self.outputs]


def output_tiles(shape: tuple[int, ...], depth: int, side: int) -> Iterator[OutputTile]:
    """Cover a result of shape (*batch, M, N) with tiles of about side x side outputs."""
    if 0 in shape:
        return
    *batch, m, n = shape
    most_rows = max(_OPERAND_VALUES // depth, 1)
    rows = min(m, max(side, side * side // n), most_rows)
    columns = min(n, side * side // rows, most_rows)
    matrices = min(side * side // (rows * columns), most_rows // max(rows, columns))
    count = math.prod(batch)
    starts = itertools.product(range(0, count, matrices), range(0, m, rows), range(0, n, columns))
    for first, row, column in starts:
        chosen = np.arange(first, min(first + matrices, count))
        index = np.unravel_index(chosen, batch) if batch else ()
        yield OutputTile(index, slice(row, row + rows), slice(column, column + columns))


def as_float64(values: Array) -> Array:
    """Matrices as float64, in their own order. NumPy's cast may flush subnormals to zero."""
    if values.dtype == np.float64:
        return values
    if abs(values.strides[-1]) > abs(values.strides[-2]):
        return decode(values.swapaxes(-1, -2), values.dtype, to=DataType.Double).swapaxes(-1, -2)
    return decode(values, values.dtype, to=DataType.Double)
