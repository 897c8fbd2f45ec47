"""A quantized tensor: packed elements, their scales, and the shape that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conversions._blocks import native_engine, numpy_engine
from conversions._blocks.floats import INF_BITS, scalar_value
from conversions._blocks.format import BlockFormat
from conversions._blocks.layouts import Parts, Translator
from conversions._blocks.scaling import Scaling, method_for
from conversions._blocks.shapes import check_width, checked_shape, packed_shape
from conversions._chunks import allocate
from conversions._codec import round_to, unpack
from conversions._inputs import as_array
from conversions._options import wants_native
from conversions._plans import Array, container
from dtypes import (
    DataType,
    InvalidValueError,
    Spec,
    element_layout,
    number_format,
)
from dtypes._internal import check_flag


def scale_type(fmt: BlockFormat) -> np.dtype[Any]:
    is_float = fmt.scale is DataType.Float
    return np.dtype(np.float32) if is_float else container(number_format(fmt.scale).bits)


def checked_global_scale(fmt: BlockFormat, value: object) -> np.float32:
    """A caller's global scale as a float32."""
    if not fmt.has_global_scale:
        raise InvalidValueError(f"{fmt} has no global scale; leave global_scale out")
    rounded = round_to(value, DataType.Float).reshape(-1)
    if rounded.size != 1 or not 0 < rounded.view(np.uint32)[0] < INF_BITS:
        shown = rounded[0] if rounded.size == 1 else f"{rounded.size} values"
        raise InvalidValueError(f"global_scale is {shown}; it must be one positive, finite float32")
    return np.float32(rounded[0])


def _checked_array(role: str, given: object, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    array = as_array(given, role)
    if array.dtype != dtype or array.shape != shape:
        raise InvalidValueError(
            f"{role} is {array.dtype} of shape {array.shape}; this format and shape need {dtype} "
            f"of shape {shape}"
        )
    return np.require(array, requirements=["C", "A"])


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
    ) -> None:
        fmt = BlockFormat.get(block_format)
        shape = checked_shape(shape)
        scales = _checked_array("scales", scales, scale_type(fmt), fmt.scales_shape(shape, axis))
        scale = number_format(fmt.scale)
        if scale.bits < 8 * scales.itemsize:
            check_width("scale code", scales, scale.bits, scale.name)
        if fmt.has_global_scale and global_scale is None:
            raise InvalidValueError(f"{fmt} needs a global_scale; use 1.0 if the data has none")
        global_divides = check_flag(global_divides, "global_divides")
        if global_scale is not None or global_divides:
            global_scale = checked_global_scale(fmt, global_scale)
        vars(self).update(
            format=fmt,
            shape=shape,
            axis=int(axis) % max(len(shape), 1),
            data=_checked_array("data", data, np.dtype(np.uint8), packed_shape(shape, fmt.element)),
            scales=scales,
            global_scale=global_scale,
            global_divides=global_divides,
        )

    def __repr__(self) -> str:
        return f"<BlockTensor {self.format} of shape {self.shape}, blocks along axis {self.axis}>"

    def __eq__(self, other: object) -> bool:
        """Whether the format, shape and every stored bit are the same."""
        if not isinstance(other, BlockTensor):
            return NotImplemented
        facts = ("format", "shape", "axis", "global_scale", "global_divides")
        return (
            all(getattr(self, fact) == getattr(other, fact) for fact in facts)
            and self.data.data == other.data.data
            and self.scales.tobytes() == other.scales.tobytes()
        )

    @property
    def nbytes(self) -> int:
        """The bytes that the elements and all scales take."""
        return self.data.nbytes + self.scales.nbytes + 4 * self.format.has_global_scale

    def codes(self) -> Array:
        """One code for each element, in the tensor's shape."""
        count = self.shape[-1] if self.shape else 1
        return unpack(self.data, self.format.element, count=count).reshape(self.shape)

    def _scaling(self) -> Scaling:
        """A method that reads the stored scales as their own did."""
        if self.global_scale is None:
            return Scaling(self.format, method_for(self.format))
        recipe = "compressed_tensors" if self.global_divides else "modelopt"
        return Scaling(self.format, recipe, scalar_value(self.global_scale))

    def dequantize(self, *, to: Spec = None, engine: str | None = None) -> Array:
        """The values, as float32 like other libraries, or as float64 with exact last products."""
        target = element_layout(DataType.Float if to is None else to)
        if target.dtype not in (DataType.Float, DataType.Double):
            raise InvalidValueError(
                f"cannot dequantize to {target.name}; use float32 or float64, then encode that"
            )
        native, scaling = wants_native(engine), self._scaling()
        out = allocate(self.shape or (1,), np.dtype(f"f{target.format.bits // 8}"))
        sizes = self.format.block_shape(self.shape, self.axis)
        grid = out.size and native and native_engine.geometry(out.shape, sizes, scaling)
        if grid and out.dtype == np.float32:
            native_engine.dequantize(self.data, self.scales, out, grid, scaling)
        else:
            name = "native" if native else "numpy"
            numpy_engine.dequantize(self.data, self.scales, out, sizes, scaling, name)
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
            Parts(self.data, self.scales, self.shape, self.global_scale, self.global_divides)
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
