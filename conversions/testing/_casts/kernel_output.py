"""What a kernel wrote, and how to read it as one code for each value."""

from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from conversions import BlockFormat, BlockTensor, round_to, unswizzle
from conversions._arrays import Array, Shape, as_bits, as_packed, at, container
from conversions._blocks.format import block_parts
from conversions._blocks.tensor import is_own_type
from conversions.testing._casts.cast_model import CastModel, Transposed
from conversions.testing._casts.code_reader import CodeLayout, CodeReader, as_indices, chunks
from conversions.testing._casts.unwritten_tails import Tail, find_tail
from dtypes import (
    DataType,
    ElementLayout,
    InvalidTypeError,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
    number_format,
)

_PADDED_ROWS = 256  # AMD's host code pads swizzled scales further than its kernels do


class OutputBytes(NamedTuple):
    """An array that the user gave, as flat little-endian bytes."""

    role: str
    raw: Array
    shape: Shape
    item: int  # bytes in one item
    holds_lanes: bool  # whether its type says that each item is one value


class RowStorage(NamedTuple):
    width: int  # bits from one code to the next
    row: int  # bytes in a row


def _narrowed(array: Array, item: np.dtype[np.generic], role: str) -> Array:
    if (outside := (array < 0) | (array >= 256**item.itemsize)).any():
        index = int(np.argmax(outside))
        raise InvalidValueError(
            f"{array.flat[index]} {at(index, array.shape)} of the {role} is not a code; codes are "
            f"unsigned integers of {8 * item.itemsize} bits"
        )
    return array.astype(item)


def _holds_lanes(array: Array, layout: ElementLayout, role: str) -> bool:
    """Whether the array has the lanes' own type, rather than plain integers."""
    if array.dtype.kind in "iu":
        return False
    if is_own_type(array.dtype, layout.lane_dtype):
        return True
    raise InvalidTypeError(
        f"cannot read {role} of type {array.dtype} as codes of {layout.name}; view bits as "
        "unsigned integers, or encode values first"
    )


def output_array(given: object, role: str, packed: Spec = None) -> Array:
    """An array from any container. Bytes stay packed, as do values of the type `packed`."""
    if isinstance(given, bytes | bytearray | memoryview):
        return np.frombuffer(bytes(given), np.uint8)
    return as_packed(given, role, packed)


def _output_bytes(given: object, role: str, layout: ElementLayout, items: int) -> OutputBytes:
    """Codes, words or bytes in any container. `items` is how many `encode` or `pack` would give."""
    array = output_array(given, role, layout.dtype)
    is_list = isinstance(given, list | tuple | int)
    if is_list and (array.size == 0 or all(type(x) is int for x in array.astype(object).flat)):
        holds_lanes = False
    else:
        holds_lanes = _holds_lanes(array, layout, role)
    item = np.dtype(np.uint32) if layout.is_packed else container(layout.format.bits)
    too_wide = array.itemsize > item.itemsize and (array.size == items or array.itemsize > 4)
    if not holds_lanes and (is_list or too_wide):
        array = _narrowed(array, item, role)
    shape = array.shape
    if array.dtype.kind == "c":
        array = np.ascontiguousarray(array).view(array.real.dtype)
    little = as_bits(array).astype(f"<u{array.itemsize}", order="C", copy=False)
    return OutputBytes(role, little.reshape(-1).view(np.uint8), shape, array.itemsize, holds_lanes)


def _unwritten_tail(
    raw: Array, rows: int, width: int, kernel: CastModel, role: str
) -> tuple[Tail | None, str]:
    """A buffer's unwritten tail, and a sentence on it."""
    rows = rows if kernel.tail_in_each_row else 1
    if not (kernel.has_tail and raw.size and raw.size % rows == 0):
        return None, ""
    is_part = role not in ("data", "output")
    tail = find_tail(raw.reshape(rows, -1), width, kernel.order, usual_only=is_part)
    if tail is None:
        return None, ""
    whole = f"each row of the {role}" if rows > 1 else f"the {role}"
    filler, length = f"0x{tail.filler[::-1].hex()}", raw.size // rows
    part = "All" if tail.size == length else f"From byte {length - tail.size} on, the rest"
    return tail, f"{part} of {whole} ({length} bytes) holds {filler}."


def _padding_remark(raw: Array, stream: CodeLayout, tail: Tail | None) -> str:
    """A sentence on the first row whose padding is not zero."""
    whole, spare = divmod(stream.length * stream.width, 8)
    mask = np.full(stream.row - whole, 0xFF, np.uint8)
    mask[:1] = 0xFF << spare & 0xFF if stream.order == "low_first" else 0xFF >> spare
    for run in chunks(raw.size // stream.row if mask.size else 0):
        place = as_indices(run)[:, None], np.arange(whole, stream.row)
        padding = stream.bytes_at(raw.take, *place) & mask
        padding &= stream.bytes_at(tail.written, *place) if tail else 0xFF
        if padding.any():
            row = int(np.argmax(padding.any(axis=1)))
            where = f"row {run.start + row}" if raw.size > stream.row else "the output"
            held = padding[row, ::-1].tobytes().hex()
            return f"The padding after the last value of {where} holds 0x{held}."
    return ""


class KernelOutput:
    """The user's `observed`: data, and for a block format its other parts too."""

    def __init__(
        self,
        observed: object,
        layout: ElementLayout,
        block: BlockFormat | None,
        shape: Shape,
        packed: bool | None,
    ) -> None:
        self.layout, self.is_block, self.packed = layout, block is not None, packed
        self.parts: dict[str, OutputBytes] = {}  # those with an item for each block
        self.global_scale: float | None = None
        self.global_divides: bool | None = None
        if block:
            observed = self._take_scales(observed, block, shape)
        elif isinstance(observed, BlockTensor):
            raise InvalidTypeError(
                f"the output is a BlockTensor, but {layout.name} is not a block format; "
                f"name {observed.format} instead"
            )
        items = (
            prod(shape[:-1]) * (self._word_row(shape[-1]) // 4) if layout.is_packed else prod(shape)
        )
        self.data = _output_bytes(observed, "data" if block else "output", layout, items)

    def _take_scales(self, observed: object, block: BlockFormat, shape: Shape) -> object:
        names = ["data", *(part.name for part in block.scheme.parts)]
        needed = block_parts(block, shape, -1)
        if isinstance(observed, BlockTensor):
            self.global_divides = observed.global_divides
            observed = [getattr(observed, name) for name in names]
        given = list(observed) if isinstance(observed, tuple | list) else []
        data, *parts = given[: 1 + len(needed)] or [None]
        global_scale, *surplus = given[1 + len(needed) :] or [None]
        if surplus or len(parts) < len(needed) or any(part is None for part in parts):
            raise InvalidTypeError(
                f"the output for {block} must be a BlockTensor of it or ({', '.join(names)}), not "
                + (f"{len(given)} such parts" if given else type(observed).__name__)
            )
        for part, (name, (dtype, grid)) in zip(parts, needed.items(), strict=True):
            self.parts[name] = _output_bytes(part, name, element_layout(dtype), prod(grid))
        if global_scale is not None:
            found = round_to(round_to(global_scale, DataType.Float), DataType.Double).reshape(-1)
            if found.size != 1 or not block.has_global_scale:
                kind = "one global scale" if block.has_global_scale else "no global scale"
                raise InvalidValueError(f"{block} has {kind}, but the output has {found.size}")
            self.global_scale = float(found[0])
        return data

    def _word_row(self, count: int) -> int:
        """Bytes in a row of whole packed elements, or whole words."""
        unit = max(self.layout.lanes * self.layout.lane_bits if self.layout.is_packed else 0, 32)
        return -(-count * self.layout.lane_bits // unit) * unit // 8

    def storages(self, shape: Shape) -> list[RowStorage]:
        """The ways to store codes of this shape that fit the data's size, likeliest first."""
        data, layout, count = self.data, self.layout, shape[-1]
        size = container(layout.format.bits).itemsize
        plain = [(8 * size, count * size)] if data.item in (1, size) else []
        streams = [(layout.lane_bits, -(-count * layout.lane_bits // 8))]
        if layout.is_packed or data.item > size:
            streams.insert(0, (layout.lane_bits, self._word_row(count)))
        if data.holds_lanes or self.packed is not None:
            storages = streams if self.packed and not data.holds_lanes else plain
        else:
            storages = streams + plain if layout.is_packed or self.is_block else plain + streams
        fitting = [
            RowStorage(*form) for form in storages if form[1] * prod(shape[:-1]) == data.raw.size
        ]
        if not fitting:
            sizes = dict.fromkeys(str(row * prod(shape[:-1])) for _, row in storages or streams)
            raise InvalidValueError(
                f"the {data.role} has shape {data.shape} and {data.raw.size} bytes, but values of "
                f"shape {shape} take {' or '.join(sizes)} bytes as {layout.name}"
            )
        # Packing saves nothing in very short rows, but shows if a byte is too wide for a code.
        if len(fitting) > 1 and size == 1 and int(data.raw.max(initial=0)) >> layout.format.bits:
            return [min(fitting)]
        return fitting

    def read_codes(self, kernel: CastModel, shape: Shape) -> CodeReader:
        """The data as this kernel would have laid out codes of this shape."""
        data, (width, row), rows = self.data, self.storages(shape)[0], prod(shape[:-1])
        if len(data.shape) > 1 and data.shape[:-1] != shape[:-1] and not kernel.transpose:
            raise InvalidValueError(
                f"the {data.role} has shape {data.shape}, but the values have shape {shape}; all "
                "axes but the last must agree, unless it is flat"
            )
        if kernel.transpose is Transposed.PACKED_ITEMS and row % data.item:
            raise InvalidValueError(f"a row of {row} bytes is not made of whole items")
        if kernel.halved and shape[-1] % kernel.halved:
            raise InvalidValueError(f"a row is not made of groups of {kernel.halved} values")
        by_columns = (shape[-2], data.item) if kernel.transpose is Transposed.PACKED_ITEMS else None
        raw, (unit, group) = data.raw, kernel.reverses or (1, 1)
        if raw.size % group:
            raise InvalidValueError(f"the output is not made of {group}-byte groups")
        moves = kernel.halved, by_columns, group - unit, kernel.swaps_nibbles
        stream = CodeLayout(width, row, shape[-1], kernel.order, *moves)
        tail, remark = _unwritten_tail(raw, rows, width, kernel, data.role)
        written = partial(stream.gather, tail.written) if tail else None
        return CodeReader(
            partial(stream.read, raw), written, remark, _padding_remark(raw, stream, tail)
        )

    def read_parts(
        self, kernel: CastModel, shape: Shape
    ) -> dict[str, tuple[NumberFormat, CodeReader]]:
        """The scales and like parts of a tensor of this shape, flat and in the blocks' order."""
        needed = block_parts(kernel.block, shape, kernel.axis) if kernel.block else {}
        formats = {name: number_format(dtype) for name, (dtype, _) in needed.items()}
        return {
            name: (formats[name], self._read_part(self.parts[name], formats[name], grid, kernel))
            for name, (_, grid) in needed.items()
        }

    @staticmethod
    def _read_part(
        given: OutputBytes, fmt: NumberFormat, grid: Shape, kernel: CastModel
    ) -> CodeReader:
        item = container(fmt.bits).newbyteorder("<")

        def in_order(raw: Array) -> Array:
            rows = prod(grid[:-1])
            if kernel.scale_layout not in (None, "transposed") and item.itemsize == 1:
                tall = (rows + -rows % _PADDED_ROWS, grid[-1])
                if raw.size == tall[0] * (tall[1] + -tall[1] % 8) and kernel.scale_layout == "amd":
                    return unswizzle(raw, "amd", tall)[:rows].reshape(-1)
                return unswizzle(raw, kernel.scale_layout, grid).reshape(-1)
            per_word = given.item // item.itemsize  # DeepGEMM packs four scales to an int32
            words = (*grid[:-1], -(-grid[-1] // max(per_word, 1)))
            if per_word > 1 and given.shape == words and not kernel.scale_layout:
                return raw.view(item).reshape(rows, words[-1] * per_word)[:, : grid[-1]].ravel()
            # It packs Float scales that are powers of two so too, as their exponent fields.
            words = (*grid[:-1], -(-grid[-1] // 4))
            if (
                given.item == item.itemsize == 4
                and given.shape == words != grid
                and not given.holds_lanes
            ):
                return np.asarray(raw.reshape(rows, -1)[:, : grid[-1]].ravel().astype(item) << 23)
            any_shape = len(given.shape) <= 1 or kernel.scale_layout or kernel.transpose
            if raw.size != prod(grid) * item.itemsize or not (any_shape or given.shape == grid):
                raise InvalidValueError(
                    f"the {given.role} have shape {given.shape} and {raw.size} bytes, but "
                    f"{kernel.block} gives shape {grid} and {prod(grid) * item.itemsize} bytes"
                )
            codes = raw.view(item)
            if kernel.scale_layout == "transposed":
                codes = codes.reshape(-1, grid[-1], grid[-2]).swapaxes(1, 2)
            return codes.reshape(-1)

        codes = in_order(given.raw)
        tail, remark = _unwritten_tail(
            given.raw, prod(grid[:-1]), 8 * item.itemsize, kernel, given.role
        )
        if not tail:
            return CodeReader(codes.__getitem__)
        masks = np.concatenate([tail.written(as_indices(run)) for run in chunks(given.raw.size)])
        return CodeReader(codes.__getitem__, in_order(masks).__getitem__, remark)
