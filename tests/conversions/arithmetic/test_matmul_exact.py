"""The product without a target is the true one, rounded once."""

from fractions import Fraction

import numpy as np
import pytest

import dtypes
from conversions import BlockFormat, EncodedArray, decode, encode, quantize
from conversions.arithmetic import matmul
from conversions.arithmetic._matmul import exact as _exact
from dtypes import FloatFormat, InvalidValueError
from tests import matrix_oracle as oracle
from tests.conversions.arithmetic.matrices import assert_values, hard_case
from tests.conversions.helpers import SCALARS
from tests.oracle import oracle_for

REALS = [x for x in SCALARS if not dtypes.element_layout(x).is_bool]
FLOATS = [x for x in REALS if isinstance(dtypes.number_format(x), FloatFormat)]


def true_product(a, b, c=-0.0, scale_a=1, scale_b=1):
    """a @ b.T as a list of exact numbers."""
    shape = len(a), len(b)
    c, rows, columns = (np.broadcast_to(x, shape).tolist() for x in (c, scale_a, scale_b))
    a, b = a.tolist(), b.tolist()
    return [
        oracle.total(
            [
                c[i][j],
                *(
                    oracle.times(x, y, rows[i][j], columns[i][j])
                    for x, y in zip(a[i], b[j], strict=True)
                ),
            ]
        )
        for i, j in np.ndindex(shape)
    ]


def assert_rounded_once(got, exact, dtype="Float"):
    codec = oracle_for(dtype)
    assert_values(got.reshape(-1), codec.decode(codec.encode(exact)))


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("result", ["Float", "Double"])
def test_every_float_format(name, result):
    types = [dtypes.lookup(x) for x in (name, name, result)]
    a, b, c = hard_case(0, types, (8, 8, 9))
    got = matmul(a.operand(), b.operand(), c, transpose_b=True, dtype=result)
    values = (decode(x.codes, name, to="float64") for x in (a, b))
    assert_rounded_once(got, true_product(*values, c), result)


@pytest.mark.parametrize("name", BlockFormat.names())
def test_every_block_format(name):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 160)) * np.exp2(rng.integers(-9, 9, 5)).repeat(32)
    a, b = quantize(values, name), rng.normal(size=(160, 2)).astype(np.float16)
    exact = a.dequantize(to="float64")
    assert_rounded_once(matmul(a, a, transpose_b=True), true_product(exact, exact))
    assert_rounded_once(matmul(a, b), true_product(exact, b.T))
    across = quantize(values.T, name)  # blocks along N, which no GPU could take
    assert_rounded_once(matmul(a, across), true_product(exact, across.dequantize(to="float64").T))


@pytest.mark.parametrize("result", ["Half", "BFloat16", "TF32", "FP8", "FP4", "Int16"])
def test_a_narrow_result_is_not_rounded_twice(result):
    """Each sum is a tie, and a term too small for a float64 decides it."""
    ties = oracle_for(result).ties(np.float64)
    ties = ties[np.abs(ties) < dtypes.number_format(result).max][::7][-60:]
    a = np.stack([ties, np.resize([2.0**-190, -(2.0**-190), 0], len(ties))], 1)
    b = np.ones((1, 2))
    assert_rounded_once(matmul(a, b.T, dtype=result), true_product(a, b), result)


def test_overflow_and_cancellation_on_the_way_change_nothing():
    huge, tiny = np.finfo(float).max, 5e-324
    a, b = np.array([huge, tiny, -huge, 3]), np.array([huge, 2.0**1000, huge, 0])
    assert matmul(a, b, dtype="Double") == tiny * 2.0**1000
    assert matmul(a, b, scale_a=2.0**-1000, scale_b=3, dtype="Double") == 3 * tiny
    assert matmul(a[:1], b[:1]) == np.inf


def test_the_few_outputs_that_blas_cannot_settle_are_summed_alone():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 2, 40, 600))
    a[1, 3, 300:], b[1, 7, 300:] = -a[1, 3, :300], b[1, 7, :300]
    a[1, 3, 0], a[1, 3, 300] = 2.0**-70, 0
    c, rows, columns = np.float32(2**-90), rng.normal(size=(40, 1)), rng.normal(size=(1, 40))
    got = matmul(a, b, c, transpose_b=True, scale_a=rows, scale_b=columns)
    exact = true_product(a[1, 2:4], b[1, 6:8], c, rows[2:4], columns[:, 6:8])
    assert_rounded_once(got[1, 2:4, 6:8], exact)


@pytest.mark.parametrize("power", range(48, 58))
def test_a_sum_is_trusted_only_while_a_float64_holds_it(power):
    a = np.array([1, 2.0**-24, 2.0**-power])
    assert matmul(a, np.ones(3)) == 1 + 2.0**-23


def test_tiles_and_long_rows_join_up(monkeypatch):
    monkeypatch.setattr(_exact, "_TILE_SIDE", 2)
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 3, 2100))
    assert_rounded_once(matmul(a, b.T, dtype="Double"), true_product(a, b), "Double")


@pytest.mark.parametrize(
    ("a", "b", "c", "result"),
    [
        ([0.0, -1.0], [-1.0, 0.0], None, -0.0),
        ([0.0, -1.0], [-1.0, 0.0], 0.0, 0.0),
        ([1.0, -1.0], [1.0, 1.0], -0.0, 0.0),
        ([-1e-40], [1e-40], 0.0, -0.0),
        ([0], [-1], None, 0),
        ([np.inf, 1e300], [1.0, -1e300], None, np.inf),
        ([np.inf, 1.0], [0.0, 1.0], None, np.nan),
        ([np.inf], [1.0], -np.inf, np.nan),
        (np.zeros(0), np.zeros(0), 2.5, 2.5),
    ],
)
def test_zeros_and_infinities_follow_ieee(a, b, c, result):
    assert_values(matmul(a, b, c, dtype="Float"), result)


@pytest.mark.parametrize("name", [x for x in REALS if x not in FLOATS])
def test_every_integer_format(name):
    format, rng = dtypes.number_format(name), np.random.default_rng(0)
    codes = rng.integers(0, 2**format.bits, (3, 5), np.uint64).astype(encode(0, name).dtype)
    a, values = EncodedArray(codes, name), decode(codes, name)
    got = matmul(a, a, transpose_b=True, dtype="Double")
    assert_rounded_once(got, true_product(values, values), "Double")


def test_integers_give_int32_and_never_wrap():
    a = np.int8([[-128, 127]])
    assert matmul(a, a.T).dtype == np.int32
    with pytest.raises(InvalidValueError, match=r"out of range for Int32.*use a wider dtype"):
        matmul(a, a.T, 2**31 - 1)
    big = np.int64([2**62 + 1, -(2**62), 2**62 + 1])
    assert matmul(big, np.int64([5, 5, 1]), dtype="Int64").item() == 2**62 + 6
    assert matmul(big, np.int64([1, -1, 1]), dtype="UInt64").item() == 3 * 2**62 + 2
    with pytest.raises(InvalidValueError, match="has no value in Int64"):
        matmul(big, np.int64([1, -1, 1]), dtype="Int64")
    assert matmul(a, a.T, scale_a=0.1).item() == np.float32(float(32513 * Fraction(0.1)))
