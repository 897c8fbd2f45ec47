"""Small random models of many architectures: each output loads in transformers, or is refused."""

import json
from pathlib import Path

import numpy as np
import pytest

from conversions import quantize
from conversions.checkpoints import Checkpoint, convert, inspect

pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("in_tmp_path")]
PACKED, ALL = "nvfp4 mxfp4 int4", "nvfp4 mxfp4 fp8 int4"
DENSE = """biogpt bloom cohere gemma2 gpt_neo gpt_neox gptj granite llama mistral mpt olmo2 opt phi
    phi3 qwen2 qwen3 stablelm starcoder2"""
# What is refused by default, with the models for which it is. A float type may follow a colon.
MODELS = {
    "": f"""{DENSE} dbrx gpt_oss granitemoe qwen3_vl_moe
        bamba falcon_h1 lfm2 qwen3_5 bert distilbert roberta vit bart whisper
        gemma3 llava qwen2_5_vl""",
    "nvfp4": "deepseek_v3 glm4_moe jamba mixtral nemotron_h phimoe qwen2_moe qwen3_moe qwen3_next",
    "nvfp4 mxfp4": "llama:float16 qwen3_moe:float16 whisper:float16 llama:float32 bert:float32",
    PACKED: "falcon gpt_bigcode mamba mamba2 modernbert t5 t5:float32",
    ALL: "gpt2 llama4 dinov2",
}
CASES = {model: refused.split() for refused, names in MODELS.items() for model in names.split()}


def assert_loads(folder):
    from tests import loading

    assert loading.transformers_fault(folder, loading.write_decoded(folder, "decoded")) is None
    assert not any(found.faults or found.error for found in inspect(folder).values())


def saved(model):
    from tests.architectures import save_small_model

    return save_small_model("in", *model.split(":"))


@pytest.mark.parametrize("model", CASES)
def test_an_output_loads_with_our_values_or_is_refused(model):
    source = saved(model)
    for fmt in ALL.split():
        if fmt in CASES[model]:
            with pytest.raises(ValueError, match=r"transformers would not load|Conv1D"):
                convert(source, fmt, fmt)
        else:
            assert "transformers" in convert(source, fmt, fmt).loaders
            assert_loads(fmt)


@pytest.mark.parametrize(
    ("model", "fmt"),
    [("qwen3_moe", "nvfp4"), ("llama4", "fp8"), ("llama:float16", "mxfp4"), ("t5", "int4")],
)
def test_what_is_refused_would_have_gone_wrong(model, fmt):
    from tests import loading

    convert(saved(model), "out", fmt, loader="none")
    assert loading.transformers_fault("out", loading.write_decoded("out", "decoded"))


@pytest.mark.parametrize(
    ("model", "fmt", "options"),
    [
        ("llama", {"*self_attn*": "fp8", "*mlp*": "nvfp4"}, {}),
        ("llama", {"*": "int4", "lm_head*": "fp8"}, {}),
        ("gemma3", {"*self_attn*": "fp8", "*mlp*": "nvfp4"}, {}),
        ("gemma3", "nvfp4", {"exclude": "*o_proj*"}),
        ("qwen2_moe", {"*": "fp8", "*.experts.*": "int4"}, {}),
        ("mixtral", {"*": "nvfp4", "*.experts.*": "fp8"}, {}),
        ("mixtral", "fp8", {"exclude": "*.experts.*"}),
        ("nemotron_h", "mxfp4", {"exclude": "*o_proj*"}),
    ],
    ids=str,
)
def test_a_format_for_each_layer_loads(model, fmt, options):
    convert(saved(model), "out", fmt, **options)
    assert_loads("out")


@pytest.mark.parametrize(
    ("model", "prefix", "architecture"),
    [("bart", "model.", None), ("bloom", "transformer.", None), ("llama", "", "LlamaModel")],
)
def test_names_that_gain_or_lose_the_base_models_prefix(model, prefix, architecture):
    from safetensors.numpy import save_file

    arrays = {x.removeprefix(prefix): y.copy() for x, y in Checkpoint(saved(model)).items()}
    save_file(arrays, "in/model.safetensors", {"format": "pt"})
    config = json.loads(Path("in/config.json").read_text())
    config["architectures"][0] = architecture or config["architectures"][0]
    Path("in/config.json").write_text(json.dumps(config))
    convert("in", "out", "fp8", exclude="*.0.*", loader="transformers")
    assert_loads("out")


def test_gpt_oss_loads_with_the_experts_that_it_kept():
    from safetensors.numpy import save_file

    source, arrays = Checkpoint(saved("gpt_oss")), {}
    for name, values in source.items():
        is_stacked = values.ndim == 3
        tensor = is_stacked and quantize(values.swapaxes(1, 2), "mxfp4")
        arrays |= tensor.to_layout("gpt-oss", prefix=f"{name}_") if is_stacked else {name: values}
    config = json.loads(Path("in/config.json").read_text())
    Path("mx").mkdir()
    save_file(arrays, "mx/model.safetensors", {"format": "pt"})
    config["quantization_config"] = {"quant_method": "mxfp4"}
    Path("mx/config.json").write_text(json.dumps(config))
    assert convert("mx", "out", "mxfp4").kept_codes
    assert_loads("out")


def test_an_adapter_loads_in_peft():
    import peft

    from tests.architectures import small_model

    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(small_model("llama", "float32"), config).save_pretrained("in")
    convert("in", "out", "bfloat16")
    loaded = peft.PeftModel.from_pretrained(small_model("llama", "float32"), "out")
    ours, theirs = Checkpoint("out"), peft.get_peft_model_state_dict(loaded)
    assert set(ours) == set(theirs)
    for name in ours:
        np.testing.assert_array_equal(theirs[name].float(), ours.read(name))


@pytest.mark.parametrize("shard_size", [1 << 30, 20_000])
def test_a_diffusers_model_loads(shard_size):
    from diffusers import UNet1DModel

    UNet1DModel(block_out_channels=(8, 8, 16)).save_pretrained("in")
    convert("in", "out", "float16", shard_size=shard_size)
    ours, theirs = Checkpoint("out"), UNet1DModel.from_pretrained("out").state_dict()
    for name in ours:
        np.testing.assert_array_equal(theirs[name].float(), ours.read(name))
