import dataclasses
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtypes
from conversions import BlockFormat
from dtypes import DataType, FloatFormat, IntFormat
from gpu import KernelKey, Problem
from gpu.testing import make_test_key

MINE = FloatFormat("mine", 3, 2, specials="fn")
TYPES = [
    *(dtype for dtype in DataType if dtype is not DataType.NONE),
    *map(BlockFormat.get, BlockFormat.names()),
    MINE,
    FloatFormat("mine", 3, 2, specials="fn", bias=-1),
    FloatFormat("Half", 3, 2, specials="none"),
    IntFormat("mine", 5, signed=True),
    BlockFormat("mxfp4", MINE, (2, 4), "Half"),
    BlockFormat("mxfp4", "FP4", "row", "E8M0"),
]
SIDES = st.tuples(*[st.sampled_from([1, 11, 256])] * 3)
CHOICES = {
    "dtype": st.sampled_from(TYPES),
    "layout": st.sampled_from(["row_major", "column_major", "packed_external"]),
    "pipeline": st.sampled_from(["mem", "compv3", "preshuffle_v2"]),
    "scheduler": st.sampled_from(["auto", "interwave"]),
    "epilogue": st.sampled_from(["none", "bias_activation"]),
    "elementwise": st.sampled_from(["PassThrough", "Relu", "relu"]),
    "target": st.sampled_from([None, "gfx942", "gfx950", "none", "metal-emulator"]),
    bool: st.booleans(),
    int: st.integers(1, 3),
}
FIELDS = {
    field.name: CHOICES.get(field.name.partition("_")[0], CHOICES.get(field.type, SIDES))
    for field in dataclasses.fields(KernelKey)
}
KEYS = st.builds(KernelKey, **FIELDS)


@given(KEYS)
def test_a_key_survives_json_and_pickle(key):
    for copy in (KernelKey.from_json(key.to_json()), pickle.loads(pickle.dumps(key))):
        assert (copy, hash(copy), copy.identifier) == (key, hash(key), key.identifier)


@given(KEYS, st.fixed_dictionaries(FIELDS))
def test_every_field_shows_in_the_identifier(key, changes):
    for name, value in changes.items():
        other = dataclasses.replace(key, **{name: value})
        assert (other == key) == (other.identifier == key.identifier)


def test_no_two_types_share_an_identifier():
    assert len({make_test_key(dtype_acc=dtype).identifier for dtype in TYPES}) == len(TYPES)


def test_the_test_key():
    key = make_test_key()
    assert key.identifier == (
        "Half-Half-Half-Float-rcr-compv4-intrawave-cshuffle-256x256x32-2x2x1-32x32x16"
        "-double_buffer=True@gfx942"
    )
    data = json.loads(make_test_key(64, 32, 8, "sm_90").to_json())
    assert (data["signature"]["dtype_a"], data["target"]) == ("Half", "sm_90")
    assert data["algorithm"]["tile_shape"] == [64, 32, 8]
    with pytest.raises(dataclasses.FrozenInstanceError):
        key.split_k = 2


def test_spellings_of_one_key_are_equal():
    spelled = make_test_key(target="GFX942:xnack-", dtype_a="fp16", wave_shape=[2, 2, 1])
    assert spelled == make_test_key()
    assert make_test_key(dtype_a="MXFP4").dtype_a == BlockFormat.get("mxfp4")


def test_a_bare_fp8_is_the_targets():
    assert make_test_key(dtype_a="fp8").dtype_a is DataType.FP8_FNUZ
    assert make_test_key(dtype_a=DataType.FP8).dtype_a is DataType.FP8
    assert make_test_key(dtype_a="fp8", target="gfx950").dtype_a is DataType.FP8
    assert Problem(1, 1, 1, "fp8", "fp8", target="gfx942").dtype_b is DataType.FP8_FNUZ


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("tile_shape", (1, 2)),
        ("wave_shape", (1, 0, 1)),
        ("block_size", 2.0),
        ("split_k", True),
        ("num_d_tensors", -1),
        ("pad_m", 1),
        ("layout_a", "r"),
        ("pipeline", "fast"),
        ("elementwise_op", "a-b"),
        ("target", "a@b"),
    ],
)
def test_a_bad_field_is_named(field, value):
    with pytest.raises(dtypes.DTypesError, match=field):
        make_test_key(**{field: value})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        None,
        make_test_key().to_json().replace("Half", "Whole"),
        make_test_key().to_json().replace("split_k", "split_n"),
        make_test_key().to_json().replace('"Half"', '{"eval": {}}'),
    ],
)
def test_foreign_json_is_refused(text):
    with pytest.raises(dtypes.InvalidValueError, match="to_json"):
        KernelKey.from_json(text)


def test_a_problem_is_checked_when_it_is_made():
    assert Problem(2, 3, 4, "fp16", "fp4x8").operations == 48
    for sizes, message in (
        ((0, 1, 1), "m must be from 1"),
        ((1, 1, 2.5), "k must be an integer"),
    ):
        with pytest.raises(dtypes.DTypesError, match=message):
            Problem(*sizes, "fp16", "fp16")
    with pytest.raises(TypeError, match="a type is"):
        Problem(1, 1, 1, None, "fp16")


def test_a_problem_reads_block_names_as_quantize_does():
    assert Problem(1, 1, 32, "MXFP8-E4M3", "FP8").dtype_a == BlockFormat.get("mxfp8_e4m3")
