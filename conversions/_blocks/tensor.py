"""A quantized tensor: packed elements, their scales, and the shape that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conversions._blocks import native_engine, numpy_engine
from conversions._blocks.floats import INF_BITS, scalar_value
from conversions._blocks.format import BlockFormat, block_parts, check_part_names, scaling_for
from conversions._blocks.layouts import TensorParts, Translator
from conversions._blocks.scaling import Scaling
from conversions._chunks import allocate
from conversions._codec import pack, round_to, unpack
from conversions._foreign import from_foreign, holds_pairs
from conversions._inputs import as_array, as_shape
from conversions._options import wants_native
from conversions._plans import Array, container
from conversions._rows import check_width, packed_shape
from dtypes import (
    DataType,
    DTypesError,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
    number_format,
)
from dtypes._internal import check_flag


def item_type(dtype: DataType | NumberFormat) -> np.dtype[Any]:
    """What a tensor keeps a part of this type in: float32 for Float, and otherwise codes."""
    return np.dtype(np.float32) if dtype is DataType.Float else container(number_format(dtype).bits)


def is_own_type(given: np.dtype[Any], lane: DataType | NumberFormat) -> bool:
    """Whether an array of this type holds one value of `lane` in each item."""
    # Other libraries keep UE4M3 scales in E4M3 arrays, whose positive codes are the same.
    same = (lane, DataType.FP8 if lane is DataType.UE4M3 else None)
    try:
        return element_layout(given).lane_dtype in same
    except DTypesError:
        return False


def checked_global_scale(fmt: BlockFormat, value: object) -> np.float32:
    """A caller's global scale as a float32."""
    if not fmt.has_global_scale:
        raise InvalidValueError(f"{fmt} has no global scale; leave global_scale out")
    rounded = round_to(value, DataType.Float).reshape(-1)
    if rounded.size != 1 or not 0 < rounded.view(np.uint32)[0] < INF_BITS:
        shown = rounded[0] if rounded.size == 1 else f"{rounded.size} values"
        raise InvalidValueError(f"global_scale is {shown}; it must be one positive, finite float32")
    return np.float32(rounded[0])


def checked_facts(
    fmt: BlockFormat, shape: tuple[int, ...], axis: int, global_scale: object, divides: object
) -> dict[str, object]:
    """The attributes of a tensor that are not arrays, on the host or on a device."""
    if fmt.has_global_scale and global_scale is None:
        raise InvalidValueError(f"{fmt} needs a global_scale; use 1.0 if the data has none")
    divides = check_flag(divides, "global_divides")
    if global_scale is not None or divides:
        global_scale = checked_global_scale(fmt, global_scale)
    return {
        "format": fmt,
        "shape": shape,
        "axis": int(axis) % max(len(shape), 1),
        "global_scale": global_scale,
        "global_divides": divides,
    }


def stored_scaling(fmt: BlockFormat, global_scale: np.float32 | None, divides: bool) -> Scaling:
    """The arithmetic that reads a stored tensor."""
    value = 1.0 if global_scale is None else scalar_value(global_scale)
    return scaling_for(fmt, fmt.scheme.reader(divides), value)


def _checked_part(
    role: str, given: object, dtype: DataType | NumberFormat, shape: tuple[int, ...]
) -> Array:
    """An array as a tensor keeps it, from that, from its own type or from signed integers."""
    array, item, fmt = as_array(given, role), item_type(dtype), number_format(dtype)
    is_signed_twin = item.kind == "u" and array.dtype == f"i{item.itemsize}"
    if is_signed_twin or (array.dtype.isnative and is_own_type(array.dtype, dtype)):
        array = array.view(item)
    if array.dtype != item or array.shape != shape:
        raise InvalidValueError(
            f"{role} is {array.dtype} of shape {array.shape}; this format and shape need {item} "
            f"of shape {shape}"
        )
    if fmt.bits < 8 * item.itemsize:
        check_width(f"{role.removesuffix('s')} code", array, fmt.bits, fmt.name)
    return np.require(array, requirements=["C", "A"])


def _checked_data(given: object, fmt: BlockFormat, shape: tuple[int, ...]) -> Array:
    """The elements' bytes, from bytes or from an array of the element's own type."""
    if holds_pairs(given):
        given = from_foreign(given, "data", pairs=True)
    array = as_array(given, "data")
    if is_own_type(array.dtype, fmt.element) and (array.shape or (1,)) == (shape or (1,)):
        array = pack(array, fmt.element)
    return _checked_part("data", array, DataType.UInt8, packed_shape(shape, fmt.element))


@dataclass(frozen=True, init=False, eq=False, repr=False)
class BlockTensor:
    """A tensor in a block format. `quantize` makes one from values, and this class from its parts.

    Attributes:
        format: The block format.
        shape: The shape of the values.
        axis: The axis that blocks run along, counted from 0.
        data: The elements' codes as `pack` gives them: along the last axis, whatever `axis` is.
        scales: One code for each block, in their order; a float32 if the scale type is Float.
        global_scale: The float32 scale of the whole tensor, or None if the format has none.
        global_divides: Whether the global scale divides the blocks' scales instead of multiplying.

    The class also takes `data` and `scales` as signed integers with the same bits, or in their own
    ml_dtypes or torch type. Any further parts of the format's scheme are given by name.
    """

    format: BlockFormat
    shape: tuple[int, ...]
    axis: int
    data: Array
    scales: Array
    global_scale: np.float32 | None
    global_divides: bool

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
        **parts: object,
    ) -> None:
        fmt, shape = BlockFormat.get(block_format), as_shape(shape)
        parts["scales"], needed = scales, block_parts(fmt, shape, axis)
        check_part_names(fmt, parts, needed)
        vars(self).update(
            {name: _checked_part(name, parts[name], *needed[name]) for name in needed},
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

    def dequantize(self, *, to: Spec = None, engine: str | None = None) -> Array:
        """The values, as float32 like other libraries, or as float64 with exact last products."""
        target = element_layout(DataType.Float if to is None else to)
        if target.dtype not in (DataType.Float, DataType.Double):
            raise InvalidValueError(
                f"cannot dequantize to {target.name}; use float32 or float64, then encode that"
            )
        native = wants_native(engine)
        scaling = stored_scaling(self.format, self.global_scale, self.global_divides)
        out = allocate(self.shape or (1,), np.dtype(f"f{target.format.bits // 8}"))
        sizes = self.format.block_shape(self.shape, self.axis)
        grid = out.size and native and native_engine.geometry(out.shape, sizes, scaling)
        if grid and out.dtype == np.float32:
            native_engine.dequantize(self.data, self.scales, out, grid, scaling)
        else:
            name = "native" if native else "numpy"
            parts = [part for part in self._parts() if part.ndim]
            numpy_engine.dequantize(self.data, parts, out, sizes, scaling, name)
        return out.reshape(self.shape)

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
        translator = Translator(name, self.format, prefix, allow_inexact)
        if self.axis < len(self.shape) - 1:
            raise InvalidValueError(
                f"the {name} layout has blocks along the last axis, but this tensor's are along "
                f"axis {self.axis}; move that axis of the values to the end, and quantize them"
            )
        return translator.write(
            TensorParts(self.data, self.scales, self.shape, self.global_scale, self.global_divides)
        )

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
            name, prefix: As in `to_layout`.
            arrays: NumPy arrays or CPU tensors by name. Those of other names are left alone.
            block_format: The format that they hold.
            count: How many values to keep along the last axis, to drop the layout's padding.
            allow_inexact: Read a NaN scale as NaN where the layout's own readers do not.
        """
        fmt = BlockFormat.get(block_format)
        parts = Translator(name, fmt, prefix, allow_inexact).read(arrays, count)
        return BlockTensor(
            *(parts.data, parts.scales, fmt, parts.shape),
            global_scale=parts.global_scale,
            global_divides=parts.global_divides,
        )


def unchecked_tensor(**attributes: object) -> BlockTensor:
    """A tensor of parts that are known to fit. The checks are a third of a small `quantize`."""
    tensor = object.__new__(BlockTensor)
    vars(tensor).update(attributes)
    return tensor
