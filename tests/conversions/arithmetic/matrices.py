"""Operands that reach a matrix unit's corners, and the oracle's answer for them."""

from typing import NamedTuple

import numpy as np

import dtypes
from conversions import BlockFormat, BlockTensor, EncodedArray, decode, encode, pack, round_to
from conversions.arithmetic import matmul
from tests import matrix_oracle as oracle


class Side(NamedTuple):
    """An operand of shape (rows, K), as codes."""

    codes: np.ndarray
    dtype: dtypes.DataType
    scales: np.ndarray | None = None
    scale: dtypes.DataType | None = None
    block: int | None = None

    def operand(self):
        if self.scale is None:
            return EncodedArray(self.codes, self.dtype)
        format = BlockFormat("test", self.dtype, self.block, self.scale)
        parts = pack(self.codes, self.dtype), self.scales, format, self.codes.shape
        return BlockTensor(*parts, global_scale=1 if format.has_global_scale else None)

    def terms(self):
        """For each row, the oracle's Terms of its elements, and of their scales if it has any."""
        arrays = [(self.codes, self.dtype)]
        if self.scale is not None:
            arrays.append((self.scales.repeat(self.block, 1)[:, : self.codes.shape[1]], self.scale))
        return [
            [[oracle.term(x, dtypes.number_format(dtype)) for x in row] for row in values.tolist()]
            for values, dtype in ((decode(*array, to="float64"), array[1]) for array in arrays)
        ]


def hard_codes(rng, dtype, rows, depth):
    """Each row has a style: any bits, finite ones, or a few binades in the middle or at an end.

    Some rows are mostly zeros, and some have only powers of two, which make ties.
    """
    format = dtypes.number_format(dtype)
    anything = rng.integers(0, 2**format.bits, (rows, depth), np.uint64)
    if isinstance(format, dtypes.IntFormat):
        return anything.astype(np.uint8)
    low, high = format.min_exponent, format.max_exponent
    centres = np.resize([0, low // 2 - 4, 0, low - 1, high // 2, low // 2, high - 1], (rows, 1))
    widths = rng.choice([1, 3, 14], (rows, 1))
    powers = np.minimum(centres + rng.integers(-widths, widths + 1, (rows, depth)), high)
    values = np.ldexp(1 + rng.random((rows, depth)) * (rng.random((rows, 1)) < 0.7), powers)
    values *= rng.random((rows, depth)) < rng.choice([1, 1, 0.5, 2 / depth], (rows, 1))
    if format.signed:
        values *= np.where(rng.random((rows, depth)) < rng.choice([0.5, 0, 1], (rows, 1)), -1, 1)
    codes = encode(values, dtype, saturate=True)
    if dtype is dtypes.DataType.TF32:
        return codes
    anything = anything.astype(codes.dtype)
    codes[-2] = np.where(np.isfinite(decode(anything[-2], dtype)), anything[-2], codes[-2])
    codes[-1] = anything[-1]
    if format.has_inf:
        codes[-3, rng.integers(depth, size=2)] = encode(rng.choice([-np.inf, np.inf], 2), dtype)
    return codes


def hard_case(seed, types, shape, scale=None, block=None):
    """a, b and c for (a's type, b's, the accumulator) and (M, N, K). c may cancel the sum."""
    rng, (m, n, k) = np.random.default_rng(seed), shape
    sides = []
    for dtype, rows in zip(types, (m, n), strict=False):
        scales = scale and rng.permutation(hard_codes(rng, scale, rows, -(-k // block)))
        sides.append(Side(hard_codes(rng, dtype, rows, k), dtype, scales, scale, block))
    if types[2] is dtypes.DataType.Int32:
        return *sides, rng.choice(np.int32([0, -5, 2**31 - 1, -(2**31)]), (m, n))
    a, b = (side.operand() for side in sides)
    a, b = (x.dequantize(to="float64") if scale else x.decode(to="float64") for x in (a, b))
    with np.errstate(all="ignore"):
        near = a @ b.T * np.ldexp(rng.normal(size=(m, n)), rng.integers(-28, 28, (m, n)))
        choices = [0.0, -0.0, near, near, -(a @ b.T), -(a[:, :1] @ b[:, :1].T)]
    choices.append(decode(hard_codes(rng, types[2], m, n), types[2], to="float64"))
    c = np.choose(rng.integers(len(choices), size=(m, n)), choices)
    return *sides, round_to(c, types[2], to="float64")


def tie_case(a_type, b_type, depth):
    """A product of 1 that makes a tie with c, and a small one that decides it if it is kept.

    In the last columns c is the small one.
    """
    small = np.outer([1, -1], 2.0 ** np.arange(-9, -4)).reshape(-1)
    a = np.zeros((2 * len(small), depth))
    a[:, 0], a[:, -1] = np.repeat([1, -1], len(small)), np.tile(small, 2)
    c = np.outer([1, -1], np.exp2([23, 24, 25, -24, -25, -26, -27])).reshape(-1)
    b = np.ones((len(c), depth))
    sides = (Side(encode(x, dtype), dtype) for x, dtype in ((a, a_type), (b, b_type)))
    return *sides, np.tile(c, (len(a), 1))


def computed(a, b, c, **options):
    return matmul(a.operand(), b.operand(), c, transpose_b=True, **options)


def expected(a, b, c, unit, accumulator, *, depth=1, **schedule):
    """The oracle's product, with K padded to a multiple of `depth`."""
    format = dtypes.number_format(accumulator)
    if isinstance(format, dtypes.IntFormat):
        left, right = (decode(x.codes, x.dtype).astype(int).astype(object) for x in (a, b))
        return ((left @ right.T + c + 2**31) % 2**32 - 2**31).astype(np.int32)
    result, left, right = np.empty(c.shape), a.terms(), b.terms()
    for i, j in np.ndindex(c.shape):
        rows = [row for x, y in zip(left, right, strict=True) for row in (x[i], y[j])]
        pairs = list(zip(*rows, strict=True))
        pairs += [(oracle.term(0.0, format),) * len(rows)] * (-len(pairs) % depth)
        result[i, j] = oracle.scheduled(pairs, float(c[i, j]), unit, format, **schedule)
    return result


def assert_values(got, wanted):
    """The same values and the same zeros. Any NaN equals another."""
    with np.errstate(invalid="ignore"):
        got, wanted = np.asarray(got, float), np.asarray(wanted, float)
    assert got.shape == wanted.shape
    is_same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    wrong = ~(is_same | (np.isnan(got) & np.isnan(wanted)))
    assert not wrong.any(), f"{np.argwhere(wrong)[:4]}: {got[wrong][:4]}, not {wanted[wrong][:4]}"
