"""The formats of the IEEE P3109 draft, made on demand from their names."""

from dtypes._errors import InvalidValueError
from dtypes._formats import FloatFormat

# (signedness, domain) -> specials
_SPECIALS = {"se": "p3109", "ue": "p3109", "sf": "fnuz", "uf": "fn"}


def p3109_format(name: str) -> FloatFormat | None:
    """The format called binary<bits>p<precision><s|u><e|f>, or None for any other name."""
    bits_text, _, precision_text = name[:-2].removeprefix("binary").partition("p")
    kind = name[-2:]
    numbered = name.isascii() and bits_text.isdigit() and precision_text.isdigit()
    if not (name.startswith("binary") and numbered and kind in _SPECIALS):
        return None
    bits, precision, signed = int(bits_text), int(precision_text), kind[0] == "s"
    if not (3 <= bits <= 16 and 1 <= precision <= bits):
        raise InvalidValueError(
            f"{name} is not a P3109 format: those have 3 to 16 bits, and a precision from 1 up "
            "to their width, as in binary8p4se"
        )
    exponent_bits = bits - signed - (precision - 1)
    return FloatFormat(
        f"binary{bits}p{precision}{kind}",
        exponent_bits,
        precision - 1,
        specials=_SPECIALS[kind],
        bias=2**exponent_bits // 2,
        signed=signed,
    )
