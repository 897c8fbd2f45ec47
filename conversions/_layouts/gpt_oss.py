"""gpt-oss: stacks of MXFP4 experts, in which each block's 16 bytes have an axis of their own."""

from dataclasses import replace

from conversions._blocks.format import BlockFormat
from conversions._blocks.tensor import BlockTensor
from conversions._layouts.stack_layout import (
    EXPONENTS,
    Convention,
    Declared,
    Decoding,
    StackLayout,
    StoredWeight,
    as_in_to_layout,
)
from dtypes import DataType


def _fit(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    stored, fmt = weight.shape(weight.data), BlockFormat.get("mxfp4")
    if len(stored) < 2 or stored[-1] != 16:
        raise weight.misfit(weight.data, "of shape (..., blocks, 16)")
    weight.check(convention.scales, EXPONENTS, stored[:-1])
    *lead, blocks, _ = stored
    shape = (*lead, 32 * blocks)

    def build() -> BlockTensor:
        data = weight.array(weight.data).reshape(*lead, 16 * blocks)
        return BlockTensor(data, weight.array(convention.scales), fmt, shape)

    return Decoding(fmt, shape, build)


MXFP4 = Convention(
    _fit, **as_in_to_layout("gpt-oss", "mxfp4"), data_types=(DataType.UInt8,), scale_types=EXPONENTS
)
_ORIGINAL = replace(MXFP4, data="weight.blocks", scales="weight.scales")  # in OpenAI's own names

GPT_OSS = StackLayout("gpt-oss", (MXFP4, _ORIGINAL), methods=("mxfp4",), swaps_axes=True)
