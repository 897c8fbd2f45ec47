"""One number or code as people type it, read exactly."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import conversions
from dtypes import InvalidValueError, NumberFormat, Spec, number_format
from dtypes._internal import quote

# A fraction has no -0, Inf or NaN, so zeros and those are floats.
Number: TypeAlias = Fraction | float
# Most numbers stay text that `float` and `Decimal` both read, which is far quicker than a fraction.
Literal: TypeAlias = str | Fraction
Parser: TypeAlias = Callable[[str, str | None], Literal | int]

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
_SIMPLE = re.compile(
    r"[+-]?+(?:(?:[0-9]{1,900}+\.?+[0-9]{0,900}+|\.[0-9]{1,900}+)(?:[eE][+-]?[0-9]{1,4}+)?+|inf|nan)"
)
_SIMPLE_CODE = r"0x[0-9a-fA-F]{1,16}+|[1-9][0-9]{0,18}+|0"
_EXPONENT = r"(?P<exponent>[+-]?[0-9]+)"
# A radix and its pattern. C's `f` may follow a float.
_NOTATIONS = (
    (10, re.compile(rf"(?P<whole>[0-9]*)(\.(?P<part>[0-9]*))?(e{_EXPONENT}f?|(?(part)f?))")),
    (16, re.compile(rf"0x(?P<whole>[0-9a-f]*)(\.(?P<part>[0-9a-f]*))?(p{_EXPONENT}f?)?")),
    (2, re.compile(rf"0b(?P<whole>[01]*)(\.(?P<part>[01]*))?(p{_EXPONENT})?")),
)
_WITH_COMMAS = r"[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?"  # pairs of digits in India
_GROUPED = {
    ".": re.compile(rf"[+-]?({_WITH_COMMAS}|[1-9][0-9]{{0,2}}( [0-9]{{3}})+(\.[0-9]*)?)"),
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}([. ][0-9]{3})+(,[0-9]*)?"),
}
_HEX = re.compile("(0x)?[0-9a-f]+")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(e[+-]?[0-9]+)?")
# What starts like a number, is hexadecimal bytes or marks a missing value is never a heading.
_MEANT_AS_NUMBER = re.compile(
    r"[-+(=<>~≈$€£]*([.,]?\d.*|inf(inity)?|nan)|(?!bf16)([0-9a-f]{2})+"
    r"|[#<]?n[/.]?a[t>.]?|#[a-z/0]+[!?]|null|none|[-+?.…—]+"
)


def _plain(text: str) -> str:
    text = text.strip().lower()
    if text.isascii() and "_" not in text and "'" not in text:
        return text
    return _GROUPING.sub("", text.translate(_PLAIN))


def is_meant_as_number(text: str, is_hex: bool = False) -> bool:
    """Whether text is a number or a failed attempt at one, rather than a name."""
    text = _plain(text[:_LONGEST])
    return bool(_MEANT_AS_NUMBER.fullmatch(text) or (is_hex and _HEX.fullmatch(text)))


def is_local_number(text: str) -> bool:
    """Whether text would be one number with a decimal comma or thousands separators."""
    text = _plain(text[:_LONGEST])
    return any(pattern.fullmatch(text) for pattern in (_DECIMAL_COMMA, *_GROUPED.values()))


def _with_decimal_point(text: str, decimal_mark: str | None) -> str:
    if len(text) > _LONGEST:
        raise InvalidValueError(f"has {len(text):,} characters; the limit is {_LONGEST:,}")
    text = _plain(text)
    if decimal_mark is None:
        if ("," in text or " " in text) and is_local_number(text):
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


def _magnitude(text: str) -> Literal:
    if text in ("inf", "infinity", "nan"):
        return text
    text = re.sub(r"^2(\^|\*\*)", "0b1p", text)
    for radix, pattern in _NOTATIONS:
        if (found := pattern.fullmatch(text)) and (found["whole"] or found["part"]):
            if abs(exponent := int(found["exponent"] or 0)) > _LARGEST_EXPONENT:
                raise InvalidValueError(
                    f"has an exponent beyond {_LARGEST_EXPONENT}; write inf or 0"
                )
            if radix == 10:
                return text.removesuffix("f")
            part = found["part"] or ""
            digits = int(found["whole"] + part, radix)
            return Fraction(digits << max(exponent, 0), radix ** len(part) << max(-exponent, 0))
    if found := re.fullmatch(r"([0-9]+)/(0*[1-9][0-9]*)", text):
        return Fraction(int(found[1]), int(found[2]))
    raise InvalidValueError("is not a number such as -1.5, 3e-2, 0x1.8p1, 1/3, 2^-7, inf or nan")


def read_literal(text: str, decimal_mark: str | None = None) -> Literal:
    """A typed number, checked and with nothing lost."""
    if decimal_mark != ",":
        bare = text.removesuffix("f") if "." in text else text
    else:
        bare = "" if "." in text else text.replace(",", ".")
    if _SIMPLE.fullmatch(bare):
        return bare
    try:
        plain = _with_decimal_point(text, decimal_mark)
        magnitude = _magnitude(plain[1:] if plain.startswith(("+", "-")) else plain) or "0"
    except InvalidValueError as error:
        raise InvalidValueError(f"{quote(text)} {error}") from None
    if not plain.startswith("-"):
        return magnitude
    return f"-{magnitude}" if isinstance(magnitude, str) else -magnitude


def exact(literal: Literal) -> Number:
    """The value of a literal."""
    if not isinstance(literal, str):
        return literal
    return Fraction(value) if (value := Decimal(literal)).is_finite() and value else float(literal)


def _nearest(literal: Literal) -> float:
    try:
        return float(literal)
    except OverflowError:  # of a fraction
        return np.inf if exact(literal) > 0 else -np.inf


@lru_cache(maxsize=1 << 16)  # values that were narrow before they were printed repeat
def _side(literal: Literal) -> int:
    """Whether a literal is above (1), below (-1) or at the nearest float64."""
    if isinstance(literal, str):
        return int(Decimal(literal).compare(Decimal(float(literal))))
    return (literal > _nearest(literal)) - (literal < _nearest(literal))


def _stand_ins(literals: NDArray[Any], fmt: NumberFormat, rounding: str) -> NDArray[Any]:
    """Values that round to a format just as the literals do: float64s, wherever those will do."""
    values = np.fromiter(map(_nearest, literals), np.float64, literals.size)
    if fmt == number_format("float64") and rounding == "nearest_even":
        return values
    # A narrow format's values and ties are float64s that end in four zero bits. Only a literal that
    # lands on one of those can round wrongly, and one step back towards it sets that right.
    bits_read = fmt.bits + (32 if rounding == "stochastic" else 0)
    is_narrow = bits_read <= 48 and fmt.smallest_subnormal > 2.0**-1000
    doubtful = (values.view(np.uint64) % (16 if is_narrow else 1) == 0) & ~np.isnan(values)
    sides = np.fromiter(map(_side, literals[doubtful]), np.int8)
    if not is_narrow and sides.any():
        return np.fromiter(map(exact, literals), object)
    with np.errstate(all="ignore"):
        towards = np.choose(sides + 1, [-np.inf, values[doubtful], np.inf])
        values[doubtful] = np.nextafter(values[doubtful], towards)
    return values


def encode_exactly(array: NDArray[Any], dtype: Spec, **options: Any) -> NDArray[Any]:
    """`conversions.encode` for a tensor or an array of literals, each of which is rounded once."""
    if array.dtype == object:
        rounding = options.get("rounding", "nearest_even")
        array = _stand_ins(array.ravel(), number_format(dtype), rounding).reshape(array.shape)
    return conversions.encode(array, dtype, **options)


@lru_cache(maxsize=1 << 16)  # narrow codes repeat
def read_code(text: str, decimal_mark: str | None = None, is_hex: bool = False) -> int:
    """A typed code, in decimal or after `0x` or `0b`; or in hexadecimal, if that is said."""
    try:
        plain = _with_decimal_point(text, decimal_mark).removeprefix("+").rstrip("ul")
        if (code := _code(f"0x{plain.removeprefix('0x')}" if is_hex else plain)) >> 64:
            raise InvalidValueError("is wider than 64 bits")
    except InvalidValueError as error:
        raise InvalidValueError(f"{quote(text)} {error}") from None
    return code


def _code(text: str) -> int:
    if re.fullmatch(r"0x[0-9a-f]+|0b[01]+|(0|[1-9][0-9]*)(\.0*)?", text):
        return int(text.partition(".")[0], 0)
    if re.fullmatch(r"[0-9]\.[0-9]+e\+[0-9]{2}", text):  # as np.savetxt writes any number
        if (value := Decimal(text)) >= 2**53 or int(value.as_tuple().exponent) > 0:
            raise InvalidValueError("may have lost digits as a float; save codes with fmt='%d'")
        if value == int(value):
            return int(value)
    if _HEX.fullmatch(text):
        raise InvalidValueError("may be binary or hexadecimal; start with 0b or 0x, or pass --hex")
    raise InvalidValueError("is not a code such as 56, 0x38 or 0b00111000")


def read_all(texts: list[str], parse: Parser, mark: str | None, is_hex: bool) -> Iterable[object]:
    """Each text as `parse` reads it. Where all are written simply, one search checks them."""

    def all_match(pattern: str) -> bool:
        return bool(re.fullmatch(rf"(?:(?:{pattern})\n)*+", "\n".join(texts) + "\n"))

    if is_hex:
        return map(read_code, texts, repeat(mark), repeat(True))
    if parse is read_code and all_match(_SIMPLE_CODE):
        return map(int, texts, repeat(0))
    if parse is read_literal and mark != "," and all_match(_SIMPLE.pattern):
        return texts
    return map(parse, texts, repeat(mark))
