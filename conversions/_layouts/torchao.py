"""torchao's MX and NVFP4 tensors as block tensors."""

from math import prod
from typing import Any

import numpy as np

from conversions._arrays.foreign import from_foreign
from conversions._blocks.format import BlockFormat
from conversions._blocks.swizzles import unswizzle
from conversions._blocks.tensor import from_parts
from conversions._cast.codec import pack
from conversions._layouts.parts import TensorParts
from dtypes import DataType, element_layout


def as_block_tensor(given: Any) -> Any:
    """One of torchao's block-scaled tensors as a BlockTensor. Anything else stays as it is."""
    if not (hasattr(given, "qdata") and hasattr(given, "is_swizzled_scales")):
        return given
    data, scales, shape, size = given.qdata, given.scale, tuple(given.shape), given.block_size
    if is_transposed := data.ndim > 1 and data.stride(-2) < data.stride(-1):
        data, scales, shape = data.mT, scales.mT, (*shape[:-2], shape[-1], shape[-2])
    name = str(getattr(given, "elem_dtype", "fp4")).removesuffix("_x2")  # NVFP4Tensor has none
    element = element_layout(name).dtype
    rows = from_foreign(data, "data", packed=element).view(np.uint8)
    scales = from_foreign(scales, "scales")
    scale = element_layout(scales.dtype).dtype
    facts = element, size, DataType.UE4M3 if scale is DataType.FP8 else scale
    known = map(BlockFormat.get, BlockFormat.names())
    fmt = next((f for f in known if (f.element, f.block_size, f.scale) == facts), None)
    fmt = fmt or BlockFormat(f"torchao_{element.name.lower()}_{size}", *facts)
    grid = fmt.scales_shape(shape)
    if given.is_swizzled_scales:  # torchao pads a batch as one tall matrix
        scales = unswizzle(scales, "cublas", (prod(grid[:-1]), grid[-1]))
    if rows.shape == shape and element_layout(element).lane_bits < 8:  # FP6, one to a byte
        rows = pack(rows, element)
    whole: Any = np.float32(1) if fmt.has_global_scale else None
    if getattr(given, "per_tensor_scale", None) is not None:
        whole = from_foreign(given.per_tensor_scale, "global scale")
    blocks = TensorParts(rows, scales.reshape(grid), fmt, shape, global_scale=whole)
    return from_parts(blocks.transposed() if is_transposed else blocks)
