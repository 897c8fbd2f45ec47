"""Elementwise operations that round once, from the exact result."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from conversions._arrays.chunks import CHUNK, allocate, boxes
from conversions._arrays.inputs import Shape, as_array, as_bits, as_fractions, is_exotic, value_form
from conversions._cast.codec import round_to
from conversions._cast.options import flushes
from conversions._cast.plan import Array
from conversions._cast.planning import prepared
from conversions._cast.run import checked_out
from conversions.arithmetic._elementwise import on_doubles, on_fractions
from conversions.arithmetic._elementwise.on_fractions import Exact
from dtypes import (
    DataType,
    DTypesError,
    FloatFormat,
    InvalidTypeError,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
)

_IN_CACHE = 1 << 13  # an operation on doubles has a dozen temporaries of this length
_DOUBLE = np.dtype(np.float64)


class _Implementations(NamedTuple):
    on_fractions: Callable[..., Exact]
    on_doubles: Callable[..., Array]
    terms: tuple[int, ...] = ()  # for a sum, the operands to negate in order to negate it


_ADD = _Implementations(on_fractions.add, on_doubles.add, (0, 1))
_SUBTRACT = _Implementations(on_fractions.subtract, on_doubles.subtract, (0, 1))
_MULTIPLY = _Implementations(on_fractions.multiply, on_doubles.multiply)
_DIVIDE = _Implementations(on_fractions.divide, on_doubles.divide)
_SQRT = _Implementations(on_fractions.sqrt, on_doubles.sqrt)
_FMA = _Implementations(on_fractions.fma, on_doubles.fma, (0, 2))


def _double_suffices(fmt: NumberFormat, is_stochastic: bool) -> bool:
    """Whether a float64 that was rounded to odd decides the rounding to this format."""
    precision = fmt.mantissa_bits + 1 if isinstance(fmt, FloatFormat) else fmt.bits
    is_in_range = fmt.min_exponent > -900 and fmt.max_exponent < 900
    return is_in_range and precision + (33 if is_stochastic else 2) <= 52


@lru_cache(maxsize=256)
def _smallest_normal(dtype: Spec) -> float:
    """Zero for an integer type."""
    fmt = value_form(dtype).format if isinstance(dtype, np.dtype) else element_layout(dtype).format
    return fmt.smallest_normal if isinstance(fmt, FloatFormat) else 0.0


class _Unrounded:
    """An operation up to the last rounding: it gives numbers that round as the exact results do."""

    def __init__(
        self,
        operation: _Implementations,
        dtype: Spec,
        rounding: object,
        flush: object,
        wrap: object,
    ) -> None:
        layout = element_layout(dtype)
        if layout.is_complex:
            raise InvalidTypeError(f"{layout.name} is complex; the operations give real numbers")
        self.operation, self.smallest_normal = operation, _smallest_normal(layout.dtype)
        self.flush_inputs, self.flush_results = flushes(flush)
        self.may_round = _double_suffices(layout.format, rounding == "stochastic") and not wrap
        # IEEE 754 makes x - x give -0 when rounding down, and +0 otherwise. Negating the terms and
        # then their sum changes that zero and nothing else.
        self.negated = operation.terms if rounding == "down" else ()

    def _mirrored(
        self, function: Callable[..., Any], negative: Callable[[Any], Any], operands: Sequence[Any]
    ) -> Any:
        flipped = [negative(x) if i in self.negated else x for i, x in enumerate(operands)]
        return negative(function(*flipped))

    def _least(self, given: np.dtype[Any]) -> float:
        """The magnitude below which an operand is flushed."""
        return max(_smallest_normal(given), self.smallest_normal)

    def _of_numbers(self, given: Sequence[Any], types: Sequence[np.dtype[Any]]) -> Fraction | float:
        numbers = [*map(on_fractions.read, given)]
        if self.flush_inputs:
            numbers = [*map(on_fractions.flushed, numbers, map(self._least, types))]
        result = self.operation.on_fractions(*numbers)
        if self.negated and not result:
            result = self._mirrored(self.operation.on_fractions, on_fractions.negative, numbers)
        return on_fractions.as_number(result, self.may_round)

    def of_scalars(self, scalars: Sequence[Any]) -> Array:
        types = [getattr(x, "dtype", _DOUBLE) for x in scalars] if self.flush_inputs else ()
        return np.array(self._of_numbers(scalars, types))

    def _one_by_one(self, operands: Sequence[Array], shape: Shape) -> Array:
        types = [x.dtype for x in operands]
        columns = [np.broadcast_to(as_fractions(x, 0, x.shape), shape).flat for x in operands]
        results = [self._of_numbers(row, types) for row in zip(*columns, strict=True)]
        return np.array(results).reshape(shape)

    def _of_chunks(self, chunks: Sequence[Array]) -> Array:
        doubles = [round_to(chunk, DataType.Double) for chunk in chunks]
        hard = np.zeros(doubles[0].shape, bool)
        for chunk, double in zip(chunks, doubles, strict=True):
            if self.flush_inputs:
                double *= ~(np.abs(double) < self._least(chunk.dtype))
            if chunk.itemsize == 8:
                is_float = chunk.dtype.kind == "f"
                hard |= on_doubles.is_extreme(double) if is_float else np.abs(double) >= 2**53
        function = self.operation.on_doubles
        results: Array = (
            self._mirrored(function, np.negative, doubles) if self.negated else function(*doubles)
        )
        results[np.isnan(results)] = np.nan  # processors differ on the sign of a new NaN
        if count := int(np.count_nonzero(hard)):
            results[hard] = self._one_by_one([chunk[hard] for chunk in chunks], (count,))
        return results

    def of_arrays(self, operands: Sequence[Array], shape: Shape) -> Array:
        if not self.may_round or any(is_exotic(x.dtype) for x in operands):
            return self._one_by_one(operands, shape)
        results, spread = allocate(shape, _DOUBLE), np.broadcast_arrays(*operands)
        with np.errstate(all="ignore"):
            for box in boxes(shape, (1,) * len(shape), _IN_CACHE):
                results[box] = self._of_chunks([x[box] for x in spread])
        return results


def _as_operand(given: object, name: str) -> Array:
    array = as_array(given, f"values of {name}")
    if array.dtype.kind == "c":
        raise InvalidTypeError(f"{name} is complex; the operations take real numbers")
    bits = value_form(array.dtype).format.bits
    if bits < 8 and array.size and as_bits(array).max() >> bits:
        round_to(array, DataType.Double)  # refuses the stray bits, with their index
    return array


@lru_cache(maxsize=64, typed=True)
def _table(
    operation: _Implementations, a: np.dtype[Any], b: np.dtype[Any], dtype: Spec, **options: Any
) -> Array | None:
    """The result for every pair of bytes, or None if any pair is refused."""
    codes = [np.arange(256) % (1 << value_form(given).format.bits) for given in (a, b)]
    operands = codes[0].astype(np.uint8).view(a)[:, None], codes[1].astype(np.uint8).view(b)
    try:
        return _rounded(operation, operands, (256, 256), dtype, options).ravel()
    except DTypesError:
        return None


def _looked_up(
    operation: _Implementations,
    operands: Sequence[Array],
    shape: Shape,
    dtype: Spec,
    *,
    out: object = None,
    **options: Any,
) -> Array | None:
    """The results from a table, if the operands are two large arrays of bytes."""
    if prod(shape) < CHUNK or [x.itemsize for x in operands] != [1, 1]:
        return None
    is_plain = all(isinstance(x, str | int | type | np.dtype | None) for x in options.values())
    if not is_plain or options.get("rounding") == "stochastic":
        return None
    types = [x.dtype for x in operands]
    if (table := _table(operation, *types, element_layout(dtype).dtype, **options)) is None:
        return None
    results = (
        allocate(shape, table.dtype)
        if out is None
        else checked_out(out, shape, table.dtype, *operands)
    )
    a, b = np.broadcast_arrays(*map(as_bits, operands))
    for box in boxes(shape, (1,) * len(shape)):
        index = a[box].astype(np.uint16)
        index <<= 8
        index |= b[box]
        table.take(index.astype(np.intp), out=results[box], mode="wrap")
    return results


def _rounded(
    operation: _Implementations,
    operands: Sequence[Any],
    shape: Shape,
    dtype: Spec,
    options: dict[str, Any],
) -> Array:
    """The operation on arrays that broadcast to `shape`, or on scalars if that is empty."""
    rounding, flush = options.get("rounding"), options.get("flush_subnormals", False)
    unrounded = prepared(_Unrounded, operation, dtype, rounding, flush, options.get("wrap"))
    values = unrounded.of_arrays(operands, shape) if shape else unrounded.of_scalars(operands)
    if unrounded.flush_inputs:  # that is done, and the unrounded results are no inputs
        # Flushing needs the NumPy engine, so a scalar that it cannot change goes without.
        needless = not shape and abs(values[()]) >= unrounded.smallest_normal
        flush = unrounded.flush_results and not needless
        options = options | {"flush_subnormals": flush and "results"}
    return round_to(values, dtype, **options)


def _run(
    operation: _Implementations, given: Sequence[object], dtype: Spec, options: dict[str, Any]
) -> Array:
    scalars = [x[()] if type(x) is np.ndarray and not x.shape else x for x in given]
    if all(map(on_fractions.is_scalar, map(type, scalars))):
        return _rounded(operation, scalars, (), dtype, options)
    operands = [_as_operand(x, name) for x, name in zip(given, "abc", strict=False)]
    try:
        shape = np.broadcast(*operands).shape
    except ValueError:
        shapes = " and ".join(str(x.shape) for x in operands)
        raise InvalidValueError(f"the shapes {shapes} do not broadcast together") from None
    if not shape:
        operands = [as_fractions(x, 0, ())[()] if is_exotic(x.dtype) else x[()] for x in operands]
    results = _looked_up(operation, operands, shape, dtype, **options)
    return _rounded(operation, operands, shape, dtype, options) if results is None else results


def add(a: object, b: object, dtype: Spec, **options: Any) -> Array:
    """`a + b`, rounded once to `dtype`. The operands broadcast, and the options are `round_to`'s.

    `flush_subnormals` takes an operand for zero if it is subnormal in its own type or in `dtype`.
    """
    return _run(_ADD, (a, b), dtype, options)


def subtract(a: object, b: object, dtype: Spec, **options: Any) -> Array:
    """`a - b`, rounded once to `dtype`, with the options of `add`."""
    return _run(_SUBTRACT, (a, b), dtype, options)


def multiply(a: object, b: object, dtype: Spec, **options: Any) -> Array:
    """`a * b`, rounded once to `dtype`, with the options of `add`."""
    return _run(_MULTIPLY, (a, b), dtype, options)


def divide(a: object, b: object, dtype: Spec, **options: Any) -> Array:
    """`a / b`, rounded once to `dtype`, with the options of `add`."""
    return _run(_DIVIDE, (a, b), dtype, options)


def sqrt(a: object, dtype: Spec, **options: Any) -> Array:
    """The square root of `a`, rounded once to `dtype`, with the options of `add`."""
    return _run(_SQRT, (a,), dtype, options)


def fma(a: object, b: object, c: object, dtype: Spec, **options: Any) -> Array:
    """`a * b + c`, rounded once to `dtype`, with the options of `add`."""
    return _run(_FMA, (a, b, c), dtype, options)
