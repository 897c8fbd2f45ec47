"""The checks of classes, flags, integers, choices and identifiers, for every package."""

from __future__ import annotations

import operator
import sys

from dtypes._errors import InvalidTypeError, InvalidValueError, quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from types import UnionType
    from typing import TypeVar

    Checked = TypeVar("Checked")


class WrongKindError(InvalidTypeError, InvalidValueError):
    """An option is the wrong kind of object. Programs catch this as either error."""


def check_instance(value: object, kind: type[Checked] | UnionType, rule: str) -> Checked:
    """Return a value that is of this kind, or state the rule and what was given instead."""
    if isinstance(value, kind):
        return value
    shown = quote(value) if isinstance(value, str | int | float | None) else type(value).__name__
    raise InvalidTypeError(f"{rule}, not {shown}")


def check_integer(
    value: object, what: str, lowest: int | None = None, highest: int | None = None
) -> int:
    """Return a Python or NumPy integer as an int. A bool is not a number here."""
    try:
        if _is_flag(value):
            raise TypeError
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise WrongKindError(f"{what} must be an integer, not {quote(value)}") from None
    if (lowest is not None and number < lowest) or (highest is not None and number > highest):
        allowed = f"at least {lowest}" if highest is None else f"from {lowest} to {highest}"
        raise InvalidValueError(f"{what} must be {allowed}, not {quote(number)}")
    return number


def _is_flag(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return isinstance(value, (bool, numpy.bool_) if numpy else bool)


def check_flag(value: object, what: str) -> bool:
    """Return a Python or NumPy bool as a bool. Truthy objects are refused: "false" is one."""
    if not _is_flag(value):
        raise InvalidTypeError(f"{what} must be True or False, not {quote(value)}")
    return bool(value)


def check_choice(value: object, what: str, choices: Collection[str]) -> str:
    """Return one of `choices`, or list them."""
    if isinstance(value, str) and value in choices:
        return str(value)
    error = InvalidValueError if isinstance(value, str) else WrongKindError
    raise error(f"unknown {what} {quote(value)}; use {', '.join(choices)}")


def check_identifier(value: object, what: str, longest: int = 64) -> str:
    """Return a name that is safe to place in generated source."""
    if not isinstance(value, str):
        raise WrongKindError(f"{what} must be a string, not {quote(value)}")
    if not (value.isascii() and value.isidentifier()):
        raise InvalidValueError(
            f"{what} must be ASCII letters, digits and underscores and not start with a digit, "
            f"not {quote(value)}"
        )
    if len(value) > longest:
        raise InvalidValueError(
            f"{what} must be 1 to {longest} ASCII letters, digits or underscores, "
            f"not {quote(value)}"
        )
    return str(value)
