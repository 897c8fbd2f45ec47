"""Exactly specified results: elementwise operations and matrix products."""

from conversions.arithmetic._elementwise.operations import (
    add,
    divide,
    fma,
    multiply,
    sqrt,
    subtract,
)
from conversions.arithmetic._matmul.matmul import matmul

__all__ = ["add", "divide", "fma", "matmul", "multiply", "sqrt", "subtract"]
