from hashlib import sha256

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

import conversions
from conversions import BlockFormat, strategies
from conversions.testing import edge_values, explain
from dtypes import DataType, InvalidValueError

ROUNDINGS = ["nearest_even", "nearest_away", "toward_zero", "up", "down", "to_odd"]
TYPES = [dtype for dtype in DataType if dtype is not DataType.NONE]


def assert_usable(dtype, **options):
    values = edge_values(dtype, **options)
    for rounding in ROUNDINGS:
        codes = conversions.encode(values, dtype, rounding=rounding)
        assert conversions.decode(codes, dtype).shape == values.shape
    assert 2 <= values.size < 15_000


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("to", [None, "float16", "bfloat16"])
def test_every_type_takes_its_edge_values(dtype, to):
    assert_usable(dtype, to=to)


@given(strategies.float_formats(max_bits=32) | strategies.int_formats(max_bits=64))
def test_custom_formats_take_theirs(fmt):
    assert_usable(fmt)


@pytest.mark.parametrize(
    "name", ["float4_e2m1fn", "float6_e3m2fn", "float8_e4m3fnuz", "float8_e5m2"]
)
def test_every_value_and_tie_is_there_with_its_neighbours(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    values = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype).astype("f4")
    values = np.unique(values[np.isfinite(values)])
    overflow = values[-1] + (values[-1] - values[-2]) / 2
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [overflow, -overflow]])
    for wanted in (points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)):
        assert np.isin(wanted, edge_values(name)).all()


def test_wide_types_have_their_limits():
    assert np.isin([65504, 65520, 2.0**-25, 2.0**-14, 1 + 2.0**-11], edge_values("f16")).all()
    assert np.isin([2.0**-150, 1 + 2.0**-24, 2.0**128 - 2.0**103], edge_values("f32")).all()
    assert np.isin([2**31 - 1, -(2**31), 2**31 - 1.5], edge_values("i32")).all()
    assert np.isin([-(2.0**63), 2.0**63 - 1024], edge_values("i64")).all()


def test_specials_follow_the_format_and_the_options():
    def specials(*arguments, **options):
        values = edge_values(*arguments, **options)
        return np.isnan(values).any(), np.isinf(values).any()

    assert specials("fp8") == specials("mxfp4") == (True, True)
    assert specials("fp4") == specials("i8", saturate=True) == (False, True)
    assert specials("i8") == specials("nvfp4") == (False, False)
    assert specials("fp8", finite=True) == specials("mxfp4", finite=True) == (False, False)
    assert 127.5 in edge_values("i8", saturate=True)


@given(strategies.block_formats())
def test_block_formats_take_theirs(fmt):
    for to in (None, "float16"):
        values = edge_values(fmt, to=to)
        assert conversions.quantize(values, fmt).shape == values.shape


@pytest.mark.parametrize(
    ("name", "option", "choices"),
    [
        ("fp4", "rounding", ROUNDINGS),
        ("bf16", "rounding", ROUNDINGS),
        ("i8", "rounding", ROUNDINGS),
        ("fp8_128x128", "rounding", ROUNDINGS[:2]),
        ("nvfp4", "rounding", ROUNDINGS[:2]),
        ("mxfp4", "scale_rule", ["floor", "ceil", "even", "rceil"]),
        ("mxfp8_e4m3", "scale_rule", ["floor", "ceil", "even", "rceil"]),
        ("nvfp4", "recipe", ["modelopt", "torchao", "compressed_tensors"]),
    ],
)
def test_edge_values_tell_the_options_apart(name, option, choices):
    values = edge_values(name)
    convert = conversions.quantize if name in BlockFormat.names() else conversions.encode
    for choice in choices[1:]:
        observed = convert(values, name, **{option: choice})
        assert explain(values, observed, name).causes == [f"{option}:{choice}"]


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("FP4x8", "fe3f35e089ad"),
        ("FP8", "59c230ca281e"),
        ("BF8_FNUZ", "c22dc4294b9b"),
        ("E8M0", "7fcbb7fd751b"),
        ("Half", "ec44614a97a1"),
        ("Float", "9253c67eee32"),
        ("Int8", "cf472ba33a1f"),
        ("mxfp4", "6977054c5036"),
        ("nvfp4", "e57937745764"),
        ("fp8_1x128", "2c53e1078394"),
    ],
)
def test_the_lists_never_change(name, digest):
    """People keep these in other test suites, so a change here breaks a promise."""
    assert sha256(edge_values(name).tobytes()).hexdigest()[:12] == digest


def test_a_huge_block_is_refused():
    with pytest.raises(InvalidValueError, match="up to 65536"):
        edge_values(BlockFormat("huge", "fp8", 2**30, "f32"))
