"""The arrays of one call of `matmul`: those that come in, and the one that goes out."""

from dataclasses import dataclass

import numpy as np

from conversions._arrays.chunks import boxes
from conversions._cast.codec import decode, encode
from conversions._cast.plan import Array
from conversions.arithmetic._matmul.operands import Operand, read_operands, real_values
from dtypes import (
    DataType,
    FloatFormat,
    InvalidValueError,
    NumberFormat,
    Spec,
    Target,
    element_layout,
    lookup,
    number_format,
    numpy_dtype,
)


def result_type(
    dtype: Spec, default: Spec, target: Target | None = None
) -> DataType | NumberFormat:
    """The type that `dtype` names. On a target, a bare `fp8` is that target's."""
    layout = element_layout(default if dtype is None else dtype)
    if layout.is_packed or layout.is_bool:
        raise InvalidValueError(
            f"a product cannot be of type {layout.name}; use a type that holds one real number"
        )
    is_named = isinstance(dtype, str) and isinstance(layout.dtype, DataType)
    return lookup(dtype, target=target) if is_named else layout.dtype


def nan_code(dtype: DataType | NumberFormat, nan: str) -> int:
    """The code of a result's NaN, which is "usual", "negative" or all "ones"; or 0 for none."""
    format = number_format(dtype)
    if nan == "ones" and isinstance(format, FloatFormat) and format.specials == "ieee":
        return (1 << format.exponent_bits + format.mantissa_bits) - 1
    return int(encode(-np.nan if nan == "negative" else np.nan, dtype, nan="zero"))


def _fits(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    sides = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(side in (1, extent) for side, extent in sides)


def _scale(name: str, given: object, shape: tuple[int, ...]) -> Array | None:
    if given is None:
        return None
    values = real_values(name, given)
    if values.size == 1:
        return values.reshape(())
    if not _fits(values.shape, shape):
        raise InvalidValueError(
            f"{name} has shape {values.shape}; it must be a scalar or of shape {shape[-2:]}. "
            "Scales that change along K come in a BlockTensor"
        )
    return np.atleast_2d(values)


@dataclass(frozen=True)
class Request:
    """The checked arrays of a product.

    Attributes:
        a, b: The operands.
        c, scale_a, scale_b: Exact values that broadcast to `shape`, or None. A scale for a whole
            tensor has no axes.
        shape: (*batch, M, N), where a vector counts as a matrix of one row.
        result_shape: That without the vectors' axes.
    """

    a: Operand
    b: Operand
    c: Array | None
    scale_a: Array | None
    scale_b: Array | None
    shape: tuple[int, ...]
    result_shape: tuple[int, ...]

    @staticmethod
    def read(
        a: object, b: object, c: object, transpose_b: object, scale_a: object, scale_b: object
    ) -> "Request":
        """Check a caller's arrays against each other."""
        left, right = read_operands(a, b, transpose_b)
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        m, n = left.shape[-2], right.shape[-2]
        result_shape = (*batch, *(x.shape[-2] for x in (left, right) if len(x.stored.shape) > 1))
        addend = None if c is None else real_values("c", c)
        if addend is not None and not _fits(addend.shape, result_shape):
            raise InvalidValueError(
                f"c has shape {addend.shape}, which does not broadcast to the product's, "
                f"{result_shape}"
            )
        if addend is not None and len(result_shape) < len(batch) + 2:
            addend = np.broadcast_to(addend, result_shape).reshape(*batch, m, n)
        rows = _scale("scale_a", scale_a, (*batch, m, 1))
        columns = _scale("scale_b", scale_b, (*batch, 1, n))
        return Request(left, right, addend, rows, columns, (*batch, m, n), result_shape)

    def result(
        self,
        values: Array,
        dtype: DataType | NumberFormat,
        nan: str = "usual",
        saturate: bool = False,
    ) -> Array:
        """Values rounded to the result's type, perhaps in place. `nan` is as for `nan_code`."""
        values = values.reshape(self.result_shape)
        is_ready = dtype is DataType.Float and values.dtype == np.float32 and not saturate
        try:
            codes = values.view(np.uint32) if is_ready else encode(values, dtype, saturate=saturate)
        except InvalidValueError as error:  # its remedies are options that `matmul` lacks
            cause = error.args[0].parts[0]
            raise InvalidValueError(f"in the product, {cause}; use a wider dtype") from None
        if values.dtype.kind == "f":
            code = codes.dtype.type(nan_code(dtype, nan))
            rows, stored = np.atleast_1d(values, codes)
            for box in boxes(rows.shape, (1,) * rows.ndim):
                np.copyto(stored[box], code, where=np.isnan(rows[box]))
        try:
            return codes.view(numpy_dtype(dtype))
        except InvalidValueError:  # NumPy has no such type, so a wider one holds the values
            return decode(codes, dtype)
