"""Every code and every tie, against the exact oracle, ml_dtypes and gfloat."""

import gfloat
import gfloat.formats
import ml_dtypes
import numpy as np
import pytest

import dtypes
from conversions import decode, encode, round_to, transcode
from tests.conversions.helpers import NARROW, SCALARS, assert_same, random_floats
from tests.oracle import ROUNDINGS, RefusedError, oracle_for

pytestmark = pytest.mark.filterwarnings("error")

ML_DTYPES = [name for name in ml_dtypes.__all__ if name.startswith(("float", "bfloat"))]
P3109 = ["binary8p4se", "binary8p3sf", "binary8p1se", "binary8p1uf", "binary6p3ue", "binary4p4uf"]
GFLOAT = {
    "Half": gfloat.formats.format_info_binary16,
    "BFloat16": gfloat.formats.format_info_bfloat16,
    "FP8": gfloat.formats.format_info_ocp_e4m3,
    "BF8": gfloat.formats.format_info_ocp_e5m2,
    "FP6": gfloat.formats.format_info_ocp_e2m3,
    "BF6": gfloat.formats.format_info_ocp_e3m2,
    "FP4": gfloat.formats.format_info_ocp_e2m1,
    "binary8p4se": gfloat.formats.format_info_p3109(8, 4),
    "binary8p1se": gfloat.formats.format_info_p3109(8, 1),
    "binary10p5sf": gfloat.formats.format_info_p3109(10, 5, domain=gfloat.Domain.Finite),
    "binary7p3ue": gfloat.formats.format_info_p3109(7, 3, gfloat.Signedness.Unsigned),
}
GFLOAT_MODES = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
    "stochastic": gfloat.RoundMode.StochasticFastest,
}


@pytest.mark.parametrize("dtype", NARROW + P3109)
def test_every_code_decodes_to_its_exact_value(dtype, every_engine):
    oracle = oracle_for(dtype)
    codes = oracle.all_codes()
    expected = oracle.decode(codes)
    for engine in every_engine():
        for to in (None, "float64"):
            with np.errstate(invalid="ignore"):
                values = decode(codes, dtype, to=to, engine=engine).astype(np.float64)
            assert_same(values, expected, codes)


@pytest.mark.parametrize("float_type", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", SCALARS + P3109)
def test_every_tie_and_its_neighbours_in_every_mode(dtype, float_type, every_engine):
    oracle = oracle_for(dtype)
    values = oracle.ties(float_type)
    if oracle.bits == 16 and float_type is np.float64:  # float32 has already shown each tie
        values = np.concatenate([values[::23], values[-300:]])
    random = np.random.default_rng(1).integers(0, 2**32, values.size, np.uint32)
    policies = [(True, "max")] if oracle.is_integer else [(False, "zero"), (True, "max")]
    for rounding in ROUNDINGS:
        bits = random if rounding == "stochastic" else None
        for saturate, nan in policies:
            expected = oracle.encode(values, rounding, saturate, nan, bits)
            options = {"rounding": rounding, "saturate": saturate, "nan": nan, "random_bits": bits}
            for engine in every_engine():
                assert_same(encode(values, dtype, engine=engine, **options), expected, values)


@pytest.mark.parametrize("dtype", [name for name in SCALARS if oracle_for(name).is_integer])
def test_integers_refuse_exactly_what_rounds_out_of_range(dtype, engine):
    oracle = oracle_for(dtype)
    edges = [-oracle.sign - 1, -oracle.sign, 0, oracle.top, oracle.top + 1]
    values = [edge + step for edge in edges for step in (-0.75, -0.5, -0.25, 0, 0.25, 0.5)]
    for value in [*values, np.inf, -np.inf, np.nan, 1e30]:
        for array in (np.float32([0, value]), np.float64([0, value])):
            for rounding in ROUNDINGS[:-1]:
                try:
                    expected = oracle.encode(array, rounding)
                except RefusedError:
                    with pytest.raises(dtypes.InvalidValueError, match="at index 1"):
                        encode(array, dtype, rounding=rounding, engine=engine)
                else:
                    assert_same(encode(array, dtype, rounding=rounding, engine=engine), expected)


@pytest.mark.parametrize("source", ["int64", "uint64", "int32", "uint32"])
@pytest.mark.parametrize("dtype", ["Double", "Float", "BFloat16", "E8M0", "Int32", "UInt64"])
def test_wide_integers_are_rounded_once(source, dtype, every_engine):
    limits, oracle = np.iinfo(source), oracle_for(dtype)
    ties = [2**top + 2 ** (top - kept) for top in (30, 54, 62, 63) for kept in (1, 8, 24, 30, 53)]
    near = [sign * int(tie) + step for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    kept = [x for x in near if limits.min <= x <= limits.max]
    values = np.array([limits.min, limits.max, 0, *kept], source)
    for rounding in ROUNDINGS[:-1]:
        expected = oracle.encode(values, rounding, True)
        for engine in every_engine():
            codes = encode(values, dtype, rounding=rounding, saturate=True, engine=engine)
            assert_same(codes, expected, values)


@pytest.mark.parametrize("source", [name for name in NARROW if oracle_for(name).bits <= 8])
def test_transcoding_every_code_to_every_type(source, engine):
    codes = oracle_for(source).all_codes()
    values = oracle_for(source).decode(codes)
    for number, target in enumerate(SCALARS):
        options = {"rounding": ROUNDINGS[number % 6], "saturate": True, "nan": "zero"}
        expected = oracle_for(target).encode(values, **options)
        assert_same(transcode(codes, source, target, engine=engine, **options), expected, codes)


@pytest.mark.parametrize("name", ML_DTYPES)
def test_defaults_give_the_bits_of_ml_dtypes(name, engine):
    narrow, oracle = getattr(ml_dtypes, name), oracle_for(name)
    codes = oracle.all_codes()
    expected = codes.view(narrow).astype(np.float32)
    assert decode(codes, name, engine=engine).tobytes() == expected.tobytes()
    for float_type in (np.float32, np.float64):
        values = np.concatenate([oracle.ties(float_type), random_floats(2**17, 0, float_type)])
        if oracle.nan is None:
            values = values[~np.isnan(values)]
        with np.errstate(all="ignore"):
            expected = values.astype(narrow).view(codes.dtype)
        assert_same(encode(values, name, engine=engine), expected, values)


def test_half_gives_the_bits_of_numpy(engine):
    # Enough values for the NumPy engine to build its largest table.
    values = np.concatenate([oracle_for("Half").ties(), random_floats(2**19)])
    values = values[~np.isnan(values)]
    with np.errstate(over="ignore"):
        assert_same(encode(values, "Half", engine=engine), values.astype("f2").view("u2"), values)


@pytest.mark.parametrize("dtype", ["FP8", "FP8_FNUZ", "FP4", "E8M0", "UE4M3", "Int4", "UInt8"])
@pytest.mark.parametrize("source", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_the_numpy_tables_give_the_exact_result(dtype, source):
    oracle = oracle_for(dtype)
    with np.errstate(all="ignore"):
        values = oracle.ties(np.float64 if source is np.float64 else np.float32).astype(source)
    repeats = 2**19 // values.size if oracle.is_integer else 2**16 // values.size
    for rounding in ("nearest_even", "up", "to_odd"):
        expected = oracle.encode(values.astype(np.float64), rounding, True, "max")
        options = {"rounding": rounding, "saturate": True, "nan": "max", "engine": "numpy"}
        codes = encode(np.tile(values, (repeats, 1)), dtype, **options)
        assert (codes == expected).all()


@pytest.mark.parametrize("dtype", GFLOAT)
def test_rounding_and_decoding_agree_with_gfloat(dtype, engine):
    info, oracle = GFLOAT[dtype], oracle_for(dtype)
    codes = oracle.all_codes()
    decoded = decode(codes, dtype, to="float64", engine=engine)
    np.testing.assert_array_equal(decoded, gfloat.decode_ndarray(info, codes.astype(np.int64)))

    values = oracle.ties().astype(np.float64)
    values = values[np.isfinite(values) & ((values >= 0) | oracle.signed)]
    random = np.random.default_rng(2).integers(0, 2**16, values.size, np.uint16)
    for rounding, mode in GFLOAT_MODES.items():
        for saturate in {True, oracle.nan is None}:
            with np.errstate(all="ignore"):
                expected = gfloat.round_ndarray(
                    info, values, mode, saturate, random.astype(int), 16
                )
            bits = random if rounding == "stochastic" else None
            options = {"rounding": rounding, "saturate": saturate, "random_bits": bits}
            got = round_to(values, dtype, to="float64", engine=engine, **options)
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(("dtype", "wide"), [("Half", "f2"), ("BFloat16", ml_dtypes.bfloat16)])
def test_nan_payloads_survive_decoding(dtype, wide, engine):
    mantissa = ml_dtypes.finfo(wide).nmant
    codes = np.uint16(0x7FFF >> mantissa << mantissa) + np.arange(1, 2**mantissa, dtype=np.uint16)
    payloads = np.arange(1, 2**mantissa, dtype=np.uint64)
    singles = decode(codes, dtype, engine=engine).view(np.uint32)
    doubles = decode(codes, dtype, to="float64", engine=engine).view(np.uint64)
    assert_same(singles, 0x7F800000 + (payloads << 23 - mantissa))
    assert_same(doubles, (0x7FF << 52) + (payloads << 52 - mantissa))
