"""torchao's MX and NVFP4 tensors as block tensors."""

from math import prod
from typing import Any

import numpy as np

from conversions._arrays.foreign import torchao_parts
from conversions._blocks.format import BlockFormat
from conversions._blocks.swizzles import unswizzle
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import pack, unpack
from dtypes import DataType, element_layout


def as_block_tensor(given: Any) -> Any:
    """One of torchao's block-scaled tensors as a BlockTensor. Anything else stays as it is."""
    if (parts := torchao_parts(given)) is None:
        return given
    element, size, data, scales, global_scale, shape, is_swizzled, is_transposed = parts
    scale = element_layout(scales.dtype).dtype
    facts = element, size, DataType.UE4M3 if scale is DataType.FP8 else scale
    known = map(BlockFormat.get, BlockFormat.names())
    fmt = next((f for f in known if (f.element, f.block_size, f.scale) == facts), None)
    fmt = fmt or BlockFormat(f"torchao_{element.name.lower()}_{size}", *facts)
    grid = fmt.scales_shape(shape)
    if is_swizzled:  # torchao pads a stack as one tall matrix
        scales = unswizzle(scales, "cublas", (prod(grid[:-1]), grid[-1]))
    scales, codes = scales.reshape(grid), data.view(np.uint8)
    if element is DataType.FP4 and is_transposed:
        codes = unpack(codes, element)
    if is_transposed:
        codes, scales, shape = codes.mT, scales.mT, (*shape[:-2], shape[-1], shape[-2])
    if codes.shape == shape and element_layout(element).lane_bits < 8:
        codes = pack(codes, element)
    whole = 1.0 if fmt.has_global_scale and global_scale is None else global_scale
    return BlockTensor(codes, scales, fmt, shape, axis=-1 - is_transposed, global_scale=whole)
