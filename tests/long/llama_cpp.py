"""Runs converted GGUF files in llama.cpp: `python tests/long/llama_cpp.py FOLDER [MODEL ...]`.

FOLDER holds llama.cpp's programs. Each model is small and random. Its logits in each format must
agree with those of our own decoding of that file, which llama.cpp runs in float32. As controls, an
NVFP4 file must disagree once its global scales are ignored, and once any one of them is negated.
"""

import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np

from conversions.checkpoints import convert

FORMATS = ("q4_0", "q4_1", "q8_0", "iq4_nl", "mxfp4", "nvfp4", "bfloat16", "float16")
# llama.cpp rounds the activations to 8 bits, which moves these logits by a few percent.
TOLERANCE = 0.07
PROMPT = "Know their bits."  # 24 tokens; llama-results aborts unless they are a multiple of four
WORDS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
WIDTH, INNER, HEADS, EXPERTS, CONTEXT, STATE, TAPS = 64, 128, 2, 4, 64, 32, 4
HEAD = WIDTH // HEADS
# Parts of the names of matrices that a source has in float32, as llama.cpp's own files do.
IN_FLOAT32 = ("conv1d", "gate_inp", "position", "lerp", "mix_decay", "mix_first", "mix_w")

# Each architecture reads only the settings that it knows.
SETTINGS = {
    "context_length": CONTEXT,
    "embedding_length": WIDTH,
    "feed_forward_length": INNER,
    "block_count": 2,
    "attention.head_count": HEADS,
    "attention.layer_norm_epsilon": 1e-5,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "attention.relative_buckets_count": 32,
    "expert_feed_forward_length": INNER,
    "full_attention_interval": 2,
    "rope.dimension_sections": [8, 4, 4, 0],
    "ssm.conv_kernel": TAPS,
    "ssm.inner_size": INNER,
    "ssm.state_size": STATE,
    "ssm.time_step_rank": INNER // STATE,
    "ssm.group_count": 1,
}
# Every token uses every expert, or a rounding error could choose another one.
ROUTING = {"expert_count": EXPERTS, "expert_used_count": EXPERTS}
OWN_SETTINGS = {
    "gemma4": {
        "attention.sliding_window": 16,
        "attention.sliding_window_pattern": [1, 0],
        "attention.key_length_swa": HEAD,
        "attention.value_length_swa": HEAD,
        "embedding_length_per_layer_input": 0,
    },
    "rwkv6": {"wkv.head_size": HEAD, "time_mix_extra_dim": STATE, "time_decay_extra_dim": WIDTH},
}


def weights(layers, *shape):
    return {f"{layer}.weight": shape for layer in layers.split()}


def biased(tensors):
    return tensors | {name.replace(".weight", ".bias"): x[:1] for name, x in tensors.items()}


def under(prefix, tensors):
    return {f"{prefix}.{name}": shape for name, shape in tensors.items()}


def feed_forward(suffix="", *lead):
    inputs = weights(f"ffn_gate{suffix} ffn_up{suffix}", *lead, INNER, WIDTH)
    return inputs | weights(f"ffn_down{suffix}", *lead, WIDTH, INNER)


def blocks(first, second=None):
    return under("blk.0", first) | under("blk.1", second or first)


def decoder(first, second=None):
    return TABLES | weights("output_norm", WIDTH) | blocks(first, second)


def gpt2():
    block = NORMS | FUSED_ATTENTION | weights("ffn_up", INNER, WIDTH)
    block |= weights("ffn_down", WIDTH, INNER)
    ends = weights("position_embd", CONTEXT, WIDTH) | {"output_norm.bias": (WIDTH,)}
    return decoder(biased(block)) | ends


def t5():
    encoder = weights("attn_q attn_k attn_v attn_o", WIDTH, WIDTH) | DENSE | NORMS
    encoder |= weights("attn_rel_b", SETTINGS["attention.relative_buckets_count"], HEADS)
    cross = weights("cross_attn_q cross_attn_k cross_attn_v cross_attn_o", WIDTH, WIDTH)
    cross |= weights("cross_attn_norm", WIDTH)
    ends = TABLES | weights("enc.output_norm dec.output_norm", WIDTH)
    return ends | under("enc", blocks(encoder)) | under("dec", blocks(encoder | cross))


def mamba():
    rank = SETTINGS["ssm.time_step_rank"]
    block = weights("ssm_in", 2 * INNER, WIDTH) | weights("ssm_x", rank + 2 * STATE, INNER)
    block |= biased(weights("ssm_conv1d", INNER, TAPS) | weights("ssm_dt", INNER, rank))
    block |= weights("ssm_out", WIDTH, INNER) | weights("attn_norm", WIDTH)
    return decoder(block | {"ssm_a": (INNER, STATE), "ssm_d": (INNER,)})


def rwkv6():
    """It has vectors with extra axes of length 1, which llama.cpp takes only in float32."""
    block = biased(weights("attn_norm attn_norm_2 time_mix_ln", WIDTH))
    vectors = "time_mix_lerp_x time_mix_decay channel_mix_lerp_k channel_mix_lerp_r"
    block |= weights(vectors, 1, 1, WIDTH) | weights("time_mix_lerp_fused", 5, 1, 1, WIDTH)
    block |= weights("time_mix_w1", 5 * STATE, WIDTH) | weights("time_mix_w2", 5, WIDTH, STATE)
    block |= weights("time_mix_decay_w1 time_mix_decay_w2 channel_mix_receptance", WIDTH, WIDTH)
    block |= weights("time_mix_key time_mix_value time_mix_receptance", WIDTH, WIDTH)
    block |= weights("time_mix_gate time_mix_output", WIDTH, WIDTH)
    block |= weights("time_mix_first", HEADS, HEAD) | weights("channel_mix_key", INNER, WIDTH)
    block |= weights("channel_mix_value", WIDTH, INNER)
    return decoder(block) | biased(weights("token_embd_norm output_norm", WIDTH))


def gemma4(experts):
    block = NORMS | HEAD_NORMS | POST_NORMS | ATTENTION | DENSE | experts
    return decoder(block) | weights("rope_freqs", HEAD // 2)


def qwen35(ffn):
    """A block of linear attention, then one of gated attention."""
    heads, channels = SETTINGS["ssm.time_step_rank"], INNER + 2 * STATE
    linear = weights("attn_qkv", channels, WIDTH) | weights("ssm_conv1d", channels, TAPS)
    linear |= weights("attn_gate", INNER, WIDTH) | weights("ssm_alpha ssm_beta", heads, WIDTH)
    linear |= weights("ssm_norm", STATE) | weights("ssm_out", WIDTH, INNER)
    linear |= {"ssm_a": (heads,), "ssm_dt.bias": (heads,)}
    gated = ATTENTION | HEAD_NORMS | weights("attn_q", 2 * WIDTH, WIDTH)
    rest = ffn | weights("attn_norm post_attention_norm", WIDTH)
    return decoder(linear | rest, gated | rest)


TABLES = weights("token_embd output", len(WORDS), WIDTH)
NORMS = weights("attn_norm ffn_norm", WIDTH)
HEAD_NORMS = weights("attn_q_norm attn_k_norm", HEAD)
POST_NORMS = weights("post_attention_norm post_ffw_norm", WIDTH)
QKV = weights("attn_q attn_k attn_v", WIDTH, WIDTH)
ATTENTION = QKV | weights("attn_output", WIDTH, WIDTH)
FUSED_ATTENTION = weights("attn_qkv", 3 * WIDTH, WIDTH) | weights("attn_output", WIDTH, WIDTH)
DENSE = feed_forward()
FUSED_DENSE = weights("ffn_up", 2 * INNER, WIDTH) | weights("ffn_down", WIDTH, INNER)
MIXTURE = feed_forward("_exps", EXPERTS) | weights("ffn_gate_inp", EXPERTS, WIDTH)
SHARED = feed_forward("_shexp") | weights("ffn_gate_inp_shexp", WIDTH)
# These two scales are the model's own parameters, which it has in every format.
GEMMA_ROUTING = {"ffn_gate_inp.scale": (WIDTH,), "ffn_down_exps.scale": (EXPERTS,)}
GEMMA_ROUTING |= weights("pre_ffw_norm_2 post_ffw_norm_1 post_ffw_norm_2", WIDTH)

# Each tensor's shape, by model. A name starts with the architecture.
MODELS = {
    "llama": decoder(NORMS | ATTENTION | DENSE),
    "llama+biases": decoder(NORMS | biased(ATTENTION | DENSE)),
    "llama+experts": decoder(NORMS | ATTENTION | MIXTURE),
    "mistral3": decoder(NORMS | ATTENTION | DENSE),
    "smollm3": decoder(NORMS | ATTENTION | DENSE),
    "phi3": decoder(NORMS | FUSED_ATTENTION | FUSED_DENSE),
    "qwen2": decoder(NORMS | ATTENTION | biased(QKV) | DENSE),
    "qwen2moe": decoder(NORMS | ATTENTION | MIXTURE | SHARED),
    "qwen3": decoder(NORMS | HEAD_NORMS | ATTENTION | DENSE),
    "qwen3moe": decoder(NORMS | HEAD_NORMS | ATTENTION | MIXTURE),
    "qwen3vl": decoder(NORMS | HEAD_NORMS | ATTENTION | DENSE),
    "qwen3vlmoe": decoder(NORMS | HEAD_NORMS | ATTENTION | MIXTURE),
    "qwen35": qwen35(DENSE),
    "qwen35moe": qwen35(MIXTURE | SHARED),
    "gemma3": decoder(NORMS | HEAD_NORMS | POST_NORMS | ATTENTION | DENSE),
    "gemma4": gemma4({}),
    "gemma4+experts": gemma4(MIXTURE | GEMMA_ROUTING),
    "gpt2": gpt2(),
    "t5": t5(),
    "mamba": mamba(),
    "rwkv6": rwkv6(),
}


def random_tensor(rng, name, shape):
    values = rng.standard_normal(shape, np.float32)
    if name.endswith("ssm_a"):  # rates of decay
        return -np.abs(values)
    if len(shape) == 1:
        return values / 8 + (0 if name.endswith("bias") or "gate_inp_" in name else 1)
    values /= np.sqrt(shape[-1])
    return values if any(word in name for word in IN_FLOAT32) else values.astype(np.float16)


def write_model(path, model):
    architecture, shapes, rng = model.partition("+")[0], MODELS[model], np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    settings = SETTINGS | (ROUTING if "blk.0.ffn_gate_inp.weight" in shapes else {})
    settings |= OWN_SETTINGS.get(architecture, {})
    for key, value in settings.items():
        adders[type(value)](f"{architecture}.{key}", value)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(WORDS)
    for name, shape in shapes.items():
        writer.add_tensor(name, random_tensor(rng, name, shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def logits(programs, path):
    """For each token of the prompt. T5's encoder sees only the tokens of the warm-up run."""
    results = path.with_name("results.gguf")
    command = [programs / "llama-results", "-m", path, "-o", results, "-p", PROMPT, "-t", "1"]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if run.returncode:
        causes = [x for x in run.stderr.splitlines() if "error" in x or "GGML_" in x]
        raise RuntimeError(causes[0] if causes else f"llama.cpp exited with {run.returncode}")
    return next(x.data.copy() for x in gguf.GGUFReader(results).tensors if x.name == "logits")


def distance(found, expected):
    """The relative error, which is infinite if a logit is NaN."""
    error = np.linalg.norm(found.astype(float) - expected) / np.linalg.norm(expected)
    return np.nan_to_num(error, nan=np.inf)


def control_errors(programs, path, expected):
    """The error with all global scales at 1, then with each one negated.

    A sign shows even where a norm follows the layer, and hides the size of its scale.
    """
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path, "r+").tensors}
    quantized = [x for x in tensors if tensors[x].tensor_type == gguf.GGMLQuantizationType.NVFP4]
    names = [name.replace(".weight", ".scale") for name in quantized]
    scales = [tensors[name].data for name in names if name in tensors]
    errors = []
    for scale in scales:
        scale *= -1
        errors.append(distance(logits(programs, path), expected))
        scale *= -1
    for scale in scales:
        scale[...] = 1
    return [*errors, distance(logits(programs, path), expected)] if scales else []


def check(programs, source, fmt, include):
    """Whether a conversion passes, and what was measured."""
    with TemporaryDirectory() as folder:
        converted, decoded = Path(folder, "converted.gguf"), Path(folder, "decoded.gguf")
        report = convert(source, converted, fmt, include=include)
        convert(converted, decoded, "float32")
        expected = logits(programs, decoded)
        error = distance(logits(programs, converted), expected)
        controls = control_errors(programs, converted, expected) if fmt == "nvfp4" else []
    text = f"{len(report.converted)} tensors, error {error:.4f}"
    if controls:
        text += f"; {len(controls)} controls, least error {min(controls):.4f}"
    if include and not TABLES.keys() <= report.converted.keys():
        return False, f"{text}; the embeddings or the output layer were left out"
    return error < TOLERANCE < min(controls, default=np.inf), text


def main(programs, *models):
    failures = 0
    for model in models or MODELS:
        with TemporaryDirectory() as folder:
            source = Path(folder, "source.gguf")
            write_model(source, model)
            for fmt, include in product(FORMATS, ((), "*")):
                try:
                    passes, text = check(Path(programs), source, fmt, include)
                except (RuntimeError, ValueError) as error:
                    passes, text = False, str(error)
                failures += not passes
                case = f"{model:15}{fmt:9}{'all' if include else 'usual':6}"
                print("ok  " if passes else "FAIL", case, text, flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
