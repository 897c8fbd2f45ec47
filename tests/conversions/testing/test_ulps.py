import ml_dtypes
import numpy as np
import pytest

from conversions.testing import ulp_distance
from dtypes import DTypesError, number_format


@pytest.mark.parametrize(
    "name",
    ["float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu", "int4"],
)
def test_every_pair_of_codes(name):
    codes = np.arange(2 ** number_format(name).bits, dtype=np.uint8)
    values = codes.view(getattr(ml_dtypes, name)).astype(np.float64)
    nan = np.isnan(values)
    ranks = np.searchsorted(np.unique(values[~nan]), values)
    expected = np.abs(ranks[:, None] - ranks).astype(float)
    expected[nan[:, None] | nan] = np.inf
    expected[nan[:, None] & nan] = 0
    assert (ulp_distance(codes[:, None], codes, name) == expected).all()
    assert (ulp_distance(values[:, None], values, name) == expected).all()


@pytest.mark.parametrize(
    ("first", "second", "dtype", "distance"),
    [
        (1.0, 1 + 2.0**-52, "f64", 1),
        (-5e-324, 5e-324, "f64", 2),
        ([2**63 - 1], [2**63 - 2], "i64", [1]),
        ([2**64 - 1, 0], [2**64 - 4, 1], "u64", [3, 1]),
        (np.int8([-128]), np.int8([127]), "i8", [255]),
        (np.float16([65504]), np.float16([np.inf]), "f16", [1]),
        (np.complex64([1 + 1j]), np.complex64([1 + 2j]), "complex64", [0, 2**23]),
        ([2.0**60], [2.0**60 + 512], "f64", [2]),
        ([], [], "fp8", []),
    ],
)
def test_wide_types_and_limits(first, second, dtype, distance):
    assert ulp_distance(first, second, dtype).tolist() == distance


def test_packed_words():
    assert ulp_distance([0x921], [0x141], "FP4x8", count=3).tolist() == [0, 2, 2]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([0.3], [0.5], "0.3 at index 0 is not a value of FP4"),
        ([16], [1], "does not fit the 4 bits"),
        ([1, 2], [1, 2, 3], r"shapes \(2,\) and \(3,\)"),
    ],
)
def test_bad_arguments(first, second, message):
    with pytest.raises(DTypesError, match=message):
        ulp_distance(first, second, "fp4")
