"""The options that imitate hardware: `flush_subnormals` and `wrap`."""

from fractions import Fraction

import numpy as np
import pytest

import dtypes
from conversions import encode, round_to, transcode
from dtypes import InvalidValueError
from tests.conversions.helpers import assert_same, random_floats
from tests.oracle import ROUNDINGS, oracle_for


@pytest.mark.parametrize("mode", ROUNDINGS[:-1])
@pytest.mark.parametrize("dtype", ["FP8", "BF8_FNUZ", "FP4", "UE4M3", "E8M0"])
def test_results_are_flushed_after_rounding(dtype, mode):
    oracle, least = oracle_for(dtype), dtypes.number_format(dtype).smallest_normal
    ties = oracle.ties()
    rounded = oracle.decode(oracle.encode(ties, mode, nan="zero"))
    flushed = np.where(abs(rounded) < least, np.copysign(0, rounded), rounded)
    expected = oracle.decode(oracle.encode(flushed, nan="zero"))
    options = {"rounding": mode, "nan": "zero", "flush_subnormals": "results"}
    for copies in (1, 20):  # enough of them go through a table
        got = round_to(np.tile(ties, copies), dtype, **options)
        assert_same(got, np.tile(expected, copies))


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
def test_inputs_are_flushed_in_their_own_type(kind):
    info = np.finfo(kind)
    values = np.array([info.smallest_subnormal, -info.smallest_normal / 2, info.smallest_normal])
    got = round_to(values, "f64", flush_subnormals="inputs")
    assert_same(got, np.array([0, -0.0, info.smallest_normal], float))
    assert transcode([1, 8], "fp8", "bf16", flush_subnormals=True).tolist() == [0, 0x3C80]
    assert round_to(2**-9, "fp8", flush_subnormals="inputs") == 2**-9


@pytest.mark.parametrize("dtype", ["Int4", "UInt8", "Int32", "Int64", "UInt64"])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_wrapping_keeps_the_low_bits(dtype, kind):
    values = random_floats(40000 if dtype == "Int4" else 2000, float_type=kind)
    values, modulus = values[np.isfinite(values)], 2 ** dtypes.number_format(dtype).bits
    assert encode(values, dtype, wrap=True).tolist() == [
        round(x) % modulus for x in values.tolist()
    ]


def test_wrapping_python_numbers():
    values = [2**200 + 5, -(2**200) - 5, 2**64, Fraction(2**301 + 1, 2), -129]
    assert round_to(values, "int8", wrap=True, rounding="up").tolist() == [5, -5, 0, 1, 127]


@pytest.mark.parametrize(
    ("value", "dtype", "options", "words"),
    [
        (1, "fp8", {"wrap": True}, "wrap is for integer types"),
        (1, "int8", {"wrap": True, "saturate": True}, "not both"),
        (np.inf, "int8", {"wrap": True}, "inf at index 0 is out of range"),
        (1, "fp8", {"flush_subnormals": "outputs"}, "inputs.*results.*both"),
    ],
)
def test_refusals(value, dtype, options, words):
    with pytest.raises(InvalidValueError, match=words):
        encode(value, dtype, **options)
