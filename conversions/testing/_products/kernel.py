"""An imagined GEMM kernel: the right one, with whatever a cause changes in it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from conversions.arithmetic._matmul.matmul import matmul
from conversions.testing._products.given import OutputPatch, Side, matrix_of
from conversions.testing._products.recognize import SEQUENTIAL
from conversions.testing._products.sums import Observed
from dtypes import DataType, IntFormat, number_format


class OperandRows(NamedTuple):
    """Some rows of one matrix of an operand, with their right values."""

    side: Side
    matrix: tuple[int, ...]
    rows: Array
    values: Array


Misreading = Callable[[OperandRows], Array]  # gives the values that a kernel takes them for


class Summing(NamedTuple):
    """An accumulator, to which the exact sum of each `chunk` terms is added."""

    dtype: DataType
    chunk: int
    rounds_chunks: bool = False  # before they are added
    starts_from_c: bool = True

    def run(self, patch: OutputPatch, a: Array, b: Array, c: Array | None) -> Array:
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
        result: Array = sums.reshape(chunks.shape[1:]) * scale + (0 if c is None else c)
        return result


def from_columns(matrix: Array, rows: Array, columns: Array) -> Array:
    """Part of a matrix that is stored column by column, and read as if row by row."""
    column, row = np.divmod(rows[:, None] * matrix.shape[1] + columns, matrix.shape[0])
    part: Array = matrix[row, column]
    return part


def from_rows(matrix: Array, rows: Array, columns: Array) -> Array:
    """Part of a matrix that is stored row by row, and read as if column by column."""
    return from_columns(matrix.T, columns, rows).T


class ImaginedProduct(NamedTuple):
    """What a kernel does. The defaults are right.

    Attributes:
        a, b: How it misreads an operand.
        terms: (start, stop, times): it adds the terms in this range of K so many times.
        overrun: How many terms it reads past the end of each row, which are the next row's first.
        c: How many times it adds c.
        summing: Its accumulator, if that is too narrow.
        factor: What it multiplies the product by.
        truncates: Whether it rounds the result toward zero.
        stores: Finds the outputs of a patch, if they are not where they should be.
    """

    a: Misreading | None = None
    b: Misreading | None = None
    terms: tuple[int, int, int] | None = None
    overrun: int = 0
    c: int = 1
    summing: Summing | None = None
    factor: float = 1.0
    truncates: bool = False
    stores: Callable[[Array, Array, Array], Array] | None = None

    def _read(self, given: OperandRows, misreading: Misreading | None) -> Array:
        values = misreading(given) if misreading else given.values
        if self.overrun:
            whole = matrix_of(given.side.values, given.matrix)
            rows = np.minimum(given.rows + 1, len(whole) - 1)
            beyond = whole[rows, : self.overrun] * (rows > given.rows)[:, None]
            values = np.concatenate([values, beyond], 1)
        if self.terms:
            start, stop, times = self.terms
            runs = [values[:, :start], *[values[:, start:stop]] * times, values[:, stop:]]
            values = np.concatenate(runs, 1)
        return values

    def operands(self, patch: OutputPatch) -> tuple[Array, Array, Array | None]:
        """The a, b and c of which it gives a @ b.T + c."""
        given = patch.given
        a = self._read(OperandRows(given.a, patch.matrix, patch.rows, patch.a), self.a)
        b = self._read(OperandRows(given.b, patch.matrix, patch.columns, patch.b), self.b)
        c = None if patch.c is None or not self.c else patch.c * self.c
        return a if self.factor == 1 else a * self.factor, b, c

    def sums(self, patch: OutputPatch) -> Array:
        """Its results, before they are rounded to the output's type."""
        a, b, c = self.operands(patch)
        if self.summing:
            return self.summing.run(patch, a, b, c)
        sums: Array = a @ b.T + (0 if c is None else c)
        return sums

    def outputs(self, observed: Observed, patch: OutputPatch) -> Observed:
        """The observed values that belong to those results."""
        if not (self.stores or self.truncates):
            return observed.on(patch)
        values = patch.of(observed.values)
        if self.stores:
            values = self.stores(observed.values[patch.matrix], patch.rows, patch.columns)
        return Observed.of(values, observed.format, self.truncates)
