"""GGUF's blocks: records of bytes that hold the scales, any offset, and then the elements."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conversions._arrays import Array, container
from conversions._blocks.format import BlockFormat, block_parts
from conversions._layouts.parts import TensorParts
from conversions._layouts.shared_conventions import read_global_scale, write_rows
from conversions._layouts.stack_layout import (
    Convention,
    Declared,
    Decoding,
    StackLayout,
    WeightStorage,
    Writing,
)
from conversions._layouts.stored import WEIGHT, StoredWeight, bits_of
from dtypes import DataType, byte_count

GGUF, GLOBAL_SCALE = "gguf", "scale"
_BLOCKS_IN_RECORD = {"q4_0": 1, "q4_1": 1, "q8_0": 1, "iq4_nl": 1, "mxfp4": 1, "nvfp4": 4}


class _RecordSizes(NamedTuple):
    """A record's blocks and values, and its bytes: of one block's elements, and of all."""

    blocks: int
    values: int
    block_bytes: int
    nbytes: int


def _record(fmt: BlockFormat) -> _RecordSizes:
    blocks, size = _BLOCKS_IN_RECORD[fmt.name], fmt.block_shape((1,))[0]
    block_bytes, fields = byte_count(size, fmt.element), len(block_parts(fmt, (1,), 0))
    nbytes = blocks * (block_bytes + byte_count(fields, fmt.scale))
    return _RecordSizes(blocks, blocks * size, block_bytes, nbytes)


def _by_halves(blocks: Array) -> Array:
    """GGUF's order of 4-bit codes: each block's first half in the low bits of its bytes."""
    low, high = np.hsplit(blocks, 2)
    return np.stack([low & 0x0F | high << 4, low >> 4 | high & 0xF0], axis=-1)


def _in_order(blocks: Array) -> Array:
    """Undo `_by_halves`."""
    even, odd = blocks[:, ::2], blocks[:, 1::2]
    return np.stack([even & 0x0F | odd << 4, even >> 4 | odd & 0xF0], axis=1)


def _fit(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    fmt, stored = convention.usual, weight.shape(WEIGHT)
    record = _record(fmt)
    if not stored or stored[-1] % record.nbytes:
        raise weight.misfit(WEIGHT, f"rows of whole {record.nbytes}-byte records")
    lead, count = stored[:-1], stored[-1] // record.nbytes * record.blocks
    shape = (*lead, stored[-1] // record.nbytes * record.values)
    overall = read_global_scale(convention, weight, shape)

    def build() -> TensorParts:
        names, item = list(block_parts(fmt, (1,), 0)), container(bits_of(fmt.scale))
        ends = record.blocks * item.itemsize * np.arange(1, len(names) + 1)
        *fields, body = np.hsplit(weight.array(WEIGHT).reshape(-1, record.nbytes), ends)
        blocks = body.reshape(-1, record.block_bytes)
        data = _in_order(blocks) if bits_of(fmt.element) == 4 else blocks
        scales, *offsets = (field.copy().view(item).reshape(*lead, count) for field in fields)
        data, offset = data.reshape(*lead, count * record.block_bytes), next(iter(offsets), None)
        return TensorParts(data, scales, fmt, shape, global_scale=overall, offsets=offset)

    return Decoding(fmt, shape, build)


def _write(convention: Convention, parts: TensorParts) -> dict[str, Array]:
    record, grids = _record(parts.format), (parts.scales, parts.offsets)
    blocks = parts.data.reshape(-1, record.block_bytes)
    body = _by_halves(blocks) if bits_of(parts.format.element) == 4 else blocks
    fields = [grid.reshape(-1, record.blocks).view(np.uint8) for grid in grids if grid is not None]
    records = np.hstack([*fields, body.reshape(-1, record.blocks * record.block_bytes)])
    *lead, count = parts.scales.shape
    rows = records.reshape(*lead, count // record.blocks * record.nbytes)
    return write_rows(convention, parts._replace(data=rows))


_RECORDS = Convention(_fit, WEIGHT, "", (DataType.UInt8,), ())
CONVENTIONS = {name: replace(_RECORDS, format=name) for name in _BLOCKS_IN_RECORD}
CONVENTIONS["nvfp4"] = replace(
    CONVENTIONS["nvfp4"], global_scale=GLOBAL_SCALE, may_have=(GLOBAL_SCALE,)
)


def _storage(fmt: BlockFormat) -> WeightStorage | None:
    if fmt.name not in CONVENTIONS or fmt != BlockFormat.get(fmt.name):
        return None
    values = _record(fmt).values
    return WeightStorage(CONVENTIONS[fmt.name], _write, values, (1, values), {"type": fmt.name})


GGUF_LAYOUT = StackLayout(
    GGUF,
    tuple(CONVENTIONS.values()),
    extras=("input_scale",),
    misread_nan=(DataType.E8M0, DataType.UE4M3),  # as 2^128 and as 0
    hides_nan=True,
    writing=Writing(f"{', '.join(CONVENTIONS)} and floats", _storage),
)
