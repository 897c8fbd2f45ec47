"""Small models in Hugging Face's and GGUF's files, written by those formats' own packages."""

import json
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

LAYER = "model.layers.0."
LINEAR = [
    *(f"{LAYER}mlp.{name}_proj.weight" for name in ("down", "gate", "up")),
    *(f"{LAYER}self_attn.{name}_proj.weight" for name in "koqv"),
]


def llama_weights(hidden=128, inner=256, dtype=bfloat16):
    """One layer. Each weight has its own spread, so that no two share a scale by chance."""
    shapes = dict.fromkeys(LINEAR, (hidden, hidden))
    shapes |= {LINEAR[0]: (hidden, inner), LINEAR[1]: (inner, hidden), LINEAR[2]: (inner, hidden)}
    shapes |= dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (96, hidden))
    norms = ("model.norm", f"{LAYER}input_layernorm", f"{LAYER}post_attention_layernorm")
    shapes |= {f"{norm}.weight": (hidden,) for norm in norms}
    random = np.random.default_rng(0)
    return {
        name: (random.standard_normal(shape) * 0.02 * (1 + place / 3)).astype(dtype)
        for place, (name, shape) in enumerate(shapes.items())
    }


def write_model(folder, weights, shards=1, **config):
    """A folder with a config and a tokenizer. Tensors are dealt to the shards in turn."""
    folder = Path(folder)
    folder.mkdir()
    homes = {name: f"part-{place % shards}.safetensors" for place, name in enumerate(weights)}
    for shard in set(homes.values()):
        save_file({x: weights[x] for x in weights if homes[x] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **config}))
    (folder / "tokenizer.json").write_text('{"version": "1.0"}')
    return folder


def write_gguf(path, tensors, alignment=None):
    """`tensors` has arrays, or pairs of raw bytes and their type's name."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["a", "é", ""])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_array("own.nested", [[1, 2], [3]])
    if alignment:
        writer.add_custom_alignment(alignment)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)


def expert_weights(dtype=bfloat16):
    """`llama_weights` with two experts and their router in place of the feed-forward layers."""
    weights = llama_weights(dtype=dtype)
    dense = {name: weights.pop(name) for name in LINEAR[:3]}
    weights[f"{LAYER}mlp.gate.weight"] = weights[LINEAR[3]][:2]
    for expert in range(2):
        weights |= {
            name.replace("mlp.", f"mlp.experts.{expert}."): values * dtype(1 + expert)
            for name, values in dense.items()
        }
    return weights


def quantization_config(folder):
    return json.loads(Path(folder, "config.json").read_text())["quantization_config"]
