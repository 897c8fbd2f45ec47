"""IEEE 754's rules for six operations, case by case, on exact fractions.

A number is a fraction, or a float for zero, Inf and NaN, as `Oracle.value` gives them. The result
is exact, for `Oracle.encode` to round; a zero sum is CANCELLED, since its sign needs the mode.
"""

import math
from decimal import Context
from fractions import Fraction

CANCELLED = object()


def exactly(x):
    x = float(x)
    return Fraction(x) if math.isfinite(x) and x else x


def _kind(x):
    if isinstance(x, Fraction):
        return "number"
    return "nan" if math.isnan(x) else "inf" if x else "zero"


def _is_negative(x):
    return x < 0 if isinstance(x, Fraction) else math.copysign(1, x) < 0


def _signed(size, a, b):
    return -size if _is_negative(a) != _is_negative(b) else size


def add(a, b):
    kinds, opposed = {_kind(a), _kind(b)}, _is_negative(a) != _is_negative(b)
    if "nan" in kinds or (kinds == {"inf"} and opposed):
        return math.nan
    if "inf" in kinds:
        return a if _kind(a) == "inf" else b
    if kinds == {"zero"} and not opposed:
        return a
    return Fraction(a) + Fraction(b) or CANCELLED


def subtract(a, b):
    return add(a, -b)


def multiply(a, b):
    kinds = {_kind(a), _kind(b)}
    if "nan" in kinds or kinds == {"inf", "zero"}:
        return math.nan
    if kinds == {"number"}:
        return a * b
    return _signed(math.inf if "inf" in kinds else 0.0, a, b)


def divide(a, b):
    top, bottom = _kind(a), _kind(b)
    if "nan" in (top, bottom) or top == bottom != "number":
        return math.nan
    if top == bottom:
        return a / b
    return _signed(math.inf if top == "inf" or bottom == "zero" else 0.0, a, b)


def sqrt(a):
    if _kind(a) != "zero" and _is_negative(a):
        return math.nan
    if _kind(a) != "number":
        return a
    # Enough digits to write any float64 and any root that has an end.
    digits = Context(prec=1200)
    return Fraction(digits.sqrt(digits.divide(a.numerator, a.denominator)))


def fma(a, b, c):
    return add(multiply(a, b), c)
