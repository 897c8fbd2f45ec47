"""gpt-oss: MXFP4 experts, in which each block's 16 bytes have an axis of their own."""

from dataclasses import replace
from typing import Any

from conversions._arrays import Array
from conversions._blocks.format import BlockFormat
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import fit_rows, is_not_listed
from conversions._layouts.stack_layout import (
    EXPERTS,
    Convention,
    Declared,
    Decoding,
    ModelQuantization,
    StackLayout,
    WeightStorage,
    Writing,
)
from conversions._layouts.stored import EXPONENTS, StoredWeight
from dtypes import DataType

_BLOCK_VALUES, _BLOCK_BYTES = 32, 16


def _fit(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    stored = weight.shape(weight.data)
    if len(stored) < 2 or stored[-1] != _BLOCK_BYTES:
        raise weight.misfit(weight.data, f"of shape (..., blocks, {_BLOCK_BYTES})")
    weight.check(convention.scales, EXPONENTS, stored[:-1])
    rows = weight.array(weight.data).reshape(*stored[:-2], stored[-2] * _BLOCK_BYTES)
    return fit_rows(convention, weight.with_arrays({weight.data: rows}), declared)


def _write(convention: Convention, parts: TensorParts) -> dict[str, Array]:
    blocks = parts.data.reshape(*parts.scales.shape, _BLOCK_BYTES)
    return {convention.data: blocks, convention.scales: parts.scales}


def _storage(fmt: BlockFormat) -> WeightStorage | None:
    return WeightStorage(_MXFP4, _write, _BLOCK_VALUES) if fmt == _MXFP4.usual else None


def _configs(model: ModelQuantization) -> dict[str, Any]:
    section = {"quant_method": "mxfp4", "modules_to_not_convert": model.ignored}
    return {"config.json": {"quantization_config": section}}


def _quantizes(settings: Settings, names: list[str]) -> bool:
    return EXPERTS in names[0].split(".") and is_not_listed(settings, names)


_MXFP4 = Convention(_fit, "blocks", "scales", (DataType.UInt8,), EXPONENTS, format="mxfp4")
_ORIGINAL = replace(_MXFP4, data="weight.blocks", scales="weight.scales")  # OpenAI's own names

GPT_OSS = StackLayout(
    "gpt-oss",
    (_MXFP4, _ORIGINAL),
    methods=("mxfp4",),
    swaps_axes=True,
    hides_nan=True,  # it computes ldexp(element, 128)
    writing=Writing("mxfp4", _storage, _configs, only_keeps=True, quantizes=_quantizes),
)
