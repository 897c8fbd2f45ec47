"""Small random models of transformers' architectures, made by shrinking each default config."""

import inspect
import re
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.auto import modeling_auto

# The Auto classes whose models are made, in the order in which one is chosen for a model type.
TASKS = {
    "AutoModelForSpeechSeq2Seq": modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    "AutoModelForSeq2SeqLM": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForImageTextToText": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    "AutoModelForMaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "AutoModelForCausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "AutoModelForImageClassification": modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
    "AutoModelForCTC": modeling_auto.MODEL_FOR_CTC_MAPPING_NAMES,
}
VOCABULARY = 256

_SMALL = {
    2: """num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers
    num_decoder_layers num_blocks num_experts_per_tok num_experts_per_token moe_k moe_topk
    num_attention_heads num_key_value_heads num_heads n_head n_heads attention_heads
    encoder_attention_heads decoder_attention_heads swa_num_attention_heads swa_num_key_value_heads
    linear_num_key_heads linear_num_value_heads linear_num_heads index_n_heads indexer_n_heads
    encoder_num_attention_heads decoder_num_attention_heads""",
    1: "n_group topk_group first_k_dense_replace num_dense_layers n_groups mamba_n_groups",
    4: """num_experts n_routed_experts num_local_experts moe_num_experts mamba_n_heads
    mamba_num_heads zero_expert_num""",
    16: "mamba_d_state ssm_state_size state_size mamba_chunk_size",
    32: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    64: """head_dim d_kv d_head dim_head kv_channels v_head_dim qk_head_dim swa_head_dim
    linear_key_head_dim linear_value_head_dim linear_head_dim mamba_d_head mamba_head_dim
    index_head_dim indexer_head_dim global_head_dim""",
    128: """hidden_size d_model n_embd embed_dim dim emb_dim embedding_size embedding_dim
    word_embed_proj_dim out_hidden_size projection_dim projector_hidden_size text_hidden_size
    encoder_hidden_size kv_lora_rank q_lora_rank moe_intermediate_size expert_ffn_hidden_size
    shared_expert_intermediate_size shared_intermediate_size moe_shared_expert_intermediate_size
    shared_experts_intermediate_size attention_hidden_size pooler_hidden_size lru_width
    hidden_size_per_layer_input vision_output_dim projector_input_dim projector_output_dim""",
    256: """vocab_size vocab_size_per_layer_input unpadded_vocab_size intermediate_size ffn_dim d_ff
    encoder_ffn_dim decoder_ffn_dim mlp_dim hidden_dim ffn_hidden_size intermediate_size_mlp d_inner
    dense_intermediate_size mamba_d_ssm max_position_embeddings n_positions""",
}
_SIZES = {key: size for size, keys in _SMALL.items() for key in keys.split()}
# What the shrinking cannot work out.
_EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
_HEADS = {"head_dim": 64, "num_key_value_heads": 2}
_WIDE_TEXT = {"text_config": {"hidden_size": 256}}  # rotary sections need heads of 128
_BIASED = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
_TWO_STAGES = {"embed_dim": 96, "depths": [1, 1], "num_heads": [3, 6]}
_OWN = {
    **dict.fromkeys(("deepseek_v2", "dots1"), _EXPERTS | {"n_group": 1, "topk_group": 1}),
    **dict.fromkeys(("hunyuan_v1_dense", "ministral", "nemotron"), _HEADS),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "glm4v_moe"), _WIDE_TEXT),
    **dict.fromkeys(("swin", "swinv2"), _TWO_STAGES),
    # Published configs have these keys, which only vLLM reads.
    "afmoe": {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    **dict.fromkeys(("axk1", "deepseek_v3", "deepseek_v32", "glm_moe_dsa"), _BIASED),
    "glm4_moe_lite": _BIASED | {"first_k_dense_replace": 1},
    "glm4_moe": _HEADS,
    "lfm2": {
        "block_dim": 128,
        "block_ff_dim": 256,
        "conv_dim": 128,
        "block_auto_adjust_ff_dim": False,
    },
    "minimax_m2": {"rotary_dim": 32, "scoring_func": "sigmoid", "use_routing_bias": True},
    "falcon": {"ffn_hidden_size": 512},
    "chameleon": {"vocabulary_map": {"<image>": 2}},
    "bamba": {"attn_layer_indices": [1]},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 128, "ffn_hidden_size": 128},
    },
    "esm": {"vocab_size": VOCABULARY, "pad_token_id": 1},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "hunyuan_v1_moe": _HEADS | {"num_experts": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "longcat_flash": {"head_dim": 32},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 6,
        "layers_block_type": None,
        "attn_layer_period": 2,
        "attn_layer_offset": 0,
        "attention_hidden_size": 256,
        "attention_head_dim": 128,
    },
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "luke": {"entity_vocab_size": 64},
}


def _shrunk(config, own):
    """A config of the same class. A list with an item for each layer keeps one of each kind."""
    values, changes = vars(config), {}
    count = getattr(config, "num_hidden_layers", None)
    lists = {x: y for x, y in values.items() if isinstance(y, list) and len(y) == count}
    rows = list(dict.fromkeys(zip(*(map(str, each) for each in lists.values()), strict=True)))
    firsts = [next(i for i in range(count) if tuple(str(y[i]) for y in lists.values()) == row)
              for row in rows][:4]  # fmt: skip
    layers = firsts + firsts[-1:] * (2 - len(firsts))
    for key, value in values.items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[key] = _shrunk(value, own.get(key, {}))
        elif key in lists:
            changes[key] = [value[layer] for layer in layers]
        elif type(value) is int and key in _SIZES:
            changes[key] = _SIZES[key] if value > 1 else value
        elif type(value) is int and key.endswith(("token_id", "token_index")):
            changes[key] = value if value < VOCABULARY else VOCABULARY - 1 - len(changes) % 64
    if layers:
        changes[config.attribute_map.get("num_hidden_layers", "num_hidden_layers")] = len(layers)
    changes |= {key: value for key, value in own.items() if key not in config.sub_configs}
    accepted = inspect.signature(type(config)).parameters
    aliases = {name: alias for alias, name in config.attribute_map.items() if name not in accepted}
    changes = {aliases.get(key, key): value for key, value in changes.items()}
    changes = {x: y for x, y in changes.items() if x in accepted or x in own}
    return type(config)(**changes)


def small_model(model_type, dtype="bfloat16", **settings):
    """A model with random weights, of the first task that has the type."""
    auto = getattr(transformers, next(task for task in TASKS if model_type in TASKS[task]))
    default = transformers.AutoConfig.for_model(model_type)
    config = _shrunk(default, _OWN.get(model_type, {}) | settings)
    torch.manual_seed(0)
    return auto.from_config(config, dtype=getattr(torch, dtype)).eval()


def save_small_model(folder, model_type, dtype="bfloat16"):
    """A SigLIP or CLIP encoder gets the names of published checkpoints, which vLLM needs."""
    (model := small_model(model_type, dtype)).save_pretrained(folder)
    encoder = getattr(getattr(model.config, "vision_config", None), "model_type", "")
    tensors = load_file(file := Path(folder, "model.safetensors"))
    if encoder.startswith(("siglip_", "clip_")) and "vision_tower.embeddings" in " ".join(tensors):
        old = {
            re.sub(r"^vision_tower", r"\g<0>.vision_model", x): y.clone()
            for x, y in tensors.items()
        }
        save_file(old, file, {"format": "pt"})
    return folder
