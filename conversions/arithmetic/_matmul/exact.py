"""The exact product, rounded once.

BLAS in float64, with a bound on its error, settles how most outputs round. The others are summed
without error, in digits. Infinities, NaNs and the sign of zero are worked out apart from both.
"""

from operator import itemgetter

import numpy as np

from conversions import encode
from conversions._arrays import CHUNK, Array, at
from conversions.arithmetic._matmul.digits import MAX_TERMS, WIDTH, Digits, leading_exponent, split
from conversions.arithmetic._matmul.output_tiles import as_float64, output_tiles
from conversions.arithmetic._matmul.specials import Sum, all_negative, not_finite
from conversions.arithmetic._matmul.summation import DOUBLE
from dtypes import FloatFormat, IntFormat, InvalidValueError, NumberFormat, number_format

_TILE_SIDE = 1024
_BLAS_TERMS = 256  # terms that BLAS sums at a time in an estimate: its error bound grows with them
_SAFE_RANGE = 2.0**200  # no product of four numbers within this factor of 1 overflows or underflows
_SINGLE_OUTPUT_COST = (
    200  # an output that is summed alone costs as much as this many in a whole tile
)


def _is_int64(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def _float64_parts(values: Array) -> list[Array]:
    """float64 arrays whose sum is these values, the largest first."""
    if not _is_int64(values):
        return [values]
    low = np.fmod(values, 1 << 32)
    return [(values - low).astype(np.float64), low.astype(np.float64)]


def _row_exponents(values: Array) -> Array:
    return leading_exponent(values.astype(np.float64, copy=False))


def _transposed(numbers: Digits) -> Digits:
    digits = {place: digit.swapaxes(1, 2) for place, digit in numbers.digits.items()}
    return Digits(digits, numbers.exponent.swapaxes(1, 2))


def _in_digits(terms: Sum) -> Digits:
    """The exact value of a finite sum."""
    a, b, c, scale_a, scale_b = terms
    a_exponent, b_exponent = _row_exponents(a), _row_exponents(b)
    total = Digits({}, a_exponent + b_exponent.swapaxes(1, 2))
    for start in range(0, a.shape[2], MAX_TERMS):
        left = split(_float64_parts(a[..., start : start + MAX_TERMS]), a_exponent)
        right = split(_float64_parts(b[..., start : start + MAX_TERMS]), b_exponent)
        total = total.plus(left.times(_transposed(right), np.matmul)).carried()
    if scale_a is not None and scale_b is not None:
        rows, columns = (split(_float64_parts(s), _row_exponents(s)) for s in (scale_a, scale_b))
        total = total.times(rows, np.multiply).carried().times(_transposed(columns), np.multiply)
    if c is not None:
        places = (total.exponent + WIDTH - np.frexp(c)[1]) // WIDTH
        total = total.plus(
            split(_float64_parts(c), total.exponent, places.min(where=c != 0, initial=0))
        )
    return total


def _as_floats(total: Digits, format: NumberFormat) -> Array:
    """float64 values that round to `format` as these do."""
    # Rounding to odd first does no harm if float64 has two bits more than the format everywhere.
    grid, to_odd = DOUBLE, True
    if isinstance(format, FloatFormat) and format.smallest_subnormal < 2.0**-1072:
        grid, to_odd = format, False
    sign, magnitude = total.sign_and_magnitude()
    unit = np.maximum(magnitude.top() - 1, grid.min_exponent) - grid.mantissa_bits
    values: Array = np.ldexp(magnitude.in_units(unit, to_odd=to_odd), unit) * sign
    return values


def _is_in_safe_range(values: Array) -> bool:
    sizes = np.abs(values)
    return (
        not _is_int64(values)
        and not ((sizes > _SAFE_RANGE) | ((sizes < 1 / _SAFE_RANGE) & (sizes > 0))).any()
    )


def _row_units(values: Array) -> Array:
    """For each row, a power of two that divides all its values."""
    smallest = np.where(values == 0, _SAFE_RANGE, np.abs(values)).min(2, keepdims=True)
    used = np.bitwise_or.reduce(values.view(np.int64), 2, keepdims=True) | 1 << 52
    units: Array = np.ldexp(used & -used, np.frexp(smallest)[1] - 53)  # x & -x is x's lowest bit
    return units


def _estimate(terms: Sum, format: FloatFormat) -> tuple[Array, Array]:
    """A sum in float64, and where that may round otherwise than the exact one."""
    a, b, c, scale_a, scale_b = terms
    b = b.swapaxes(1, 2)
    runs = range(0, a.shape[2], _BLAS_TERMS)
    value, size = np.zeros((*a.shape[:2], b.shape[2])), np.abs(a) @ np.abs(b)
    for start in runs:
        value += a[..., start : start + _BLAS_TERMS] @ b[:, start : start + _BLAS_TERMS]
    is_exact = np.zeros(1, bool)
    if c is None and scale_a is None:  # narrow operands often make ties, which no bound settles
        is_exact = size < 2.0**52 * _row_units(a) * _row_units(terms.b).swapaxes(1, 2)
    if scale_a is not None and scale_b is not None:
        scale = scale_a * scale_b.swapaxes(1, 2)
        value, size = value * scale + 0.0, size * np.abs(scale)
    if c is not None:
        value, size = value + c, size + np.abs(c)
    # No term is rounded more often than this, in whatever order BLAS adds. The 16 covers the
    # scales, c, and the error of the bound itself.
    error = size * ((_BLAS_TERMS + len(runs) + 16) * 2.0**-53)
    return value, ~is_exact & (encode(value - error, format) != encode(value + error, format))


def _finite_floats(terms: Sum, format: NumberFormat) -> Array:
    """float64 values that round to `format` as a finite sum does."""
    can_estimate = all(_is_in_safe_range(x) for x in terms if x is not None)
    if isinstance(format, IntFormat) or format == DOUBLE or not can_estimate:
        return _as_floats(_in_digits(terms), format)
    values, in_doubt = _estimate(terms, format)
    if np.count_nonzero(in_doubt) * _SINGLE_OUTPUT_COST > values.size:
        return _as_floats(_in_digits(terms), format)
    doubts = np.argwhere(in_doubt)
    step = max(CHUNK // terms.a.shape[2], 1)
    for start in range(0, len(doubts), step):
        matrix, row, column = doubts[start : start + step].T[:, :, None]
        outputs = matrix[:, :, None], row[:, :, None], column[:, :, None]
        alone = terms.mapped(*map(itemgetter, [(matrix, row), (matrix, column), outputs]))
        values[outputs] = _as_floats(_in_digits(alone), format)
    return values


def _finite_part(terms: Sum) -> Sum:
    """The sum with zero for each infinity and NaN; the same object if it has none."""
    if all(x is None or np.isfinite(x).all() for x in terms):
        return terms
    return terms.mapped(lambda x: np.where(np.isfinite(x), x, 0))


@np.errstate(all="ignore")
def rounded_sum(terms: Sum, format: NumberFormat) -> Array:
    """float64 values that round to `format` as the exact sum does.

    The arrays are float64 or 64-bit integers, with one batch axis and no empty axis.
    """
    finite = _finite_part(terms)
    values = _finite_floats(finite, format)
    if not values.all():
        values = np.where(all_negative(terms), -np.abs(values), values)
    if finite is not terms:
        special = not_finite(terms)
        values = np.where(np.isfinite(special), values, special)
    return values


@np.errstate(all="ignore")
def _int64_sum(terms: Sum, format: IntFormat) -> tuple[Array, Array]:
    """The bits of the nearest 64-bit integers, and where there is none."""
    finite = _finite_part(terms)
    sign, magnitude = _in_digits(finite).sign_and_magnitude()
    count, top = magnitude.in_units(np.array(0, np.int32), to_odd=False), magnitude.top()
    limit = np.where(sign < 0, np.uint64(-format.min), np.uint64(format.max))
    missing = (top > 64) | (count > limit) | ((top == 64) & (count == 0))  # the last has wrapped
    if finite is not terms:
        missing |= ~np.isfinite(not_finite(terms))
    return np.where(sign < 0, -count, count), missing


def exact_product(terms: Sum, format: NumberFormat) -> Array:
    """Values that round to `format` as the exact sum does: float64, or else 64-bit integers."""
    shape = (*terms.a.shape[:-1], terms.b.shape[-2])
    is_int64 = isinstance(format, IntFormat) and format.bits == 64
    result, missing = np.empty(shape, np.uint64 if is_int64 else np.float64), np.zeros(shape, bool)
    kinds = {type(number_format(x.dtype)) for x in terms if x is not None}
    zero = 0.0 if kinds == {IntFormat} else -0.0  # adding +0 takes the sign from a zero
    for tile in output_tiles(shape, terms.a.shape[-1], _TILE_SIDE):
        part = terms.mapped(tile.of_a, tile.of_b, tile.of_c)
        part = part.mapped(lambda x: x if _is_int64(x) else as_float64(x))
        if isinstance(format, IntFormat) and is_int64:
            result[tile.outputs], missing[tile.outputs] = _int64_sum(part, format)
        else:
            result[tile.outputs] = rounded_sum(part, format) + zero
    if missing.any():
        raise InvalidValueError(
            f"the result {at(int(missing.argmax()), shape)} has no value in {format.name} "
            f"({format.min} to {format.max}); use dtype='float64'"
        )
    return result.view(np.int64) if is_int64 and format.signed else result
