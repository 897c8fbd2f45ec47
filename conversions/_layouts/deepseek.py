"""DeepSeek's block FP8, which Qwen and transformers follow, and V4's FP4 experts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conversions._arrays import Array
from conversions._blocks.format import BlockFormat
from conversions._layouts.block_sizes import format_of
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import (
    FLOAT_LISTS,
    SCALED_BYTES,
    fit_bytes,
    fit_rows,
    float_inputs,
    is_not_listed,
)
from conversions._layouts.stack_layout import (
    Convention,
    Declared,
    Decoding,
    ModelQuantization,
    StackLayout,
    WeightStorage,
    Writing,
)
from conversions._layouts.stored import EXPONENTS, FLOATS, FP8S, StoredWeight
from dtypes import DataType


def _fit_experts(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """MXFP4 in int8 arrays. The config's block size is that of the FP8 layers."""
    return fit_rows(convention, weight, Declared(declared.source))


def _declare(settings: Settings, layer: str) -> list[Declared]:
    if settings.word("weight_scale_semantics"):  # under the same method and names as DeepSeek's
        raise settings.undecodable("GPTQModel's FP8, with scales that divide")
    return [Declared(settings.source, block=settings.tile("weight_block_size"))]


_BLOCK_FP8 = Convention(
    fit_bytes,
    data="weight",
    scales="weight_scale_inv",
    data_types=FP8S,
    scale_types=(*FLOATS, *EXPONENTS),
    format="fp8_128x128",
)
_EXPERTS = replace(
    _BLOCK_FP8,
    fit=_fit_experts,
    data_types=(DataType.Int8, DataType.FP4),
    scale_types=EXPONENTS,
    format="mxfp4",
)
_V4_FP8, _V4_EXPERTS = replace(_BLOCK_FP8, scales="scale"), replace(_EXPERTS, scales="scale")
_ACTIVATION_BLOCK = 128


def _activations(settings: Settings, names: list[str]) -> Mapping[str, Any] | None:
    return float_inputs(8, "tensor") if settings.word("activation_scheme") == "static" else None


def _write(convention: Convention, parts: TensorParts) -> dict[str, Array]:
    """Powers of two are stored as float32 too, as in DeepSeek-V3.2."""
    return {convention.data: parts.data, convention.scales: parts.float_scales()}


def _storage(fmt: BlockFormat) -> WeightStorage | None:
    """transformers works out a tile's size from the scales' shape, so a model's must be whole."""
    block, storage = fmt.block_size, WeightStorage(_BLOCK_FP8, _write, row_multiple=1)
    if fmt.element is not DataType.FP8 or fmt.has_global_scale:
        return None
    if not isinstance(block, tuple):
        return storage if block == _ACTIVATION_BLOCK else None
    powers = {"scale_fmt": "ue8m0"} if fmt.scale is DataType.E8M0 else {}
    return storage._replace(multiple=block, settings={"weight_block_size": list(block), **powers})


def _configs(model: ModelQuantization) -> dict[str, Any]:
    scheme = "static" if model.groups[0].activations else "dynamic"
    section = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": scheme}
    section |= {
        **model.groups[0].settings,
        **model.kv_cache,
        **dict.fromkeys(FLOAT_LISTS, model.ignored),
    }
    return {"config.json": {"quantization_config": section}}


_USUAL = tuple(format_of(DataType.FP8, (side, side), DataType.Float) for side in (128, 64, 32))

DEEPSEEK = StackLayout(
    "deepseek",
    # vLLM's own FP8 checkpoints give the same method, and have the last convention.
    (_BLOCK_FP8, _V4_FP8, _EXPERTS, _V4_EXPERTS, SCALED_BYTES),
    methods=("fp8", "mxfp8", "fbgemm-fp8"),
    declare=_declare,
    activations=_activations,
    extras=("activation_scale", "input_scale", "input_scale_ub"),
    misread_nan=(),
    writing=Writing(
        "fp8 in tiles, such as fp8_128x128",
        _storage,
        _configs,
        _USUAL,
        mixes=False,
        quantizes=is_not_listed,
    ),
)
