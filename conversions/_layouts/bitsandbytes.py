"""bitsandbytes: NF4 and FP4 in blocks of the flattened weight, and the rows of LLM.int8()."""

from dataclasses import replace
from math import prod

import numpy as np

from conversions._arrays import Array, as_shape, narrow, widen
from conversions._blocks.floats import single
from conversions._layouts.block_sizes import format_of
from conversions._layouts.parts import TensorParts
from conversions._layouts.settings import Settings
from conversions._layouts.shared_conventions import swap_nibbles
from conversions._layouts.stack_layout import Convention, Declared, Decoding, StackLayout
from conversions._layouts.stored import FLOATS, StoredWeight, as_bytes
from dtypes import DataType
from dtypes._internal import check_integer

_TABLE, _STATE = "weight.quant_map", "weight.quant_state.bitsandbytes__"
_NESTED, _NESTED_TABLE = "weight.nested_absmax", "weight.nested_quant_map"
_ORDER = "weight_format"


def _block_size(state: Settings, key: str) -> int:
    return check_integer(state.need(key, int), f"{key} in {state.source}", 1)


def _unnested(weight: StoredWeight, suffix: str, state: Settings) -> Array:
    """Scales that are quantized in their turn: 8-bit codes in blocks, around their mean."""
    size, codes = _block_size(state, "nested_blocksize"), weight.array(suffix)
    outer = widen(weight.floats(_NESTED))[np.arange(codes.size) // size]
    steps = single(widen(weight.floats(_NESTED_TABLE))[codes] * outer)
    return narrow(steps + single(state.need("nested_offset", float)))


def _fit_4_bit(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    usual, state = convention.usual, weight.json(convention.needs[-1])
    shape, size = as_shape(state.need("shape", list)), _block_size(state, "blocksize")
    fmt = format_of(usual.element, size, usual.scale, None, usual.codebook, usual.name)
    count, blocks = prod(shape), -(-prod(shape) // size)
    if weight.parts[weight.data].nbytes != -(-count // 2):
        raise weight.misfit(weight.data, f"{-(-count // 2)} bytes for the shape {shape}")
    weight.check(_TABLE, FLOATS, (16,))
    if not np.allclose(weight.floats(_TABLE), np.array(fmt.codebook), rtol=2**-7, atol=0):
        raise weight.misfit(_TABLE, f"the table of {usual}, which bitsandbytes decodes with,")
    is_nested = "nested_blocksize" in state.values
    weight.check(convention.scales, (DataType.UInt8,) if is_nested else FLOATS, (blocks,))
    if is_nested:
        weight.check(_NESTED, FLOATS, (-(-blocks // _block_size(state, "nested_blocksize")),))
        weight.check(_NESTED_TABLE, FLOATS, (256,))
    in_rows = bool(shape) and shape[-1] % size == 0 and size % 2 == 0

    def build() -> TensorParts:
        data, suffix = swap_nibbles(as_bytes(weight.array(weight.data).ravel())), convention.scales
        scales = _unnested(weight, suffix, state) if is_nested else weight.floats(suffix)
        if not in_rows:  # its blocks run on from one row into the next
            return TensorParts(data, scales, fmt, (count,))
        rows = data.reshape(*shape[:-1], shape[-1] // 2)
        return TensorParts(rows, scales.reshape(fmt.scales_shape(shape)), fmt, shape)

    return Decoding(fmt if in_rows else f"{fmt}_flattened", shape, build)


def _fit_8_bit(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    """bitsandbytes rounds q * scale before it divides by 127, which no block format does."""
    if len(shape := weight.shape(weight.data)) != 2:
        raise weight.misfit(weight.data, "a matrix")
    weight.check(convention.scales, FLOATS, shape[:1])
    if _ORDER in weight.parts and weight.array(_ORDER).any():
        raise weight.misfit(_ORDER, "0, for rows: the tiled orders cannot be decoded here,")

    def build() -> Array:
        largest = widen(weight.floats(convention.scales))[:, None]
        return narrow(single(weight.array(weight.data) * largest) * single(1 / 127))

    return Decoding("bnb_int8", shape, build)


_NF4 = Convention(
    _fit_4_bit,
    data="weight",
    scales="weight.absmax",
    data_types=(DataType.UInt8, DataType.Int8, *FLOATS),  # sharded training needs floats
    scale_types=(*FLOATS, DataType.UInt8),
    format="nf4",
    needs=(_TABLE, f"{_STATE}nf4"),
    may_have=(_NESTED, _NESTED_TABLE),
)
_FP4 = replace(_NF4, format="bnb_fp4", needs=(_TABLE, f"{_STATE}fp4"))
_INT8 = Convention(_fit_8_bit, "weight", "SCB", (DataType.Int8,), FLOATS, may_have=(_ORDER,))

BITSANDBYTES = StackLayout("bitsandbytes", (_NF4, _FP4, _INT8), methods=("bitsandbytes",))
