"""JSON that describes a checkpoint: config files, the shard index and markers."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from dtypes import InvalidValueError
from dtypes._internal import quote

T = TypeVar("T")

_KINDS = {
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
            raise self.misfit(key, _KINDS[kind])
        return value

    def need(self, key: str, kind: type[T]) -> T:
        if (value := self.get(key, kind)) is None:
            raise self.misfit(key, _KINDS[kind])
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
            raise self.misfit(key, f"a list, each of them {_KINDS[kind]}")
        return values

    def matches(self, pattern: str, name: str) -> bool:
        """Whether a regular expression from these settings matches the start of a name."""
        try:
            return re.match(pattern, name) is not None
        except re.error as error:
            raise InvalidValueError(
                f"{self.source} has the invalid pattern {quote(pattern)}: {error}"
            ) from None


# The files that may say how a model is quantized, and the method of one that names none.
CONFIG_FILES = {
    "hf_quant_config.json": "modelopt",
    "config.json": "",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}
# The keys of such a section, and of the inner configs that may have one.
SECTIONS = ("quantization", "quantization_config", "compression_config")
LEVELS = ("text_config", "llm_config")
# Where a section names no method, a key that only one stack writes there does.
_TELLING_KEYS = {"quant_algo": "modelopt", "config_groups": "compressed-tensors", "bits": "mlx"}


def _sections(config: Settings, is_own_file: bool) -> list[Settings]:
    found = [
        level.child(key)
        for level in (config, *map(config.child, LEVELS))
        for key in SECTIONS
        if not isinstance(level.values.get(key), str | bool)  # some models' own switch
    ]
    found = [section for section in found if section.values]
    return found or ([config] if is_own_file or "quant_method" in config.values else [])


def quantization_sections(configs: Mapping[str, Settings]) -> list[tuple[str, Settings]]:
    """What config files, given by name, say about quantization: each method with its settings."""
    found = []
    for name, config in configs.items():
        for section in _sections(config, is_own_file=bool(CONFIG_FILES[name])):
            told = (method for key, method in _TELLING_KEYS.items() if key in section.values)
            method = section.word("quant_method") or CONFIG_FILES[name] or next(told, "")
            if method:
                found.append((method.replace("_", "-"), section))
    return found
