"""The one writer of tensors: a file is laid out first, and filled a piece at a time by any process.

The safetensors library writes only tensors that are all in memory at once, so the header is ours.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conversions._cast.plan import Array
from conversions._files.tensor_parts import LENGTH_BYTES, Part, bytes_in
from dtypes import InvalidValueError, spell

_HEADER_LIMIT = 100_000_000  # bytes; the safetensors library opens no file with more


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
