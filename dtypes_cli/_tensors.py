"""Choosing the tensors of a file, and cutting them into pieces that bound the memory in use."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import click
import numpy as np

from conversions import BlockFormat, TensorFile
from conversions._internal import boxes
from dtypes import DataType, FloatFormat, InvalidValueError, element_layout
from dtypes_cli._options import stacked

PIECE = 1 << 21  # values

# How other programs name a weight's scales, and what follows the stem in the weight's own name.
_SCALE_NAME = re.compile(r"(.*?)[._](input_|global_)?(scales?|absmax)(_inv|_2|_weight)?")
_WEIGHT_ENDINGS = ("", "_packed", "_blocks", ".weight", ".qweight")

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


def foreign_scales(file: TensorFile) -> Iterator[tuple[str, str]]:
    """The names of tensors that scale another program's codes, each with that of the codes."""
    for found in filter(None, map(_SCALE_NAME.fullmatch, file)):
        for ending in _WEIGHT_ENDINGS:
            if (weight := found[1] + ending) in file and _is_codes(file, weight):
                yield found[0], weight


def _is_codes(file: TensorFile, name: str) -> bool:
    if not isinstance(dtype := file.dtype(name), DataType):
        return False
    fmt = element_layout(dtype).format
    return (fmt.bits <= 8 or not isinstance(fmt, FloatFormat)) and not is_quantized(file, name)


def size_of(file: TensorFile, name: str) -> int:
    """How many values a tensor has."""
    return math.prod(file.shape(name))


def pieces(shape: tuple[int, ...], block: tuple[int, ...] = ()) -> Iterator[tuple[slice, ...]]:
    """Indices that cover a shape in pieces of whole blocks and whole packed words."""
    *leading, last = block or (1,) * len(shape)
    return boxes(shape, (*leading, math.lcm(last, 64)), PIECE)
