"""Choosing tensors, by a caller's patterns and by how they are stored."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from conversions._blocks.format import BlockFormat
from conversions._cast.plan import Array
from conversions._files.tensor_file import TensorFile, read_tensor
from conversions._layouts.name_patterns import PatternIndex, wildcard
from conversions._layouts.stacks import LAYOUTS
from conversions._layouts.stored import StoredTensor
from conversions.checkpoints._checkpoint import (
    Checkpoint,
    Source,
    files_of,
    opened,
    stored_tensors,
    tensor_of,
)
from conversions.checkpoints._layout_detection import PLAIN
from dtypes import FloatFormat, InvalidTypeError, InvalidValueError, element_layout, number_format
from dtypes._internal import quote

Patterns: TypeAlias = str | Iterable[str]

FILTERED = "left out by the name filter"
_EXTRAS = tuple(x for layout in LAYOUTS.values() for x in layout.extras if "scale" in x)


def _patterns(given: Patterns, role: str) -> list[str]:
    patterns = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InvalidTypeError(f"{role} takes patterns such as '*.weight', not {quote(given)}")
    return patterns


def select(
    path: Path, names: Mapping[str, Collection[str]], include: Patterns, exclude: Patterns
) -> list[str]:
    """The names that pass, each of which also goes by the other names that it maps to.

    A pattern that matches nothing is probably a slip, so it is refused.
    """
    owners = defaultdict(set)
    for name, others in names.items():
        for spelling in (name, *others):
            owners[spelling].add(name)

    def matching(given: Patterns, role: str) -> set[str]:
        found = {pattern: set(owners.get(pattern, ())) for pattern in _patterns(given, role)}
        index = PatternIndex((wildcard(x), x) for x in found if set(x) & set("*?["))
        for spelling, named in owners.items():
            for pattern in index.matching(spelling):
                found[pattern] |= named
        if names and (unused := [pattern for pattern in found if not found[pattern]]):
            raise InvalidValueError(
                f"{path}: no tensor's name matches {unused[0]!r}; a pattern covers a whole name "
                f"such as {next(iter(names))!r}, with * for any text"
            )
        return set().union(*found.values())

    wanted = (matching(include, "include") or set(names)) - matching(exclude, "exclude")
    return [name for name in names if name in wanted]


def selected(checkpoint: Checkpoint, include: Patterns, exclude: Patterns) -> list[str]:
    """The tensors that pass. A pattern that names a weight's scales stands for the weight."""
    names = {name: [x.name for x in stored_tensors(checkpoint, name)] for name in checkpoint}
    return select(checkpoint.path, names, include, exclude)


def extras_of(checkpoint: Checkpoint, name: str) -> list[StoredTensor]:
    """The calibrated scales that lie with a weight and leave its values alone."""
    return [x for x in stored_tensors(checkpoint, name)[1:] if x.name.endswith(_EXTRAS)]


def is_foreign(checkpoint: Checkpoint, name: str) -> bool:
    """Whether a tensor is quantized in another stack's way."""
    return checkpoint.info(name).layout != PLAIN


def is_quantized(checkpoint: Checkpoint, name: str) -> bool:
    """Whether a tensor is stored as blocks or codes, and not as an array of its values."""
    if is_foreign(checkpoint, name) or isinstance(checkpoint.info(name).dtype, BlockFormat):
        return True
    # In a GGUF file every tensor is typed, and the quantized ones are foreign.
    return stored_tensors(checkpoint, name)[0].is_typed and not files_of(checkpoint).is_gguf


def why_not_floats(checkpoint: Checkpoint, name: str) -> str | None:
    """Why a tensor is neither an array of real floats nor another stack's weight, or else None."""
    if is_foreign(checkpoint, name):
        return None
    dtype = checkpoint.info(name).dtype
    if not isinstance(dtype, BlockFormat):
        layout = element_layout(dtype)
        if layout.is_complex or not isinstance(layout.format, FloatFormat):
            return f"not real floats ({dtype.name})"
    return f"already quantized ({dtype.name})" if is_quantized(checkpoint, name) else None


def is_narrow(checkpoint: Checkpoint, name: str) -> bool:
    """Whether a tensor is an array of floats of at most 8 bits, with no scales."""
    is_floats = not is_foreign(checkpoint, name) and not why_not_floats(checkpoint, name)
    return is_floats and number_format(checkpoint.info(name).dtype).bits <= 8


def float_values(checkpoint: Checkpoint, name: str) -> Array:
    """A tensor that `why_not_floats` lets through: as it is stored, or else decoded."""
    if is_foreign(checkpoint, name):
        return checkpoint.read(name)
    return np.asarray(tensor_of(checkpoint, name))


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
        self.checkpoint = checkpoint = opened(source)
        self.sizes: dict[str, int] = {}
        self.skipped: dict[str, str | InvalidValueError] = {}
        for name in selected(checkpoint, include, exclude):
            try:
                size, reason = prod(checkpoint.info(name).shape), why_not_floats(checkpoint, name)
            except InvalidValueError as error:
                self.skipped[name] = error
                continue
            if size and not reason:
                self.sizes[name] = size
            else:
                self.skipped[name] = reason or "empty"

    def read(self, name: str) -> Array:
        return float_values(self.checkpoint, name)


def only_tensor(path: Path, pattern: str | None, remedy: str) -> Any:
    """A copy of a .npy or safetensors file's one tensor, or of the one that a pattern picks."""
    file = TensorFile(path)
    names = select(path, dict.fromkeys(file, ()), pattern if pattern and len(file) > 1 else (), ())
    if len(names) != 1:
        raise InvalidValueError(f"{path} has {len(names)} tensors, where one is needed; {remedy}")
    return read_tensor(file, names[0])
