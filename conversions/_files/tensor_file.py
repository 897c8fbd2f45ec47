"""`TensorFile` and `load`: the safetensors library validates a file, and we map its bytes."""

import mmap
import os
import stat
import weakref
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from conversions._arrays.inputs import as_shape
from conversions._blocks.format import BlockFormat
from conversions._cast.plan import Array
from conversions._files import npy, schema
from conversions._files.schema import ArrayEntry, Entry, located, tensor_label
from conversions._files.signatures import OPENING_BYTES, refuse_foreign
from conversions._files.tensor_parts import Part, Tensor, assemble, parts_of, take_apart
from dtypes import DataType, InvalidValueError, NumberFormat, byte_count, lookup
from dtypes._internal import check_instance, quote

_LENGTH_BYTES = 8  # a safetensors file starts with its header's length


class _Stored(NamedTuple):
    """A tensor of the safetensors header, and where its bytes are."""

    part: Part
    start: int
    size: int


def as_path(path: Any) -> Path:
    """A caller's path, checked."""
    check_instance(path, str | bytes | os.PathLike, "path must be a string or a Path")
    if "\0" in (text := os.fsdecode(path)):
        raise InvalidValueError(f"the path {quote(text)} holds a null character")
    return Path(text)


def _read_header(path: Path, opening: bytes) -> tuple[dict[str, _Stored], dict[str, str]]:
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
    # The library has checked that the tensors follow the header and each other without gaps.
    stored, start = {}, _LENGTH_BYTES + int.from_bytes(opening[:_LENGTH_BYTES], "little")
    for name, tag, shape in found:
        with located(tensor_label(name)):
            dtype, shape = lookup(tag, dialect="safetensors"), as_shape(shape)
        size = byte_count(prod(shape), DataType.UInt8 if dtype is DataType.Bool else dtype)
        stored[name] = _Stored(Part(dtype, shape), start, size)
        start += size
    return stored, metadata


def _reconcile(described: dict[str, Entry], stored: dict[str, _Stored]) -> dict[str, Entry]:
    """Every tensor of a file, once the metadata is seen to agree with the header."""
    unclaimed = {name: place.part for name, place in stored.items()}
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
        self.metadata: dict[str, str] = {}
        self._npy: Array | None = None
        with located(str(self.path), InvalidValueError):
            while not self._open():
                pass

    def _open(self) -> bool:
        """Read the header. Gives False if the file was replaced meanwhile."""
        if not stat.S_ISREG(self.path.stat().st_mode):  # opening a pipe would block
            raise InvalidValueError("it is not a regular file")
        with self.path.open("rb") as file:
            opening = file.read(OPENING_BYTES)
            if not (is_npy := opening.startswith(npy.NPY_MAGIC)):
                self._stored, self.metadata = _read_header(self.path, opening)
                if not os.path.samestat(os.fstat(file.fileno()), self.path.stat()):
                    return False
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if is_npy:
            self._npy = npy.read_npy(self._map)
            entry = ArrayEntry(lookup(self._npy.dtype), self._npy.shape)
            self._entries: dict[str, Entry] = {self.path.stem: entry}
            return True
        text = self.metadata.pop(schema.KEY, None)
        self._entries = _reconcile({} if text is None else schema.parse(text), self._stored)
        return True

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
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Tensor:
        return self._read(name, copy=False)

    def dtype(self, name: str) -> DataType | NumberFormat | BlockFormat:
        """A tensor's type, or its block format, without reading it."""
        return self._entries[name].dtype

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of a tensor's values, without reading it."""
        return self._entries[name].shape

    def _bytes(self, key: str, copy: bool) -> Array:
        _, start, size = self._stored[key]
        data = np.frombuffer(self._map, np.uint8, size, start)
        if size and hasattr(mmap, "MADV_DONTNEED"):
            # Pages count as this process's memory until they are handed back.
            skew = start % mmap.PAGESIZE
            weakref.finalize(data, self._map.madvise, mmap.MADV_DONTNEED, start - skew, size + skew)
        return data.copy() if copy else data

    def _read(self, name: str, copy: bool) -> Tensor:
        entry = self._entries[name]
        if self._npy is not None:
            return self._npy.copy() if copy else self._npy
        parts = [self._bytes(key, copy) for key, _ in parts_of(name, entry)]
        with located(f"{self.path}: {tensor_label(name)}", InvalidValueError):
            return assemble(entry, parts, is_tagged=self._stored[name].part.dtype == entry.dtype)


def stored_entry(file: TensorFile, name: str) -> tuple[Entry, int]:
    """How a file describes a tensor, and the bytes that it takes there with its scales."""
    entry = file._entries[name]
    if file._npy is not None:
        return entry, file._npy.nbytes
    return entry, sum(file._stored[key].size for key, _ in parts_of(name, entry))


def stored_bytes(file: TensorFile, name: str) -> Array:
    """The bytes of a tensor's elements, as a safetensors file has them."""
    if file._npy is not None:
        return take_apart(file._npy, file._entries[name])[0]
    return file._bytes(name, copy=False)


def load(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Read every tensor of a safetensors or .npy file into memory. Nothing is unpickled.

    What `save` wrote comes back as it was given. Other files give NumPy and ml_dtypes arrays.
    """
    file = TensorFile(path)
    return {name: file._read(name, copy=True) for name in file}
