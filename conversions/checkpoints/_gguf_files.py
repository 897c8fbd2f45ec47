"""GGUF files, through the gguf package. A file gives each tensor's type, so nothing is guessed.

A new file's metadata is copied as bytes. The package's writer would need it parsed, which takes
seconds for a tokenizer, and it drops empty strings and arrays.
"""

import struct
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from conversions import BlockFormat
from conversions._arrays import Array, Box
from conversions._files.mapped_file import Fetch, FileSpan, MappedFile
from conversions._files.tensor_parts import Part, bytes_in
from conversions._files.writer import FileSlot
from conversions._layouts.gguf import CONVENTIONS, GGUF, GGUF_LAYOUT, GLOBAL_SCALE
from conversions._layouts.shared_conventions import read_global_scale
from conversions._layouts.stack_layout import Declared, Decoding
from conversions._layouts.stored import WEIGHT, StoredTensor, StoredWeight, part_names
from conversions.checkpoints._shards import by_name, whole_series
from dtypes import DataType, InvalidValueError, lookup, numpy_dtype, spell

_FILE_TYPES = {"F32": "ALL_F32", "MXFP4": "MOSTLY_MXFP4_MOE"}  # the others are MOSTLY_<type>


def is_gguf(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() == ".gguf":
        return path.is_file()
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def _gguf_package(path: Path) -> Any:
    try:
        return import_module("gguf")
    except ImportError:
        raise InvalidValueError(
            f"{path} is a GGUF file, which needs the gguf package: pip install 'gpu-dtypes[gguf]'"
        ) from None


def _array_end(gguf: Any, content: memoryview, start: int) -> int:
    kind, count = struct.unpack_from("<IQ", content, start)
    end: int = start + 12
    if item := gguf.GGUFReader.gguf_scalar_to_np.get(kind):
        return int(end + count * np.dtype(item).itemsize)
    for _ in range(count):
        if kind == gguf.GGUFValueType.ARRAY:
            end = _array_end(gguf, content, end)
        else:
            end += 8 + struct.unpack_from("<Q", content, end)[0]
    return end


def _reader(path: Path) -> Any:
    """The package's view of a file, in which each array of metadata is one part: its bytes.

    The package would make two NumPy arrays for each word of the tokenizer, which takes seconds.
    """
    gguf = _gguf_package(path)

    class Skimmer(gguf.GGUFReader):  # type: ignore[misc, name-defined]
        def _get_field_parts(self, start: int, kind: int) -> Any:
            if kind != gguf.GGUFValueType.ARRAY or self.endianess != gguf.GGUFEndian.LITTLE:
                return super()._get_field_parts(start, kind)
            end = _array_end(gguf, memoryview(self.data), start)
            return end - start, [self.data[start:end]], [], [gguf.GGUFValueType.ARRAY]

    try:
        reader = Skimmer(path)
    # It checks little of what it reads, so a damaged file fails in many ways.
    except (ValueError, LookupError, OverflowError, RecursionError, struct.error) as error:
        raise InvalidValueError(
            f"{path}: it is truncated, damaged, or not a GGUF file that this version of the gguf "
            f"package reads ({str(error)[:200]!a})"
        ) from None
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise InvalidValueError(f"{path}: it is big-endian; convert it with gguf-convert-endian")
    return reader


def gguf_architecture(path: Path) -> str:
    field = _reader(path).get_field(_gguf_package(path).Keys.General.ARCHITECTURE)
    return str(field.contents()) if field else ""


def _stored(path: Path, file: MappedFile, tensor: Any) -> StoredTensor:
    data, kind = np.asarray(tensor.data), tensor.tensor_type.name.lower()
    data = data.view(numpy_dtype(DataType.BFloat16)) if kind == "bf16" else data
    facts = {"type": kind} if data.dtype == np.uint8 else {}
    item, shape, span = data.dtype, data.shape, FileSpan(file, tensor.data_offset, data.nbytes)

    def read(fetch: Fetch = FileSpan.read) -> Array:
        return fetch(span).view(item).reshape(shape)

    return StoredTensor(tensor.name, path, lookup(item), shape, span.size, read, False, facts, span)


def _by_package(gguf: Any, weight: StoredWeight, kind: Any) -> Array:
    try:
        with np.errstate(all="ignore"):
            values: Array = gguf.dequantize(weight.array(WEIGHT), kind)
    except NotImplementedError:
        raise InvalidValueError(
            f"it is {kind.name}, which neither we nor this version of the gguf package can decode"
        ) from None
    return values


def gguf_decoding(weight: StoredWeight) -> Decoding:
    if not (name := weight.parts[WEIGHT].metadata.get("type")):
        return Decoding.as_stored(weight)
    if name in CONVENTIONS:
        return (
            CONVENTIONS[name].decoding(weight, Declared(), GGUF_LAYOUT.extras)._replace(layout=GGUF)
        )
    gguf = _gguf_package(weight.parts[WEIGHT].file)
    kind = gguf.GGMLQuantizationType[name.upper()]
    shape = gguf.quant_shape_from_byte_shape(weight.shape(WEIGHT), kind)
    return Decoding(name, shape, partial(_by_package, gguf, weight, kind), GGUF)


def open_gguf(path: Path, joins: bool) -> dict[str, StoredWeight]:
    """The tensors of a file and the rest of its series. With `joins`, NVFP4 takes its scales."""
    files = {shard: MappedFile(shard) for shard in whole_series([path])}
    listed = [_stored(x, files[x], tensor) for x in files for tensor in _reader(x).tensors]
    tensors = by_name(listed, {})
    weights = {name: StoredWeight.alone(each) for name, each in tensors.items()}
    for name, tensor in tensors.items():
        if joins and tensor.metadata.get("type") == "nvfp4" and name.endswith(WEIGHT):
            keys = {x: part_names(name, x)[0] for x in (GLOBAL_SCALE, *GGUF_LAYOUT.extras)}
            parts = {suffix: tensors[key] for suffix, key in keys.items() if weights.pop(key, None)}
            weights[name] = StoredWeight(name, WEIGHT, {WEIGHT: tensor, **parts})
    return weights


def gguf_rows(weight: StoredWeight, rows: Box) -> Decoding:
    """How to read some rows of a quantized tensor. Each row stands alone."""
    stored, sides = weight.parts[WEIGHT], [side.stop - side.start for side in rows]
    arrays = {WEIGHT: stored.span.band(rows, stored.shape[:-1]).reshape(*sides, -1)}
    if GLOBAL_SCALE in weight.parts:
        scales = np.asarray(read_global_scale(CONVENTIONS["nvfp4"], weight, weight.shape(WEIGHT)))
        arrays[GLOBAL_SCALE] = np.asarray(scales[rows[: scales.ndim]])
    return gguf_decoding(weight.with_arrays(arrays))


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
    gguf, reader = _gguf_package(source), _reader(source)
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
