"""Laws that hold for random values in random formats."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dtypes
from conversions import decode, encode, round_to, strategies, transcode
from tests.conversions.helpers import assert_same, random_floats
from tests.oracle import ROUNDINGS, oracle_for

FORMATS = (
    strategies.float_formats(max_bits=9)
    | strategies.float_formats(max_bits=32)
    | strategies.int_formats()
    | strategies.data_types(kind="float", packed=False)
)
FIXED_MODES = st.sampled_from(ROUNDINGS[:-1])
SEEDS = st.integers(0, 2**64 - 1)
TOTAL = {"saturate": True, "nan": "zero"}  # options under which nothing is refused


@st.composite
def cases(draw, finite=False):
    dtype, to = draw(FORMATS), draw(st.sampled_from(["float32", "float64"]))
    return dtype, draw(strategies.hard_values(dtype, to=to, finite=finite, saturate=True))


@settings(max_examples=400)
@given(cases(), st.sampled_from(ROUNDINGS), st.booleans(), st.sampled_from(["zero", "max"]), SEEDS)
def test_engines_agree_with_the_oracle(every_engine, case, rounding, saturate, nan, seed):
    dtype, values = case
    oracle = oracle_for(dtype)
    values = np.concatenate([values, random_floats(40, seed, values.dtype.type)])
    random = np.random.default_rng(seed).integers(0, 2**32, values.size, np.uint32)
    bits, saturate = random if rounding == "stochastic" else None, saturate or oracle.is_integer
    expected = oracle.encode(values, rounding, saturate, nan, bits)
    options = {"rounding": rounding, "saturate": saturate, "nan": nan, "random_bits": bits}
    decoded = set()
    for engine in every_engine():
        codes = encode(values, dtype, engine=engine, **options)
        assert_same(codes, expected, values)
        decoded.add(decode(codes, dtype, engine=engine).tobytes())
        decoded.add(round_to(values, dtype, engine=engine, **options).tobytes())
    assert len(decoded) == 1
    assert_same(decode(codes, dtype).astype(np.float64), oracle.decode(codes), codes)


@settings(max_examples=200)
@given(st.data(), FORMATS, FORMATS, FIXED_MODES)
def test_transcoding_is_encoding_the_exact_value(engine, data, source, target, rounding):
    codes = data.draw(strategies.codes(source))
    exact = [oracle_for(source).value(code) for code in codes.tolist()]
    got = transcode(codes, source, target, rounding=rounding, engine=engine, **TOTAL)
    assert_same(got, oracle_for(target).encode(exact, rounding, **TOTAL), codes)


@given(FORMATS | st.sampled_from(["Int64", "UInt64"]), FIXED_MODES, st.data())
def test_fractions_are_rounded_once(dtype, rounding, data):
    oracle = oracle_for(dtype)
    code = data.draw(st.integers(0, oracle.top) | st.just(oracle.top))
    low, high = oracle.magnitude(code), oracle.magnitude(code + 1)
    parts = [Fraction(k, 2) + Fraction(step, 3**99) for k in range(3) for step in (-1, 0, 1)]
    values = [sign * (low + (high - low) * part) for part in parts for sign in (1, -1)]
    got = encode(values, dtype, rounding=rounding, **TOTAL)
    assert_same(got, oracle.encode(values, rounding, **TOTAL))


@given(st.data(), FORMATS, st.sampled_from(ROUNDINGS))
def test_codes_survive_a_round_trip_in_every_mode(engine, data, dtype, rounding):
    codes = data.draw(strategies.codes(dtype, finite=True))
    values = decode(codes, dtype, engine=engine)
    assert_same(encode(values, dtype, rounding=rounding, engine=engine), codes)


@given(cases(), st.sampled_from(ROUNDINGS))
def test_rounding_twice_changes_nothing(engine, case, rounding):
    dtype, values = case
    once = round_to(values, dtype, rounding=rounding, engine=engine, **TOTAL)
    assert_same(round_to(once, dtype, rounding=rounding, engine=engine, **TOTAL), once)


def in_range(values, dtype):
    fmt, values = dtypes.number_format(dtype), values.astype(np.float64)
    return np.sort(values[(values >= fmt.min) & (values <= fmt.max)])


@given(cases(finite=True), FIXED_MODES)
def test_rounding_keeps_the_order(engine, case, rounding):
    dtype, values = case
    rounded = round_to(in_range(values, dtype), dtype, rounding=rounding, engine=engine)
    assert (rounded[:-1] <= rounded[1:]).all()


@given(cases(finite=True), st.sampled_from(ROUNDINGS))
def test_directed_modes_bracket_the_input_and_every_other_mode(engine, case, rounding):
    dtype, values = case[0], in_range(case[1], case[0])
    low, high, other = (
        round_to(values, dtype, rounding=mode, seed=0, engine=engine)
        for mode in ("down", "up", rounding)
    )
    assert ((low <= values) & (values <= high)).all()
    assert ((other == low) | (other == high)).all()


@given(FORMATS, SEEDS, st.integers(0, 2**64 - 1) | st.just(2**32 - 700), st.integers(0, 3000))
def test_chunking_and_engine_change_nothing(every_engine, dtype, seed, offset, cut):
    values = random_floats(3000, seed)
    options = {"rounding": "stochastic", "seed": seed, **TOTAL}
    whole = encode(values, dtype, offset=offset, engine="numpy", **options)
    for engine in every_engine():
        first = encode(values[:cut], dtype, offset=offset, engine=engine, **options)
        rest = encode(values[cut:], dtype, offset=(offset + cut) % 2**64, engine=engine, **options)
        assert_same(np.concatenate([first, rest]), whole)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("FP8", 1, 1.125),
        ("FP8", 0, 2**-9),  # below the smallest subnormal
        ("FP8", 3 * 2**-9, 4 * 2**-9),
        ("FP4", -0.5, 0),
        ("BFloat16", 2**-133, 2**-132),
        ("E8M0", 2**-127, 2**-126),
        ("Int8", -3, -2),
    ],
)
@pytest.mark.parametrize("part", [2**-10, 0.3, 0.5, 0.96875])
def test_stochastic_rounding_is_unbiased(dtype, low, high, part, engine):
    count, value = 2**17, np.float32(low + (high - low) * part)
    part = (float(value) - low) / (high - low)
    rounded = round_to(np.full(count, value), dtype, rounding="stochastic", seed=7, engine=engine)
    assert set(np.unique(rounded).tolist()) == {low, high}
    assert abs((rounded == high).mean() - part) < 4.5 * (part * (1 - part) / count) ** 0.5


def test_every_random_byte_once_gives_the_exact_mean(engine):
    options = {"rounding": "stochastic", "random_bits": np.arange(256, dtype=np.uint8)}
    for value in (1 + 37 / 2048, -(2**-9) * 5 / 256):
        assert round_to(np.full(256, value), "FP8", engine=engine, **options).mean() == value


def test_seeds_and_neighbours_are_uncorrelated():
    count = 2**18
    coins = [
        encode(np.full(count, 0.5), "Int8", rounding="stochastic", seed=s) for s in (0, 1, None)
    ]
    shifted = [np.roll(coins[0], lag) for lag in (1, 2, 32, 4096)]
    for other in coins[1:] + shifted:
        assert abs((coins[0] == other).mean() - 0.5) < 6 * 0.5 / count**0.5


def test_the_random_stream_is_the_documented_one(engine):
    """Results with a seed are kept from release to release."""

    def scramble(x):
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
            x = (x ^ x >> shift) * factor % 2**32
        return x ^ x >> 16

    key, offset = 0xE220A8397B1DCDAF, 2**32 - 50  # the first output of SplitMix64 from seed 0
    indices = [divmod(offset + i, 2**32) for i in range(100)]
    bits = [
        scramble((scramble(low ^ key % 2**32) + high) % 2**32 ^ key >> 32) for high, low in indices
    ]
    just_enough = 1 - np.array(bits) / 2**32
    options = {"rounding": "stochastic", "seed": 0, "offset": offset, "engine": engine}
    assert encode(just_enough, "Int8", **options).tolist() == [1] * 100
    assert encode(just_enough - 2**-32, "Int8", **options).tolist() == [0] * 100
