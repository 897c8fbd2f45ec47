"""How a tensor is laid out as one or more of a safetensors file's own."""

from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from conversions._arrays import Array, code_form, packed_shape
from conversions._blocks.format import item_type, stored_parts
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import pack, unpack
from conversions._files.encoded import EncodedArray
from conversions._files.mapped_file import Fetch, FileSpan
from conversions._files.schema import ArrayEntry, BlockEntry, Entry
from dtypes import (
    DataType,
    InvalidValueError,
    NumberFormat,
    byte_count,
    element_layout,
    numpy_dtype,
    spell,
)

Tensor: TypeAlias = Array | EncodedArray | BlockTensor
LENGTH_BYTES = 8  # a safetensors file starts with its header's length

# These have a standard tag, which is read. The format stores them as bytes all the same.
_WRITTEN_AS_BYTES = (DataType.FP6, DataType.BF6)


class Part(NamedTuple):
    """The type and shape of a run of bytes in a file."""

    dtype: DataType | NumberFormat
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype.name} of shape {self.shape}"

    def in_header(self) -> "Part":
        """Itself if a standard tag can say so; otherwise its rows, packed into bytes."""
        rows = Part(DataType.UInt8, packed_shape(self.shape, self.dtype))
        is_odd = (self.shape or (1,))[-1] % 2  # torch reads FP4 in pairs along the last axis
        if self.dtype in _WRITTEN_AS_BYTES or (self.dtype is DataType.FP4 and is_odd):
            return rows
        if not isinstance(self.dtype, DataType):
            return rows
        try:
            spell(self.dtype, "safetensors")
        except InvalidValueError:
            return rows
        return self


@lru_cache(maxsize=1024)
def bytes_in(part: Part) -> int:
    """The bytes that an array takes, given its type and shape as a header has them."""
    return byte_count(
        prod(part.shape), DataType.UInt8 if part.dtype is DataType.Bool else part.dtype
    )


def parts_of(name: str, entry: Entry) -> list[tuple[str, Part]]:
    """The names in the file that make up a tensor, and what each holds."""
    if isinstance(entry, ArrayEntry):
        return [(name, Part(entry.dtype, entry.shape))]
    fmt = entry.dtype
    stored = stored_parts(fmt, entry.shape, entry.axis, entry.per_matrix)
    beside = [(entry.parts[part], Part(*stored[part])) for part in stored]
    return [(name, Part(fmt.element, entry.shape)), *beside]


def _fills_its_items(dtype: DataType | NumberFormat) -> bool:
    """Whether an array's memory is already what the file holds."""
    layout = element_layout(dtype)
    fills = layout.lane_bits == 8 * code_form(layout).item.itemsize
    return fills or layout.is_packed or layout.is_bool


def _to_bytes(items: Array, dtype: DataType | NumberFormat) -> Array:
    items = np.atleast_1d(items)
    if not _fills_its_items(dtype):
        return pack(items, dtype)
    if not items.dtype.isnative:
        items = items.byteswap().view(items.dtype.newbyteorder("="))
    return np.ascontiguousarray(items).reshape(-1).view(np.uint8)


def _to_codes(data: Array, part: Part, is_tagged: bool = False) -> Array:
    """Flat bytes as `encode` would give their codes. Under a tag, rows are not padded to bytes."""
    layout = element_layout(part.dtype)
    *lead, row_bytes = packed_shape(part.shape, part.dtype)
    if _fills_its_items(part.dtype) or data.size == 0:
        items = np.require(data.view(code_form(layout).item), requirements="A")
        return items.reshape((*lead, row_bytes // 4) if layout.is_packed else part.shape)
    if is_tagged:
        return unpack(data, part.dtype).reshape(part.shape)
    rows = data.reshape(*lead, row_bytes)
    return unpack(rows, part.dtype, count=(part.shape or (1,))[-1]).reshape(part.shape)


def take_apart(name: str, tensor: Tensor, entry: Entry) -> dict[str, Array]:
    """The bytes of each of `parts_of`, sharing the tensor's memory where they can."""
    if isinstance(entry, ArrayEntry):
        assert not isinstance(tensor, BlockTensor)
        items = tensor.codes if isinstance(tensor, EncodedArray) else tensor
        return {name: _to_bytes(items, entry.dtype)}
    assert isinstance(tensor, BlockTensor)
    stored = stored_parts(tensor.format, tensor.shape, tensor.axis).items()
    beside = {entry.parts[x]: _to_bytes(getattr(tensor, x), dtype) for x, (dtype, _) in stored}
    return {name: tensor.data, **beside}


def _assemble_block(entry: BlockEntry, data: Array, *beside: Array) -> BlockTensor:
    fmt = entry.dtype
    stored = stored_parts(fmt, entry.shape, entry.axis, entry.per_matrix).items()
    parts = {
        name: _to_codes(raw, Part(dtype, shape)).view(item_type(dtype))
        for raw, (name, (dtype, shape)) in zip(beside, stored, strict=True)
    }
    return BlockTensor(
        data.reshape(packed_shape(entry.shape, fmt.element)),
        block_format=fmt,
        shape=entry.shape,
        axis=entry.axis,
        global_divides=entry.global_divides,
        **parts,
    )


def assemble(
    entry: Entry, spans: list[FileSpan], is_tagged: bool, fetch: Fetch = FileSpan.read
) -> Tensor:
    """Undo `take_apart`, given where each part's bytes are."""
    if isinstance(entry, BlockEntry):
        return _assemble_block(entry, *map(fetch, spans))
    codes = _to_codes(fetch(spans[0]), Part(entry.dtype, entry.shape), is_tagged)
    if entry.encoded:
        return EncodedArray(codes, entry.dtype, count=entry.shape[-1] if entry.shape else None)
    return codes.view(numpy_dtype(entry.dtype)).reshape(entry.shape)
