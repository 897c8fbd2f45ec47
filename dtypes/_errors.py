"""The errors of the whole project."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LONGEST_QUOTE = 80


class Remedy:
    """An option that would work, with its value if a particular one would.

    It reads as a keyword argument, unless `words` says how a Python user would do it.
    """

    def __init__(self, option: str, value: object = None, *, words: str = "") -> None:
        self.option, self.value, self.words = option, value, words

    def __str__(self) -> str:
        keyword = self.option if self.value is None else f"{self.option}={self.value!r}"
        return self.words or keyword


class Message(str):
    """Text joined from strings, remedies, other messages and errors, which keeps its remedies."""

    parts: tuple[object, ...]

    def __new__(cls, *parts: object) -> Message:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message


def worded(text: object, spell: Callable[[Remedy], str]) -> str:
    """A message or error with each of its remedies as `spell` writes it, such as a flag."""
    if isinstance(text, DTypesError) and len(text.args) == 1:
        text = text.args[0]
    if isinstance(text, Message):
        return "".join(worded(part, spell) for part in text.parts)
    return spell(text) if isinstance(text, Remedy) else str(text)


class DTypesError(Exception):
    """Base of every error that this project raises."""


class InvalidValueError(DTypesError, ValueError):
    """An argument is of the right kind, but its value cannot be used."""


class InvalidTypeError(DTypesError, TypeError):
    """An argument is the wrong kind of object."""


def quote(value: object) -> str:
    """Show a caller's value in a message, on one short line however large it is."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, str | bytes | list | tuple):
        value = value[: _LONGEST_QUOTE + 1]
    text = repr(value).replace("\n", " ")
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
