"""A quantized tensor: packed elements, their scales, and the shape that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from conversions._arrays.chunks import allocate
from conversions._arrays.foreign import safe_to_keep
from conversions._arrays.inputs import as_bits, as_packed, as_shape, at
from conversions._arrays.rows import check_width, packed_shape
from conversions._blocks import native_engine, numpy_engine
from conversions._blocks.floats import INF_BITS, scalar_value
from conversions._blocks.format import BlockFormat, block_parts, check_part_names, scaling_for
from conversions._blocks.numpy_engine import blocks_of
from conversions._blocks.scaling import Scaling
from conversions._blocks.slices import select
from conversions._cast.codec import decode, encode, pack, round_to, unpack
from conversions._cast.options import wants_native
from conversions._cast.plan import Array, container
from conversions._cast.run import checked_out
from conversions._layouts.parts import TensorParts
from dtypes import (
    DataType,
    DTypesError,
    IntFormat,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
    number_format,
    numpy_dtype,
)
from dtypes._internal import check_flag

_VALUE_TYPES = (DataType.BFloat16, DataType.Half, DataType.Float, DataType.Double)


def item_type(dtype: DataType | NumberFormat) -> np.dtype[Any]:
    """What a tensor keeps a part of this type in: float32, int8, or otherwise codes."""
    is_native = dtype in (DataType.Float, DataType.Int8)
    return numpy_dtype(dtype) if is_native else container(number_format(dtype).bits)


def is_own_type(given: np.dtype[Any], lane: DataType | NumberFormat) -> bool:
    """Whether an array of this type holds one value of `lane` in each item."""
    # Other libraries keep UE4M3 scales in E4M3 arrays, whose positive codes are the same.
    same = (lane, DataType.FP8 if lane is DataType.UE4M3 else None)
    try:
        return element_layout(given).lane_dtype in same
    except DTypesError:
        return False


def stack_shape(fmt: BlockFormat, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    """The leading axes of a stack whose matrices may each have a global scale, or else ()."""
    return shape[:-2] if prod(fmt.block_shape(shape, axis)[:-2]) == 1 else ()


def checked_global_scale(fmt: BlockFormat, value: object, stack: tuple[int, ...] = ()) -> Any:
    """A caller's global scale as a float32, or as an array with one for each matrix of a stack."""
    if not fmt.has_global_scale:
        raise InvalidValueError(f"{fmt} has no global scale; leave global_scale out")
    rounded = round_to(value, DataType.Float)
    is_stacked = stack and rounded.squeeze().shape == tuple(n for n in stack if n != 1)
    bits = rounded.reshape(-1).view(np.uint32)
    if not (is_stacked or bits.size == 1):
        shown = f"{bits.size} values"
    elif (unfit := (bits == 0) | (bits >= INF_BITS)).any():
        index = int(unfit.argmax())
        shown = f"{rounded.flat[index]}" + f" {at(index, rounded.shape)}" * (bits.size > 1)
    else:
        return np.float32(rounded.flat[0]) if bits.size == 1 else rounded.reshape(stack)
    each = f", or one for each matrix in an array of shape {stack}" if stack else ""
    raise InvalidValueError(
        f"global_scale is {shown}; it must be one positive, finite float32{each}"
    )


def checked_facts(
    fmt: BlockFormat, shape: tuple[int, ...], axis: int, global_scale: object, divides: object
) -> dict[str, object]:
    """The attributes of a tensor that are not per block, on the host or on a device."""
    if fmt.has_global_scale and global_scale is None:
        raise InvalidValueError(f"{fmt} needs a global_scale; use 1.0 if the data has none")
    divides = check_flag(divides, "global_divides")
    if global_scale is not None or divides:
        global_scale = checked_global_scale(fmt, global_scale, stack_shape(fmt, shape, axis))
    return {
        "format": fmt,
        "shape": shape,
        "axis": int(axis) % max(len(shape), 1),
        "global_scale": global_scale,
        "global_divides": divides,
    }


def stored_scaling(fmt: BlockFormat, global_scale: np.float32 | None, divides: bool) -> Scaling:
    """The arithmetic that reads a stored tensor, or one matrix of a stack."""
    value = 1.0 if global_scale is None else scalar_value(global_scale)
    return scaling_for(fmt, fmt.scheme.reader(divides), value)


def _encoded_exactly(role: str, values: Array, dtype: DataType | NumberFormat) -> Array:
    codes = encode(values, dtype, saturate=True, nan="zero")
    given, kept = round_to(values, DataType.Double), decode(codes, dtype, to=DataType.Double)
    if (lost := (given != kept) & ~(np.isnan(given) & np.isnan(kept))).any():
        index = int(lost.argmax())
        raise InvalidValueError(
            f"{role} has {values.flat[index]} {at(index, values.shape)}, which {dtype.name} cannot "
            f"hold; round it first, with round_to({role}, '{dtype.name}')"
        )
    return codes


def checked_part(
    role: str, given: object, dtype: DataType | NumberFormat, shape: tuple[int, ...]
) -> Array:
    """An array as a tensor keeps it: from its bits, or from values that its type holds exactly."""
    array, item, fmt = as_packed(given, role, None), item_type(dtype), number_format(dtype)
    if role != "data" and (*array.shape, 1) == shape:  # one for each row, as torch keeps them
        array = array[..., None]
    is_integer = array.dtype.kind in "iu"
    are_numbers = role != "data" and isinstance(fmt, IntFormat)  # as zero points are
    is_twin = is_integer and item.kind in "iu" and array.itemsize == item.itemsize
    if array.dtype.isnative and (is_own_type(array.dtype, dtype) or (is_twin and not are_numbers)):
        array = array.view(item)
    # Other integers could be the codes or the values of a float type, and so are refused.
    elif array.shape == shape and (are_numbers or not (is_integer or role == "data")):
        array = _encoded_exactly(role, array, dtype).view(item)
    if array.dtype != item or array.shape != shape:
        raise InvalidValueError(
            f"{role} is {array.dtype} of shape {array.shape}; this format and shape need {item} "
            f"of shape {shape}"
        )
    if fmt.bits < 8 * item.itemsize:
        check_width(f"{role.removesuffix('s')} code", array, fmt.bits, fmt.name)
    return safe_to_keep(np.require(array, requirements=["C", "A"]))


def _checked_data(given: object, fmt: BlockFormat, shape: tuple[int, ...]) -> Array:
    """The elements' bytes, from bytes or from an array of the element's own type."""
    array = as_packed(given, "data", fmt.element)
    if is_own_type(array.dtype, fmt.element) and (array.shape or (1,)) == (shape or (1,)):
        array = pack(array, fmt.element)
    return checked_part("data", array, DataType.UInt8, packed_shape(shape, fmt.element))


@dataclass(frozen=True, init=False, eq=False, repr=False)
class BlockTensor:
    """A tensor in a block format. `quantize` makes one from values, and this class from its parts.

    Attributes:
        format: The block format.
        shape: The shape of the values.
        axis: The axis that blocks run along, counted from 0.
        data: The elements' codes as `pack` gives them: along the last axis, whatever `axis` is.
        scales: One code for each block, in their order; a float32 if the scale type is Float.
        zero_points: Like `scales`, as int8 or uint8 after the element; None in other schemes.
        offsets: Like `scales`, and of their type; None in other schemes.
        global_scale: The float32 scale of the whole tensor, or None if the format has none. A
            stack of matrices may have one for each, in an array with the stack's leading axes.
        global_divides: Whether the global scale divides the blocks' scales instead of multiplying.

    The class also takes codes as signed integers with the same bits, or in their own ml_dtypes or
    torch type; and all parts but `data` as values that their type holds exactly.
    """

    format: BlockFormat
    shape: tuple[int, ...]
    axis: int
    data: Array
    scales: Array
    global_scale: np.float32 | Array | None
    global_divides: bool
    zero_points: Array | None = None
    offsets: Array | None = None

    def __init__(
        self,
        data: object,
        scales: object,
        block_format: BlockFormat | str,
        shape: tuple[int, ...],
        *,
        axis: int = -1,
        global_scale: object = None,
        global_divides: bool = False,
        zero_points: object = None,
        offsets: object = None,
    ) -> None:
        fmt, shape = BlockFormat.get(block_format), as_shape(shape)
        parts = {"scales": scales, "zero_points": zero_points, "offsets": offsets}
        needed = block_parts(fmt, shape, axis)
        check_part_names(fmt, [name for name in parts if parts[name] is not None], needed)
        vars(self).update(
            {name: checked_part(name, parts[name], *needed[name]) for name in needed},
            **checked_facts(fmt, shape, axis, global_scale, global_divides),
            data=_checked_data(data, fmt, shape),
        )

    def __repr__(self) -> str:
        return f"<BlockTensor {self.format} of shape {self.shape}, blocks along axis {self.axis}>"

    def __eq__(self, other: object) -> bool:
        """Whether the format, shape and every stored bit are the same."""
        if not isinstance(other, BlockTensor):
            return NotImplemented
        facts = ("format", "shape", "axis", "global_divides")
        pairs = zip(self._parts(), other._parts(), strict=True)
        return (
            all(getattr(self, fact) == getattr(other, fact) for fact in facts)
            and self.data.data == other.data.data
            and all(a.tobytes() == b.tobytes() for a, b in pairs)
        )

    @property
    def nbytes(self) -> int:
        """The bytes that the elements and all scales take."""
        return self.data.nbytes + sum(part.nbytes for part in self._parts())

    def codes(self) -> Array:
        """One code for each element, in the tensor's shape."""
        count = self.shape[-1] if self.shape else 1
        return unpack(self.data, self.format.element, count=count).reshape(self.shape)

    def _parts(self) -> list[Array]:
        """What the scheme keeps beside the elements."""
        return [getattr(self, part.name) for part in self.format.scheme.parts]

    def __getitem__(self, index: object) -> "BlockTensor":
        """Whole blocks, picked by integers and slices. The result may share their memory."""
        fmt, chosen = self.format, select(index, self.format, self.shape, self.axis)
        if not self.shape:
            return self
        (*lead, columns), bits = chosen.box, number_format(fmt.element).bits
        ends_on_byte = columns.stop * bits % 8 == 0 or columns.stop == self.shape[-1]
        if columns.start * bits % 8 == 0 and ends_on_byte and len(lead) in chosen.kept:
            data = self.data[*lead, columns.start * bits // 8 : -(-columns.stop * bits // 8)]
            data = data.reshape(packed_shape(chosen.shape, fmt.element))
        else:
            codes = unpack(self.data[*lead, :], fmt.element, count=self.shape[-1])
            data = pack(codes[..., columns].reshape(chosen.shape), fmt.element)
        axis, sizes = chosen.kept.index(self.axis), fmt.block_shape(self.shape, self.axis)
        blocks = (slice(0, 0),) if 0 in chosen.shape else blocks_of(chosen.box, sizes)
        parts = {
            name: getattr(self, name)[blocks].reshape(shape)
            for name, (_, shape) in block_parts(fmt, chosen.shape, axis).items()
        }
        scale = self.global_scale
        if isinstance(scale, np.ndarray):
            scale = scale[chosen.box[:-2]]
            if chosen.kept[-2:] != (len(lead) - 1, len(lead)) and scale.size != 1:
                raise InvalidValueError(
                    "each matrix has its own global scale, so an integer cannot drop one of the "
                    "last two axes; use a slice"
                )
        parts |= {"axis": axis, "global_scale": scale, "global_divides": self.global_divides}
        return BlockTensor(data, block_format=fmt, shape=chosen.shape, **parts)

    def dequantize(
        self, *, to: Spec = None, out: Array | None = None, engine: str | None = None
    ) -> Array:
        """The values.

        Args:
            to: float32 (the default), as other libraries compute them; bfloat16 or float16, which
                round those values again; or float64, where the last step is not rounded.
            out, engine: As in `decode`.
        """
        target = element_layout(DataType.Float if to is None else to)
        if target.dtype not in _VALUE_TYPES:
            raise InvalidValueError(
                f"cannot dequantize to {target.name}; use bfloat16, float16, float32 or float64, "
                "then encode that"
            )
        dtype = numpy_dtype(target.dtype)
        if out is None:
            out = allocate(self.shape, dtype)
        else:
            out = checked_out(out, self.shape, dtype, self.data, *map(np.asarray, self._parts()))
        dense = out if out.flags.c_contiguous and out.flags.aligned else allocate(self.shape, dtype)
        self._restore(dense, wants_native(engine))
        if dense is not out:
            out[...] = dense
        return out

    def _restore(self, out: Array, native: bool) -> None:
        fmt = self.format
        if isinstance(self.global_scale, np.ndarray):
            for index in np.ndindex(self.global_scale.shape):
                self[tuple(slice(i, i + 1) for i in index)]._restore(out[index], native)
            return
        scaling = stored_scaling(fmt, self.global_scale, self.global_divides)
        parts = {part.name: getattr(self, part.name) for part in fmt.scheme.parts if part.per_block}
        out, sizes = out.reshape(self.shape or (1,)), fmt.block_shape(self.shape, self.axis)
        grid = native and out.size and native_engine.geometry(out.shape, sizes, scaling)
        if grid and out.dtype != np.float64:
            native_engine.dequantize(self.data, parts, out, grid, scaling)
        else:
            codes, name = [*map(as_bits, parts.values())], "native" if native else "numpy"
            numpy_engine.dequantize(self.data, codes, out, sizes, scaling, name)

    def to_layout(
        self, name: str, *, prefix: str = "", allow_inexact: bool = False
    ) -> dict[str, Array]:
        """The arrays in which another stack stores this tensor.

        Args:
            name: gguf, gpt-oss, modelopt, compressed-tensors or deepseek.
            prefix: Text to put before each array's name.
            allow_inexact: Go on where the layout cannot say exactly the same: pad short rows, round
                an inverted global scale, and write a NaN scale that its readers take for a number.
        """
        from conversions._layouts.translation import to_arrays  # loads every stack's module

        return to_arrays(name, self, prefix, allow_inexact)

    @staticmethod
    def from_layout(
        name: str,
        arrays: Mapping[str, object],
        block_format: BlockFormat | str,
        *,
        prefix: str = "",
        count: int | None = None,
        allow_inexact: bool = False,
    ) -> "BlockTensor":
        """Undo `to_layout`.

        Args:
            name: Any `layout` of a `Checkpoint` but plain.
            prefix: As in `to_layout`.
            arrays: Arrays or tensors by name. Those of other names are left alone.
            block_format: The format that they hold.
            count: How many values to keep along the last axis, to drop the layout's padding.
            allow_inexact: Read a NaN scale as NaN where the layout's own readers do not.
        """
        from conversions._layouts.translation import from_arrays

        fmt = BlockFormat.get(block_format)
        return from_parts(from_arrays(name, arrays, fmt, prefix, count, allow_inexact))


def from_parts(parts: TensorParts) -> BlockTensor:
    keywords = parts._asdict()
    return BlockTensor(block_format=keywords.pop("format"), **keywords)


def unchecked_tensor(**attributes: object) -> BlockTensor:
    """A tensor of parts that are known to fit. The checks are a third of a small `quantize`."""
    tensor = object.__new__(BlockTensor)
    vars(tensor).update(attributes)
    return tensor
