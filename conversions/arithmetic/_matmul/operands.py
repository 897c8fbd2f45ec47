"""The arrays and tensors that users pass, as matrices whose rows run along K."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conversions._arrays.inputs import as_array
from conversions._blocks.format import block_parts
from conversions._blocks.schemes.power_of_two import POWER_OF_TWO
from conversions._blocks.schemes.two_level import TWO_LEVEL
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import decode, round_to
from conversions._cast.plan import Array
from conversions._files.encoded import EncodedArray
from conversions._layouts.torchao import as_block_tensor
from conversions.arithmetic._matmul.problem import FLOAT, BlockScales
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
from dtypes._internal import check_flag

Stored = Array | EncodedArray | BlockTensor

# Their block scales are operands of an instruction. A kernel applies all others itself, as Floats.
_INSTRUCTION_SCHEMES = (POWER_OF_TWO, TWO_LEVEL)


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


def global_scale(tensor: BlockTensor) -> Array | None:
    """What multiplies each matrix. A scale of 1 is none, so that the chain can start from c."""
    if tensor.global_scale is None or np.all(tensor.global_scale == 1):
        return None
    scale = round_to(tensor.global_scale, DataType.Double)[..., None, None]
    return 1 / scale if tensor.global_divides else scale


@dataclass(frozen=True)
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

    def __str__(self) -> str:
        return (self.stored.format if isinstance(self.stored, BlockTensor) else self.dtype).name

    def oriented(self, array: Array) -> Array:
        """An array with the axes of the stored one, turned so that K is the last."""
        return np.atleast_2d(array).swapaxes(self.axis, -1)

    @property
    def shape(self) -> tuple[int, ...]:
        """(*batch, rows, K)."""
        return self.oriented(np.broadcast_to(0, self.stored.shape)).shape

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
        values = _values(self.stored)
        if element_layout(values.dtype).dtype is to and values.dtype.isnative:
            return self.oriented(values)
        return self.oriented(round_to(values, to))

    @property
    def has_row_blocks(self) -> bool:
        """Whether it has blocks of a fixed length, each within one row."""
        tensor = self.stored
        return isinstance(tensor, BlockTensor) and isinstance(tensor.format.block_size, int)

    def _scales(self, tensor: BlockTensor) -> tuple[Array, int]:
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
    def scales(self) -> tuple[BlockScales | None, Array | None]:
        """The scales that change along K; and those that don't, for each matrix or each row."""
        tensor = self.stored
        if not isinstance(tensor, BlockTensor):
            return None, None
        format = tensor.format
        # Unsigned elements are indices into a codebook, or count from the middle of their range.
        is_signed = number_format(format.element).signed
        if not is_signed or len(block_parts(format, tensor.shape, tensor.axis)) > 1:
            raise InvalidValueError(
                f"{self.name} is {format}, whose values are not an element times a scale, so no "
                "instruction takes it; dequantize it first, or leave target out"
            )
        values, block = self._scales(tensor)
        if format.scheme in _INSTRUCTION_SCHEMES:
            return BlockScales(values, block, number_format(format.scale)), global_scale(tensor)
        if isinstance(format.block_size, str):
            return None, values if values.size else None
        return BlockScales(values, block, FLOAT), None


class Outline(Operand):
    """An operand whose elements a device will read for itself. In a plan, they are all zero."""

    @staticmethod
    def of(name: str, given: object, axis: int) -> "Outline":
        """An outline with the type, the shape and the scales of an array or tensor."""
        return Outline(name, *read_stored(name, given), axis)

    def elements(self, to: DataType) -> Array:
        return np.zeros(1, numpy_dtype(to))


def read_operands(a: object, b: object, transpose_b: object) -> tuple[Operand, Operand]:
    """Both operands, whose shapes are known to fit."""
    if isinstance(a, Operand) and isinstance(b, Operand):
        return a, b
    transpose_b = check_flag(transpose_b, "transpose_b")
    (a_stored, a_type), (b_stored, b_type) = read_stored("a", a), read_stored("b", b)
    shapes = f"a has shape {a_stored.shape} and b has shape {b_stored.shape}"
    if not (a_stored.shape and b_stored.shape):
        raise InvalidValueError(f"{shapes}; both need at least one axis")
    left = Operand("a", a_stored, a_type, -1)
    right = Operand("b", b_stored, b_type, -1 if transpose_b or len(b_stored.shape) == 1 else -2)
    if left.shape[-1] != right.shape[-1]:
        wanted = "(..., N, K), since transpose_b=True" if transpose_b else "(..., K, N)"
        fits_turned = left.shape[-1] == right.shape[-2]
        raise InvalidValueError(
            f"{shapes}, so K is both {left.shape[-1]} and {right.shape[-1]}; a must be "
            f"(..., M, K) and b {wanted}"
            + (f"; try transpose_b={not transpose_b}" if fits_turned else "")
        )
    try:
        np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        raise InvalidValueError(f"{shapes}, whose leading axes do not broadcast") from None
    return left, right
