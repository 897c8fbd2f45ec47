"""A repeated call takes a shortcut, which must behave as the first call did."""

import weakref

import ml_dtypes
import numpy as np
import pytest

from conversions import BlockFormat, decode, encode, quantize, round_to, transcode

pytestmark = pytest.mark.native

RNG = np.random.default_rng(2)
RECIPES = [
    (name, {fmt.scheme.option: recipe.name})
    for name in ("mxfp4", "mxint8", "nvfp4", "nvfp4_16x16", "fp8_1x128", "fp8_tensor", "q8_0")
    for fmt in [BlockFormat.get(name)]
    for recipe in fmt.scheme.recipes
]
CALLS = {
    "encode": lambda x, **engine: encode(x, "FP6x16", saturate=True, **engine),
    "round_to": lambda x, **engine: round_to(x, "FP8", rounding="up", **engine),
    "decode": lambda x, **engine: decode(x.view(np.uint32), "FP4x8", count=9, **engine),
    "transcode": lambda x, **engine: transcode(x, "Float", "BF8", **engine),
}


def arrays():
    """Arrays of one type and shape, which lie in memory in different ways."""
    new = [RNG.standard_normal((8, 16), np.float32) for _ in range(6)]
    misaligned = np.frombuffer(b"." + new[4].tobytes(), np.float32, offset=1).reshape(8, 16)
    return [*new[:2], np.asfortranarray(new[2]), new[3][::-1], misaligned, new[5]]


@pytest.mark.parametrize("name", CALLS)
def test_each_repeat_gives_a_new_and_right_result(name):
    inputs = [*arrays(), np.ones((16, 8), np.float32)]
    results = [CALLS[name](x) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result, CALLS[name](x, engine="numpy"), strict=True)


@pytest.mark.parametrize(("name", "options"), RECIPES, ids=str)
def test_each_repeat_of_quantize_has_its_own_scales(name, options):
    sized = [arrays()[0] * np.float32(size) for size in (0, 1e-44, 1e-38, 1e-33, 1e5, 5e37)]
    sized = sized[:-1] if name == "q8_0" else sized
    inputs = [*arrays(), *sized]
    tensors = [quantize(x, name, **options) for x in inputs]
    assert tensors == [quantize(x, name, engine="numpy", **options) for x in inputs]
    assert type(tensors[-1].global_scale) is type(tensors[0].global_scale)


@pytest.mark.parametrize("name", ["nvfp4", "fp8_tensor", "FP4"])
def test_a_repeat_refuses_what_a_first_call_would(name):
    values, convert = np.ones(64, np.float32), encode if name == "FP4" else quantize
    convert(values, name), convert(values, name)
    values[37] = np.nan
    with pytest.raises(ValueError, match="NaN at index 37"):
        convert(values, name)


def test_a_repeat_looks_for_stray_bits():
    values = np.zeros(64, ml_dtypes.float4_e2m1fn)
    quantize(values, "mxfp4"), quantize(values, "mxfp4")
    values.view(np.uint8)[5] = 16
    with pytest.raises(ValueError, match="index 5"):
        quantize(values, "mxfp4")


def test_an_equal_option_of_another_type_is_still_refused():
    values = np.ones(4, np.float32)
    encode(values, "FP8", saturate=True), encode(values, "FP8", saturate=True)
    with pytest.raises(TypeError, match="saturate"):
        encode(values, "FP8", saturate=1)


@pytest.mark.parametrize(
    ("dtype", "keyword", "other"),
    [
        ("FP8", "rounding", "up"),
        ("FP8", "saturate", True),
        ("FP8", "flush_subnormals", True),
        ("FP4", "nan", "zero"),
        ("Int4", "wrap", True),
    ],
)
def test_each_keyword_tells_two_calls_apart(dtype, keyword, other):
    harmless, telling = np.ones(4, np.float32), np.float32([1.01, 1e3, 2**-8, 1])
    telling[3] = np.nan if keyword == "nan" else 1
    encode(harmless, dtype), encode(harmless, dtype, **{keyword: other})
    wanted = encode(telling, dtype, engine="numpy", **{keyword: other})
    assert encode(telling, dtype, **{keyword: other}).tolist() == wanted.tolist()
    if keyword in ("nan", "wrap"):
        with pytest.raises(ValueError, match="index"):
            encode(telling, dtype)
    else:
        assert encode(telling, dtype).tolist() != wanted.tolist()


def test_a_count_that_changes_in_place_is_read_again():
    words, count = np.zeros(2, np.uint32), np.array(3)
    decode(words, "FP4x8", count=count)
    count[...] = 5
    assert decode(words, "FP4x8", count=count).shape == (5,)


def test_a_shortcut_does_not_keep_its_array():
    values = np.ones(4, np.float32)
    encode(values, "FP8")
    reference = weakref.ref(values)
    del values
    assert reference() is None


def test_stochastic_repeats_draw_afresh():
    values = np.full(256, 1.06, np.float32)
    assert len({encode(values, "FP8", rounding="stochastic").tobytes() for _ in range(3)}) == 3
    assert (
        len({quantize(values, "mxfp4", rounding="stochastic").data.tobytes() for _ in "abc"}) == 3
    )
