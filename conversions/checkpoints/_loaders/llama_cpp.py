"""What llama.cpp needs of a GGUF file's tensors.

The scales were run on build 9222, by `tests/long/llama_cpp.py`. They and the tensors that stay in
floats were also read from the source of commit f5e6915c2, which is later.
"""

import re
from collections.abc import Container

# Patterns, searched for in a layer's name: all that llama.cpp's own quantizer skips, and the other
# weights that are no operand of a matrix product.
_IN_FLOATS = (
    r"norm\d?$|_norm_|ffn_gate_(inp|tid2eid)|engram_gate",  # norms, routers and gates
    r"position_embd|pos_embd|rel_pos|attn_rel_b$|^token_types$",  # positions and segments
    r"conv\d?$|conv\dd|conv_dw|^convnext.*dw$|patch_(embd|merger)|sam\.(neck|net_)",  # kernels
    r"_mix_(first|lerp|decay|[wavg][012]$|[kr]_[ka]$)",  # RWKV's mixing
    r"altup|laurel|per_layer_model_proj",  # Gemma's small projections
    r"indexer\.([qk]_)?proj|compressor_ape",  # what chooses the keys of sparse attention
    r"a\.rvq\.codebook|mm\.a\.code_embd|^a\.gen\.wav\.quant",  # audio codebooks
)
_ALSO_IN_FLOATS = {
    "glm5-next": r"hc_|indexer(\.attn_|_compressor)|ssm_([fg]_[ab]|beta)$|attn_(kv_a_mqa|[kv]_b)$",
    "inkling2": r"_clip$|_res_query$|attn_rel_bias|\.loop_",
    "kimi-k31": r"indexer\.attn_",
    "limite": r"attn_(ve_)?gate$|mudd_",
    "metis16": r"^depth_mem_|^cont_|(stream|ffn_exp)_embd|attn_pass_|hc_",
    "vllm-decision2": r"^decision\.",
    "xing4_0": r"hc_",
    "zaya1": r"ffn_router_|cca_conv_grp",
}
_ALSO_IN_FLOATS["inkling2_loop"] = _ALSO_IN_FLOATS["inkling2"]

_ATTENTION = {"attn_q", "attn_k", "attn_v", "attn_output"}
_FUSED_ATTENTION = {"attn_qkv", "attn_output"}
_LINEAR_ATTENTION = {"attn_qkv", "attn_gate", "ssm_alpha", "ssm_beta", "ssm_out"}
_DENSE = {"ffn_gate", "ffn_up", "ffn_down"}
_EXPERTS = {f"{layer}_exps" for layer in _DENSE}
_SHARED_EXPERT = {f"{layer}_shexp" for layer in _DENSE}

# The layers of a block whose results are multiplied by their scale, as is `output` in each of these
# architectures. Another layer's scale is ignored in silence, or stops the file from loading.
_SCALED = {
    "gemma3": _ATTENTION,
    "gemma4": _ATTENTION | _DENSE,
    "gpt2": _FUSED_ATTENTION,
    "llama": _ATTENTION | _DENSE | _EXPERTS,
    "mamba": {"ssm_in", "ssm_out"},
    "mistral3": _ATTENTION,
    "phi3": _FUSED_ATTENTION,
    "qwen2": _ATTENTION,
    "qwen2moe": _ATTENTION,
    "qwen3": _ATTENTION | _DENSE,
    "qwen3moe": _ATTENTION | _EXPERTS,
    "qwen35": _ATTENTION | _LINEAR_ATTENTION | _DENSE,
    "qwen35moe": _ATTENTION | _LINEAR_ATTENTION | _EXPERTS | _SHARED_EXPERT,
    "qwen3vl": _ATTENTION,
    "qwen3vlmoe": _ATTENTION,
    "smollm3": _ATTENTION,
}


def needs_floats(name: str, architecture: str) -> bool:
    """Whether a tensor of two or more axes must keep the float type that it has."""
    layer, _, leaf = name.rpartition(".")
    patterns = (*_IN_FLOATS, _ALSO_IN_FLOATS.get(architecture))
    return leaf != "weight" or any(re.search(pattern, layer) for pattern in patterns if pattern)


def applies_scale(name: str, architecture: str, tensors: Container[str] | None = None) -> bool:
    """Whether llama.cpp loads the `.scale` beside an NVFP4 weight, and multiplies by it.

    For some layers that depends on the file's other `tensors`. Without their names, it is false.
    """
    found = re.fullmatch(r"(blk\.\d+)\.(\w+)\.weight", name)
    if not found:
        return name == "output.weight" and architecture in _SCALED
    block, layer = found.groups()
    if layer not in _SCALED.get(architecture, ()):
        return False
    if architecture == "llama" and layer in _DENSE:  # build 9222 would scale the bias too
        return tensors is not None and f"{block}.{layer}.bias" not in tensors
    if architecture.startswith("qwen35"):  # a draft block is skipped, which strands its scales
        return tensors is not None and f"{block}.nextn.eh_proj.weight" not in tensors
    return True
