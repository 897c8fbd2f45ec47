"""Choosing tensors, by a caller's patterns."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from conversions import TensorFile
from conversions._arrays import Array
from conversions._files.reader import read_tensor
from conversions._layouts.name_patterns import PatternIndex, wildcard
from conversions.checkpoints._checkpoint import Checkpoint, Source, opened, tensors_of
from conversions.checkpoints._model_tensor import ModelTensor
from dtypes import InvalidTypeError, InvalidValueError
from dtypes._internal import quote

Patterns: TypeAlias = str | Iterable[str]
Spellings: TypeAlias = Mapping[str, Collection[str]]  # each name, with the others that it goes by

FILTERED = "left out by the name filter"


def as_patterns(given: Patterns, role: str) -> list[str]:
    patterns = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InvalidTypeError(f"{role} takes patterns such as '*.weight', not {quote(given)}")
    return patterns


def matches(path: Path, names: Spellings, patterns: Iterable[str]) -> dict[str, set[str]]:
    """The names that each pattern matches. To match none is probably a slip, and refused."""
    if not (found := {pattern: set[str]() for pattern in patterns}):
        return found
    index = PatternIndex((wildcard(x), x) for x in found if set(x) & set("*?["))
    for name, others in names.items():
        for spelling in {name, *others}:
            for pattern in {*index.matching(spelling), spelling} & found.keys():
                found[pattern].add(name)
    if names and (unused := [pattern for pattern in found if not found[pattern]]):
        raise InvalidValueError(
            f"{path}: no tensor's name matches {unused[0]!r}; a pattern covers a whole name "
            f"such as {next(iter(names))!r}, with * for any text"
        )
    return found


def select(path: Path, names: Spellings, include: Patterns, exclude: Patterns) -> list[str]:
    """The names that pass."""

    def matching(given: Patterns, role: str) -> set[str]:
        return set().union(*matches(path, names, as_patterns(given, role)).values())

    wanted = (matching(include, "include") or set(names)) - matching(exclude, "exclude")
    return [name for name in names if name in wanted]


def spellings(tensors: Mapping[str, ModelTensor]) -> Spellings:
    """A pattern that names a weight's scales stands for the weight."""
    return {name: [part.name for part in tensor.stored] for name, tensor in tensors.items()}


def selected(
    checkpoint: Checkpoint, include: Patterns, exclude: Patterns
) -> dict[str, ModelTensor]:
    """The tensors that pass."""
    tensors = tensors_of(checkpoint)
    return {x: tensors[x] for x in select(checkpoint.path, spellings(tensors), include, exclude)}


def refuse_if_none(
    path: Path, reasons: Mapping[str, str | None], work: str, advice: str = ""
) -> None:
    """Refuse work that every tensor has a reason to be left out of."""
    if all(reasons.values()):
        why = "; ".join(map(str, dict.fromkeys(reasons.values()))) or "it is empty"
        raise InvalidValueError(f"{path} has no tensor to {work}: {why}{advice}")


class FloatTensors:
    """The tensors of a checkpoint that pass the patterns and have float values to read.

    Attributes:
        sizes: How many values each has.
        skipped: Why each other tensor that passes has none: a reason, or the error in its header.
    """

    def __init__(self, source: Source, include: Patterns, exclude: Patterns) -> None:
        self.checkpoint = opened(source)
        self.sizes: dict[str, int] = {}
        self.skipped: dict[str, str | InvalidValueError] = {}
        for name, tensor in selected(self.checkpoint, include, exclude).items():
            try:
                size, reason = tensor.size, tensor.why_not_floats
            except InvalidValueError as error:
                self.skipped[name] = error
                continue
            if size and not reason:
                self.sizes[name] = size
            else:
                self.skipped[name] = reason or "empty"

    def read(self, name: str) -> Array:
        return tensors_of(self.checkpoint)[name].float_values()


def only_tensor(path: Path, pattern: str | None, remedy: str) -> Any:
    """A copy of a .npy or safetensors file's one tensor, or of the one that a pattern picks."""
    file = TensorFile(path)
    names = select(path, dict.fromkeys(file, ()), pattern if pattern and len(file) > 1 else (), ())
    if len(names) != 1:
        raise InvalidValueError(f"{path} has {len(names)} tensors, where one is needed; {remedy}")
    return read_tensor(file, names[0])
