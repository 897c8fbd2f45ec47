"""A model of a GEMM kernel: the right one, with whatever a cause changes in it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from conversions import round_to
from conversions._arrays import Array
from conversions.arithmetic import matmul
from conversions.testing._products.recognize import SEQUENTIAL
from conversions.testing._products.stated_product import ProductPatch, ScaledOperand
from conversions.testing._verdict.intervals import Intervals
from conversions.testing._verdict.patches import matrix_of
from dtypes import DataType, IntFormat, number_format


class OperandRows(NamedTuple):
    """Some rows of one matrix of an operand, with their right values."""

    side: ScaledOperand
    matrix: tuple[int, ...]
    rows: Array
    values: Array


Misreading = Callable[[OperandRows], Array]  # gives the values that a kernel takes them for
Gather = Callable[[Array, Array, Array], Array]  # gives some rows and columns of a matrix


class NarrowAccumulator(NamedTuple):
    """An accumulator, to which the exact sum of each `chunk` terms is added."""

    dtype: DataType
    chunk: int
    rounds_chunks: bool = False  # before they are added
    starts_from_c: bool = True

    def run(self, patch: ProductPatch, a: Array, b: Array, c: Array | None) -> Array:
        """a @ b.T + c. The caller's scales are applied after the sum, as kernels do."""
        a, b = (np.pad(x, ((0, 0), (0, -x.shape[1] % self.chunk))) for x in (a, b))
        a, b = (x.reshape(len(x), -1, self.chunk).swapaxes(0, 1) for x in (a, b))
        scale = patch.outer_scale
        chunks = (a @ b.mT if self.chunk > 1 else a * b.mT) / scale
        if c is not None and self.starts_from_c:
            chunks, c = np.concatenate([np.broadcast_to(c / scale, chunks[:1].shape), chunks]), None
        fmt = number_format(self.dtype)
        if isinstance(fmt, IntFormat):
            sums = (chunks.sum(0) - fmt.min) % 2.0**fmt.bits + fmt.min
        else:
            terms = round_to(chunks, self.dtype, to="f32") if self.rounds_chunks else chunks
            terms = terms.reshape(len(terms), -1).astype(np.float32)
            ones = np.ones(len(terms), np.float32)
            sums = matmul(ones, terms, instruction=SEQUENTIAL, accumulator=self.dtype, dtype="f64")
        return np.asarray(sums.reshape(chunks.shape[1:]) * scale + (0 if c is None else c))


def from_columns(matrix: Array, rows: Array, columns: Array) -> Array:
    """Part of a matrix that is stored column by column, and read as if row by row."""
    column, row = np.divmod(rows[:, None] * matrix.shape[1] + columns, matrix.shape[0])
    return np.asarray(matrix[row, column])


def from_rows(matrix: Array, rows: Array, columns: Array) -> Array:
    """Part of a matrix that is stored row by row, and read as if column by column."""
    return from_columns(matrix.T, columns, rows).T


class ProductModel(NamedTuple):
    """What a kernel does. The defaults are right.

    Attributes:
        a, b: How it misreads an operand.
        terms: (start, stop, times): it adds the terms in this range of K so many times.
        overrun: How many terms it reads past the end of each row, which are the next row's first.
        c: How many times it adds c.
        accumulator: One that is too narrow.
        factor: What it multiplies the product by.
        truncates: Whether it rounds the result toward zero.
        stores: Finds the outputs of a patch, if they are not where they should be.
    """

    a: Misreading | None = None
    b: Misreading | None = None
    terms: tuple[int, int, int] | None = None
    overrun: int = 0
    c: int = 1
    accumulator: NarrowAccumulator | None = None
    factor: float = 1.0
    truncates: bool = False
    stores: Gather | None = None

    def _read(self, part: OperandRows, misreading: Misreading | None) -> Array:
        values = misreading(part) if misreading else part.values
        if self.overrun:
            whole = matrix_of(part.side.values, part.matrix)
            rows = np.minimum(part.rows + 1, len(whole) - 1)
            beyond = whole[rows, : self.overrun] * (rows > part.rows)[:, None]
            values = np.concatenate([values, beyond], 1)
        if self.terms:
            start, stop, times = self.terms
            runs = [values[:, :start], *[values[:, start:stop]] * times, values[:, stop:]]
            values = np.concatenate(runs, 1)
        return values

    def operands(self, patch: ProductPatch) -> tuple[Array, Array, Array | None]:
        """The a, b and c of which it gives a @ b.T + c."""
        product = patch.product
        a = self._read(OperandRows(product.a, patch.matrix, patch.rows, patch.a), self.a)
        b = self._read(OperandRows(product.b, patch.matrix, patch.columns, patch.b), self.b)
        c = None if patch.c is None or not self.c else patch.c * self.c
        return a if self.factor == 1 else a * self.factor, b, c

    def sums(self, patch: ProductPatch) -> Array:
        """Its results, before they are rounded to the output's type."""
        a, b, c = self.operands(patch)
        if self.accumulator:
            return self.accumulator.run(patch, a, b, c)
        return np.asarray(a @ b.T + (0 if c is None else c))

    def outputs(self, observed: Intervals, patch: ProductPatch) -> Intervals:
        """The observed values that belong to those results."""
        if not (self.stores or self.truncates):
            return observed.on(patch)
        values = patch.of(observed.values)
        if self.stores:
            values = self.stores(observed.values[patch.matrix], patch.rows, patch.columns)
        return Intervals.of(values, observed.format, self.truncates)
