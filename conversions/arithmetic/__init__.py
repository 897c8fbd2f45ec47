"""Exactly specified results: matrix products."""

from conversions.arithmetic._matmul import matmul

__all__ = ["matmul"]
