"""Calibration that a conversion must keep, and the faults that `inspect` finds in a whole model."""

import json
from pathlib import Path

import numpy as np
import pytest

from conversions import BlockFormat, load, quantize
from conversions.checkpoints import convert, inspect
from tests.models import LAYER, LINEAR, llama_weights, quantization_config, write_model

pytestmark = pytest.mark.usefixtures("in_tmp_path")
WEIGHTS = llama_weights()
DOWN, GATE, UP, K, O, Q, V = LINEAR  # noqa: E741
FLOATS = {name: values for name, values in WEIGHTS.items() if name not in LINEAR}
K_SCALE = f"{LAYER}self_attn.k_proj.k_scale"
FP8 = {"num_bits": 8, "type": "float", "dynamic": False, "strategy": "tensor"}


def stem(name):
    return name.removesuffix("weight")


def modelopt(changes=(), **settings):
    """NVFP4 with calibrated inputs. A change of None removes an array."""
    arrays = dict(FLOATS)
    for name in LINEAR:
        tensor = quantize(WEIGHTS[name], "nvfp4", global_scale=2.0**-13)
        arrays |= tensor.to_layout("modelopt", prefix=stem(name))
        arrays[f"{stem(name)}input_scale"] = np.array(0.25, np.float32)
    arrays = {x: y for x, y in (arrays | dict(changes)).items() if y is not None}
    section = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"], **settings}
    return write_model("m", arrays, dtype="bfloat16", quantization_config=section)


def compressed(inputs, ignore=("lm_head",), changes=(), model=(), **settings):
    """FP8 with a scale for each tensor."""
    arrays, fmt = dict(FLOATS), BlockFormat("f", "FP8", "tensor", "BFloat16")
    for name in LINEAR:
        arrays |= quantize(WEIGHTS[name], fmt).to_layout("compressed-tensors", prefix=stem(name))
        if inputs and not inputs["dynamic"]:
            arrays[f"{stem(name)}input_scale"] = np.float32([0.25])
    arrays = {x: y for x, y in (arrays | dict(changes)).items() if y is not None}
    group = {"targets": ["Linear"], "weights": FP8, "input_activations": inputs}
    section = {"quant_method": "compressed-tensors", "format": "float-quantized", **settings}
    section |= {"config_groups": {"all": group}, "ignore": list(ignore)}
    return write_model("m", arrays, quantization_config=section, **dict(model))


def faults(folder):
    return {name: " ".join(found.faults) for name, found in inspect(folder).items() if found.faults}


def test_calibrated_inputs_go_with_their_format_from_layout_to_layout():
    assert not faults(modelopt())
    assert not convert("m", "a", "nvfp4").dropped
    assert load("a/model.safetensors")[f"{stem(Q)}input_global_scale"].tolist() == [4]
    assert not convert("a", "b", "nvfp4", layout="modelopt").dropped
    assert load("b/model.safetensors")[f"{stem(Q)}input_scale"] == 0.25
    assert quantization_config("b")["quant_algo"] == "NVFP4"
    assert not faults("a") and not faults("b")  # noqa: PT018


def test_stale_input_scales_do_not_turn_on_quantized_activations():
    convert(modelopt(quant_algo="W4A16_NVFP4"), "out", "nvfp4", layout="modelopt")
    assert quantization_config("out")["quant_algo"] == "W4A16_NVFP4"


@pytest.mark.parametrize("inputs", [FP8, FP8 | {"dynamic": True, "strategy": "tensor"}])
def test_a_configs_activations_and_kv_cache_are_kept(inputs):
    cache = {f"{LAYER}self_attn.{x}_scale": np.float32([2]) for x in "kv"}
    assert not convert(compressed(inputs, changes=cache, kv_cache_scheme=FP8), "out", "fp8").dropped
    section = quantization_config("out")
    assert section["config_groups"]["group_0"]["input_activations"] == inputs
    assert section["kv_cache_scheme"] == FP8
    old, new = load("m/part-0.safetensors"), load("out/model.safetensors")
    assert {x: y.tobytes() for x, y in old.items()} == {x: y.tobytes() for x, y in new.items()}


def test_static_fp8_goes_to_modelopt():
    convert(compressed(FP8), "out", "fp8", layout="modelopt")
    assert quantization_config("out")["quant_algo"] == "FP8"
    assert load("out/model.safetensors")[f"{stem(Q)}input_scale"] == 0.25


def test_a_kv_cache_stays_in_its_layout():
    modelopt({K_SCALE: np.array(2, np.float32)}, kv_cache_scheme=FP8)
    assert not convert("m", "a", "nvfp4", layout="modelopt").dropped
    own = json.loads(Path("a/hf_quant_config.json").read_text())["quantization"]
    assert (own["kv_cache_quant_algo"], load("a/model.safetensors")[K_SCALE]) == ("FP8", 2)
    with pytest.raises(
        ValueError, match=r"would be lost, such as 'kv_cache_scheme'.*loader='none'"
    ):
        convert("m", "b", "nvfp4")
    assert convert("m", "b", "nvfp4", loader="none").dropped == ("kv_cache_scheme", K_SCALE)


def test_calibration_for_another_format_is_not_lost_unasked():
    with pytest.raises(ValueError, match=r"would be lost, such as '.*input_scale'"):
        convert(modelopt(), "out", "mxfp4")
    assert len(convert("m", "out", "bfloat16").dropped) == len(LINEAR)


@pytest.mark.parametrize("layout", ["modelopt", "compressed-tensors"])
@pytest.mark.parametrize("scale", [None, 0, 1e-40, -1, np.inf, np.nan])
def test_an_input_scale_that_is_missing_or_unsound(scale, layout):
    modelopt({f"{stem(UP)}input_scale": None if scale is None else np.array(scale, np.float32)})
    assert list(faults("m")) == [UP]
    with pytest.raises(ValueError, match=r"up_proj.*input"):
        convert("m", "out", "nvfp4", layout=layout)
    assert len(convert("m", "out", "nvfp4", layout=layout, loader="none").dropped) >= 6
    assert not [name for name in load("out/model.safetensors") if name.endswith("input_scale")]
    assert not faults("out")


def test_a_fused_group_with_unequal_global_scales():
    modelopt({f"{stem(UP)}weight_scale_2": np.array(2.0**-12, np.float32)})
    assert faults("m").keys() == {UP}
    assert "gate_proj" in faults("m")[UP]
    with pytest.raises(ValueError, match="cannot keep its codes"):
        convert("m", "out", "nvfp4")
    convert("m", "out", "nvfp4", rounding="nearest_even")
    assert not faults("out")


def test_a_fused_group_with_a_weight_in_floats_is_quantized_anew():
    unquantized = dict.fromkeys(
        f"{stem(K)}{x}" for x in ("weight_scale", "weight_scale_2", "input_scale")
    )
    modelopt(
        unquantized | {K: WEIGHTS[K]}, quant_algo="W4A16_NVFP4", ignore=["lm_head", stem(K)[:-1]]
    )
    assert "kernels fuse it" in faults("m")[Q]
    assert set(convert("m", "out", "nvfp4").kept_codes) == {DOWN, GATE, UP, O}
    assert not faults("out")


def test_a_config_that_calls_floats_quantized():
    stacked = f"{LAYER}mlp.experts.down_proj"
    changes = {O: WEIGHTS[O], f"{O}_scale": None, stacked: np.stack([WEIGHTS[O]] * 2)}
    model = {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1}
    changes |= {"lm_head.weight": None, "model.layers.1.eh_proj.weight": WEIGHTS[O]}
    found = faults(compressed(None, ignore=(), changes=changes, model=model))
    assert found.keys() == {O, stacked, "model.embed_tokens.weight"}
    assert "'lm_head', which is tied to it" in found["model.embed_tokens.weight"]


def test_a_config_that_promises_input_scales():
    changes = dict.fromkeys(f"{stem(name)}input_scale" for name in LINEAR)
    assert list(faults(compressed(FP8, changes=changes))) == LINEAR


def test_a_config_that_does_not_mention_quantization():
    compressed(None)
    Path("m/config.json").write_text('{"model_type": "llama"}')
    assert list(faults("m")) == LINEAR


def test_a_config_that_lists_a_quantized_weight_as_floats():
    convert(write_model("m", WEIGHTS), "out", "fp8_128x128")
    config = Path("out/config.json")
    config.write_text(config.read_text().replace('"lm_head"', '"lm_head", "o_proj"'))
    assert list(faults("out")) == [O]


def test_without_any_input_scale_nothing_is_lost():
    modelopt(dict.fromkeys(f"{stem(name)}input_scale" for name in LINEAR))
    assert list(faults("m")) == LINEAR
    convert("m", "out", "nvfp4", layout="modelopt")
    assert not faults("out")


def test_attentions_own_scales_stay_or_go_with_their_settings():
    scales = {f"{LAYER}self_attn.{x}_scale": np.float32([2]) for x in "qkv"}
    config = compressed(None, changes=scales) / "config.json"
    whole, attention = json.loads(config.read_text()), {"targets": ["LlamaAttention"]}
    attention["input_activations"] = FP8
    whole["quantization_config"]["config_groups"]["attention"] = attention
    config.write_text(json.dumps(whole))
    convert("m", "a", "int4")
    assert attention in quantization_config("a")["config_groups"].values()
    assert scales.keys() <= load("a/model.safetensors").keys()
    assert scales.keys() <= set(convert("m", "b", "bfloat16").dropped)
    assert not scales.keys() & load("b/model.safetensors").keys()


FP4 = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0"}
QUARK = {"weight": FP4 | {"ch_axis": -1}, "input_tensors": FP4 | {"is_dynamic": True}}


@pytest.mark.parametrize(
    "section",
    [
        {"quant_method": "modelopt", "quant_algo": "MXFP4"},
        {"quant_method": "quark", "global_quant_config": QUARK},
    ],
)
def test_dynamic_mxfp4_activations_are_kept(section):
    tensor = quantize(WEIGHTS[O], "mxfp4")
    write_model(
        "m", {O: tensor.data, f"{O}_scale": tensor.scales} | FLOATS, quantization_config=section
    )
    convert("m", "out", "mxfp4")
    inputs = quantization_config("out")["config_groups"]["group_0"]["input_activations"]
    assert (inputs["num_bits"], inputs["group_size"], inputs["dynamic"]) == (4, 32, True)


def test_a_weight_that_is_asked_for_in_floats_gives_up_its_calibration():
    assert convert(modelopt(), "out", "bfloat16", include=O).dropped == (f"{stem(O)}input_scale",)
