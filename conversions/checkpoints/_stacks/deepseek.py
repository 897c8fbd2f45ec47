"""DeepSeek's block FP8, which Qwen and transformers follow, and V4's FP4 experts."""

from dataclasses import replace

from conversions.checkpoints._decodings import SCALED_BYTES, fit_bytes, fit_rows
from conversions.checkpoints._grids import stated_tile
from conversions.checkpoints._layout import (
    EXPONENTS,
    FLOATS,
    FP8S,
    Convention,
    Declared,
    Decoding,
    StackLayout,
    StoredWeight,
    as_in_to_layout,
)
from conversions.checkpoints._settings import Settings
from dtypes import DataType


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
)
