"""GGUF files, through the gguf package. The file gives each type, so nothing is guessed."""

import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any, cast

import numpy as np

from conversions._arrays.chunks import Box
from conversions._blocks.format import BlockFormat
from conversions._blocks.layouts import Translator
from conversions._blocks.tensor import BlockTensor
from conversions._cast.plan import Array
from conversions._layouts.shared_conventions import global_scale
from conversions._layouts.stack_layout import Decoding, StoredWeight, WeightStorage, Writing
from conversions.checkpoints._shards import StoredTensor, by_name, whole_series
from dtypes import DataType, InvalidValueError, lookup, numpy_dtype

GGUF = "gguf"
_OURS = ("q4_0", "q4_1", "q8_0", "iq4_nl", "mxfp4", "nvfp4")
_DATA, _GLOBAL_SCALE, _INPUT_SCALE = "weight", "scale", "input_scale"


def is_gguf(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() == ".gguf":
        return path.is_file()
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def gguf_package(path: Path) -> Any:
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


def gguf_reader(path: Path) -> Any:
    """The package's view of a file, in which each array of metadata is one part: its bytes.

    The package would make two NumPy arrays for each word of the tokenizer, which takes seconds.
    """
    gguf = gguf_package(path)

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


def _stored(path: Path, tensor: Any) -> StoredTensor:
    data, kind = np.asarray(tensor.data), tensor.tensor_type.name.lower()
    data = data.view(numpy_dtype(DataType.BFloat16)) if kind == "bf16" else data
    facts = {"type": kind} if data.dtype == np.uint8 else {}
    return StoredTensor(
        *(tensor.name, path, lookup(data.dtype), data.shape, data.nbytes, data.view, True, facts),
        raw=partial(data.view, np.uint8),
    )


def _as_ours(weight: StoredWeight, kind: str, shape: tuple[int, ...]) -> BlockTensor:
    arrays = {_DATA: weight.array(_DATA), _GLOBAL_SCALE: np.ones(1, np.float32)}
    tensor = BlockTensor.from_layout(GGUF, arrays, kind, allow_inexact=True)
    if _GLOBAL_SCALE not in weight.parts:
        return tensor
    overall = global_scale(weight, _GLOBAL_SCALE, shape)
    return BlockTensor(tensor.data, tensor.scales, kind, shape, global_scale=overall)


def _by_package(gguf: Any, weight: StoredWeight, kind: Any) -> Array:
    try:
        with np.errstate(all="ignore"):
            values: Array = gguf.dequantize(weight.array(_DATA), kind)
    except NotImplementedError:
        raise InvalidValueError(
            f"it is {kind.name}, which neither we nor this version of the gguf package can decode"
        ) from None
    return values


def _decoding(gguf: Any, weight: StoredWeight) -> Decoding | None:
    if not (name := weight.parts[_DATA].metadata.get("type")):
        return None
    kind = gguf.GGMLQuantizationType[name.upper()]
    shape = gguf.quant_shape_from_byte_shape(weight.shape(_DATA), kind)
    if name in _OURS:
        return Decoding(BlockFormat.get(name), shape, partial(_as_ours, weight, name, shape))
    return Decoding(name, shape, partial(_by_package, gguf, weight, kind))


def open_gguf(
    path: Path, joins: bool
) -> tuple[dict[str, StoredWeight], Callable[[StoredWeight], Decoding | None]]:
    """The tensors of a file and the rest of its series, and what decodes the quantized ones."""
    listed = [_stored(file, t) for file in whole_series([path]) for t in gguf_reader(file).tensors]
    tensors = by_name(listed, {})
    weights = {name: StoredWeight(name, _DATA, {_DATA: tensor}) for name, tensor in tensors.items()}
    if not joins:
        return weights, lambda _: None
    for name, tensor in tensors.items():
        if tensor.metadata.get("type") == "nvfp4" and name.endswith(_DATA):
            keys = {s: name.removesuffix(_DATA) + s for s in (_GLOBAL_SCALE, _INPUT_SCALE)}
            parts = {suffix: tensors[key] for suffix, key in keys.items() if weights.pop(key, None)}
            weights[name] = replace(weights[name], parts={_DATA: tensor, **parts})
    return weights, partial(_decoding, gguf_package(path))


def decoded_rows(stored: list[StoredTensor], rows: Box) -> Array | BlockTensor:
    """Some rows of a quantized tensor, from its stored arrays. Each row stands alone."""
    data, parts = stored[0], {}
    band = data.raw()[rows]
    parts[_DATA] = data._replace(shape=band.shape, read=band.view)
    for part in stored[1:]:
        if part.name == data.name.removesuffix(_DATA) + _GLOBAL_SCALE:
            whole = StoredWeight(data.name, _DATA, {_DATA: data, _GLOBAL_SCALE: part})
            scales = global_scale(whole, _GLOBAL_SCALE, data.shape)
            scales = scales[rows[: scales.ndim]]
            parts[_GLOBAL_SCALE] = part._replace(shape=scales.shape, read=scales.view)
    decoding = _decoding(gguf_package(data.file), StoredWeight(data.name, _DATA, parts))
    assert decoding is not None
    return cast(Array | BlockTensor, decoding.build())


def _arrays(band: BlockTensor, shape: tuple[int, ...]) -> dict[str, Array]:
    """llama.cpp takes a global scale for each expert of a stack."""
    arrays = band.to_layout(GGUF)
    if _GLOBAL_SCALE in arrays:
        arrays[_GLOBAL_SCALE] = arrays[_GLOBAL_SCALE].repeat(prod(shape[:-2]))
    return arrays


def _storage(fmt: BlockFormat) -> WeightStorage | None:
    if fmt.name not in _OURS or fmt != BlockFormat.get(fmt.name):
        return None
    columns = Translator(GGUF, fmt, "", False).layout.row_multiple
    return WeightStorage({"type": fmt.name}, _arrays, (1, columns))


GGUF_WRITING = Writing(f"{', '.join(_OURS)} and floats", _storage)
