"""DeepSeek's block FP8, which Qwen and transformers follow, and V4's FP4 experts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from conversions._blocks.format import BlockFormat
from conversions._blocks.tensor import BlockTensor
from conversions._cast.plan import Array
from conversions._layouts.block_sizes import format_of, stated_tile
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import SCALED_BYTES, fit_bytes, fit_rows, float_scales
from conversions._layouts.stack_layout import (
    EXPONENTS,
    FLOATS,
    FP8S,
    Convention,
    Declared,
    Decoding,
    StackLayout,
    StoredWeight,
    WeightStorage,
    Writing,
    as_in_to_layout,
)
from dtypes import DataType, numpy_dtype


def _fit_experts(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """MXFP4 in int8 arrays. The config's block size is that of the FP8 layers."""
    return fit_rows(convention, weight, Declared(declared.source))


def _declare(settings: Settings, layer: str) -> list[Declared]:
    return [Declared(settings.source, block=stated_tile(settings, "weight_block_size"))]


BLOCK_FP8 = Convention(
    fit_bytes,
    **as_in_to_layout("deepseek", "fp8_128x128"),
    data_types=FP8S,
    scale_types=(*FLOATS, *EXPONENTS),
)
_EXPERTS = replace(
    BLOCK_FP8,
    fit=_fit_experts,
    data_types=(DataType.Int8, DataType.FP4),
    scale_types=EXPONENTS,
    format="mxfp4",
)


def _arrays(band: BlockTensor, shape: tuple[int, ...]) -> dict[str, Array]:
    """Powers of two are stored as float32 too, as in DeepSeek-V3.2."""
    data = band.data.view(numpy_dtype(DataType.FP8))
    return {BLOCK_FP8.data: data, BLOCK_FP8.scales: float_scales(band, DataType.Float)}


def _storage(fmt: BlockFormat) -> WeightStorage | None:
    """transformers works out a block's size from the scales' shape, so none may be short."""
    block = fmt.block_size
    if fmt.element is not DataType.FP8 or fmt.has_global_scale or not isinstance(block, tuple):
        return None
    powers = {"scale_fmt": "ue8m0"} if fmt.scale is DataType.E8M0 else {}
    return WeightStorage({"weight_block_size": list(block), **powers}, _arrays, block)


def _configs(settings: Mapping[str, Any], ignored: list[str], _: bool) -> dict[str, Any]:
    section = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", **settings}
    # The first is transformers' word for the layers in floats, and the second is vLLM's.
    section |= dict.fromkeys(("modules_to_not_convert", "ignored_layers"), ignored)
    return {"config.json": {"quantization_config": section}}


_USUAL = tuple(format_of(DataType.FP8, (side, side), DataType.Float) for side in (128, 64, 32))

DEEPSEEK = StackLayout(
    "deepseek",
    (
        *(BLOCK_FP8, replace(BLOCK_FP8, scales="scale")),
        *(_EXPERTS, replace(_EXPERTS, scales="scale")),
        SCALED_BYTES,  # vLLM's own FP8 checkpoints give the same method
    ),
    methods=("fp8", "mxfp8", "fbgemm-fp8"),
    declare=_declare,
    extras=("activation_scale", "input_scale", "input_scale_ub"),
    writing=Writing("fp8 in tiles, such as fp8_128x128", _storage, _configs, _USUAL),
)
