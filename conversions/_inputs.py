"""Whatever users pass as values or codes, as NumPy arrays with nothing lost."""

import sys
from collections import deque
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Number, Rational
from typing import Any

import numpy as np

from conversions._plans import FLOAT64, Array, Form
from dtypes import (
    DTypesError,
    InvalidTypeError,
    InvalidValueError,
    element_layout,
    numpy_dtype,
)
from dtypes._internal import quote

_DECIMAL_REACH = 5000  # a power of ten far outside every format; larger ones round alike


def at(flat_index: int, shape: tuple[int, ...]) -> str:
    """Where an element is, for a message."""
    index = tuple(int(i) for i in np.unravel_index(flat_index, shape or (1,)))
    return f"at index {index[0] if len(index) == 1 else index}"


def _from_torch(tensor: Any, torch: Any) -> Array:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_quantized:
        raise InvalidTypeError(
            f"the tensor ({tensor.device}, {tensor.layout}, {tensor.dtype}) is not a dense CPU "
            "tensor of plain numbers; use .cpu(), .to_dense() or .dequantize() first"
        )
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype == getattr(torch, "float4_e2m1fn_x2", None):
        raise InvalidTypeError(
            "the tensor holds pairs of FP4; use unpack(tensor.view(torch.uint8), 'fp4') for codes"
        )
    dtype = numpy_dtype(tensor.dtype)
    if not tensor.is_complex():  # torch cannot export its narrow floats, only their bits
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    array: Array = tensor.numpy().view(dtype)
    return array


def _item_types(items: object) -> set[object]:
    """The types of the scalars and arrays in nested lists."""
    if isinstance(items, np.ma.MaskedArray):
        return {np.ma.MaskedArray}
    if not isinstance(items, list | tuple | deque):
        return {getattr(items, "dtype", type(items))}
    types = set(map(type, items))
    if all(issubclass(each, Number | np.generic) for each in types):
        return {*types}
    return set().union(*map(_item_types, items))


def as_array(given: object, role: str) -> Array:
    """A view of an array or tensor, or an array of Python numbers that keeps them exact."""
    if type(given) is np.ndarray:
        return given
    torch = sys.modules.get("torch")
    if torch and isinstance(given, torch.Tensor):
        return _from_torch(given, torch)
    try:
        types, array = _item_types(given), np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidValueError(f"the {role} do not form an array: {error}") from None
    if np.ma.MaskedArray in types:
        raise InvalidTypeError(f"the {role} are a masked array; use its .filled(value)")
    # The type that NumPy picks for a mixture may not hold it: FP4 for FP4 with int8, and float64
    # for a 64-bit integer with a float or with a negative integer.
    is_mixture = len(types) > 1 or types & {int, range}
    if is_mixture and (_is_narrow(array.dtype) or array.dtype.kind in "fc"):
        array = np.asarray(given, np.result_type(array, np.float64))
        sizes = np.abs([array.real, array.imag])
        if ((sizes >= 2**53) & (sizes < np.inf)).any():
            return np.array(given, object)
    return array


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    """Whether this is one of ml_dtypes' types."""
    return dtype.isbuiltin == 2


def _exact(value: Any) -> Fraction | float | None:
    """A real number as a fraction, or as a float if it is zero, Inf or NaN."""
    if isinstance(value, Decimal):
        if value.is_nan():
            return -np.nan if value.is_signed() else np.nan
        if value.is_finite() and abs(value.adjusted()) > _DECIMAL_REACH and value:
            reach = _DECIMAL_REACH if value.adjusted() > 0 else -_DECIMAL_REACH
            value = Decimal((value.is_signed(), (1,), reach))
        return Fraction(value) if value.is_finite() and value else float(value)
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator)) or 0.0
    if isinstance(value, np.bool_) or (isinstance(value, np.generic) and _is_narrow(value.dtype)):
        value = float(value)
    if isinstance(value, float | np.floating):
        return Fraction(*value.as_integer_ratio()) if np.isfinite(value) and value else float(value)
    return None


def as_fractions(chunk: Array, first_index: int, shape: tuple[int, ...]) -> Array:
    """Python numbers or long doubles as the NumPy engine takes them."""
    fractions = np.empty(chunk.size, object)
    for position, value in enumerate(chunk.flat):
        fractions[position] = _exact(value)
        if fractions[position] is None:
            where = at(first_index + position, shape)
            raise InvalidTypeError(f"{quote(value)} {where} is not a real number")
    return fractions.reshape(chunk.shape)


def is_exotic(dtype: np.dtype[Any]) -> bool:
    """Whether items of this type are read one by one, as fractions."""
    return dtype.kind == "O" or (dtype.kind == "f" and dtype.itemsize > 8)


@lru_cache(maxsize=256)
def value_form(dtype: np.dtype[Any]) -> Form:
    """How an array of real values holds them."""
    if is_exotic(dtype):
        return Form.plain(FLOAT64)._replace(item=np.dtype(object))
    try:
        layout = element_layout(dtype)
    except DTypesError:
        kind = "text" if dtype.kind in "SUT" else f"of type {dtype}"
        raise InvalidTypeError(f"the values are {kind}; pass numbers") from None
    return Form.plain(layout.format)


def as_bits(array: Array) -> Array:
    """A view of any array as unsigned integers."""
    return array.view(np.dtype(f"u{array.itemsize}").newbyteorder(array.dtype.byteorder))
