"""What `convert` writes, as transformers, ModelOpt and the gguf package read it."""

import json
from pathlib import Path

import numpy as np
import pytest

from conversions import quantize
from conversions.checkpoints import Checkpoint, convert
from tests.models import write_gguf, write_model

pytestmark = pytest.mark.peers
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    """The model's first layer and first thousand words, in two shards."""
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    whole = Checkpoint(hf_hub_download(MODEL, "model.safetensors"))
    weights = {x: whole[x] for x in whole if ".layers." not in x or ".layers.0." in x}
    weights["model.embed_tokens.weight"] = weights["model.embed_tokens.weight"][:1000]
    config |= {"num_hidden_layers": 1, "vocab_size": 1000}
    return write_model(tmp_path_factory.mktemp("smollm") / "in", weights, shards=2, **config)


@pytest.mark.parametrize(
    "asked",
    [
        *("nvfp4", "mxfp4", "mxfp8_e4m3", "fp8", "fp8_tensor", "int4", "uint4", "int8"),
        *("int4_1x128", "fp8 deepseek", "float16"),
    ],
)
def test_transformers_loads_our_values(smollm, tmp_path, asked):
    import torch
    from transformers import AutoModelForCausalLM

    fmt, _, layout = asked.partition(" ")
    convert(smollm, tmp_path / "out", fmt, layout=layout or None, loader="transformers")
    model, found = AutoModelForCausalLM.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(found.values())
    with torch.no_grad():  # compressed-tensors decodes on the first call
        assert model(torch.arange(8)[None]).logits.isfinite().all()
    ours, theirs = Checkpoint(tmp_path / "out"), model.state_dict()
    for name in ours:
        expected = ours.read(name, to=theirs[name].dtype).astype("f4")
        np.testing.assert_array_equal(theirs[name].float().numpy(), expected, err_msg=name)


def test_modelopt_decodes_our_values(smollm, tmp_path):
    import torch
    from modelopt.torch.quantization.qtensor import NVFP4QTensor
    from safetensors.torch import load_file

    convert(smollm, tmp_path / "out", "nvfp4", layout="modelopt")
    ours, name = Checkpoint(tmp_path / "out"), "model.layers.0.mlp.up_proj.weight"
    stored = load_file(ours.info(name).file)
    values = NVFP4QTensor(ours.info(name).shape, torch.float32, stored[name]).dequantize(
        scale=stored[f"{name}_scale"], double_scale=stored[f"{name}_scale_2"], block_sizes={-1: 16}
    )
    np.testing.assert_array_equal(values.numpy(), ours.read(name))


@pytest.fixture
def source(tmp_path, monkeypatch):
    import gguf

    monkeypatch.setattr("conversions.checkpoints._row_bands.BAND", 1000)
    random = np.random.default_rng(0)
    values = random.standard_normal((3, 40, 256), np.float32)
    tensors = {
        "token_embd.weight": (gguf.quantize(values[0], gguf.GGMLQuantizationType.Q8_0), "Q8_0"),
        "blk.0.attn_q.weight": values[1].astype("f2"),
        "blk.0.attn_k.weight": (random.integers(0, 48, (40, 144), np.uint8), "Q4_K"),
        "blk.0.attn_v.weight": (gguf.quantize(values[2], gguf.GGMLQuantizationType.Q4_0), "Q4_0"),
        "blk.0.ffn_up_exps.weight": (gguf.quantize(values, gguf.GGMLQuantizationType.BF16), "BF16"),
        "blk.0.ffn_gate_inp.weight": values[0],
        "blk.0.ffn_down.weight": values[0, :, :48].copy(),
        "blk.0.attn_norm.weight": values[0, 0, :7].copy(),
    }
    return write_gguf(tmp_path / "in.gguf", tensors, alignment=64)


@pytest.mark.parametrize("fmt", ["q4_0", "q4_1", "q8_0", "iq4_nl", "mxfp4", "nvfp4", "bf16"])
def test_a_gguf_keeps_its_metadata_and_order(source, fmt):
    import gguf

    report = convert(source, source.with_name("out.gguf"), fmt)
    old, new = gguf.GGUFReader(source), gguf.GGUFReader(report.target)
    for key in old.fields.keys() - {"GGUF.kv_count", "GGUF.tensor_count", "general.file_type"}:
        assert [*map(bytes, new.fields[key].parts)] == [*map(bytes, old.fields[key].parts)]
    assert fmt.upper() in gguf.LlamaFileType(new.fields["general.file_type"].contents()).name
    written, ours = {tensor.name: tensor for tensor in new.tensors}, Checkpoint(report.target)
    assert list(written)[: len(old.tensors)] == [tensor.name for tensor in old.tensors]
    assert len(report.converted) == (6 if fmt == "bf16" else 4)
    for before in old.tensors:
        after = written[before.name]
        if before.name in (*report.left, *report.kept_codes):
            assert (after.tensor_type, bytes(after.data)) == (
                before.tensor_type,
                bytes(before.data),
            )
            continue
        values, decoded = (gguf.dequantize(x.data, x.tensor_type) for x in (before, after))
        if scale := written.get(before.name.replace(".weight", ".scale")):
            decoded = decoded * scale.data.reshape(*decoded.shape[:-2], 1, 1)
        assert after.tensor_type.name == fmt.upper()
        np.testing.assert_allclose(ours.read(before.name), decoded, rtol=2e-7)
        assert np.linalg.norm(decoded - values) < 0.15 * np.linalg.norm(values)
        if fmt in ("q4_0", "q4_1", "q8_0", "bf16"):
            np.testing.assert_array_equal(after.data, gguf.quantize(values, after.tensor_type))
    convert(report.target, source.with_name("floats.gguf"), "float32")
    for name, values in Checkpoint(source.with_name("floats.gguf")).items():
        np.testing.assert_array_equal(values, ours.read(name), strict=True)


def test_a_gguf_gets_what_llama_cpp_reads(tmp_path):
    values = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    layers = ("attn_q", "ssm_x", "ffn_up", "altup_proj", "laurel_l", "time_mix_decay_w1")
    tensors = {f"blk.0.{x}.weight": values for x in layers} | {"blk.0.ffn_up.bias": values[0]}
    source = write_gguf(tmp_path / "in.gguf", tensors)
    report = convert(source, tmp_path / "out.gguf", {"*": "nvfp4", "*ffn_up*": "q8_0"})
    assert [fmt.name for fmt in report.formats.values()] == ["nvfp4", "q8_0", "nvfp4"]
    assert report.loaders == ("llama.cpp",)
    stored = Checkpoint(report.target, layout="plain")
    assert [name for name in stored if name.endswith(".scale")] == ["blk.0.attn_q.scale"]
    unscaled = quantize(values, "nvfp4", global_scale=1)
    assert Checkpoint(report.target)["blk.0.ssm_x.weight"] == unscaled


def test_a_gguf_is_written_only_from_another_and_never_over_it(source, smollm):
    for given, target, message in [
        (source, source, "same file"),
        (source, source.with_name("folder"), "end its name in .gguf"),
        (smollm, source.with_name("out.gguf"), "only a GGUF source"),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(given, target, "mxfp4", force=True)
