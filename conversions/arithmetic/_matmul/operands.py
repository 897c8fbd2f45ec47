"""The arrays and tensors that users pass, as matrices whose rows run along K."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conversions import BlockFormat, BlockTensor, EncodedArray, decode, encode, round_to
from conversions._arrays import Array, Shape, as_array
from conversions._blocks.format import block_parts
from conversions._blocks.schemes.power_of_two import POWER_OF_TWO
from conversions._blocks.schemes.two_level import TWO_LEVEL
from conversions._layouts.torchao import as_block_tensor
from conversions.arithmetic._matmul.summation import FLOAT, ScaleBlocks
from dtypes import (
    DataType,
    DTypesError,
    IntFormat,
    InvalidTypeError,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
    lookup,
    number_format,
    numpy_dtype,
)
from dtypes._internal import memoize

Stored = Array | EncodedArray | BlockTensor

# Their block scales are operands of an instruction. A kernel applies all others itself, as Floats.
_INSTRUCTION_SCHEMES = (POWER_OF_TWO, TWO_LEVEL)


@memoize
def _real_type(name: str, dtype: Spec) -> DataType | NumberFormat:
    try:
        layout = element_layout(dtype)
    except DTypesError:
        layout = None
    if layout is None or layout.is_complex:
        raise InvalidTypeError(
            f"{name} holds {dtype}; pass real numbers of one type, in an array, a tensor, an "
            "EncodedArray or a BlockTensor"
        )
    try:
        return lookup(layout.lane_dtype)  # a custom format may have a built-in one's codes
    except InvalidValueError:
        return layout.lane_dtype


def read_stored(name: str, given: object) -> tuple[Stored, DataType | NumberFormat]:
    """An argument, and the type of its elements."""
    if isinstance(given := as_block_tensor(given), BlockTensor):
        return given, _real_type(name, given.format.element)
    stored = given if isinstance(given, EncodedArray) else as_array(given, f"values of {name}")
    return stored, _real_type(name, stored.dtype)


def _values(stored: Stored) -> Array:
    if isinstance(stored, BlockTensor):
        return stored.dequantize(to=DataType.Double)
    return stored.decode() if isinstance(stored, EncodedArray) else stored


def real_values(name: str, given: object) -> Array:
    """The exact values of any argument, in an array of a real type."""
    return _values(read_stored(name, given)[0])


def as_type(values: Array, dtype: DataType) -> Array:
    """Values rounded to a type that NumPy has; the same array, if it is of that type."""
    wanted = numpy_dtype(dtype)
    return values if values.dtype == wanted else encode(values, dtype).view(wanted)


def global_scale(tensor: BlockTensor) -> Array | None:
    """What multiplies each matrix. A scale of 1 is none, so that the chain can start from c."""
    if tensor.global_scale is None or np.all(tensor.global_scale == 1):
        return None
    scale = round_to(tensor.global_scale, DataType.Double)[..., None, None]
    return 1 / scale if tensor.global_divides else scale


class OperandType(NamedTuple):
    """What a plan needs to know of a or b.

    Attributes:
        name: "a" or "b".
        dtype: The type of its elements.
        block_format: That of a BlockTensor.
        blocks: Its scales that change along K.
        outer_scale_shape: The shape of its scales for whole rows or matrices.
    """

    name: str
    dtype: DataType | NumberFormat
    block_format: BlockFormat | None = None
    blocks: ScaleBlocks | None = None
    outer_scale_shape: Shape | None = None

    def __str__(self) -> str:
        return (self.block_format or self.dtype).name

    @property
    def is_integer(self) -> bool:
        """Whether it has only whole values."""
        return self.block_format is None and isinstance(number_format(self.dtype), IntFormat)

    @property
    def has_row_blocks(self) -> bool:
        """Whether it has blocks of a fixed length, each within one row."""
        return self.block_format is not None and isinstance(self.block_format.block_size, int)

    @property
    def has_unit_scales(self) -> bool:
        """Whether it has block scales that an instruction must take."""
        return self.blocks is not None and self.blocks.go_into_unit


class OperandScales(NamedTuple):
    """An operand's own scales, which broadcast to (*batch, rows, blocks) and (*batch, rows, 1)."""

    blocks: ScaleBlocks | None = None
    along_k: Array | None = None
    outer: Array | None = None


@dataclass
class Operand:
    """a or b, as it was given.

    Attributes:
        name: "a" or "b".
        stored: The array or tensor.
        dtype: The type of its elements.
        axis: Which of its axes is K: -1 or -2.
    """

    name: str
    stored: Stored
    dtype: DataType | NumberFormat
    axis: int

    @staticmethod
    def read(name: str, given: object, axis: int = -1) -> "Operand":
        """Any array or tensor that `matmul` takes."""
        return Operand(name, *read_stored(name, given), axis)

    @staticmethod
    def stand_in(name: str, dtype: Spec, shape: Shape, axis: int) -> "Operand":
        """Zeros that take no memory, in place of elements that a device reads for itself."""
        return Operand(name, np.broadcast_to(0, shape), _real_type(name, dtype), axis)

    @property
    def type(self) -> OperandType:
        """What a plan needs of it. A block format that no instruction takes is refused."""
        if not isinstance(self.stored, BlockTensor):
            return OperandType(self.name, self.dtype)
        blocks, _, outer = self.scales
        outer_shape = None if outer is None else outer.shape
        return OperandType(self.name, self.dtype, self.stored.format, blocks, outer_shape)

    def oriented(self, array: Array) -> Array:
        """An array with the axes of the stored one, turned so that K is the last."""
        array = array if array.ndim > 1 else np.atleast_2d(array)
        return array if self.axis == -1 else array.mT

    @property
    def is_integer(self) -> bool:
        """Whether its type has only whole values."""
        is_scaled = isinstance(self.stored, BlockTensor)
        return isinstance(number_format(self.dtype), IntFormat) and not is_scaled

    def values(self) -> Array:
        """The exact values, scales included."""
        return self.oriented(_values(self.stored))

    def elements(self, to: DataType) -> Array:
        """The values without any scales, as Float or Double."""
        if isinstance(self.stored, BlockTensor):
            return self.oriented(decode(self.stored.codes(), self.dtype, to=to))
        return self.oriented(as_type(_values(self.stored), to))

    def _row_scales(self, tensor: BlockTensor) -> tuple[Array, int]:
        """The scales of each row, and how many elements of K share one."""
        format = tensor.format
        sizes = format.block_shape(tensor.shape, tensor.axis)
        k_axis = len(tensor.shape) + self.axis
        if tensor.axis != k_axis and sizes[k_axis] == 1 and format.block_size != "tensor":
            raise InvalidValueError(
                f"the blocks of {self.name} run along axis {tensor.axis}, but a GPU needs them "
                f"along K, which is axis {k_axis}; quantize it with axis={k_axis}"
                + (", or pass it as (N, K) with transpose_b=True" if self.axis == -2 else "")
            )
        scales = tensor.scales
        if format.scale is not DataType.Float:
            scales = decode(scales, format.scale, to=DataType.Float)
        for axis, size in enumerate(sizes):
            if axis != k_axis and size > 1 and format.block_size != "tensor":
                scales = scales.take(np.arange(tensor.shape[axis]) // size, axis)
        return self.oriented(scales), sizes[k_axis]

    @cached_property
    def scales(self) -> OperandScales:
        """The scales that change along K; and those that don't, for each matrix or each row."""
        tensor = self.stored
        if not isinstance(tensor, BlockTensor):
            return OperandScales()
        format = tensor.format
        # Unsigned elements are indices into a codebook, or count from the middle of their range.
        is_signed = number_format(format.element).signed
        if not is_signed or len(block_parts(format, tensor.shape, tensor.axis)) > 1:
            raise InvalidValueError(
                f"{self.name} is {format}, whose values are not an element times a scale, so no "
                "instruction takes it; dequantize it first, or leave target out"
            )
        values, size = self._row_scales(tensor)
        if format.scheme in _INSTRUCTION_SCHEMES:
            blocks = ScaleBlocks(size, number_format(format.scale))
            return OperandScales(blocks, values, global_scale(tensor))
        if isinstance(format.block_size, str):
            return OperandScales(outer=values if values.size else None)
        return OperandScales(ScaleBlocks(size, FLOAT), values)
