"""Every code and every tie of the narrow formats, against exact fractions and two peers."""

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest

import dtypes
import gpu
from tests.conversions.helpers import NARROW, assert_same
from tests.gpu.helpers import KINDS, device_or_skip, guard_bytes
from tests.gpu.kernels.helpers import CUSTOM, name_of
from tests.oracle import ROUNDINGS, oracle_for

FORMATS = [*NARROW, *(fmt for fmt in CUSTOM if fmt.bits <= 16)]
GFLOAT = {
    "FP8": gfloat.formats.format_info_ocp_e4m3,
    "BF8": gfloat.formats.format_info_ocp_e5m2,
    "FP6": gfloat.formats.format_info_ocp_e2m3,
    "BF6": gfloat.formats.format_info_ocp_e3m2,
    "FP4": gfloat.formats.format_info_ocp_e2m1,
}
GFLOAT_MODES = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}
ML_DTYPES = [name for name in dir(ml_dtypes) if name.startswith(("float", "bfloat"))]


@pytest.mark.subnormals
@pytest.mark.parametrize("dtype", FORMATS, ids=name_of)
def test_every_code_decodes_exactly(device, dtype):
    oracle = oracle_for(dtype)
    decoded = gpu.decode(device.upload_codes(oracle.all_codes(), dtype))
    with np.errstate(invalid="ignore"):
        assert_same(decoded.values().astype(np.float64), oracle.decode(oracle.all_codes()))


@pytest.mark.parametrize("dtype", FORMATS, ids=name_of)
def test_every_tie_and_its_neighbours_in_every_mode(dtype):
    """The oracle is slow, so each of its answers serves all the backends."""
    oracle = oracle_for(dtype)
    values = oracle.ties()
    bits = np.random.default_rng(0).integers(0, 2**32, values.shape, np.uint32)
    policies = [True] if oracle.is_integer else [False] if oracle.bits == 16 else [False, True]
    for rounding in ROUNDINGS:
        random_bits = bits if rounding == "stochastic" else None
        for saturate in policies:
            expected = oracle.encode(values, rounding, saturate, "max", random_bits)
            options = {"rounding": rounding, "saturate": saturate, "random_bits": random_bits}
            for device in map(device_or_skip, KINDS):
                with guard_bytes(device):
                    floats = device.upload_codes(values.view(np.uint32), "Float")
                    codes = gpu.encode(floats, dtype, nan="max", **options).read()
                assert_same(codes, expected, values)


@pytest.mark.parametrize("name", ML_DTYPES)
def test_the_default_is_ml_dtypes(device, name):
    peer, oracle = getattr(ml_dtypes, name), oracle_for(name)
    # ml_dtypes rounds float32 subnormals into E8M0 its own way, and has no error for NaN.
    values = oracle.ties()
    values = values[np.abs(values) >= (2.0**-126 if oracle.record.specials == "scale" else 0)]
    with np.errstate(all="ignore"):
        rounded = values.astype(peer).astype(np.float32)
        decoded = oracle.all_codes().view(peer).astype(np.float32)
    ours = gpu.decode(gpu.encode(device.upload(values, "Float"), peer)).values()
    np.testing.assert_array_equal(ours, rounded)
    codes = device.upload_codes(oracle.all_codes(), peer)
    np.testing.assert_array_equal(gpu.decode(codes).values(), decoded)


@pytest.mark.parametrize("rounding", GFLOAT_MODES)
@pytest.mark.parametrize("dtype", GFLOAT)
def test_directed_and_nearest_modes_are_gfloats(device, dtype, rounding):
    values = oracle_for(dtype).ties()
    values = values[np.isfinite(values)]
    saturate = not dtypes.number_format(dtype).has_nan
    doubles = values.astype(np.float64)
    expected = gfloat.round_ndarray(GFLOAT[dtype], doubles, GFLOAT_MODES[rounding], saturate)
    encoded = gpu.encode(device.upload(values, "Float"), dtype, rounding=rounding)
    np.testing.assert_array_equal(gpu.decode(encoded).values(), expected)
