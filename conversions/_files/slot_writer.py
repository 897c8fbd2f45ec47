"""Files that are laid out first and filled in later, a piece at a time and by any process.

The safetensors library writes only tensors that are all in memory at once, so the header is ours.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conversions._cast.plan import Array
from conversions._files.tensor_parts import Part
from dtypes import DataType, byte_count, spell


class FileSlot(NamedTuple):
    """Where an array's bytes go in its file."""

    start: int
    size: int


@lru_cache(maxsize=1024)
def bytes_in(part: Part, count: int | None = None) -> int:
    """The bytes that a part takes in a safetensors file, or that `count` of its items take."""
    dtype, shape = part.in_header()
    count = prod(shape) if count is None else count
    return byte_count(count, DataType.UInt8 if dtype is DataType.Bool else dtype)


def lay_out(
    path: Path, parts: Mapping[str, Part], metadata: Mapping[str, str]
) -> dict[str, FileSlot]:
    """Write a safetensors file's header, and give the place of each array."""
    header: dict[str, object] = {"__metadata__": metadata}
    slots, end = {}, 0
    # With the widest items first, every array is aligned although there are no gaps.
    for name in sorted(parts, key=lambda name: (-bytes_in(parts[name], 1), name)):
        dtype, shape = parts[name].in_header()
        slots[name] = FileSlot(end, bytes_in(parts[name]))
        offsets = [end, end := end + slots[name].size]
        header[name] = {
            "dtype": spell(dtype, "safetensors"),
            "shape": shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    opening = path.write_bytes(len(text).to_bytes(8, "little") + text)
    return {name: FileSlot(opening + start, size) for name, (start, size) in slots.items()}


@contextmanager
def filling(path: Path, slots: Mapping[str, FileSlot]) -> Iterator[Callable[[str, Array], None]]:
    """Give a function that adds an array's bytes to those that a slot already has."""
    filled = dict.fromkeys(slots, 0)
    with path.open("r+b") as file:

        def append(name: str, array: Array) -> None:
            file.seek(slots[name].start + filled[name])
            filled[name] += file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

        yield append
        assert filled == {name: slot.size for name, slot in slots.items()}
        file.flush()
        os.fsync(file.fileno())
