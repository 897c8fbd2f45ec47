"""A format for each layer, and weights that keep the codes that they have."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from conversions import quantize
from conversions.checkpoints import Checkpoint, convert, inspect
from tests.models import (
    LAYER,
    LINEAR,
    expert_weights,
    llama_weights,
    quantization_config,
    write_model,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")
WEIGHTS = llama_weights()
DOWN, GATE, UP, K, O, Q, V = LINEAR  # noqa: E741
MLP, ATTENTION = LINEAR[:3], LINEAR[3:]
STACKED = f"{LAYER}mlp.experts.down_proj"


def formats(folder, names=LINEAR):
    return [Checkpoint(folder).info(name).format for name in names]


def layers(names):
    return [name.removesuffix(".weight") for name in names]


def test_compressed_tensors_gets_a_group_for_each_format():
    write_model("m", WEIGHTS)
    report = convert("m", "out", {"*self_attn*": "fp8", "*mlp*": "nvfp4"})
    section = quantization_config("out")
    targets = {group["format"]: group["targets"] for group in section["config_groups"].values()}
    assert section["format"] == "mixed-precision"
    assert targets == {"nvfp4-pack-quantized": layers(MLP), "float-quantized": layers(ATTENTION)}
    assert [fmt.name for fmt in report.formats.values()] == formats("out")
    for fmt, names in (("nvfp4", MLP), ("fp8", ATTENTION)):
        convert("m", fmt, fmt)
        assert all(Checkpoint("out")[name] == Checkpoint(fmt)[name] for name in names)
    assert not any(found.faults for found in inspect("out").values())


def test_modelopt_gets_mixed_precision():
    convert(write_model("m", WEIGHTS), "out", {"*": "fp8", "*mlp*": "nvfp4"}, layout="modelopt")
    own = json.loads(Path("out/hf_quant_config.json").read_text())["quantization"]
    algorithms = [own["quantized_layers"][layer]["quant_algo"] for layer in layers(LINEAR)]
    assert own["quant_algo"] == "MIXED_PRECISION"
    assert algorithms == ["W4A16_NVFP4"] * 3 + ["MXFP8"] * 4
    assert Checkpoint("out")[Q] == quantize(WEIGHTS[Q], "mxfp8_e4m3", scale_rule="rceil")


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ({"*": "mxfp4", "*down*": "nvfp4"}, ["nvfp4", "mxfp4"]),
        ({"*down*": "nvfp4", "*": "mxfp4"}, ["nvfp4", "mxfp4"]),
        ({"*mlp*": "mxfp4", "*.[do]*_proj*": "nvfp4"}, ["mxfp4", "nvfp4"]),
        ({"*mlp*": "mxfp4"}, ["mxfp4", "BFloat16"]),
        ({"*": "mxfp4", O: "float32"}, ["mxfp4", "Float"]),
    ],
    ids=str,
)
def test_a_pattern_within_another_wins_and_otherwise_the_first(mapping, expected):
    convert(write_model("m", WEIGHTS), "out", mapping)
    assert formats("out", [DOWN, O]) == expected


def test_a_wide_pattern_leaves_routers_and_heads_alone():
    write_model("m", expert_weights(), model_type="qwen3_moe")
    left = convert("m", "out", {"*": "fp8", "*mlp*": "int4"}).left
    assert {f"{LAYER}mlp.gate.weight", "lm_head.weight"} <= left.keys()
    (target,) = quantization_config("out")["config_groups"]["group_0"]["targets"]
    assert re.match(target.removeprefix("re:"), f"{LAYER}mlp.experts.1.up_proj")
    assert "lm_head.weight" in convert("m", "head", {"*": "int4", "lm_head*": "fp8"}).converted
    assert f"{LAYER}mlp.gate.weight" in convert("m", "included", "fp8", include="*mlp*").left


def test_each_option_goes_to_the_formats_that_take_it():
    options = {"scale_rule": "ceil", "recipe": "torchao"}
    convert(write_model("m", WEIGHTS), "out", {"*": "mxfp4", DOWN: "nvfp4"}, **options)
    assert Checkpoint("out")[Q] == quantize(WEIGHTS[Q], "mxfp4", scale_rule="ceil")
    expected = quantize(WEIGHTS[DOWN], "nvfp4", recipe="torchao")
    np.testing.assert_array_equal(Checkpoint("out")[DOWN].data, expected.data)


@pytest.mark.parametrize(
    ("mapping", "options", "message"),
    [
        ({}, {}, "format is empty"),
        ({3: "fp8"}, {}, "takes patterns"),
        ({"mlp": "fp8"}, {}, "matches 'mlp'"),
        ({"*": "fp8", "*norm*": "int4"}, {}, r"no tensor to convert to Int4 under '\*norm\*'"),
        ({"*": "fp8_128x128", "*mlp*": "fp8_128x128_e8m0"}, {"layout": "deepseek"}, "one format"),
    ],
    ids=str,
)
def test_bad_mappings(mapping, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        convert(write_model("m", WEIGHTS), "out", mapping, **options)


@pytest.mark.parametrize("fmt", ["nvfp4", "bfloat16"])
@pytest.mark.parametrize("first", ["fp8_128x128", "uint4"])
def test_quantized_weights_that_are_not_chosen_keep_their_codes(first, fmt):
    convert(write_model("m", WEIGHTS), "a", first, rounding="toward_zero")
    report = convert("a", "b", fmt, include="*mlp*")
    assert (list(report.converted), list(report.kept_codes)) == (MLP, ATTENTION)
    assert all(Checkpoint("b")[name] == Checkpoint("a")[name] for name in ATTENTION)
    assert not any(found.faults or found.error for found in inspect("b").values())


def test_codes_that_the_layout_cannot_hold_are_decoded():
    convert(write_model("m", WEIGHTS), "a", "uint4")
    assert not convert("a", "b", "nvfp4", include="*mlp*", layout="modelopt").kept_codes
    expected = Checkpoint("a").read(Q).astype(bfloat16)
    np.testing.assert_array_equal(Checkpoint("b")[Q], expected, strict=True)


def test_gpt_oss_keeps_its_experts_or_is_refused():
    experts = quantize(WEIGHTS[UP].reshape(2, 128, 128), "mxfp4")
    arrays = {x: WEIGHTS[x] for x in ATTENTION} | experts.to_layout("gpt-oss", prefix=f"{STACKED}_")
    arrays |= experts.to_layout("gpt-oss", prefix=f"{STACKED.replace('.0.', '.1.')}_")
    arrays[f"{STACKED}_bias"] = WEIGHTS[Q][:2]
    write_model("m", arrays, model_type="gpt_oss", quantization_config={"quant_method": "mxfp4"})
    report = convert("m", "out", "mxfp4")
    assert (report.layout, report.kept_codes[0]) == ("gpt-oss", STACKED)
    assert report.target_bytes < 1.01 * report.source_bytes
    assert Checkpoint("out")[STACKED] == experts
    assert quantization_config("out")["quant_method"] == "mxfp4"
    assert "experts" not in str(quantization_config("out"))
    with pytest.raises(ValueError, match=r"vllm .* only if all are quantized"):
        convert("m", "half", {"*": "mxfp4", STACKED: "bfloat16"})
    with pytest.raises(ValueError, match="cannot read these experts' codes"):
        convert("m", "fp8", "fp8")
    convert("m", "kept", "fp8", loader="none")
    assert Checkpoint("kept")[STACKED] == experts
    convert("m", "decoded", {"*": "fp8", "*experts*": "bfloat16"})
    assert formats("decoded", [Q, STACKED]) == ["fp8_row_bfloat16", "BFloat16"]


def test_floats_are_plain_if_no_weight_can_keep_its_codes():
    arrays = {Q: WEIGHTS[Q]} | quantize(WEIGHTS[O], "mxfp4").to_layout("gpt-oss", prefix=f"{O}.")
    report = convert(write_model("m", arrays), "out", "float32", exclude=O)
    assert (report.layout, formats("out", [Q, O])) == ("plain", ["Float", "Float"])


def test_part_of_a_fused_group_is_not_given_a_new_global_scale():
    convert(write_model("m", WEIGHTS), "a", "nvfp4")
    with pytest.raises(ValueError, match="one format and scale"):
        convert("a", "b", "nvfp4", include=K, recipe="torchao")
