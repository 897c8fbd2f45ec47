"""What a weight's name says of its layer."""

import re

from conversions._layouts.settings import Settings

EMBEDDING, HEAD, ROUTER = "an embedding table", "the output layer", "a router of experts"
NOT_LINEAR, TOWER = "not a linear layer's weight", "part of an image or audio encoder"

# A checkpoint does not record its layers' classes, so their names must tell: those of transformers
# and of llama.cpp. The first that matches the end of a layer's name counts.
_ROLES = {
    EMBEDDING: r"\w*(embed|embd)\w*(\.\d+)?|\w*emb|wte|wpe|shared|token_types|\w*_bias|attn_rel_b",
    HEAD: r"lm_head(\.\w+)?|(model\.)?output|head|score|classifier|cls(\.\w+)*|proj_out",
    ROUTER: r"gate|router(\.\w+)?|shared_expert_gate|ffn_gate_inp\w*",
    NOT_LINEAR: r"\w*(norm|conv\dd|shortconv\.conv|time_mix_(first|lerp_fused|[wavg][012]))\w*",
}
# Layers that vLLM, SGLang and TensorRT-LLM join into one matrix.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("wq", "wk", "wv"),
    ("query", "key", "value"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)
_TOWER = re.compile(
    r"(^|\.)((vision|audio)_(tower|model|encoder)|visual|embed_(vision|audio)|\w+_projector)\."
)
# transformers renames a multimodal model's layers as it loads them, by these steps in turn.
_RENAMINGS = (
    (r"^language_model\.model\.|^model\.(?=layers\.)", "model.language_model."),
    (r"^language_model\.(?=lm_head)", ""),
    (r"^(?!model\.|lm_head)", "model."),
    (r"(?<=_tower)\.vision_model\b", ""),
)
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_FIRST_OF = {leaf: leaves[0] for leaves in _FUSED for leaf in leaves}


def _role_of(name: str) -> str | None:
    """What a matrix is by its name, or None if it is a linear layer's weight."""
    layer, _, leaf = name.rpartition(".")
    if leaf != "weight":
        return NOT_LINEAR
    found = (role for role, ending in _ROLES.items() if re.search(rf"(?i)(^|\.)({ending})$", layer))
    return next(found, None)


def _is_multimodal(config: Settings) -> bool:
    return bool(config.values.keys() & {"vision_config", "audio_config"})


def why_not_linear(
    name: str, rank: int, config: Settings, in_gguf: bool, is_named: bool
) -> str | None:
    """Why a stack would not load a tensor quantized, or else None.

    Some layers usually stay in floats, but are taken if the caller has named them.
    """
    role = _role_of(name)
    if rank < 2 or role == NOT_LINEAR or (rank > 2 and not in_gguf):
        return NOT_LINEAR
    if in_gguf:
        return None if is_named and role in (EMBEDDING, HEAD) else role
    if role == HEAD and config.values.get("tie_word_embeddings"):
        return f"{HEAD}, which is tied to the embeddings"
    if role is None and config.word("model_type") in _CONV1D_MODELS:
        return "a Conv1D layer's weight, which the stacks load only in floats"
    if role is None and _is_multimodal(config) and _TOWER.search(name):
        role = TOWER
    return None if is_named and role in (HEAD, ROUTER, TOWER) else role


def loaded_names(layer: str, config: Settings) -> list[str]:
    """What a layer may be called once it is loaded, its stored name first."""
    names = [layer]
    for pattern, replacement in _RENAMINGS if _is_multimodal(config) else ():
        names.append(re.sub(pattern, replacement, names[-1]))
    return list(dict.fromkeys(names))


def fused_name(name: str) -> str:
    """One name for all the weights that a fused kernel joins with this one."""
    return re.sub(r"\w+(?=\.weight$)", lambda leaf: _FIRST_OF.get(leaf[0], leaf[0]), name)
