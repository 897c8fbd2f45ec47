"""What `explain` and `assert_matches` take, refuse and print."""

import json
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import conversions
from conversions.testing import assert_matches, edge_values, explain
from dtypes import DataType, InvalidTypeError, InvalidValueError
from tests.conversions.testing.kernels import BF8, FP4, FP6, FP8, cast, mx, nibbles, sixes, spread

VALUES = spread(4, 32, low=-2, high=3)
CODES = cast(VALUES, FP4)
MX_CODES, MX_SCALES = mx(VALUES, FP4)


@pytest.mark.parametrize("dtype", ["FP4", "FP4x8"])
@pytest.mark.parametrize(
    "observed",
    [
        CODES,
        CODES.ravel(),
        np.asfortranarray(CODES),
        VALUES.astype(FP4),
        nibbles(CODES),
        nibbles(CODES).tobytes(),
        nibbles(CODES).view(np.int8),
        nibbles(CODES).view(np.uint32),
        nibbles(CODES).view(np.int32),
        nibbles(CODES).view(np.uint32).astype(">u4"),
    ],
)
def test_every_form_of_output(observed, dtype):
    assert_matches(VALUES, observed, dtype)
    assert not explain(-VALUES, observed, dtype).matches


@pytest.mark.parametrize(
    ("values", "observed", "dtype"),
    [
        (VALUES, CODES.tolist(), "fp4"),
        (VALUES, CODES.astype(np.int64), "fp4"),
        (VALUES, CODES.astype(np.uint32), "fp4"),
        (VALUES, nibbles(CODES).view(np.uint32).tolist(), "FP4x8"),
        (1.0, 0x38, "fp8"),
        ([], [], "fp8"),
        ([Fraction(1, 3), -(2**70)], [0x3FD5555555555555, 0xC450000000000000], "f64"),
        ([-3, 5], np.int8([-3, 5]), "i8"),
        ([-3, 5], np.array([-3, 5], ml_dtypes.int4), "Int4"),
        ([0, 2], np.array([False, True]), "bool"),
        ([1 + 2j], np.complex64([1 + 2j]), "complex64"),
        (VALUES.astype(np.float16), VALUES.astype(np.float16).astype(np.float32), "f32"),
        (VALUES, (MX_CODES, MX_SCALES), "mxfp4"),
        (VALUES, (nibbles(MX_CODES).tobytes(), MX_SCALES.tobytes()), "MXFP4"),
        (VALUES, (nibbles(MX_CODES), MX_SCALES.view(ml_dtypes.float8_e8m0fnu)), "mxfp4"),
        (VALUES, [nibbles(MX_CODES).view(np.uint32), MX_SCALES.tolist()], "mxfp4"),
    ],
)
def test_other_forms(values, observed, dtype):
    result = explain(values, observed, dtype)
    assert (result.matches, result.causes, result.mismatches) == (True, [], 0), result
    assert "the bits are right" in str(result)


@pytest.mark.peers
def test_torch_tensors():
    import torch

    values = torch.from_numpy(VALUES)
    assert_matches(values, values.to(torch.float8_e4m3fn), "fp8")
    assert_matches(values, torch.from_numpy(nibbles(CODES)).view(torch.float4_e2m1fn_x2), "fp4")
    fnuz = values.to(torch.float8_e4m3fnuz).view(torch.uint8)
    assert explain(values, fnuz, torch.float8_e4m3fn).causes == ["fnuz"]


@pytest.mark.parametrize("dtype", ["FP8", "FP4x8", "ComplexFloat", "mxfp4"])
@pytest.mark.parametrize("source", [{"seed": 5, "offset": 9}, {"random_bits": np.uint8([77])}])
def test_stochastic_output_is_checked_and_explained(dtype, source):
    values = VALUES * np.float64(1.1) * (1 + 1j if dtype == "ComplexFloat" else 1)
    options = {"rounding": "stochastic", **source}
    if dtype == "mxfp4":
        right = conversions.quantize(values, dtype, **options)
        wrong = right.data.view(np.uint32).byteswap(), right.scales
    else:
        right = conversions.encode(values, dtype, **options)
        wrong = right.view(np.uint32).byteswap()
    assert_matches(values, right, dtype, **options)
    assert explain(values, wrong, dtype, **options).causes == ["byte_order"]


def test_the_report():
    values = np.float32([[1, 500, -np.inf, 3], [2, 0.5, 448, 464]])
    with pytest.raises(AssertionError) as caught:
        assert_matches(values, cast(values, FP8, saturate=True), "fp8")
    assert str(caught.value).splitlines() == [
        "FP8: 2 of 8 values differ.",
        "",
        "  index   input           expected     observed     ulps",
        "  [0, 1]  500 (overflow)  0x7f (nan)   0x7e (448)   -",
        "  [0, 2]  -inf            0xff (-nan)  0xfe (-448)  -",
        "",
        "One cause reproduces the observed bits exactly:",
        "",
        "  saturation",
        "    Values that are too large are clamped to the largest one; they should",
        "    become NaN.",
        "    It would match with saturate=True.",
    ]


def test_inputs_that_fit_several_causes_say_so():
    result = explain([0.25], [1], "fp4")
    assert result.causes == ["rounding:nearest_away", "rounding:up", "rounding:to_odd"]
    assert "cannot tell them apart" in str(result)
    assert "0.25 (tie)" in str(result)


def test_the_result_as_json():
    data = json.loads(
        json.dumps(explain([1, np.inf], [0x38, 0x7E], "fp8").to_dict(), allow_nan=False)
    )
    assert (data["matches"], data["count"], data["mismatches"]) == (False, 2, 1)
    assert data["causes"] == ["saturation"]
    assert data["diagnoses"][0]["options"] == {"saturate": True}
    assert data["differences"] == [
        {
            "part": "element",
            "index": [1],
            "input": "inf",
            "expected_code": 0x7F,
            "observed_code": 0x7E,
            "expected_value": "nan",
            "observed_value": 448,
            "ulps": "inf",
            "remark": "",
        }
    ]


def test_a_custom_block_format_as_an_option():
    result = explain(VALUES, mx(VALUES, ml_dtypes.float8_e4m3fnuz), "mxfp8_e4m3")
    assert "'FP8_FNUZ', 32, 'E8M0')" in " ".join(str(result).split())
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_nans_are_equal_unless_asked():
    values, observed = [np.nan, -np.nan, 1], [0x7F, 0x7F, 0x3C]
    lenient = explain(values, observed, BF8)
    assert lenient.matches
    assert "were ignored (2)" in str(lenient)
    exact = explain(values, observed, BF8, exact_nan=True)
    assert (exact.mismatches, exact.causes) == (2, [])
    assert "Only the signs or payloads of NaNs differ" in str(exact)
    assert not explain([np.nan], [0x7C], BF8).matches
    assert not explain([np.nan], [0xFF], DataType.UE4M3).matches


def test_elements_under_a_nan_scale_are_ignored_unless_asked():
    values = VALUES.copy()
    values[1, 5] = np.nan
    scales = MX_SCALES.copy()
    scales[1] = 255
    assert explain(values, (MX_CODES, scales), "mxfp4").matches
    assert not explain(values, (MX_CODES, scales), "mxfp4", exact_nan=True).matches
    assert not explain(values, (MX_CODES, MX_SCALES), "mxfp4").matches
    swapped = nibbles(MX_CODES, high_first=True), scales
    assert explain(values, swapped, "mxfp4").causes == ["nibble_order"]


def test_padding_must_be_zero():
    result = explain([1, 2, 3], np.uint32([0x00305542]), "FP4x8")
    assert (result.matches, result.mismatches) == (False, 0)
    assert result.summary == "FP4x8: the padding differs. The elements are right."
    assert "holds 0x003050. It should be zero." in result.notes[-1]


def test_rows_too_short_to_tell_if_they_are_packed():
    values = np.float32([0, 0.5])
    data = sixes(cast(values, FP6))
    assert "pass packed=True" in " ".join(str(explain(values, data, "fp6")).split())
    assert_matches(values, data, "fp6", packed=True)


def test_a_missing_global_scale_is_noted():
    right = conversions.quantize(VALUES, "nvfp4")
    assert "global scale was not checked" in str(
        explain(VALUES, (right.data, right.scales), "nvfp4")
    )
    wrong = explain(VALUES, (right.data, right.scales, 2.5), "nvfp4")
    assert wrong.summary == "nvfp4: the global scale differs. The elements and scales are right."


def test_reciprocal_scales_are_a_clue():
    right = conversions.quantize(VALUES, "fp8_1x128")
    result = explain(VALUES, (right.data, 1 / right.scales), "fp8_1x128")
    assert result.notes[0] == "Every wrong scale is the reciprocal of the right one."


@pytest.mark.parametrize(
    ("spoil", "clue"),
    [
        (lambda codes: codes | 0x20, "has bits set above the 4 of a code"),
        (lambda codes: codes & 7, "differs only in its sign"),
        (lambda codes: codes | 2, "differs only in bit 1"),
        (lambda codes: codes ^ (np.arange(128) % 8 == 3) * np.uint8(5), "index of 8n + 3"),
        (
            lambda codes: codes ^ (np.arange(128) // 8 == 3) * np.uint8(5),
            "one run, from flat index 24",
        ),
    ],
)
def test_clues_when_nothing_fits(spoil, clue):
    result = explain(VALUES, spoil(CODES.ravel()), "fp4")
    assert result.causes == []
    assert "No known cause" in str(result)
    assert any(clue in note for note in result.notes), result


def test_inputs_are_left_as_they_were():
    values = edge_values("fp8")
    observed = cast(values, FP8)[::-1].copy()
    values.flags.writeable = observed.flags.writeable = False
    assert not explain(values, observed, "fp8").matches


def test_a_right_size_in_the_wrong_shape_does_not_match():
    result = explain(VALUES, CODES.reshape(8, 16), "fp4")
    assert (result.matches, result.mismatches, result.causes) == (False, None, [])
    assert "has shape (8, 16)" in result.summary


@pytest.mark.parametrize(
    ("observed", "dtype", "options", "error", "message"),
    [
        (CODES[:, :31], "fp4", {}, InvalidValueError, "take 128 or 64 bytes as FP4"),
        (CODES, "fp4", {"packed": True}, InvalidValueError, "take 64 bytes"),
        (VALUES, "fp4", {}, InvalidTypeError, "encode values first"),
        (VALUES.astype(BF8), "fp8", {}, InvalidTypeError, "float8_e5m2 as codes of FP8"),
        (None, "fp8", {}, InvalidTypeError, "as codes of FP8"),
        (CODES.astype(int) - 300, "fp8", {}, InvalidValueError, r"index \(0, 0\).* is not a code"),
        (CODES, "fp4", {"scale_rule": "ceil"}, InvalidTypeError, "FP4 has no option 'scale_rule'"),
        (CODES, "fp4", {"out": CODES}, InvalidTypeError, "no option 'out'"),
        (CODES, "fp4", {"rounding": "stochastic"}, InvalidValueError, "seed or random_bits"),
        (CODES, "fp4", {"rounding": "nearest"}, InvalidValueError, "unknown rounding"),
        (CODES, "fp4", {"order": "big"}, InvalidValueError, "unknown order"),
        (CODES, "fp4", {"exact_nan": "no"}, InvalidTypeError, "True or False"),
        (CODES, "fp4", {"scale_layout": "amd"}, InvalidValueError, "takes no scale_layout"),
        (CODES, "mxfp4", {}, InvalidTypeError, r"\(data, scales\)"),
        (CODES, "mxfp8", {}, InvalidValueError, "ambiguous"),
        ((CODES, MX_SCALES[:3]), "mxfp4", {}, InvalidValueError, r"gives shape \(4, 1\)"),
        ((CODES, MX_SCALES, 1.0), "mxfp4", {}, InvalidValueError, "has no global scale"),
        (conversions.quantize(VALUES, "mxfp4"), "fp4", {}, InvalidTypeError, "name mxfp4"),
    ],
)
def test_bad_arguments(observed, dtype, options, error, message):
    with pytest.raises(error, match=message):
        assert_matches(VALUES, observed, dtype, **options)


@pytest.mark.parametrize("blocks", [4, 6])
def test_scales_packed_four_to_an_int32_are_read(blocks):
    fmt = conversions.BlockFormat("fp8_e8m0", "FP8", 128, "E8M0")
    values = spread(64, 128 * blocks, low=-2, high=12)
    tensor = conversions.quantize(values, fmt, scale_rule="rceil")
    words = np.pad(tensor.scales, [(0, 0), (0, -blocks % 4)]).view(np.int32)
    assert explain(values, (tensor.data, words), fmt, scale_rule="rceil").matches
    assert explain(values, (tensor.data, words), fmt).diagnoses[0].causes == ("scale_rule:rceil",)


def test_scales_of_the_wrong_shape_never_crash_the_search():
    fmt = conversions.BlockFormat("fp8_e8m0", "FP8", 128, "E8M0")
    values = spread(64, 512, low=-2, high=12)
    tensor = conversions.quantize(values, fmt)
    assert not explain(values, (tensor.data, tensor.scales.reshape(128, 2)), fmt).matches


def test_a_cause_of_most_mismatches_is_a_clue_when_nothing_fits():
    codes = CODES.copy()
    codes[1, 5] ^= 1
    packed = nibbles(codes)
    result = explain(VALUES, packed << 4 | packed >> 4, "fp4")
    assert result.causes == []
    assert result.notes[0].startswith("nibble_order accounts for most of the differences")
    noise = np.random.default_rng(0).integers(256, size=packed.shape, dtype=np.uint8)
    assert "accounts for" not in str(explain(VALUES, noise, "fp4"))
