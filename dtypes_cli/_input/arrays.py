"""Numbers and codes from arguments, standard input and files."""

import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import click
import numpy as np
from numpy.typing import NDArray

import conversions
from conversions._internal import NPY_MAGIC, located, read_npy, refuse_foreign
from dtypes import DTypesError, InvalidValueError
from dtypes_cli._input.text import DELIMITERS, Row, TextOptions, read_rows
from dtypes_cli._options import stacked
from dtypes_cli._output import joined, note
from dtypes_cli._paths import TENSOR_SUFFIXES
from dtypes_cli._tensors import NameFilter

Array: TypeAlias = NDArray[Any]
Parser: TypeAlias = Callable[[str, str | None], object]

_MOST_BYTES = 1 << 24  # of text or of a pipe; each number in text becomes a Python object

_TEXT_OPTIONS = stacked(
    click.option(
        "--column",
        "columns",
        metavar="NAME",
        multiple=True,
        help="The column of a text file to read: a heading, a number from 1, or `all`.",
    ),
    click.option(
        "--delimiter",
        type=click.Choice(list(DELIMITERS)),
        metavar="MARK",
        help="What separates numbers in text, where that is unclear: , ; | tab or space.",
    ),
    click.option(
        "--decimal-mark",
        type=click.Choice([".", ","]),
        metavar="MARK",
        help="Whether . or , starts the decimals. The other may then group thousands.",
    ),
)


def text_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading text, and pass them to the command as one `text` argument."""

    @functools.wraps(command)
    def run(columns: tuple[str, ...], delimiter: Any, decimal_mark: Any, **others: Any) -> None:
        command(text=TextOptions(columns, delimiter, decimal_mark), **others)

    return _TEXT_OPTIONS(run)


class Given(NamedTuple):
    """An array, and each item as it was typed if it came from text."""

    array: Array
    typed: list[str] | None = None


def _as_array(items: list[Any]) -> Array:
    if not isinstance(items[0], int):
        return np.array(items, object)
    return np.array(items, np.uint64 if max(items) >> 32 else np.uint32)  # words are uint32


def _parsed(rows: Sequence[Row], parse: Parser, options: TextOptions) -> Given:
    items = []
    for row in rows:
        with located(f"line {row.line}"):
            items += [parse(cell, options.decimal_mark) for cell in row.cells]
    array = _as_array(items)
    widths = {len(row.cells) for row in rows}
    is_matrix = len(rows) > 1 and len(widths) == 1 and widths != {1}
    typed = [cell for row in rows for cell in row.cells]
    return Given(array.reshape(len(rows), -1) if is_matrix else array, typed)


def from_bytes(data: bytes, place: object, parse: Parser, options: TextOptions) -> Given:
    """The array in the bytes of a text or .npy file."""
    with located(str(place)):
        if len(data) > _MOST_BYTES:
            raise InvalidValueError(f"it has over {_MOST_BYTES >> 20} MiB; name a .npy file")
        if data.startswith(NPY_MAGIC):
            return Given(read_npy(data))
        refuse_foreign(data)
        rows, headings = read_rows(data, options)
        given = _parsed(rows, parse, options)
    if headings:
        span = joined(headings) if len(headings) < 4 else f"{headings[0]} to {headings[-1]}"
        note(f"{place}: skipped as a heading: line {span}")
    return given


def is_tensor_file(path: Path) -> bool:
    """Whether a file is a .npy or safetensors one, by its name or else its first bytes."""
    if path.suffix.lower() in TENSOR_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(NPY_MAGIC)) == NPY_MAGIC


def only_tensor(path: Path, name: str | None, remedy: str) -> Any:
    """The one tensor of a .npy or safetensors file, or the one of this name among several."""
    file = conversions.TensorFile(path)
    names = NameFilter((name,) if name and len(file) > 1 else (), ()).select(file)
    if len(names) != 1:
        raise InvalidValueError(f"{path} has {len(names)} tensors, where one is needed; {remedy}")
    return file[names[0]]


def read_file(path: Path, parse: Parser, options: TextOptions) -> Given:
    """The array in a text, CSV or .npy file. `-` is standard input."""
    if str(path) == "-":
        data = sys.stdin.buffer.read(_MOST_BYTES + 1) if sys.stdin else b""
        return from_bytes(data, "standard input", parse, options)
    if not is_tensor_file(path):
        with path.open("rb") as file:
            return from_bytes(file.read(_MOST_BYTES + 1), path, parse, options)
    if options.columns:
        raise InvalidValueError(f"{path} is not text, so --column does not apply to it")
    if not isinstance(tensor := only_tensor(path, None, "save it as .npy"), np.ndarray):
        raise InvalidValueError(f"{path} is quantized; `dtypes dequantize` gives its values")
    return Given(tensor)


def file_among(words: Sequence[str], parse: Parser) -> Path | None:
    """The file that a command's operands name, `-` if there are none, or None for numbers."""
    if not words and sys.stdin and sys.stdin.isatty():
        raise click.UsageError("Give numbers as arguments, in a file or on standard input.")
    if len(words) != 1 or words[0] == "-":
        return Path("-") if len(words) < 2 else None
    try:
        parse(words[0], None)
    except DTypesError:
        if os.path.lexists(words[0]) or re.search(r"\.[a-z]{2,}$", words[0], re.IGNORECASE):
            return Path(words[0])
    return None


def read_arguments(words: Sequence[str], parse: Parser, options: TextOptions) -> Given:
    """The numbers typed as operands. One may be a list, such as `1.5,2.5` or `[1, 2]`."""
    if options.columns:
        raise click.UsageError("--column applies to a text file, not to numbers in the arguments.")
    typed = [cell for word in words for cell in _listed(word.strip("[]{},; "), options)]
    if not typed:
        raise InvalidValueError("the arguments hold no numbers")
    return Given(_as_array([parse(cell, options.decimal_mark) for cell in typed]), typed)


def _listed(word: str, options: TextOptions) -> list[str]:
    if not any(mark in word for mark in ",; \t\n"):
        return [word] if word else []
    with located("in the arguments"):
        rows, headings = read_rows(os.fsencode(word), options)
    return [word] if headings else [cell for row in rows for cell in row.cells]
