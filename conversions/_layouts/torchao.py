"""torchao's MX and NVFP4 tensors as block tensors."""

from math import prod
from typing import Any

import numpy as np

from conversions._arrays.foreign import torchao_parts
from conversions._blocks.format import BlockFormat
from conversions._blocks.swizzles import unswizzle
from conversions._blocks.tensor import from_parts
from conversions._cast.codec import pack
from conversions._layouts.parts import TensorParts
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
    if is_swizzled:  # torchao pads a batch as one tall matrix
        scales = unswizzle(scales, "cublas", (prod(grid[:-1]), grid[-1]))
    rows = data.view(np.uint8)
    if rows.shape == shape and element_layout(element).lane_bits < 8:  # FP6, one to a byte
        rows = pack(rows, element)
    whole = np.float32(1) if fmt.has_global_scale and global_scale is None else global_scale
    blocks = TensorParts(rows, scales.reshape(grid), fmt, shape, global_scale=whole)
    return from_parts(blocks.transposed() if is_transposed else blocks)
