"""The errors of the whole project, and the argument checks that raise them."""

import operator

_LONGEST_QUOTE = 80


class DTypesError(Exception):
    """Base of every error that this project raises."""

    __module__ = "dtypes"


class InvalidValueError(DTypesError, ValueError):
    """An argument is of the right kind, but its value cannot be used."""

    __module__ = "dtypes"


class InvalidTypeError(DTypesError, TypeError):
    """An argument is the wrong kind of object."""

    __module__ = "dtypes"


def quote(value: object) -> str:
    """Show a caller's value in a message, on one short line however large it is."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, str | bytes | list | tuple):
        value = value[: _LONGEST_QUOTE + 1]
    text = repr(value).replace("\n", " ")
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def check_integer(
    value: object, what: str, lowest: int | None = None, highest: int | None = None
) -> int:
    """Return a Python or NumPy integer as an int. A bool is not a number here."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise InvalidTypeError(f"{what} must be an integer, not {quote(value)}") from None
    if (lowest is not None and number < lowest) or (highest is not None and number > highest):
        allowed = f"at least {lowest}" if highest is None else f"from {lowest} to {highest}"
        raise InvalidValueError(f"{what} must be {allowed}, not {quote(number)}")
    return number


def check_flag(value: object, what: str) -> bool:
    """Return a bool. Merely truthy objects are refused, since "false" is one."""
    if not isinstance(value, bool):
        raise InvalidTypeError(f"{what} must be True or False, not {quote(value)}")
    return value


def check_choice(value: object, what: str, choices: tuple[str, ...]) -> str:
    """Return one of `choices`, or list them."""
    if isinstance(value, str) and value in choices:
        return str(value)
    error = InvalidValueError if isinstance(value, str) else InvalidTypeError
    raise error(f"unknown {what} {quote(value)}; choose from {', '.join(choices)}")


def check_identifier(value: object, what: str) -> str:
    """Return a name that is safe to place in generated source."""
    if not isinstance(value, str):
        raise InvalidTypeError(f"{what} must be a string, not {quote(value)}")
    if not (len(value) <= 64 and value.isascii() and value.isidentifier()):
        raise InvalidValueError(
            f"{what} must be 1 to 64 ASCII letters, digits or underscores and not start with "
            f"a digit, not {quote(value)}"
        )
    return str(value)
