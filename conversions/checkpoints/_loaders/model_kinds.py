"""What is known of each `model_type`, from small random models in transformers 5.27 and vLLM 0.36.

`tests/long/loaders.py` holds these tables against both.
"""

from enum import Flag, auto
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Trait(Flag):
    """How a kind of model differs from Llama in a loader."""

    NONE = 0
    # In transformers:
    CONV1D = auto()  # its layers are transposed, and no quantizer replaces them
    FAILS = auto()  # it loads no quantized model of the kind rightly
    READS_WEIGHTS = auto()  # its code or its loading reads `.weight`, which a packed layer lacks
    SPLITS_WEIGHTS = auto()  # it cuts stored weights apart, and their scales only if by row
    RENAMES = auto()  # its layers get names that `renamings` does not give
    UNSTACKS_EXPERTS = auto()  # under compressed-tensors it wants a layer for each expert
    FLOAT32_ROUTERS = auto()  # a 16-bit model keeps its routers in float32
    TIED = auto()  # its output layer shares the embeddings, unless the config says otherwise
    # In vLLM:
    NOT_SERVED = auto()  # it has no such model of its own, or none that loads quantized
    MISSES_NAMES = auto()  # it cannot match a config's names to its fused or renamed layers
    NO_TILES = auto()  # it cuts a stored weight apart by rows, which tiles' scales do not allow
    ONLY_DECODER = auto()  # it does not take the output layer, or an encoder, quantized


class ModelKind(NamedTuple):
    """A kind of model. The default is one such as Llama.

    Attributes:
        heads: The linear layers that share the embeddings, and so may be in no file.
        renamings: Patterns and replacements, which give a layer's other names once it is loaded.
        floats: A pattern for the layers that a loader takes only in floats, whatever their names.
        fusions: Words in a layer's name, and those under which it is fused as in other kinds.
    """

    traits: Trait = Trait.NONE
    heads: tuple[str, ...] = ("lm_head",)
    renamings: tuple[tuple[str, str], ...] = ()
    floats: str = ""
    fusions: tuple[tuple[str, str], ...] = ()


RUN_IN_VLLM = """
    afmoe apertus apertus1p5_text arcee aria_text audioflamingo3 axk1 beam bert biogpt bitnet
    codegen cohere cohere2 cohere2_moe cohere_compass_text cwm deepseek_v2 deepseek_v3 doge ernie4_5
    ernie4_5_moe eurobert exaone exaone4 exaone4_5 falcon falcon_h1 flex_olmo gemma gemma2 gemma3
    gemma3_text gemma4_text gemma4_unified_text glm glm4 glm4_moe glm4_moe_lite glm4v glm_ocr glmasr
    gpt-sw3 gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granite_speech granite_speech_plus
    granite_swa granitemoe granitemoe_swa granitemoehybrid granitemoeshared helium hrm_text
    hunyuan_v1_dense hunyuan_v1_moe hyperclovax idefics3 internlm3 internvl iquestcoder jais2 jetmoe
    kolibri1 kolibri1_1 laguna lfm2 lfm2_moe lfm3 lfm3_vl llama llama4 llama4_text llava llava_next
    llava_next_video llava_onevision mamba2 mellum minicpm3 minicpm_ocr minicpmv4_6 minicpmv4_7
    minimax_m2 minimax_m3_vl_text ministral ministral3 mistral mistral4 mixtral modernbert-decoder
    moshi nanochat nemotron nemotron_h olmo olmo2 olmo3 olmoe opt paligemma phi phi3 phimoe qwen2
    qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3 qwen3_5 qwen3_5_moe qwen3_5_moe_text
    qwen3_5_text qwen3_moe qwen3_next qwen3_vl roberta seed_oss smollm3 smolvlm solar_open stablelm
    starcoder2 vaultgemma whisper youtu zamba2
"""
# vLLM has these, but no small model of them was loaded there. They get its general limits.
_LISTED_BY_VLLM = """
    aria cohere2_vision deepseek_v32 deepseek_v4 dory dots3_note_text ergo flint gemma4
    gemma4_unified glm4v_moe glm5_next glm_moe_dsa granite_docling hy_v3 hy_v4 inkling2
    inkling2_loop inkling_text kimi_k25 kimi_linear lfm2_vl longcat_flash mimo_v2_flash
    minimax_m3_vl mistral3 moss_transcribe_diarize muse_glimmer olmo_hybrid omniasr param2moe
    qianfan_ocr qwen3_asr qwen3_omni_moe_thinker qwen3_vl_moe qwen4_moe sarvam_mla sarvam_moe
    shieldgemma2 voxtral
"""
_NOT_SERVED = """
    albert axk2 aya_vision bamba bart beit bert-generation big_bird bigbird_pegasus bit blenderbot
    blenderbot-small blip bloom camembert chameleon clip convbert convnext convnextv2 cosmos3_omni
    cpmant ctrl cvt data2vec-audio data2vec-text data2vec-vision dbrx deberta deberta-v2 deepseek_vl
    deepseek_vl_hybrid diffllama dinov2 dinov2_with_registers distilbert dots1 electra
    encoder-decoder ernie esm esmc exaone_moe falcon_mamba flaubert florence2 focalnet fsmt funnel
    fuyu gemma3n_text git glm46v glmga got_ocr2 gpt_neo gpt_neox_japanese gte hgnet_v2 hiera hubert
    hyperclovax_vision_v2 ibert idefics2 ijepa imagegpt inkling2_loop_text inkling2_text jamba janus
    jina_embeddings_v3 kosmos-2.5 lara_mini layoutlm led lighton_ocr llava_onevision1_5 longformer
    longt5 luke m2m_100 mamba marian mbart megatron-bert metaclip_2 minicpm5_moe minimax
    mistral_large4 mllama mobilebert mobilenet_v1 mobilenet_v2 mobilevit mobilevitv2 modernbert
    modernvbert moonshine mpnet mpt mt5 musicflamingo mvp neomme nllb-moe nomic_bert nystromformer
    openai-gpt ovis2 ovis2_5 pegasus pegasus_x persimmon phi4_multimodal plbart poolformer pop2piano
    pp_chart2table pp_lcnet prophetnet pvt pvt_v2 qwen4 qwen4_moe_text qwen4_text recurrent_gemma
    regnet rembert resnet roberta-prelayernorm roc_bert roformer rwkv segformer sew sew-d siglip
    speecht5 squeezebert swiftformer swin swinv2 switch_transformers t5 t5gemma t5gemma2 tapas
    textnet trocr ultrabert ultravbert umt5 unispeech unispeech-sat unlimited_ocr video_llama_3
    video_llava vipllava vision-encoder-decoder vit vit_msn wav2vec2 wavlm xglm xlm xlm-roberta
    xlm-roberta-xl xlnet xlstm xmod yoso zamba zaya
"""
KNOWN_KINDS = sorted((RUN_IN_VLLM + _LISTED_BY_VLLM + _NOT_SERVED).split())
_TRAITS = {
    Trait.NOT_SERVED: _NOT_SERVED,
    Trait.FAILS: """
        ctrl dinov2 dinov2_with_registers encoder-decoder ergo fuyu hy_v4 hyperclovax_vision_v2
        ibert inkling2 inkling2_loop inkling2_loop_text inkling2_text kimi_k25 lfm3_vl
        llava_onevision1_5 minimax_m3_vl mistral_large4 ovis2_5 qianfan_ocr shieldgemma2 ultrabert
        ultravbert unlimited_ocr vision-encoder-decoder zamba
    """,
    Trait.MISSES_NAMES: """
        bert exaone falcon_h1 granitemoehybrid minicpm3 paligemma roberta whisper zamba2
    """,
    Trait.NO_TILES: "falcon gpt_bigcode",
    Trait.ONLY_DECODER: """
        audioflamingo3 bert exaone4_5 falcon_h1 glm4v glm_ocr gpt_oss internvl llama4
        llava_next_video llava_onevision mamba2 minicpmv4_6 minicpmv4_7 paligemma qwen2_5_vl
        qwen2_audio qwen2_vl qwen3_5 qwen3_5_moe qwen3_next roberta
    """,
    Trait.READS_WEIGHTS: """
        axk2 bit cvt data2vec-audio deepseek_v4 falcon falcon_mamba glm5_next gpt_bigcode hiera
        ijepa kimi_linear lara_mini longt5 mamba mamba2 modernbert modernbert-decoder modernvbert
        mt5 nanochat neomme olmo_hybrid phi4_multimodal pop2piano pvt pvt_v2 recurrent_gemma regnet
        resnet rwkv speecht5 swiftformer switch_transformers t5 t5gemma2 umt5 unispeech
        unispeech-sat wav2vec2 wavlm xlstm
    """,
    Trait.RENAMES: """
        axk2 beit cosmos3_omni deepseek_v4 dory exaone glm5_next gte hrm_text ijepa
        jina_embeddings_v3 kimi_linear lara_mini lfm3 minicpm5_moe nomic_bert param2moe sarvam_moe
        segformer swin t5gemma2 vit vit_msn xlnet
    """,
    Trait.SPLITS_WEIGHTS: "gte hrm_text jina_embeddings_v3 nomic_bert param2moe sarvam_moe",
    Trait.CONV1D: "gpt2 gpt-sw3 openai-gpt imagegpt",
    Trait.UNSTACKS_EXPERTS: "llama4 llama4_text",
    Trait.FLOAT32_ROUTERS: """
        axk1 axk2 beam deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 dots1 dots3_note_text
        ernie4_5_moe exaone_moe flint glm4_moe glm4_moe_lite glm4v_moe glm5_next glm_moe_dsa hy_v3
        hy_v4 kimi_k25 kimi_linear mimo_v2_flash minicpm5_moe mistral_large4 nemotron_h param2moe
        sarvam_mla sarvam_moe solar_open unlimited_ocr
    """,
    Trait.TIED: """
        albert aya_vision bart bert bert-generation big_bird bigbird_pegasus biogpt blenderbot
        blenderbot-small blip bloom camembert cohere cohere2 cohere2_moe cohere2_vision
        cohere_compass_text convbert ctrl data2vec-text deberta deberta-v2 deepseek_vl
        deepseek_vl_hybrid distilbert electra ernie ernie4_5 ernie4_5_moe esm falcon falcon_mamba
        flaubert florence2 funnel gemma gemma2 gemma3 gemma3_text gemma3n_text gemma4 gemma4_text
        gemma4_unified gemma4_unified_text glmasr got_ocr2 gpt-sw3 gpt2 gpt_bigcode gpt_neo
        gpt_neox_japanese granite_docling granite_speech granite_speech_plus granite_swa gte
        hyperclovax_vision_v2 ibert internvl janus jetmoe jina_embeddings_v3 kimi_k25 kosmos-2.5
        lara_mini layoutlm led lfm2 lfm2_moe lfm2_vl lfm3 lfm3_vl lighton_ocr longformer longt5 luke
        m2m_100 mamba marian mbart megatron-bert minicpm3 minicpm_ocr mistral3 mobilebert modernbert
        modernbert-decoder moonshine moss_transcribe_diarize mpnet mpt mt5 mvp neomme nllb-moe
        nomic_bert nystromformer openai-gpt opt ovis2 paligemma param2moe pegasus pegasus_x plbart
        pop2piano pp_chart2table prophetnet qwen3_asr recurrent_gemma roberta roberta-prelayernorm
        roc_bert roformer shieldgemma2 smollm3 speecht5 squeezebert starcoder2 switch_transformers
        t5 t5gemma t5gemma2 tapas trocr umt5 vaultgemma whisper xglm xlm xlm-roberta xlm-roberta-xl
        xlnet xmod yoso youtu zamba zamba2 zaya
    """,
}
_HEADS = {
    "cls.predictions.decoder": """bert big_bird deberta deberta-v2 ernie layoutlm megatron-bert
        mobilebert nomic_bert nystromformer roc_bert roformer squeezebert tapas yoso""",
    "lm_head.decoder": """bert-generation camembert data2vec-text esm gte ibert jina_embeddings_v3
        longformer luke mpnet roberta roberta-prelayernorm xlm-roberta xlm-roberta-xl xmod""",
    "decoder": "modernbert modernbert-decoder",
    "embed_out": "gpt_neox gpt_neox_japanese",
    "entity_predictions.decoder": "luke",
    "generator_lm_head": "convbert electra",
    "lm_head.out_proj": "t5gemma t5gemma2",
    "lm_loss": "xlnet",
    "output_projection": "biogpt trocr",
    "pred_layer.proj": "flaubert xlm",
    "predictions.decoder": "albert",
    "proj_out": "moonshine whisper",
    "text_decoder.cls.predictions.decoder": "blip",
    "text_decoder_postnet.lm_head": "speecht5",
    "text_model.lm_head": "kosmos-2.5",
    "unembedding_projection": "neomme",
    "vocab_projector": "distilbert",
}
_RENAMINGS = {
    (r"^backbone\.", "model."): "dory nemotron_h",
    (r"\.attn\.qkv$", ".attn.qkv_proj"): "glm4v glm4v_moe glm_ocr",
    (r"(visual\..*\.)gate_proj$", r"\1gate_up_proj"): "glm4v glm4v_moe glm_ocr",
    (r"^(?=encoder|projector)", "model."): "granite_speech granite_speech_plus",
    (r"^language_model\.model\.", "model.language_model."): "granite_speech granite_speech_plus",
    (r"^language_model\.(?=lm_head)", ""): "granite_speech granite_speech_plus",
    (r"^embed_out$", "lm_head"): "gpt_neox",
    (r"(vision_tower\..*\.)q_proj$", r"\1qkv_proj"): "llava_onevision",
    (r"\.block_sparse_moe\.experts$", ".mlp.experts"): "minimax_m2 phimoe",
    (r"\.block_sparse_moe\.gate$", ".mlp.router"): "phimoe",
    (r"\.shared_expert\.", ".shared_experts."): "laguna",
    (r"\.shared_mlp\.", ".shared_experts."): "hy_v3",
}
_FLOATS = {
    r"^(encoder|projector)\.": "granite_speech granite_speech_plus",
    r"indexer\.(wk|weights_proj)$": "deepseek_v32 dots3_note_text glm5_next glm_moe_dsa hy_v4",
    r"compressor\.|weights_proj$": "deepseek_v4",
    r"merger\.": "minicpm_ocr minicpmv4_6 minicpmv4_7",
    r"\.bias_values$": "phi4_multimodal",
    r"\.pe_k$": "speecht5",
}
_FUSIONS = {
    ("attn.gate_proj", "attn.q_proj"): "beam",
    (".g_proj", ".gate_alone"): "dory dots3_note_text laguna",
    (".b_proj", ".beta_alone"): "olmo_hybrid",
}


def kind_of(model_type: str) -> ModelKind | None:
    """The record of a `model_type`, or None if it is not known."""
    if model_type not in KNOWN_KINDS:
        return None

    def listed(table: dict[T, str]) -> tuple[T, ...]:
        return tuple(fact for fact, names in table.items() if model_type in names.split())

    traits = Trait(sum(trait.value for trait in listed(_TRAITS)))
    heads, floats = ("lm_head", *listed(_HEADS)), "|".join(listed(_FLOATS))
    return ModelKind(traits, heads, listed(_RENAMINGS), floats, listed(_FUSIONS))
