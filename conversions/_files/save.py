"""`save`: describes the tensors, and has the safetensors library write them, atomically."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, TensorSpec, serialize_file

from conversions._arrays.inputs import as_array, as_shape
from conversions._blocks.tensor import BlockTensor
from conversions._cast.plan import Array
from conversions._files import schema
from conversions._files.atomic import replacing
from conversions._files.encoded import EncodedArray
from conversions._files.schema import ArrayEntry, BlockEntry, Entry, located, tensor_label
from conversions._files.tensor_file import as_path
from conversions._files.tensor_parts import Part, Tensor, parts_of, take_apart
from conversions._layouts.torchao import as_block_tensor
from dtypes import DataType, InvalidTypeError, InvalidValueError, lookup, spell
from dtypes._internal import check_instance, quote

_RESERVED_NAME = "__metadata__"
_TYPED = (BlockTensor, EncodedArray)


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


def needs_entry(entry: Entry) -> bool:
    """Whether the safetensors header alone would not say what a tensor is."""
    return entry != ArrayEntry(*parts_of("", entry)[0][1].in_header())


def _spec(part: Part, data: Array) -> TensorSpec:
    dtype, shape = part.in_header()
    if dtype is DataType.FP4:  # the library takes torch's shape, which counts pairs
        shape = (*shape[:-1], shape[-1] // 2)
    return TensorSpec(
        dtype=spell(dtype, "torch"), shape=shape, data_ptr=data.ctypes.data, data_len=data.nbytes
    )


def _write(path: Path, specs: dict[str, TensorSpec], metadata: dict[str, str]) -> None:
    try:
        with replacing(path) as temporary:
            serialize_file(specs, temporary, metadata)
    except SafetensorError as error:
        if found := re.search(r"os error (\d+)", str(error)):  # its only record of errno
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from None
        raise InvalidValueError(f"safetensors cannot write it: {error}") from None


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
        entries, specs = {}, {}
        buffers = []  # the library holds only their addresses
        for name, given in tensors.items():
            _check_text("a tensor's name", name)
            with located(tensor_label(name)):
                if name == _RESERVED_NAME:
                    raise InvalidValueError("safetensors reserves that name; use another")
                given = as_block_tensor(given)
                tensor = given if isinstance(given, _TYPED) else as_array(given, "values")
                entry = describe(name, tensor, tensors.keys())
                parts = parts_of(name, entry)
                for (key, part), data in zip(parts, take_apart(tensor, entry), strict=True):
                    specs[key] = _spec(part, data)
                    buffers.append(data)
            if needs_entry(entry):
                entries[name] = entry
        _write(path, specs, notes | {schema.KEY: schema.dump(entries)})
