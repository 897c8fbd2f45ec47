"""JSON that describes a checkpoint: config files, the shard index and markers."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from conversions._blocks.format import BlockSize
from dtypes import InvalidValueError
from dtypes._internal import quote

T = TypeVar("T")

_JSON_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def _as_number(value: Any, kind: Any) -> Any:
    """JSON has one kind of number, so 128.0 is as good as 128, and 0 as 0.0."""
    is_same = {kind, type(value)} == {int, float} and value % 1 == 0 and abs(value) < 2**53
    return kind(value) if is_same else value


@dataclass(frozen=True)
class Settings:
    """A JSON object whose values are checked as they are taken. A null counts as left out.

    Attributes:
        source: The file or tensor that it came from, for messages.
    """

    source: str
    values: Mapping[str, Any]
    _derived: dict[object, object] = field(default_factory=dict, init=False, compare=False)

    @staticmethod
    def parse(source: str, text: bytes | str) -> "Settings":
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InvalidValueError(f"{source} is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise InvalidValueError(f"{source} holds {quote(values)}, not a JSON object")
        return Settings(source, values)

    @staticmethod
    def load(path: Path) -> "Settings":
        return Settings.parse(str(path), path.read_bytes())

    def misfit(self, key: str, wanted: str) -> InvalidValueError:
        value = quote(self.values[key]) if key in self.values else "nothing"
        return InvalidValueError(f"{self.source} has {value} for {quote(key)}; it must be {wanted}")

    def get(self, key: str, kind: type[T]) -> T | None:
        value: T | None = _as_number(self.values.get(key), kind)
        if value is not None and type(value) is not kind:
            raise self.misfit(key, _JSON_TYPE_NAMES[kind])
        return value

    def need(self, key: str, kind: type[T]) -> T:
        if (value := self.get(key, kind)) is None:
            raise self.misfit(key, _JSON_TYPE_NAMES[kind])
        return value

    def word(self, key: str) -> str:
        """A name such as a method's, in lower case. It is empty if it was left out."""
        return (self.get(key, str) or "").strip().lower()

    def child(self, key: str) -> "Settings":
        return Settings(self.source, self.get(key, dict) or {})

    def items(self, key: str, kind: type[T]) -> list[T]:
        """A list of one kind of value. It is empty if it was left out."""
        values = [_as_number(value, kind) for value in self.get(key, list) or []]
        if any(type(value) is not kind for value in values):
            raise self.misfit(key, f"a list, each of them {_JSON_TYPE_NAMES[kind]}")
        return values

    def group_size(self, key: str) -> BlockSize | None:
        """The length of a block, where -1 stands for the whole row."""
        size = self.get(key, int)
        if size is not None and size < 1 and size != -1:
            raise self.misfit(key, "positive, or -1 for a whole row")
        return "row" if size == -1 else size

    def tile(self, key: str) -> BlockSize | None:
        """A block's rows and columns."""
        if not (sides := self.items(key, int)):
            return None
        if len(sides) != 2 or min(sides) < 1:
            raise self.misfit(key, "two positive sizes, such as [128, 128]")
        return sides[1] if sides[0] == 1 else (sides[0], sides[1])

    def undecodable(self, what: str) -> InvalidValueError:
        return InvalidValueError(
            f"{self.source} says that it is {what}, which cannot be decoded here"
        )

    def cached(self, derive: Callable[["Settings"], T]) -> T:
        """`derive(self)`, which is computed once however many layers ask for it."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return cast(T, self._derived[derive])
