"""`TensorFile` and `load`. The safetensors library validates a header, and we read the bytes."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from safetensors import SafetensorError, safe_open

from conversions._arrays import as_shape
from conversions._blocks.format import BlockFormat
from conversions._files import npy, schema
from conversions._files.mapped_file import Fetch, FileSpan, MappedFile
from conversions._files.schema import ArrayEntry, Entry, located, tensor_label
from conversions._files.signatures import refuse_foreign
from conversions._files.tensor_parts import LENGTH_BYTES, Part, Tensor, assemble, bytes_in, parts_of
from conversions._layouts.stored import StoredTensor
from dtypes import DataType, InvalidValueError, NumberFormat, lookup
from dtypes._internal import check_instance, quote


def _header_parts(path: Path, opening: bytes) -> tuple[dict[str, Part], dict[str, str]]:
    """A safetensors file's arrays, in the order of their bytes, and its metadata."""
    try:
        with safe_open(path, "numpy") as header:
            metadata = header.metadata() or {}
            slices = [(name, header.get_slice(name)) for name in header.offset_keys()]
            found = [(name, piece.get_dtype(), piece.get_shape()) for name, piece in slices]
    except SafetensorError as error:
        refuse_foreign(opening)
        raise InvalidValueError(
            f"it is truncated, damaged, or not a safetensors or .npy file ({str(error)[:200]!a})"
        ) from None
    parts = {}
    for name, tag, shape in found:
        with located(tensor_label(name)):
            parts[name] = Part(lookup(tag, dialect="safetensors"), as_shape(shape))
    return parts, metadata


def _reconcile(described: dict[str, Entry], stored: dict[str, Part]) -> dict[str, Entry]:
    """Every tensor of a file, once the metadata is seen to agree with the header."""
    unclaimed = dict(stored)
    for name, entry in described.items():
        with located(tensor_label(name)):
            for key, part in parts_of(name, entry):
                if key not in unclaimed:
                    fault = "another part claims" if key in stored else "the file lacks"
                    raise InvalidValueError(
                        f"the metadata needs {tensor_label(key)}, which {fault}"
                    )
                if (found := unclaimed.pop(key)) != part.in_header():
                    raise InvalidValueError(
                        f"the metadata contradicts the data: {entry.dtype.name} of shape "
                        f"{entry.shape} needs {tensor_label(key)} to be {part.in_header()}, "
                        f"but it is {found}"
                    )
    entries = described | {name: ArrayEntry(*part) for name, part in unclaimed.items()}
    return {name: entries[name] for name in sorted(entries)}


def _npy_tensor(path: Path, file: MappedFile, opening: bytes) -> StoredTensor:
    header = npy.parse_header(opening, file.size)
    span = FileSpan(file, header.size, file.size - header.size)

    def read(fetch: Fetch = FileSpan.read) -> Tensor:
        return header.array_of(fetch(span))

    dtype = lookup(header.dtype)
    return StoredTensor(path.stem, path, dtype, header.shape, span.size, read, False, {}, span)


def read_header(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The tensors of a safetensors or .npy file, and the text that was saved with them."""
    with located(str(path), InvalidValueError):
        file = MappedFile(path)
        opening = FileSpan(file, 0, min(file.size, npy.HEADER_LIMIT)).read().tobytes()
        if opening.startswith(npy.MAGIC):
            return {path.stem: _npy_tensor(path, file, opening)}, {}
        parts, metadata = _header_parts(path, opening)
        text = metadata.pop(schema.KEY, None)
        entries = _reconcile({} if text is None else schema.parse(text), parts)
        is_replaced = not file.check()
    if is_replaced:  # the library may have read the header of the new file
        return read_header(path)
    # The library has checked that the arrays follow the header and each other without gaps.
    spans, start = {}, LENGTH_BYTES + int.from_bytes(opening[:LENGTH_BYTES], "little")
    for name, part in parts.items():
        spans[name] = FileSpan(file, start, bytes_in(part))
        start += spans[name].size
    tensors = {}
    for name, entry in entries.items():
        own = [spans[key] for key, _ in parts_of(name, entry)]
        read = partial(assemble, entry, own, parts[name].dtype == entry.dtype)
        nbytes = sum(span.size for span in own)
        is_typed = not isinstance(entry, ArrayEntry) or entry.encoded
        tensors[name] = StoredTensor(
            name, path, entry.dtype, entry.shape, nbytes, read, is_typed, metadata, own[0]
        )
    return tensors, metadata


def as_path(path: Any) -> Path:
    """A caller's path, checked."""
    check_instance(path, str | bytes | os.PathLike, "path must be a string or a Path")
    if "\0" in (text := os.fsdecode(path)):
        raise InvalidValueError(f"the path {quote(text)} holds a null character")
    return Path(text)


def _same(ours: Tensor, theirs: object) -> bool:
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        same_kind = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        return same_kind and ours.tobytes() == theirs.tobytes()
    return type(ours) is type(theirs) and bool(ours == theirs)


class TensorFile(Mapping[str, Tensor]):
    """A safetensors or .npy file, whose tensors are read only when they are asked for.

    Arrays are read-only views of the mapped file wherever it holds them as NumPy does. They outlive
    this object and a `save` over the file, but not a program that rewrites the file in place.

    Attributes:
        path: The file.
        metadata: The text that was saved with the tensors.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path)
        self._absolute = self.path.absolute()
        self._stored, self.metadata = read_header(self.path)

    def __repr__(self) -> str:
        return f"TensorFile({str(self.path)!r})"

    def __reduce__(self) -> tuple[type["TensorFile"], tuple[Path]]:
        """A pickle holds only the path, and opens the file again."""
        return type(self), (self._absolute,)

    def __eq__(self, other: object) -> bool:
        """Whether another mapping has the same names, with the same types, shapes and bits."""
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(_same(self[name], other[name]) for name in self)

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __getitem__(self, name: str) -> Tensor:
        return read_tensor(self, name, FileSpan.view)

    def dtype(self, name: str) -> DataType | NumberFormat | BlockFormat:
        """A tensor's type, or its block format, without reading it."""
        return self._stored[name].dtype

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a tensor's values, without reading it."""
        return self._stored[name].shape


def read_tensor(file: TensorFile, name: str, fetch: Fetch = FileSpan.read) -> Tensor:
    """One tensor, by default as a copy."""
    with located(f"{file.path}: {tensor_label(name)}", InvalidValueError):
        return cast(Tensor, file._stored[name].read(fetch))


def load(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Read every tensor of a safetensors or .npy file into memory. Nothing is unpickled.

    What `save` wrote comes back as it was given. Other files give NumPy and ml_dtypes arrays.
    """
    file = TensorFile(path)
    return {name: read_tensor(file, name) for name in file}
