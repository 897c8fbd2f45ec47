"""`explain` on integer groups, codebooks, given scales and batches of experts."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings

from conversions import BlockFormat, quantize, strategies
from conversions.testing import edge_values, explain
from dtypes import InvalidTypeError, InvalidValueError

VALUES = np.random.default_rng(0).standard_normal((6, 200)).astype(ml_dtypes.bfloat16)
NAMES = ["int4_1x128", "uint4_1x128", "q4_0", "q4_1", "q8_0", "iq4_nl", "nf4", "bnb_fp4"]
WIDE = BlockFormat("wide", "UInt4", (2, 150), "Half", "symmetric")


def parts(tensor):
    third = [part for part in (tensor.zero_points, tensor.offsets) if part is not None]
    return [tensor.data.copy(), tensor.scales.copy(), *(part.copy() for part in third)]


@pytest.mark.parametrize("name", NAMES)
def test_swapped_nibbles_are_found(name):
    """This holds the imagined kernel to `quantize`, also on the short last block."""
    data, *rest = parts(quantize(VALUES, name))
    assert explain(VALUES, (data, *rest), name).matches
    assert explain(VALUES, (data << 4 | data >> 4, *rest), name).causes == ["nibble_order"]


@pytest.mark.parametrize("name", NAMES)
def test_edge_values_are_explained(name):
    values = edge_values(name)
    assert explain(values, quantize(values, name), name, exact_nan=True).matches


@pytest.mark.parametrize(
    ("fmt", "recipe"),
    [
        ("int4_1x128", "compressed_tensors"),
        ("uint4_1x128", "compressed_tensors"),
        ("q4_0", "min_max"),
        ("q4_1", "min_max"),
        ("nf4", "iq4_nl"),
        ("fp8_row", "compressed_tensors"),
        (WIDE, "q4_0"),
    ],
    ids=str,
)
def test_another_recipe_is_named(fmt, recipe):
    values = np.random.default_rng(0).standard_normal((24, 200))
    values[0] = 0
    result = explain(values, quantize(values, fmt, recipe=recipe), fmt)
    assert f"recipe:{recipe}" in result.causes


def test_another_codebook_is_named():
    assert explain(VALUES, quantize(VALUES, "bnb_fp4"), "nf4").causes == ["format:bnb_fp4"]


@pytest.mark.parametrize(("name", "part"), [("uint4_1x128", "zero_point"), ("q4_1", "offset")])
def test_a_wrong_zero_point_or_offset_counts(name, part):
    data, scales, third = parts(quantize(VALUES, name))
    third[2, 1] += 1
    result = explain(VALUES, (data, scales, third), name)
    assert (result.matches, result.causes) == (False, [])
    assert [(each.part, each.index) for each in result.differences] == [(part, (2, 1))]
    assert f"1 of {third.size} {part.replace('_', ' ')}s differs" in str(result)
    with pytest.raises(InvalidTypeError, match=rf"\(data, scales, {part}s\)"):
        explain(VALUES, (data, scales), name)


def test_a_kernel_may_be_handed_its_scales():
    observed = quantize(VALUES, "fp8_tensor", scales=0.03, rounding="toward_zero")
    assert explain(VALUES, observed, "fp8_tensor", scales=0.03).causes == ["rounding:toward_zero"]


def test_each_expert_is_explained_under_its_own_global_scale():
    values = VALUES.reshape(3, 2, 200) * np.float32([1, 50, 0.1])[:, None, None]
    options = {"rounding": "stochastic", "seed": 3}
    batch = quantize(values, "nvfp4", global_scale="matrix", **options)
    assert explain(values, batch, "nvfp4", **options).matches
    data = batch.data.copy()
    data[1:] = data[1:] << 4 | data[1:] >> 4
    observed = data.ravel(), batch.scales, batch.global_scale
    result = explain(values, observed, "nvfp4", **options)
    assert (result.causes, result.count) == (["nibble_order"], 1200)
    assert result.summary.startswith("2 of 3 matrices differ, and this report is on the first, [1]")
    with pytest.raises(InvalidValueError, match="no batch of"):
        explain(values, batch[:2], "nvfp4")


STOCHASTIC = {"rounding": "stochastic", "seed": 1}
UE4M3_SCALES = BlockFormat("ue4m3_scales", "FP4", 32, "UE4M3")


@pytest.mark.parametrize(
    ("done", "expected"),
    [
        ({"scale_rule": "floor", **STOCHASTIC}, {"seed": 1}),
        ({"scale_rule": "rceil"}, STOCHASTIC),
        (STOCHASTIC, {"dtype": UE4M3_SCALES, **STOCHASTIC}),
    ],
)
def test_advice_holds_where_the_rounding_decides_the_default_scale_rule(done, expected):
    observed = quantize(VALUES, "mxfp4", **done)
    parts, expected = (observed.data, observed.scales), {"dtype": "mxfp4"} | expected
    advised = expected | explain(VALUES, parts, **expected).diagnoses[0].options
    if advised["rounding"] != "stochastic":
        del advised["seed"]
    assert explain(VALUES, parts, **advised).matches


NARROW_SCALES = [
    *map(BlockFormat.get, NAMES),
    BlockFormat("half_scales", "FP4", 16, "Half"),
    BlockFormat("float_offsets", "UInt2", 16, "Float", "offset"),
]


@pytest.mark.parametrize("to", ["float16", "float32", "float64"])
@pytest.mark.parametrize("fmt", NARROW_SCALES, ids=str)
def test_no_hard_input_overflows_a_scale(fmt, to):
    @settings(max_examples=10)
    @given(strategies.hard_values(fmt, 40, to=to))
    @example(edge_values(fmt, to=to))
    def check(values):
        for recipe in fmt.scheme.recipes:
            assert quantize(values, fmt, recipe=recipe.name).shape == values.shape

    check()
