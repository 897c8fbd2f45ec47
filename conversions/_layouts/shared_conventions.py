"""The ways to store a weight that several stacks share."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from conversions._arrays import Array, boxes, narrow
from conversions._blocks.format import BlockFormat, BlockSize
from conversions._cast.codec import decode, unpack
from conversions._layouts.block_sizes import block_of, format_of, grid_of
from conversions._layouts.name_patterns import PatternIndex, wildcard
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.stack_layout import Convention, Declared, Decoding
from conversions._layouts.stored import EXPONENTS, FLOATS, FP8S, StoredWeight, as_bytes
from dtypes import DataType, IntFormat, number_format

ZERO_POINTS, GROUPS = "weight_zero_point", "weight_g_idx"


def swap_nibbles(data: Array) -> Array:
    swapped: Array = data << 4
    swapped |= data >> 4
    return swapped


def read_global_scale(
    convention: Convention, weight: StoredWeight, shape: tuple[int, ...]
) -> Array | None:
    """One value, or one for each expert. It is 1 if the format has one and the stack keeps none."""
    if (suffix := convention.global_scale) is None or suffix not in weight.parts:
        return np.ones((), np.float32) if convention.usual.has_global_scale else None
    weight.check(suffix, FLOATS)
    values, experts = weight.floats(suffix), shape[:-2]
    if values.size not in (1, prod(experts)):
        raise weight.misfit(suffix, "one value, or one for each expert" if experts else "one value")
    return values.reshape(() if values.size == 1 else experts)


def fit_rows(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """Rows of blocks, with the first element in the low bits, beside a grid of scales."""
    usual = convention.usual
    weight.check_element(usual.element, declared.element)
    shape = weight.values_shape(usual.element)
    block = block_of(weight, convention.scales, shape, declared.block or usual.block_size)
    if block != usual.block_size and not convention.global_scale:  # NVFP4 that lost that scale
        raise weight.misfit(convention.scales, f"one scale for each {usual.block_size} values")
    fmt = format_of(usual.element, block, usual.scale)
    overall = read_global_scale(convention, weight, shape)

    def build() -> TensorParts:
        scales = weight.array(convention.scales).view(np.uint8).reshape(grid_of(block, shape))
        data, divides = weight.packed_rows(), convention.global_divides
        return TensorParts(data, scales, fmt, shape, global_scale=overall, global_divides=divides)

    return Decoding(fmt, shape, build)


def write_rows(convention: Convention, parts: TensorParts) -> dict[str, Array]:
    """Undo `fit_rows`."""
    arrays = {convention.data: parts.data}
    if convention.scales:
        arrays[convention.scales] = parts.scales
    if convention.global_scale:
        scale = np.array(parts.global_scale)
        arrays[convention.global_scale] = scale.reshape(scale.shape or convention.global_shape)
    return arrays


def grouped_decoding(
    weight: StoredWeight,
    fmt: BlockFormat,
    shape: tuple[int, ...],
    groups: str,
    parts: Callable[[], tuple[Array, Array, Array | None]],
) -> Decoding:
    """Elements with scales and perhaps zero points. The part `groups` may give each column's block.

    `parts` gives the packed rows, the scales and the zero points, the last two as grids.
    """
    order = _column_groups(weight, groups, fmt.block_size, shape)

    def build() -> TensorParts | Array:
        data, scales, zeros = parts()
        in_order = TensorParts(data, scales, fmt, shape, zero_points=zeros)
        if order is None:
            return in_order
        values, grid = np.empty(shape, np.float32), (*shape[:-1], scales.shape[-1])
        units = np.broadcast_to(in_order.float_scales(DataType.Double), grid)
        points = np.broadcast_to(0 if zeros is None else zeros, grid)
        for box in boxes(shape, (*(1 for _ in shape[:-1]), shape[-1])):  # to bound the memory
            rows = box[:-1]
            codes = unpack(data[rows], fmt.element, count=shape[-1])
            steps = decode(codes, fmt.element, to=DataType.Double) - points[rows][..., order]
            values[box] = narrow(steps * units[rows][..., order])
        return values

    return Decoding(fmt if order is None else f"{fmt}_reordered", shape, build)


def _column_groups(
    weight: StoredWeight, suffix: str, block: BlockSize, shape: tuple[int, ...]
) -> Array | None:
    """Each column's group, or None if they are in order, as they are without activation order."""
    if suffix not in weight.parts:
        return None
    weight.check(suffix, (DataType.Int32, DataType.Int64), shape[-1:])
    order, count = weight.array(suffix), grid_of(block, shape)[-1]
    size = block if isinstance(block, int) else max(shape[-1], 1)
    # compressed-tensors fills the array with -1 until it has an order.
    if (order == -1).all() or np.array_equal(order, np.arange(shape[-1]) // size):
        return None
    if order.min() < 0 or order.max() >= count or isinstance(block, tuple):
        raise weight.misfit(suffix, f"filled with groups from 0 to {count - 1}")
    return order


def fit_bytes(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """One FP8 or Int8 element a byte, with a scale for the tensor, each row or each block."""
    element, shape = weight.dtype(weight.data), weight.shape(weight.data)
    weight.check_element(element, declared.element)
    is_integer = isinstance(number_format(element), IntFormat)
    if is_integer:  # beside exponents, int8 holds pairs of FP4 codes
        weight.check(convention.scales, FLOATS)
    scale = weight.scale_type(convention.scales)
    usual: tuple[BlockSize, ...] = (32,) if scale is DataType.E8M0 else ()
    usual += (convention.usual.block_size,) if convention.format else ()
    is_grid = len(weight.shape(convention.scales)) > 1
    block = block_of(weight, convention.scales, shape, declared.block, usual if is_grid else ())
    zeros = zero_points_of(weight, declared)
    if zeros:
        weight.check(zeros, (DataType.Int8, element), weight.shape(convention.scales))
        if not is_integer and as_bytes(weight.array(zeros).ravel()).any():
            raise weight.misfit(zeros, "all zeros, as floats have no zero point")
    zeros = zeros if is_integer else None
    scheme = "zero_point" if zeros else "symmetric" if is_integer else "plain"
    fmt = format_of(element, block, scale, None if scale is DataType.E8M0 else scheme)

    def parts() -> tuple[Array, Array, Array | None]:
        grid = grid_of(block, shape)
        scales = weight.array(convention.scales).reshape(grid)
        return weight.packed_rows(), scales, weight.array(zeros).reshape(grid) if zeros else None

    return grouped_decoding(weight, fmt, shape, GROUPS, parts)


def zero_points_of(weight: StoredWeight, declared: Declared) -> str | None:
    if declared.has_zero_points and ZERO_POINTS not in weight.parts:
        raise weight.lacks(ZERO_POINTS)
    return ZERO_POINTS if ZERO_POINTS in weight.parts else None


SCALED_BYTES = Convention(
    fit_bytes,
    data="weight",
    scales="weight_scale",
    data_types=(*FP8S, DataType.Int8),
    scale_types=(*FLOATS, *EXPONENTS),
    may_have=(ZERO_POINTS, GROUPS),
)


FLOAT_LISTS = ("modules_to_not_convert", "ignored_layers")  # transformers' name, and vLLM's


def _in_floats(settings: Settings) -> PatternIndex[str]:
    entries = (entry for key in FLOAT_LISTS for entry in settings.items(key, str))
    return PatternIndex((wildcard(f"*.{entry}.*"), entry) for entry in entries)


def is_not_listed(settings: Settings, names: list[str]) -> bool:
    """Whether no entry of those lists is a run of whole words in one of a layer's names."""
    return not any(settings.cached(_in_floats).matching(f".{name}.") for name in names)


def float_inputs(bits: int, block: BlockSize) -> dict[str, Any]:
    """A layer's activations in compressed-tensors' words. Only a whole tensor's scale is stored."""
    strategy = {"strategy": "group", "group_size": block, "scale_dtype": "torch.uint8"}
    if isinstance(block, str):
        strategy = {"strategy": "token" if block == "row" else block}
    numbers = {"num_bits": bits, "type": "float", "symmetric": True, "dynamic": block != "tensor"}
    return {"input_activations": numbers | strategy}
