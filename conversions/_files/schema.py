"""The metadata that says what a file's tensors are. docs/files.md specifies it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from conversions._blocks.format import BlockFormat
from conversions._blocks.shapes import checked_shape
from dtypes import (
    DataType,
    DTypesError,
    FloatFormat,
    IntFormat,
    InvalidTypeError,
    InvalidValueError,
    NumberFormat,
    element_layout,
    numpy_dtype,
)
from dtypes._internal import Message, check_choice, check_integer, quote

KEY = "gpu_dtypes"
VERSION = 1

_FORMAT_FIELDS: dict[type[NumberFormat], tuple[str, ...]] = {
    FloatFormat: ("name", "exponent_bits", "mantissa_bits", "specials", "bias", "signed"),
    IntFormat: ("name", "bits", "signed"),
}


@dataclass(frozen=True)
class ArrayEntry:
    """A NumPy array, or an EncodedArray."""

    dtype: DataType | NumberFormat
    shape: tuple[int, ...]
    encoded: bool = False


@dataclass(frozen=True)
class BlockEntry:
    """A BlockTensor. Its scales and global scale are stored under the names given here."""

    dtype: BlockFormat
    shape: tuple[int, ...]
    axis: int
    scales: str
    global_scale: str | None
    global_divides: bool


Entry = ArrayEntry | BlockEntry


@contextmanager
def located(place: str, error_type: type[DTypesError] | None = None) -> Iterator[None]:
    """Put the name of a file or tensor before the message of any of our errors."""
    try:
        yield
    except DTypesError as error:
        own_type = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
        raise (error_type or own_type)(Message(place, ": ", error)) from None


def tensor_label(name: str) -> str:
    """A tensor's name for a message, without control characters and of bounded length."""
    return f"tensor {name[:200]!r}"


def _dump_type(dtype: DataType | NumberFormat) -> object:
    if isinstance(dtype, DataType):
        return dtype.name
    return {field: getattr(dtype, field) for field in _FORMAT_FIELDS[type(dtype)]}


def _dump_block_format(fmt: BlockFormat) -> object:
    if fmt.name in BlockFormat.names() and BlockFormat.get(fmt.name) == fmt:
        return fmt.name
    return vars(fmt) | {"element": _dump_type(fmt.element), "scale": _dump_type(fmt.scale)}


def _dump_entry(entry: Entry) -> dict[str, object]:
    if isinstance(entry, ArrayEntry):
        kind = "encoded" if entry.encoded else "array"
        return {"kind": kind, "dtype": _dump_type(entry.dtype), "shape": entry.shape}
    return {"kind": "block", **vars(entry), "dtype": _dump_block_format(entry.dtype)}


def dump(entries: Mapping[str, Entry]) -> str:
    """The text that is stored under KEY."""
    tensors = {name: _dump_entry(entries[name]) for name in sorted(entries)}
    return json.dumps({"version": VERSION, "tensors": tensors}, separators=(",", ":"))


def _fields(record: object, *names: str) -> list[Any]:
    """The values of a JSON object that has exactly these fields."""
    if not isinstance(record, dict) or record.keys() != set(names):
        raise InvalidValueError(
            f"the metadata has {quote(record)} in place of the fields {', '.join(names)}"
        )
    return [record[name] for name in names]


def _parse_type(record: object) -> DataType | NumberFormat:
    if isinstance(record, str):
        if record not in DataType.__members__:
            raise InvalidValueError(f"the metadata names the unknown type {quote(record)}")
        return element_layout(DataType[record]).dtype
    kind = IntFormat if isinstance(record, dict) and "bits" in record else FloatFormat
    names = _FORMAT_FIELDS[kind]
    return element_layout(kind(**dict(zip(names, _fields(record, *names), strict=True)))).dtype


def _parse_block_format(record: object) -> BlockFormat:
    if isinstance(record, str):
        return BlockFormat.get(record)
    name, element, size, scale = _fields(record, "name", "element", "block_size", "scale")
    return BlockFormat(name, _parse_type(element), size, _parse_type(scale))


def _parse_block(record: object) -> BlockEntry:
    fields = _fields(record, "kind", *BlockEntry.__annotations__)
    _, dtype, shape, axis, scales, global_scale, divides = fields
    fmt, shape = _parse_block_format(dtype), checked_shape(shape)
    if fmt.has_global_scale:
        is_sound = isinstance(global_scale, str) and isinstance(divides, bool)
    else:
        is_sound = global_scale is None and divides is False
    if not (is_sound and isinstance(scales, str)):
        raise InvalidValueError(
            f"the metadata's scales, global_scale and global_divides, {quote(fields[-3:])}, "
            f"do not fit {fmt}"
        )
    axis = check_integer(axis, "axis", 0, max(len(shape) - 1, 0))
    return BlockEntry(fmt, shape, axis, scales, global_scale, divides)


def _parse_entry(record: object) -> Entry:
    if isinstance(record, dict) and record.get("kind") == "block":
        return _parse_block(record)
    kind, dtype, shape = _fields(record, "kind", "dtype", "shape")
    encoded = check_choice(kind, "kind", ("array", "encoded", "block")) == "encoded"
    entry = ArrayEntry(_parse_type(dtype), checked_shape(shape), encoded)
    if not encoded:
        numpy_dtype(entry.dtype)  # refuses a type that no array has
    elif element_layout(entry.dtype).is_packed and not entry.shape:
        raise InvalidValueError(f"shape () has no axis for the words of {entry.dtype.name}")
    return entry


def parse(text: str) -> dict[str, Entry]:
    """Undo `dump`, trusting nothing."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"the {KEY} metadata is not valid JSON: {error}") from None
    version = document.get("version") if isinstance(document, dict) else None
    if check_integer(version, "the format version", 1) > VERSION:
        raise InvalidValueError(
            f"the file has format version {version}, newer than version {VERSION}, which this "
            "release reads; upgrade gpu-dtypes"
        )
    _, tensors = _fields(document, "version", "tensors")
    if not isinstance(tensors, dict):
        raise InvalidValueError(f"the metadata has {quote(tensors)} in place of its tensors")
    entries = {}
    for name, record in tensors.items():
        with located(tensor_label(name)):
            entries[name] = _parse_entry(record)
    return entries
