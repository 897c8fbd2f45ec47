"""The header of a GGUF file that is made from another.

The metadata is copied as bytes. The gguf package's writer would need it parsed, which takes seconds
for a tokenizer, and it drops empty strings and arrays.
"""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conversions._blocks.format import BlockFormat
from conversions._files.slot_writer import FileSlot
from conversions._files.tensor_parts import Part, bytes_in
from conversions._layouts.stored import StoredTensor
from conversions.checkpoints._gguf_reader import gguf_package, gguf_reader
from conversions.checkpoints._shards import whole_series
from dtypes import DataType, spell

_FILE_TYPES = {"F32": "ALL_F32", "MXFP4": "MOSTLY_MXFP4_MOE"}  # the others are MOSTLY_<type>


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _type_name(fmt: Any) -> str:
    """GGUF names its plain types as safetensors does."""
    return fmt.name.upper() if isinstance(fmt, BlockFormat) else spell(fmt, "safetensors")


def _metadata(gguf: Any, reader: Any, fmt: BlockFormat | DataType) -> list[bytes]:
    """The source's entries, but for those that describe its own types or its split into files."""
    name, general = _type_name(fmt), gguf.Keys.General
    entries = {
        key: b"".join(part.tobytes() for part in field.parts)
        for key, field in reader.fields.items()
        if not key.startswith(("GGUF.", "split."))
    }
    numbers = {general.FILE_TYPE: gguf.LlamaFileType[_FILE_TYPES.get(name, f"MOSTLY_{name}")]}
    if isinstance(fmt, BlockFormat):
        numbers[general.QUANTIZATION_VERSION] = gguf.GGML_QUANT_VERSION
    for key, number in numbers.items():
        entries[key] = _text(key) + struct.pack("<II", gguf.GGUFValueType.UINT32, number)
    return list(entries.values())


def lay_out_gguf(
    path: Path,
    source: Path,
    tensors: list[StoredTensor],
    parts: Mapping[str, Part],
    formats: Mapping[str, BlockFormat | DataType],
    fmt: BlockFormat | DataType,
) -> dict[str, FileSlot]:
    """Write the header, and give each tensor's place. `formats` has those whose type changes."""
    old = {x.name: x for x in sorted(tensors, key=lambda x: (x.file, x.span.start))}
    gguf, reader = gguf_package(source), gguf_reader(whole_series([source])[0])
    entries, alignment = _metadata(gguf, reader, fmt), int(reader.alignment)
    header = [struct.pack("<IIQQ", gguf.GGUF_MAGIC, gguf.GGUF_VERSION, len(parts), len(entries))]
    header += entries
    slots, end = {}, 0
    for name in (name for name in {**old, **parts} if name in parts):  # in the source's order
        dtype, shape = parts[name]
        if dtype is DataType.UInt8:  # the bytes of blocks
            blocks = formats[name].name if name in formats else old[name].metadata["type"]
            kind = gguf.GGMLQuantizationType[blocks.upper()]
            shape = gguf.quant_shape_from_byte_shape(shape, kind)
        else:
            kind = gguf.GGMLQuantizationType[_type_name(dtype)]
        sizes = shape[::-1]
        header += [_text(name), struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, end)]
        slots[name] = FileSlot(end, bytes_in(parts[name]))
        end += slots[name].size + -slots[name].size % alignment
    with path.open("wb") as file:
        start = file.write(b"".join(header))
        start += -start % alignment
        file.truncate(start + end)
    return {name: FileSlot(start + offset, size) for name, (offset, size) in slots.items()}
