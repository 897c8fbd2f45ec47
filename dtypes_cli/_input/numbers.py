"""One number or code as people type it, read exactly."""

import re
from fractions import Fraction
from typing import TypeAlias

from dtypes import InvalidValueError
from dtypes._internal import quote

# A fraction has no -0, Inf or NaN, so zeros and those are floats.
Number: TypeAlias = Fraction | float

_LONGEST = 2000  # the exact decimal of a float64 has up to 1,077 characters
_LARGEST_EXPONENT = 9999

_MINUS_SIGNS = "\N{MINUS SIGN}\N{EN DASH}\N{FULLWIDTH HYPHEN-MINUS}"
_PLAIN = str.maketrans(dict.fromkeys(_MINUS_SIGNS, "-") | {"\N{INFINITY}": "inf"})
# These group digits, and never mean anything else between two of them.
_GROUPING = re.compile(
    "(?<=[0-9a-f])_(?=[0-9a-f])|"
    "(?<=[0-9])['\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{THIN SPACE}"
    "\N{NARROW NO-BREAK SPACE}](?=[0-9]{3}(?![0-9]))"
)
_EXPONENT = r"(?P<exponent>[+-]?[0-9]+)"
# A radix, the base of the exponent, and the pattern. C's `f` may follow a float.
_NOTATIONS = (
    (10, 10, rf"(?P<whole>[0-9]*)(\.(?P<part>[0-9]*))?(e{_EXPONENT}f?|(?(part)f?))"),
    (16, 2, rf"0x(?P<whole>[0-9a-f]*)(\.(?P<part>[0-9a-f]*))?(p{_EXPONENT}f?)?"),
    (2, 2, rf"0b(?P<whole>[01]*)(\.(?P<part>[01]*))?(p{_EXPONENT})?"),
)
_WITH_COMMAS = r"[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?"  # pairs of digits in India
_GROUPED = {
    ".": re.compile(rf"[+-]?({_WITH_COMMAS}|[1-9][0-9]{{0,2}}( [0-9]{{3}})+(\.[0-9]*)?)"),
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}([. ][0-9]{3})+(,[0-9]*)?"),
}
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(e[+-]?[0-9]+)?")
# What starts like a number, is hexadecimal bytes or marks a missing value is never a heading.
_MEANT_AS_NUMBER = re.compile(
    r"[-+(=$€£]*([.,]?\d.*|inf(inity)?|nan)|(?!bf16)([0-9a-f]{2})+"
    r"|#?n/?a|#[a-z/0]+[!?]|null|none|[-+?.]+"
)


def _plain(text: str) -> str:
    return _GROUPING.sub("", text.strip().lower().translate(_PLAIN))


def is_meant_as_number(text: str) -> bool:
    """Whether text is a number or a failed attempt at one, rather than a name."""
    return bool(_MEANT_AS_NUMBER.fullmatch(_plain(text[:_LONGEST])))


def is_local_number(text: str) -> bool:
    """Whether text would be one number with a decimal comma or thousands separators."""
    text = _plain(text[:_LONGEST])
    return any(pattern.fullmatch(text) for pattern in (_DECIMAL_COMMA, *_GROUPED.values()))


def _with_decimal_point(text: str, decimal_mark: str | None) -> str:
    if len(text) > _LONGEST:
        raise InvalidValueError(f"has {len(text):,} characters; the limit is {_LONGEST:,}")
    text = _plain(text)
    if decimal_mark is None:
        if is_local_number(text) and ("," in text or " " in text):
            raise InvalidValueError(
                "may have a decimal comma or a thousands separator; say which mark starts the "
                "decimals with --decimal-mark , or --decimal-mark ."
            )
        return text
    separator = "," if decimal_mark == "." else "."
    if _GROUPED[decimal_mark].fullmatch(text):
        text = text.replace(separator, "").replace(" ", "")
    elif separator in text and "x" not in text:
        raise InvalidValueError(f"does not fit --decimal-mark {decimal_mark}")
    return text.replace(",", ".")


def _power(base: int, exponent: str | None) -> Fraction:
    if abs(int(exponent or 0)) > _LARGEST_EXPONENT:
        raise InvalidValueError(f"has an exponent beyond {_LARGEST_EXPONENT}; write inf or 0")
    return Fraction(base) ** int(exponent or 0)


def _magnitude(text: str) -> Number:
    if text in ("inf", "infinity", "nan"):
        return float(text)
    for radix, base, pattern in _NOTATIONS:
        if (found := re.fullmatch(pattern, text)) and (found["whole"] or found["part"]):
            part = found["part"] or ""
            digits = Fraction(int(found["whole"] + part, radix), radix ** len(part))
            return digits * _power(base, found["exponent"])
    if found := re.fullmatch(rf"2(\^|\*\*){_EXPONENT}", text):
        return _power(2, found["exponent"])
    if found := re.fullmatch(r"([0-9]+)/(0*[1-9][0-9]*)", text):
        return Fraction(int(found[1]), int(found[2]))
    raise InvalidValueError("is not a number such as -1.5, 3e-2, 0x1.8p1, 1/3, 2^-7, inf or nan")


def read_number(text: str, decimal_mark: str | None = None) -> Number:
    """The exact value of a typed number."""
    try:
        plain = _with_decimal_point(text, decimal_mark)
        magnitude = _magnitude(plain[1:] if plain.startswith(("+", "-")) else plain) or 0.0
    except InvalidValueError as error:
        raise InvalidValueError(f"{quote(text)} {error}") from None
    return -magnitude if plain.startswith("-") else magnitude


def read_code(text: str, decimal_mark: str | None = None) -> int:
    """A typed code, in decimal or after `0x` or `0b`."""
    try:
        plain = _with_decimal_point(text, decimal_mark).removeprefix("+").rstrip("ul")
        if re.match(r"0[0-9]+($|\.)", plain):
            raise InvalidValueError("could be binary, hexadecimal or decimal; start with 0b or 0x")
        if not re.fullmatch(r"0x[0-9a-f]+|0b[01]+|[0-9]+(\.0*)?", plain):
            raise InvalidValueError("is not a code such as 56, 0x38 or 0b00111000")
        if (code := int(plain.partition(".")[0], 0)) >> 64:
            raise InvalidValueError("is wider than 64 bits")
    except InvalidValueError as error:
        raise InvalidValueError(f"{quote(text)} {error}") from None
    return code
