"""NVIDIA's Model Optimizer, whose exports TensorRT-LLM, vLLM and SGLang load."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from conversions._arrays import Array
from conversions._blocks.format import BlockFormat, BlockSize
from conversions._layouts import gguf
from conversions._layouts.name_patterns import PatternIndex, wildcard
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import SCALED_BYTES, fit_rows, float_inputs, write_rows
from conversions._layouts.stack_layout import (
    EXPERTS,
    Convention,
    Declared,
    Decoding,
    InputScale,
    LayerGroup,
    ModelQuantization,
    StackLayout,
    WeightStorage,
    Writing,
)
from conversions._layouts.stored import EXPONENTS, StoredWeight
from dtypes import DataType
from dtypes._internal import quote

_SQUARE_BLOCKS = ("fp8_pb_wo", "fp8_pb_real", "fp8_block_scales")
# The element and the usual block of each quant_algo.
_ALGORITHMS: dict[str, tuple[DataType, BlockSize | None]] = {
    **dict.fromkeys(("nvfp4", "nvfp4_awq", "w4a16_nvfp4"), (DataType.FP4, 16)),
    **dict.fromkeys(("w4a8_nvfp4_fp8", "mxfp4", "w4a16_mxfp4"), (DataType.FP4, 32)),
    **dict.fromkeys(("w4a8_mxfp4_fp8", "w4a8_mxfp4_mxfp8"), (DataType.FP4, 32)),
    **dict.fromkeys(_SQUARE_BLOCKS, (DataType.FP8, None)),
    **dict.fromkeys(("fp8", "w8a16_fp8"), (DataType.FP8, "tensor")),
    **dict.fromkeys(("w8a16", "w8a8_sq_per_channel"), (DataType.Int8, "row")),
    "mxfp8": (DataType.FP8, 32),
    "int8_pb_wo": (DataType.Int8, None),
    "q8_0": (DataType.Int8, 32),
    "fp8_per_channel_per_token": (DataType.FP8, "row"),
}


def _fit_nvfp4(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """Rows, but for experts that a model keeps as (E, K, N): those are packed down the columns."""
    data, scales = weight.shape(weight.data), weight.shape(convention.scales)
    if not (len(data) == len(scales) == 3 and data[2] == scales[2] and data[1] != scales[1]):
        return fit_rows(convention, weight, declared)
    swapped = {suffix: weight.array(suffix).mT for suffix in convention.types}
    rows = fit_rows(convention, weight.with_arrays(swapped), declared)
    shape = (data[0], 2 * data[1], data[2])
    return Decoding(rows.format, shape, lambda: cast(TensorParts, rows.build()).transposed())


def _fit_q8_0(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """GGUF's records of 34 bytes, but with an axis for a row's records."""
    weight.check_element(DataType.Int8, declared.element)
    data = weight.parts[weight.data]
    if len(data.shape) < 3 or data.shape[-1] != 34:
        raise weight.misfit(weight.data, "of shape (N, K / 32, 34)")
    rows = data._replace(shape=(*data.shape[:-2], 34 * data.shape[-2]))
    return gguf.CONVENTIONS["q8_0"].decoding(replace(weight, parts={weight.data: rows}), declared)


def _layer_settings(settings: Settings, layer: str) -> Settings:
    """In mixed precision, the entry of the layer or of the nearest module that holds it."""
    layers = settings.child("quantized_layers")
    while layer and layer not in layers.values:
        layer = layer.rpartition(".")[0]
    return layers.child(layer)


def _excluded(settings: Settings) -> PatternIndex[str]:
    patterns = settings.items("exclude_modules", str) + settings.items("ignore", str)
    return PatternIndex((wildcard(pattern), pattern) for pattern in patterns)


def _declare(settings: Settings, layer: str) -> list[Declared]:
    if settings.cached(_excluded).matching(layer):
        return []
    if settings.word("quant_algo") == "mixed_precision":
        settings = _layer_settings(settings, layer)
    if not (algorithm := settings.word("quant_algo")):
        return [Declared(settings.source)]
    if algorithm not in _ALGORITHMS:
        raise settings.undecodable(f"ModelOpt's {quote(algorithm.upper())}")
    element, block = _ALGORITHMS[algorithm]
    size = settings.group_size("group_size")
    if isinstance(size, int) and ("nvfp4" in algorithm or block is None):
        block = (size, size) if algorithm in _SQUARE_BLOCKS else size
    # Asked for a scale a row, it gives a tensor of experts one scale for each expert.
    blocks = [block, "tensor"] if block == "row" and ".experts." in layer else [block]
    return [Declared(settings.source, element, each) for each in blocks]


_FP4S = (DataType.UInt8, DataType.FP4)
MXFP4 = Convention(fit_rows, "weight", "weight_scale", _FP4S, EXPONENTS, format="mxfp4")
NVFP4 = replace(
    MXFP4,
    fit=_fit_nvfp4,
    scale_types=(DataType.FP8, DataType.UInt8),
    global_scale="weight_scale_2",
    global_shape=(),
    format="nvfp4",
)
_Q8_0 = replace(gguf.CONVENTIONS["q8_0"], fit=_fit_q8_0)

_INPUT_SCALE = "input_scale"
_FP4_NUMBERS = {"dynamic": False, "num_bits": 4, "type": "float", "group_size": 16}
_FP8_NUMBERS = {"dynamic": False, "num_bits": 8, "type": "float"}
_MXFP8_NUMBERS = _FP8_NUMBERS | {"group_size": 32, "strategy": "group"}


def _write_tensor(convention: Convention, parts: TensorParts) -> dict[str, Array]:
    return {convention.data: parts.data, convention.scales: parts.float_scales().reshape(())}


def _storage(fmt: BlockFormat) -> WeightStorage | None:
    """The settings name the algorithm for weights alone, and the one with calibrated inputs."""
    if fmt == NVFP4.usual:
        settings = {"weights": _FP4_NUMBERS, "algorithms": ("W4A16_NVFP4", "NVFP4")}
        inputs = InputScale(_INPUT_SCALE, (), False, _FP4_NUMBERS)
        return WeightStorage(NVFP4, write_rows, 16, (1, 16), settings, "modelopt", inputs)
    if fmt == _MXFP8:
        settings = {"weights": _MXFP8_NUMBERS, "algorithms": ("MXFP8", "MXFP8")}
        return WeightStorage(SCALED_BYTES, write_rows, 32, (1, 32), settings, "rceil")
    if (fmt.element, fmt.block_size, fmt.scheme) == (DataType.FP8, "tensor", "plain"):
        settings = {"weights": _FP8_NUMBERS, "algorithms": ("W8A16_FP8", "FP8")}
        inputs = InputScale(_INPUT_SCALE, (), False, _FP8_NUMBERS)
        return WeightStorage(SCALED_BYTES, _write_tensor, 1, settings=settings, inputs=inputs)
    return None


def _entry(group: LayerGroup) -> dict[str, Any]:
    size = group.settings["weights"].get("group_size")
    algorithm = group.settings["algorithms"][bool(group.activations)]
    return {"quant_algo": algorithm, **({"group_size": size} if size else {})}


def _cache_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """Each of the two files has its own key for the KV cache, and a source may have only one."""
    algorithm, scheme = given.get("kv_cache_quant_algo"), given.get("kv_cache_scheme")
    algorithm = algorithm or ("FP8" if isinstance(scheme, dict) else scheme)
    scheme = scheme or (_FP8_NUMBERS if algorithm == "FP8" else algorithm)
    return {**given, "kv_cache_quant_algo": algorithm, "kv_cache_scheme": scheme}


def _configs(model: ModelQuantization) -> dict[str, Any]:
    """Older loaders read its own file, and newer ones the section in config.json."""
    entries, groups = [*map(_entry, model.groups)], dict[str, Any]()
    is_mixed = len(entries) > 1
    for settings, activations, layers in model.groups:
        targets = layers if is_mixed else ["Linear"]
        groups[f"group_{len(groups)}"] = {
            "weights": settings["weights"],
            **activations,
            "targets": targets,
        }
    named = {
        x: entry for entry, group in zip(entries, model.groups, strict=True) for x in group.layers
    }
    common = (
        {"quant_algo": "MIXED_PRECISION", "quantized_layers": named} if is_mixed else entries[0]
    )
    ignored = [f"{x}*" if x.endswith(EXPERTS) else x for x in model.ignored]
    common |= _cache_keys(model.kv_cache)
    producer = {"producer": {"name": "modelopt"}}
    section = {"quant_method": "modelopt", **common, "ignore": ignored, "config_groups": groups}
    return {
        "hf_quant_config.json": producer | {"quantization": common | {"exclude_modules": ignored}},
        "config.json": {"quantization_config": section | producer},
    }


def _algorithm(settings: Settings, names: list[str]) -> str:
    """That of the layer with these names, which is empty if it stays in floats."""
    if any(map(settings.cached(_excluded).matching, names)):
        return ""
    if (algorithm := settings.word("quant_algo")) != "mixed_precision":
        return algorithm
    return max(_layer_settings(settings, name).word("quant_algo") for name in names)


def _activations(settings: Settings, names: list[str]) -> Mapping[str, Any] | None:
    algorithm = _algorithm(settings, names)
    return {} if "a16" in algorithm else _INPUTS.get(algorithm)


_INPUTS = {
    "nvfp4": {"input_activations": _FP4_NUMBERS},
    "fp8": {"input_activations": _FP8_NUMBERS},
    "mxfp4": float_inputs(4, 32),
    "w4a8_mxfp4_mxfp8": float_inputs(8, 32),
}
_MXFP8 = BlockFormat.get("mxfp8_e4m3")
_WRITING = Writing(
    "fp8_tensor, mxfp8_e4m3 and nvfp4",
    _storage,
    _configs,
    usual=(_MXFP8,),
    quantizes=lambda settings, names: bool(_algorithm(settings, names)),
)

MODELOPT = StackLayout(
    "modelopt",
    (NVFP4, MXFP4, SCALED_BYTES, _Q8_0),
    methods=("modelopt", "modelopt-fp4", "modelopt-fp8", "modelopt-mxfp8", "modelopt-mixed"),
    declare=_declare,
    activations=_activations,
    extras=(_INPUT_SCALE, "output_scale", "k_scale", "v_scale"),
    refused=("pre_quant_scale", "svdquant_lora_a", "svdquant_lora_b"),
    writing=_WRITING,
)
