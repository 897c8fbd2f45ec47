"""`TensorFile` and `load`: a file's tensors as views of it, or as copies."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from conversions._blocks.format import BlockFormat
from conversions._files.mapped_file import Fetch, FileSpan
from conversions._files.schema import located, tensor_label
from conversions._files.stored_tensors import read_header
from conversions._files.tensor_parts import Tensor
from dtypes import DataType, InvalidValueError, NumberFormat
from dtypes._internal import check_instance, quote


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
