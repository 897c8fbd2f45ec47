"""The one writer of tensors: a file is laid out first, and filled a piece at a time by any process.

The safetensors library writes only tensors that are all in memory at once, so the header is ours.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conversions._arrays import Array, as_array, as_shape
from conversions._blocks.tensor import BlockTensor
from conversions._files import schema
from conversions._files.atomic_output import replacing
from conversions._files.encoded import EncodedArray
from conversions._files.reader import as_path
from conversions._files.schema import ArrayEntry, BlockEntry, Entry, located, tensor_label
from conversions._files.tensor_parts import (
    LENGTH_BYTES,
    Part,
    Tensor,
    bytes_in,
    parts_of,
    take_apart,
)
from conversions._layouts.torchao import as_block_tensor
from dtypes import InvalidTypeError, InvalidValueError, lookup, spell
from dtypes._internal import check_instance, quote

_HEADER_LIMIT = 100_000_000  # bytes; the safetensors library opens no file with more
_RESERVED_NAME = "__metadata__"
_TYPED = (BlockTensor, EncodedArray)


class FileSlot(NamedTuple):
    """Where an array's bytes go in its file."""

    start: int
    size: int


def lay_out(
    path: Path, parts: Mapping[str, Part], metadata: Mapping[str, str]
) -> dict[str, FileSlot]:
    """Write a safetensors file's header, and give the place of each array."""
    header: dict[str, object] = {"__metadata__": dict(sorted(metadata.items()))}
    tagged = {name: part.in_header() for name, part in parts.items()}
    slots, end = {}, 0
    # With the widest items first, every array is aligned although there are no gaps.
    for name in sorted(parts, key=lambda name: (-bytes_in(Part(tagged[name].dtype, ())), name)):
        dtype, shape = tagged[name]
        slots[name] = FileSlot(end, bytes_in(tagged[name]))
        offsets = [end, end := end + slots[name].size]
        header[name] = {
            "dtype": spell(dtype, "safetensors"),
            "shape": shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)
    if len(text) > _HEADER_LIMIT:
        raise InvalidValueError(
            f"its names and metadata take {len(text):,} bytes, and safetensors allows "
            f"{_HEADER_LIMIT:,}; use several files"
        )
    opening = path.write_bytes(len(text).to_bytes(LENGTH_BYTES, "little") + text)
    return {name: FileSlot(opening + start, size) for name, (start, size) in slots.items()}


@contextmanager
def filling(
    path: Path, slots: Mapping[str, FileSlot]
) -> Iterator[Callable[[Mapping[str, Array]], None]]:
    """Give a function that adds arrays' bytes to those that their slots already have."""
    filled = dict.fromkeys(slots, 0)
    with path.open("r+b") as file:

        def append(arrays: Mapping[str, Array]) -> None:
            for name, array in arrays.items():
                file.seek(slots[name].start + filled[name])
                filled[name] += file.write(np.ravel(array).view(np.uint8).data)

        yield append
        assert filled == {name: slot.size for name, slot in slots.items()}
        file.flush()
        os.fsync(file.fileno())


def _check_text(role: str, text: str) -> None:
    check_instance(text, str, f"{role} must be a string")
    if re.search("[\ud800-\udfff]", text):
        raise InvalidValueError(f"{role}, {quote(text)}, cannot be written as UTF-8")


def _checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    check_instance(metadata, Mapping, "metadata must map strings to strings")
    for key, value in metadata.items():
        _check_text("a metadata key", key)
        _check_text(f"the metadata under {quote(key)}", value)
    if schema.KEY in metadata:
        raise InvalidValueError(f"the metadata key {schema.KEY!r} is reserved; leave it out")
    return dict(metadata)


def _free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def describe(name: str, tensor: Tensor, taken: Collection[str]) -> Entry:
    """How a file describes a tensor, whose scales avoid the names that are taken."""
    _check_text("a tensor's name", name)
    if name == _RESERVED_NAME:
        raise InvalidValueError("safetensors reserves that name; use another")
    shape = as_shape(tensor.shape)
    if isinstance(tensor, EncodedArray):
        return ArrayEntry(tensor.dtype, shape, encoded=True)
    if isinstance(tensor, BlockTensor):
        fmt = tensor.format
        parts = {part.name: _free_name(f"{name}.{part.name}", taken) for part in fmt.scheme.parts}
        per_matrix = isinstance(tensor.global_scale, np.ndarray)
        return BlockEntry(fmt, shape, tensor.axis, parts, tensor.global_divides, per_matrix)
    try:
        return ArrayEntry(lookup(tensor.dtype), shape)
    except InvalidValueError:
        raise InvalidTypeError(
            f"an array of {tensor.dtype} cannot be saved; use numbers of a type that `dtypes list` "
            "shows, an EncodedArray or a BlockTensor"
        ) from None


def lay_out_entries(
    path: Path, entries: Mapping[str, Entry], metadata: Mapping[str, str]
) -> dict[str, FileSlot]:
    """Write the header for these tensors. The metadata describes those that it cannot."""
    parts = dict(part for name, entry in entries.items() for part in parts_of(name, entry))
    described = {
        name: entry
        for name, entry in entries.items()
        if entry != ArrayEntry(*parts[name].in_header())
    }
    return lay_out(path, parts, {**metadata, schema.KEY: schema.dump(described)})


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, object],
    *,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write tensors to a safetensors file, so that `load` gives the same types, shapes and bits.

    The file is replaced in one step: after any failure, what was there before is whole.

    Args:
        path: The file to write.
        tensors: By name: arrays and tensors of any library, EncodedArrays and BlockTensors.
        metadata: Text to keep with them, which `TensorFile.metadata` gives back.
    """
    path = as_path(path)
    with located(f"cannot save {path}"):
        check_instance(tensors, Mapping, "tensors must be a mapping such as {'w': array}")
        notes = _checked_metadata({} if metadata is None else metadata)
        entries, typed = {}, {}
        for name, given in tensors.items():
            check_instance(name, str, "a tensor's name must be a string")
            with located(tensor_label(name)):
                given = as_block_tensor(given)
                typed[name] = given if isinstance(given, _TYPED) else as_array(given, "values")
                entries[name] = describe(name, typed[name], tensors.keys())
        with replacing(path) as new, filling(new, lay_out_entries(new, entries, notes)) as append:
            for name, entry in entries.items():
                with located(tensor_label(name)):
                    append(take_apart(name, typed[name], entry))
