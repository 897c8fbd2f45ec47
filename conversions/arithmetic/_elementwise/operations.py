"""Elementwise operations that round once, from the exact result."""

from typing import Any

from conversions._arrays import Array
from conversions.arithmetic._elementwise import on_doubles, on_fractions
from conversions.arithmetic._elementwise.executor import ExactOperation, execute
from dtypes import Spec

OPERATIONS = {
    "add": ExactOperation(on_fractions.add, on_doubles.add, terms=(0, 1)),
    "subtract": ExactOperation(on_fractions.subtract, on_doubles.subtract, terms=(0, 1)),
    "multiply": ExactOperation(on_fractions.multiply, on_doubles.multiply),
    "divide": ExactOperation(on_fractions.divide, on_doubles.divide),
    "sqrt": ExactOperation(on_fractions.sqrt, on_doubles.sqrt),
    "fma": ExactOperation(on_fractions.fma, on_doubles.fma, terms=(0, 2)),
}


def add(a: object, b: object, dtype: Spec, **options: Any) -> Array:
    """`a + b`, rounded once to `dtype`. The operands broadcast, and the options are `round_to`'s.

    `flush_subnormals` takes an operand for zero if it is subnormal in its own type or in `dtype`.
    """
    return execute(OPERATIONS["add"], (a, b), dtype, options)


def subtract(a: object, b: object, dtype: Spec, **options: Any) -> Array:
    """`a - b`, rounded once to `dtype`, with the options of `add`."""
    return execute(OPERATIONS["subtract"], (a, b), dtype, options)


def multiply(a: object, b: object, dtype: Spec, **options: Any) -> Array:
    """`a * b`, rounded once to `dtype`, with the options of `add`."""
    return execute(OPERATIONS["multiply"], (a, b), dtype, options)


def divide(a: object, b: object, dtype: Spec, **options: Any) -> Array:
    """`a / b`, rounded once to `dtype`, with the options of `add`."""
    return execute(OPERATIONS["divide"], (a, b), dtype, options)


def sqrt(a: object, dtype: Spec, **options: Any) -> Array:
    """The square root of `a`, rounded once to `dtype`, with the options of `add`."""
    return execute(OPERATIONS["sqrt"], (a,), dtype, options)


def fma(a: object, b: object, c: object, dtype: Spec, **options: Any) -> Array:
    """`a * b + c`, rounded once to `dtype`, with the options of `add`."""
    return execute(OPERATIONS["fma"], (a, b, c), dtype, options)
