"""How other stacks store a block tensor: the arrays' names, types and byte order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from conversions._arrays.inputs import as_packed, at
from conversions._arrays.rows import packed_shape
from conversions._blocks.floats import narrow, widen
from conversions._blocks.format import BlockFormat, block_parts
from conversions._cast.codec import pack, round_to
from conversions._cast.plan import Array, container
from dtypes import DataType, InvalidValueError, number_format, numpy_dtype
from dtypes._internal import check_choice, check_flag, check_instance, check_integer, quote


class TensorParts(NamedTuple):
    """What a BlockTensor holds, with blocks along the last axis."""

    data: Array
    scales: Array
    shape: tuple[int, ...]
    global_scale: np.float32 | Array | None
    global_divides: bool
    offsets: Array | None


@dataclass(frozen=True)
class _Layout:
    """One stack's way to store one block format.

    Attributes:
        data, scales, global_scale: The arrays' names. Without `scales`, they are inside `data`.
        row_multiple: What the length of a row must be a multiple of.
        data_type, scale_type: The arrays' types.
        block_axis: Whether each block's bytes have an axis of their own.
        global_shape, global_divides: The global scale's shape and direction.
        reads_nan: Whether the stack reads a NaN scale as NaN, and not as a number.
    """

    data: str
    scales: str | None
    global_scale: str | None = None
    row_multiple: int = 32
    data_type: DataType = DataType.UInt8
    scale_type: DataType = DataType.UInt8
    block_axis: bool = False
    global_shape: tuple[int, ...] = (1,)
    global_divides: bool = False
    reads_nan: bool = False


_DEEPSEEK = _Layout(
    *("weight", "weight_scale_inv"),
    row_multiple=1,
    data_type=DataType.FP8,
    scale_type=DataType.Float,
    reads_nan=True,
)
_GGUF_HALVES = _Layout("weight", None, reads_nan=True)
_LAYOUTS = {
    "gguf": {
        **dict.fromkeys(("q4_0", "q4_1", "q8_0", "iq4_nl"), _GGUF_HALVES),
        "mxfp4": _Layout("weight", None),
        "nvfp4": _Layout("weight", None, "scale", row_multiple=64),
    },
    "gpt-oss": {"mxfp4": _Layout("blocks", "scales", block_axis=True)},
    "modelopt": {
        "nvfp4": _Layout(
            *("weight", "weight_scale", "weight_scale_2"),
            row_multiple=16,
            scale_type=DataType.FP8,
            global_shape=(),
            reads_nan=True,
        ),
    },
    "compressed-tensors": {
        "mxfp4": _Layout("weight_packed", "weight_scale"),
        "nvfp4": _Layout(
            *("weight_packed", "weight_scale", "weight_global_scale"),
            row_multiple=16,
            scale_type=DataType.FP8,
            global_divides=True,
            reads_nan=True,
        ),
    },
    "deepseek": {"fp8_128x128": _DEEPSEEK, "fp8_1x128": _DEEPSEEK},
}


def _resized(rows: Array, length: int) -> Array:
    """A copy whose rows are cut, or padded with zeros, to this length."""
    result = np.zeros((*rows.shape[:-1], length), rows.dtype)
    result[..., : rows.shape[-1]] = rows[..., :length]
    return result


def _by_halves(blocks: Array) -> Array:
    """GGUF's order of 4-bit codes: each block's first half in the low bits of its bytes."""
    low, high = np.hsplit(blocks, 2)
    return np.stack([low & 0x0F | high << 4, low >> 4 | high & 0xF0], axis=-1)


def _in_order(blocks: Array) -> Array:
    """Undo `_by_halves`."""
    even, odd = blocks[:, ::2], blocks[:, 1::2]
    return np.stack([even & 0x0F | odd << 4, even >> 4 | odd & 0xF0], axis=1)


class Translator:
    """Moves tensors of one block format to and from one layout."""

    def __init__(self, name: str, fmt: BlockFormat, prefix: str, allow_inexact: bool) -> None:
        spelling = name.replace("_", "-") if isinstance(name, str) else name
        self.name = check_choice(spelling, "layout", _LAYOUTS)
        check_instance(prefix, str, "prefix must be a string")
        by_format = {BlockFormat.get(known): row for known, row in _LAYOUTS[self.name].items()}
        if fmt not in by_format:
            raise InvalidValueError(
                f"the {self.name} layout holds the built-in {' or '.join(_LAYOUTS[self.name])}, "
                f"not {fmt}; conversions.save keeps every block format"
            )
        self.format, self.layout = fmt, by_format[fmt]
        self.prefix, self.allow_inexact = prefix, check_flag(allow_inexact, "allow_inexact")
        block_size = fmt.block_shape((1,))[0]
        self.block_bytes = packed_shape((block_size,), fmt.element)[0]
        self.record_blocks = self.layout.row_multiple // block_size
        self.has_nibbles = number_format(fmt.element).bits == 4
        self.scale_item = container(number_format(fmt.scale).bits)
        self.part_count = len(block_parts(fmt, (1,), 0))

    def _fuse(self, data: Array, parts: list[Array]) -> Array:
        """GGUF's records: the scales of some blocks, any offsets, and then their elements."""
        blocks = data.reshape(-1, self.block_bytes)
        body = _by_halves(blocks) if self.has_nibbles else blocks
        fields = [part.reshape(-1, self.record_blocks).view(np.uint8) for part in parts]
        records = np.hstack([*fields, body.reshape(-1, self.record_blocks * self.block_bytes)])
        count = parts[0].shape[-1] // self.record_blocks
        return records.reshape(*data.shape[:-1], count * records.shape[1])

    def _split(self, fused: Array) -> list[Array]:
        """Undo `_fuse`, giving the data and then the parts."""
        field = self.record_blocks * self.scale_item.itemsize
        record = self.part_count * field + self.record_blocks * self.block_bytes
        *lead, length = fused.shape
        if length % record:
            raise self._misfit(self.layout.data, fused, f"rows of whole {record}-byte records")
        ends = [field * (place + 1) for place in range(self.part_count)]
        *fields, body = np.hsplit(fused.reshape(-1, record), ends)
        blocks, count = body.reshape(-1, self.block_bytes), length // record * self.record_blocks
        data = _in_order(blocks) if self.has_nibbles else blocks
        parts = [each.copy().view(self.scale_item).reshape(*lead, count) for each in fields]
        return [data.reshape(*lead, count * self.block_bytes), *parts]

    def _inexact(self, problem: str, outcome: str) -> None:
        if not self.allow_inexact:
            raise InvalidValueError(f"{problem}; pass allow_inexact=True to {outcome}")

    def _check_nan(self, scales: Array) -> None:
        nan_code = number_format(self.format.scale).nan_code
        if not self.layout.reads_nan and (is_nan := scales == nan_code).any():
            self._inexact(
                f"scale code {nan_code} {at(int(is_nan.argmax()), scales.shape)} is NaN, but "
                f"readers of the {self.name} layout take it for a number",
                "keep the code as it is",
            )

    def _directed(self, parts: TensorParts) -> Array:
        """The global scale, inverted if the layout's works the other way."""
        scale = np.array(parts.global_scale).reshape(-1)
        if parts.global_divides == self.layout.global_divides:
            return scale
        inverse = narrow(1 / widen(scale))
        if (beyond := scale[np.isinf(inverse)]).size:
            raise InvalidValueError(
                f"the {self.name} layout needs the reciprocal of the global scale {beyond[0]!s}, "
                "which is beyond float32"
            )
        if (lost := scale[widen(scale) * widen(inverse) != 1]).size:  # the product is exact
            verb = "divides" if self.layout.global_divides else "multiplies"
            recipe = self.format.scheme.reader(self.layout.global_divides).name
            self._inexact(
                f"the {self.name} layout {verb} by its global scale, as recipe={recipe!r} does, "
                f"but this tensor does the opposite and the reciprocal of {lost[0]!s} is inexact",
                "round it, which moves values by a few float32 steps",
            )
        return inverse

    def write(self, parts: TensorParts) -> dict[str, Array]:
        """The layout's arrays. None shares memory with the tensor."""
        layout, fmt = self.layout, self.format
        *lead, length = parts.shape or (1,)
        shape = (*lead, length + -length % layout.row_multiple)
        if shape != parts.shape:
            self._inexact(
                f"the {self.name} layout cannot record the shape {parts.shape}: its rows of {fmt} "
                f"hold a multiple of {layout.row_multiple} values",
                f"pad with zeros to {shape}",
            )
        self._check_nan(parts.scales)
        data = _resized(parts.data, packed_shape(shape, fmt.element)[-1])
        scales = _resized(parts.scales, fmt.scales_shape(shape)[-1])
        if layout.block_axis:
            data = data.reshape(*scales.shape, self.block_bytes)
        if layout.scales is None:
            offsets = [] if parts.offsets is None else [parts.offsets]
            arrays = {layout.data: self._fuse(data, [scales, *offsets])}
        else:
            arrays = {
                layout.data: data.view(numpy_dtype(layout.data_type)),
                layout.scales: scales.view(numpy_dtype(layout.scale_type)),
            }
        if layout.global_scale:
            shape = np.asarray(parts.global_scale).shape or layout.global_shape
            arrays[layout.global_scale] = self._directed(parts).reshape(shape)
        return {self.prefix + key: array for key, array in arrays.items()}

    def _fetch(self, arrays: Mapping[str, object], key: str, packed: object = None) -> Array:
        if self.prefix + key not in arrays:
            raise InvalidValueError(
                f"the {self.name} layout of {self.format} needs an array {self.prefix + key!r}, "
                f"but there are only {quote(list(arrays))}; `prefix` goes before each name"
            )
        return as_packed(arrays[self.prefix + key], f"values of {self.prefix + key!r}", packed)

    def _misfit(self, key: str, array: Array, wanted: str) -> InvalidValueError:
        return InvalidValueError(
            f"{self.prefix + key!r} is {array.dtype} of shape {array.shape}; the {self.name} "
            f"layout of {self.format} needs {wanted}"
        )

    def _bytes(self, arrays: Mapping[str, object], key: str, dtype: object) -> Array:
        """An array of bytes, which may also come in the type that they encode."""
        array, typed = self._fetch(arrays, key, dtype), numpy_dtype(dtype)
        if array.dtype not in (np.uint8, typed) or array.ndim == 0:
            raise self._misfit(key, array, f"rows of uint8 or {typed}")
        return array if array.dtype == np.uint8 else pack(array, dtype)

    def _floats(self, arrays: Mapping[str, object], key: str) -> Array:
        array = self._fetch(arrays, key)
        if array.dtype == np.float32:
            return array
        if array.dtype.kind in "fV" and array.dtype.fields is None:
            floats = round_to(array, DataType.Float)
            if np.array_equal(widen(floats.ravel()), array.astype(float).ravel(), equal_nan=True):
                return floats
        raise self._misfit(key, array, "floats that float32 holds exactly")

    def _data_and_scales(self, arrays: Mapping[str, object]) -> Sequence[Array]:
        layout, fmt = self.layout, self.format
        if layout.scales is None:
            return self._split(self._bytes(arrays, layout.data, DataType.UInt8))
        data = self._bytes(arrays, layout.data, fmt.element)
        if layout.block_axis:
            if data.ndim < 2 or data.shape[-1] != self.block_bytes:
                raise self._misfit(layout.data, data, f"shape (..., blocks, {self.block_bytes})")
            data = data.reshape(*data.shape[:-2], data.shape[-2] * self.block_bytes)
        if layout.scale_type is DataType.Float:
            return data, self._floats(arrays, layout.scales)
        typed = fmt.scale if layout.scale_type is DataType.UInt8 else layout.scale_type
        return data, self._bytes(arrays, layout.scales, typed)

    def read(self, arrays: Mapping[str, object], count: int | None) -> TensorParts:
        """Undo `write`, keeping `count` values of each row."""
        layout, fmt = self.layout, self.format
        example = f"{{{layout.data!r}: ...}}"
        check_instance(arrays, Mapping, f"arrays must map names to arrays, such as {example}")
        data, scales, *offsets = self._data_and_scales(arrays)
        *lead, length = data.shape
        length = length * 8 // number_format(fmt.element).bits
        if length % layout.row_multiple:
            raise self._misfit(
                layout.data, data, f"a multiple of {layout.row_multiple} values a row"
            )
        if scales.shape != (grid := fmt.scales_shape((*lead, length))):
            raise self._misfit(layout.scales or layout.data, scales, f"shape {grid} for this data")
        self._check_nan(scales)

        count = length if count is None else count
        least = max(length - layout.row_multiple + 1, 0)
        shape = (*lead, check_integer(count, "count", least, length))
        data = _resized(data, packed_shape(shape, fmt.element)[-1])
        if spare := -shape[-1] * number_format(fmt.element).bits % 8:
            data[..., -1] &= 0xFF >> spare
        global_scale = None
        if layout.global_scale:
            global_scale = self._floats(arrays, layout.global_scale)
            if global_scale.size not in (1, prod(lead[:-1])):
                wanted = "one value" + ", or one for each matrix" * (len(lead) > 1)
                raise self._misfit(layout.global_scale, global_scale, wanted)
        scales = _resized(scales, fmt.scales_shape(shape)[-1])
        offset = offsets[0] if offsets else None
        return TensorParts(data, scales, shape, global_scale, layout.global_divides, offset)
