"""How codes and values are written."""

import math

from dtypes import FloatFormat, NumberFormat


def field_widths(fmt: NumberFormat) -> dict[str, int]:
    """The fields that a code has, from its top bit down."""
    if not isinstance(fmt, FloatFormat):
        return {"value": fmt.bits}
    widths = {"sign": int(fmt.signed), "exponent": fmt.exponent_bits, "mantissa": fmt.mantissa_bits}
    return {field: width for field, width in widths.items() if width}


def fields(code: int, fmt: NumberFormat) -> dict[str, str]:
    """The binary digits of each field of a code."""
    digits, split = f"{code:0{fmt.bits}b}", {}
    for field, width in field_widths(fmt).items():
        split[field], digits = digits[:width], digits[width:]
    return split


def hexadecimal(code: int, bits: int) -> str:
    """A code with as many digits as its width needs."""
    return f"0x{code:0{-(-bits // 4)}X}"


def kind(value: float, fmt: NumberFormat) -> str:
    """The class of a value: normal, subnormal, zero, inf, nan, or integer."""
    if not isinstance(fmt, FloatFormat):
        return "integer"
    if not math.isfinite(value):
        return str(abs(value))
    if value == 0:
        return "zero"
    return "subnormal" if abs(value) < fmt.smallest_normal else "normal"


def number(value: float | None) -> str:
    """The shortest decimal that float64 reads back as this value, or a dash for none."""
    return "-" if value is None else repr(value).removesuffix(".0")
