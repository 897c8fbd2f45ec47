"""The errors of the whole project."""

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
