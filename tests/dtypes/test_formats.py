import math
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat.formats import format_info_p3109
from hypothesis import given

import dtypes
from dtypes import DataType as T
from dtypes import FloatFormat, IntFormat, InvalidTypeError, InvalidValueError, number_format
from tests.dtypes.values import (
    ML_FLOATS,
    ML_INTS,
    SMALL_TYPES,
    as_set,
    builtin_values,
    custom_values,
    float_formats,
    tiny_formats,
)


def check_limits(format, values):
    finite = [value for value in values if math.isfinite(value)]
    assert len(values) == 2**format.bits
    assert (format.min, format.max) == (min(finite), max(finite))
    assert values[format.max_code] == format.max
    assert format.smallest_subnormal == min(abs(value) for value in finite if value)
    assert format.has_zero == (0 in finite)
    assert format.has_negative_zero == ("-0.0" in map(str, finite))
    assert format.has_inf == (math.inf in values) == (format.inf_code is not None)
    assert format.has_nan == any(map(math.isnan, values)) == (format.nan_code is not None)
    assert not format.has_inf or values[format.inf_code] == math.inf
    assert not format.has_nan or math.isnan(values[format.nan_code])
    assert format.max == 0 or format.max_exponent == math.floor(math.log2(format.max))


@pytest.mark.parametrize("dtype", SMALL_TYPES, ids=str)
def test_limits_match_the_codes_of_each_type(dtype):
    check_limits(number_format(dtype), builtin_values(dtype))
    np.testing.assert_array_equal(custom_values(number_format(dtype)), builtin_values(dtype))


def test_limits_match_the_codes_of_every_tiny_format():
    formats = tiny_formats()
    assert len(formats) > 150
    for format in formats:
        check_limits(format, custom_values(format))


@given(float_formats)
def test_limits_match_the_codes_of_random_formats(format):
    check_limits(format, custom_values(format))


@pytest.mark.parametrize(
    ("dtype", "scalar"), [*ML_FLOATS.items(), (T.Float, np.float32), (T.Double, np.float64)]
)
def test_float_limits_match_finfo(dtype, scalar):
    format, finfo = number_format(dtype), ml_dtypes.finfo(scalar)
    for limit in ("bits", "max", "min", "smallest_normal", "smallest_subnormal", "eps"):
        assert getattr(format, limit) == float(getattr(finfo, limit)), limit
    assert (format.min_exponent, format.max_exponent) == (finfo.minexp, finfo.maxexp - 1)
    if format.has_nan:
        nan = np.array(np.nan).astype(scalar)
        assert format.nan_code == nan.view(f"u{nan.itemsize}")


@pytest.mark.parametrize(
    ("dtype", "scalar"),
    [*ML_INTS.items(), (T.Int64, np.int64), (T.UInt64, np.uint64), (T.Raw32, np.uint32)],
)
def test_integer_limits_match_iinfo(dtype, scalar):
    format, iinfo = number_format(dtype), ml_dtypes.iinfo(scalar)
    assert (format.bits, format.min, format.max) == (iinfo.bits, iinfo.min, iinfo.max)


def test_epsilon_of_e5m2_fnuz():
    assert number_format("float8_e5m2fnuz").eps == 0.25


def test_padded_types():
    assert (number_format("tf32").bits, T.TF32.info.element_bits) == (19, 32)
    assert (number_format("ue4m3").bits, T.UE4M3.info.element_bits) == (7, 8)
    assert number_format("ue4m3").max == 448
    assert number_format("tf32").eps == 2**-10


@pytest.mark.parametrize(
    ("widths", "options", "reason"),
    [
        ((-1, 3), {}, "exponent_bits"),
        ((4, -1), {}, "mantissa_bits"),
        ((10**9, 3), {}, "exponent_bits"),
        ((8, 24), {}, "33 bits"),
        ((11, 52), {"specials": "fn"}, "64 bits"),
        ((4, 0), {"specials": "ieee"}, "tell NaN from Inf"),
        ((0, 4), {"specials": "ieee"}, "an exponent bit"),
        ((4, 3), {"specials": "fnuz", "signed": False}, "needs a sign"),
        ((8, 0), {"specials": "scale"}, "signed=False"),
        ((4, 3), {"specials": "scale", "signed": False}, "mantissa_bits=0"),
        ((0, 0), {}, "no code is left"),
        ((0, 0), {"specials": "scale", "signed": False}, "no code is left"),
        ((1, 0), {"specials": "fn"}, "no code is left"),
        ((1, 0), {"specials": "p3109", "signed": False}, "no code is left"),
        ((12, 3), {}, "float64"),
        ((11, 3), {}, "float64"),
        ((4, 3), {"bias": 1073}, "float64"),
        ((4, 3), {"bias": -(10**5000)}, "float64"),
        ((4, 3), {"specials": "ocp"}, "ieee, fn, fnuz, p3109, none, scale"),
    ],
)
def test_impossible_float_formats_are_refused(widths, options, reason):
    with pytest.raises(InvalidValueError, match=reason):
        FloatFormat("Mine", *widths, **{"specials": "none", **options})


def test_formats_reach_both_ends_of_float64():
    assert FloatFormat("Low", 4, 3, specials="none", bias=1072).smallest_subnormal == 5e-324
    assert FloatFormat("High", 4, 0, specials="none", bias=-1008).max == 2.0**1023


@pytest.mark.parametrize(
    "options",
    [
        {"exponent_bits": 4.0},
        {"mantissa_bits": True},
        {"bias": 7.5},
        {"signed": "no"},
        {"specials": None},
        {"name": b"x"},
    ],
)
def test_fields_of_the_wrong_kind_are_refused(options):
    fields = {"name": "Mine", "exponent_bits": 4, "mantissa_bits": 3, "specials": "fn"}
    with pytest.raises(InvalidTypeError):
        FloatFormat(**fields | options)


@pytest.mark.parametrize("name", ["", "two words", "1st", "x;y", "é", "a\n", "x" * 65])
def test_a_name_has_to_be_an_identifier(name):
    with pytest.raises(InvalidValueError, match="ASCII letters"):
        IntFormat(name, 3)


@pytest.mark.parametrize("bits", [0, -1, 33, 63, 128])
def test_impossible_integer_formats_are_refused(bits):
    with pytest.raises(InvalidValueError, match="1 to 32, or 64"):
        IntFormat("Mine", bits)


def test_equal_descriptions_make_equal_records():
    spelled_out = FloatFormat("FP8", np.int64(4), 3, specials="fn", bias=7)
    assert type(spelled_out.exponent_bits) is int
    assert {spelled_out, FloatFormat("FP8", 4, 3, specials="fn")} == {number_format("fp8")}
    assert spelled_out != FloatFormat("FP8", 4, 3, specials="fn", bias=8)


P3109_KINDS = [
    (sign + domain, signedness, extent)
    for sign, signedness in zip(
        "su", (gfloat.Signedness.Signed, gfloat.Signedness.Unsigned), strict=True
    )
    for domain, extent in zip("ef", (gfloat.Domain.Extended, gfloat.Domain.Finite), strict=True)
]


@pytest.mark.parametrize(("kind", "signedness", "domain"), P3109_KINDS)
@pytest.mark.parametrize("bits", range(3, 17))
def test_p3109_agrees_with_gfloat(bits, kind, signedness, domain):
    for precision in range(1, bits + 1):
        name = f"binary{bits}p{precision}{kind}"
        theirs = format_info_p3109(bits, precision, signedness, domain)
        if theirs.expBits > 11:
            with pytest.raises(InvalidValueError, match=f"{name}.*range of float64"):
                number_format(name)
            continue
        ours = number_format(name)
        assert (ours.name, ours.bits, ours.bias) == (name, bits, theirs.bias)
        assert (ours.nan_code, ours.max_code) == (theirs.code_of_nan, theirs.code_of_max)
        assert ours.max == gfloat.decode_float(theirs, ours.max_code).fval
        if bits <= 10:
            values = [gfloat.decode_float(theirs, code).fval for code in range(2**bits)]
            check_limits(ours, values)
            assert as_set(custom_values(ours)) == as_set(values)


@pytest.mark.parametrize("name", ["binary2p1se", "binary17p9se", "binary8p0se", "binary8p9uf"])
def test_p3109_names_outside_the_family_are_refused(name):
    with pytest.raises(InvalidValueError, match="3 to 16 bits"):
        number_format(name)


def test_a_registered_name_works_even_after_it_has_failed(fresh_name):
    name, alias = fresh_name(), fresh_name()
    format = FloatFormat(name, 3, 3, specials="fn")
    with pytest.raises(InvalidValueError, match="unknown type"):
        number_format(name)
    dtypes.register_format(format, f"my-{alias}")
    dtypes.register_format(format)
    assert number_format(name.upper()) == number_format(f" MY_{alias}") == format
    assert dtypes.element_layout(name).dtype == format
    assert dtypes.registered_formats().count(format) == 1
    assert dtypes.byte_count(8, name) == 7
    assert dtypes.common_type(name) is T.FP8


@pytest.mark.parametrize(
    "taken", ["fp8", "FLOAT32", "f8", "long", "H", "e", "half_t", "f8_t", "binary8p4se", "None"]
)
def test_a_clash_registers_nothing(taken, fresh_name):
    format = IntFormat(fresh_name(), 3)
    with pytest.raises(InvalidValueError, match="already means"):
        dtypes.register_format(format, taken)
    assert format not in dtypes.registered_formats()
    with pytest.raises(InvalidValueError, match="already means"):
        dtypes.register_format(IntFormat(taken, 3))


def test_known_formats_can_be_given_aliases(fresh_name):
    for known in ("binary8p3se", "FP8"):
        alias = fresh_name()
        dtypes.register_format(number_format(known), alias)
        assert dtypes.element_layout(alias) == dtypes.element_layout(known)


def test_registration_takes_only_records_and_names(fresh_name):
    with pytest.raises(InvalidTypeError, match="FloatFormat or an IntFormat"):
        dtypes.register_format("fp8")
    with pytest.raises(InvalidTypeError, match="alias"):
        dtypes.register_format(IntFormat(fresh_name(), 3), ["a", "b"])


def test_one_of_many_racing_registrations_wins(fresh_name):
    def register(format):
        start.wait()
        try:
            dtypes.register_format(format, contested, *padding[format])
        except InvalidValueError:
            return None
        return format

    contested = fresh_name()
    rivals = [IntFormat(fresh_name(), bits) for bits in range(1, 5)]
    # Checking these takes long enough for threads to switch after the contested name was free.
    padding = {rival: [fresh_name() for _ in range(5000)] for rival in rivals}
    start = threading.Barrier(len(rivals))
    with ThreadPoolExecutor(len(rivals)) as pool:
        (winner,) = filter(None, pool.map(register, rivals))
    assert number_format(contested) == winner


def test_a_pickled_format_works_in_a_process_that_never_registered_it(fresh_name):
    format = FloatFormat(fresh_name(), 3, 3, specials="fn")
    dtypes.register_format(format)
    script = (
        "import dtypes, pickle, sys; format = pickle.load(sys.stdin.buffer); "
        f"print(dtypes.number_format(format).max, format in {{dtypes.{format!r}}})"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(format), capture_output=True, check=True
    )
    assert result.stdout.split() == [b"28.0", b"True"]
