"""Choosing the tensors of a file, and cutting them into pieces that bound the memory in use."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import click
import numpy as np

from conversions import BlockFormat, TensorFile
from dtypes import DataType, FloatFormat, InvalidValueError, element_layout
from dtypes_cli._options import stacked

PIECE = 1 << 21  # values

filter_options = stacked(
    click.option(
        "--include",
        metavar="PATTERN",
        multiple=True,
        help="Take only tensors whose whole name matches, such as '*.weight'. Repeatable.",
    ),
    click.option(
        "--exclude", metavar="PATTERN", multiple=True, help="Leave out these tensors. Repeatable."
    ),
)


@dataclass(frozen=True)
class NameFilter:
    """The patterns of --include and --exclude."""

    include: tuple[str, ...]
    exclude: tuple[str, ...]

    def select(self, file: TensorFile) -> list[str]:
        """The names that pass. A pattern that matches nothing is probably a slip, so is refused."""
        matches = {
            pattern: {name for name in file if name == pattern or fnmatchcase(name, pattern)}
            for pattern in (*self.include, *self.exclude)
        }
        for pattern, names in matches.items():
            if file and not names:
                raise InvalidValueError(
                    f"{file.path}: no tensor's name matches {pattern!r}; a pattern covers a whole "
                    f"name such as {next(iter(file))!r}, with * for any text"
                )
        return [
            name
            for name in file
            if (not self.include or any(name in matches[pattern] for pattern in self.include))
            and not any(name in matches[pattern] for pattern in self.exclude)
        ]


def why_not_floats(file: TensorFile, name: str) -> str | None:
    """Why a tensor is not a plain array of real floats, or None if it is one."""
    dtype = file.dtype(name)
    if isinstance(dtype, BlockFormat):
        return f"already quantized ({dtype.name})"
    layout = element_layout(dtype)
    if layout.is_complex or not isinstance(layout.format, FloatFormat):
        return f"not real floats ({dtype.name})"
    if is_quantized(file, name):
        return f"already quantized ({dtype.name})"
    return None


def is_quantized(file: TensorFile, name: str) -> bool:
    """Whether a tensor is stored as blocks or codes, as `quantize` leaves it."""
    dtype = file.dtype(name)
    return not isinstance(dtype, DataType) or not isinstance(file[name], np.ndarray)


def size_of(file: TensorFile, name: str) -> int:
    """How many values a tensor has."""
    return math.prod(file.shape(name))


def pieces(shape: tuple[int, ...], block: tuple[int, ...] = ()) -> Iterator[tuple[slice, ...]]:
    """Indices that cover a shape in pieces of whole blocks and whole packed words."""
    *leading, last = block or (1,) * len(shape)
    steps = [min(*pair) for pair in zip((*leading, math.lcm(last, 64)), shape, strict=True)]
    if 0 in steps:
        return
    for axis in reversed(range(len(shape))):
        steps[axis] = min(shape[axis], steps[axis] * max(PIECE // math.prod(steps), 1))
    yield from itertools.product(
        *(
            [slice(start, start + step) for start in range(0, extent, step)]
            for extent, step in zip(shape, steps, strict=True)
        )
    )
