"""Numbers and codes from arguments, standard input and files."""

import functools
import os
import re
import sys
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import click
import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from conversions._internal import array_in, located
from conversions.checkpoints._internal import only_tensor
from dtypes import DTypesError, InvalidValueError
from dtypes_cli._input.literals import Parser, read_all
from dtypes_cli._input.text import DELIMITERS, TextOptions, decoded
from dtypes_cli._input.text_tables import read_table
from dtypes_cli._options import combined
from dtypes_cli._output_files import TENSOR_SUFFIXES
from dtypes_cli._printing import joined, note

Array: TypeAlias = NDArray[Any]

_MOST_BYTES = 1 << 24  # of text or of a pipe; each number in text becomes a Python object
_ARRAY = re.compile(r"([\w.]+\(|[\[{]\s*[\[{]).*[])}]", re.DOTALL)

_TEXT_OPTIONS = combined(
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
hex_option = click.option(
    "--hex", "is_hex", is_flag=True, help="Read codes in text as hexadecimal, with or without 0x."
)


def text_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading text, and pass them to the command as one `text` argument."""

    @functools.wraps(command)
    def run(columns: tuple[str, ...], delimiter: Any, decimal_mark: Any, **others: Any) -> None:
        is_hex = others.pop("is_hex", False)
        command(text=TextOptions(columns, delimiter, decimal_mark, is_hex), **others)

    return _TEXT_OPTIONS(run)


class InputArray(NamedTuple):
    """An array. If it came from text, it holds codes or literals, and `typed` their spellings."""

    array: Array
    typed: list[str] | None = None


def _as_array(items: list[Any]) -> Array:
    if not isinstance(items[0], int):
        return np.fromiter(items, object, len(items))
    return np.array(items, np.uint64 if max(items) >> 32 else np.uint32)  # words are uint32


def _check_count(count: int, most: int | None) -> None:
    if most is not None and count > most:
        raise InvalidValueError(
            f"it has {count:,} numbers, and at most {most:,} are printed; "
            "pass -o FILE.npy to write the result instead"
        )


def _from_text(
    text: str, place: str, parse: Parser, options: TextOptions, most: int | None
) -> InputArray:
    table = read_table(text, options)
    typed = list(chain.from_iterable(table.rows))
    _check_count(len(typed), most)
    items: list[object] = []
    try:
        items.extend(read_all(typed, parse, options.decimal_mark, options.is_hex))
    except DTypesError as error:
        line = table.lines[bisect(list(accumulate(map(len, table.rows))), len(items))]
        raise InvalidValueError(f"line {line}: {error}") from None
    if skipped := table.skipped:
        span = joined(skipped if len(skipped) < 6 else [*skipped[:3], "...", skipped[-1]])
        note(f"{place}: skipped as a heading or an empty row: line {span}")
    return InputArray(_as_array(items).reshape(table.shape), typed)


def is_tensor_file(path: Path) -> bool:
    """Whether a file is a .npy or safetensors one, by its name or else its first bytes."""
    if path.suffix.lower() in TENSOR_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX


def place_of(path: Path) -> str:
    """What messages call an input."""
    return "standard input" if str(path) == "-" else str(path)


def _first_bytes(path: Path) -> bytes:
    if str(path) == "-":
        return sys.stdin.buffer.read(_MOST_BYTES + 1) if sys.stdin else b""
    with path.open("rb") as file:
        return file.read(_MOST_BYTES + 1)


def read_file(
    path: Path, parse: Parser, options: TextOptions, most: int | None = None
) -> InputArray:
    """The array in a text, CSV or .npy file, of at most `most` items. `-` is standard input."""
    is_tensors = str(path) != "-" and is_tensor_file(path)
    tensor = only_tensor(path, None, "save it as .npy") if is_tensors else None
    with located(place_of(path)):
        if not is_tensors:
            data = _first_bytes(path)
            is_whole = len(data) <= _MOST_BYTES
            tensor = array_in(data) if is_whole or not data.startswith(MAGIC_PREFIX) else None
            if not is_whole:
                raise InvalidValueError(f"it has over {_MOST_BYTES >> 20} MiB; name a .npy file")
            if tensor is None:
                return _from_text(decoded(data), place_of(path), parse, options, most)
        if options.columns or options.is_hex:
            flag = "--column" if options.columns else "--hex"
            raise InvalidValueError(f"it is not text, so {flag} does not apply to it")
        if not isinstance(tensor, np.ndarray):
            raise InvalidValueError("it is quantized; `dtypes dequantize` gives its values")
        _check_count(tensor.size, most)
    return InputArray(tensor)


def file_among(words: Sequence[str], parse: Parser, options: TextOptions) -> Path | None:
    """The file that a command's operands name, `-` if there are none, or None for numbers."""
    if not words and sys.stdin and sys.stdin.isatty():
        raise click.UsageError("Give numbers as arguments, in a file or on standard input.")
    if len(words) != 1 or words[0] == "-":
        return Path("-") if len(words) < 2 else None
    try:
        list(read_all([words[0]], parse, None, options.is_hex))
    except DTypesError:
        if os.path.lexists(words[0]) or re.search(r"\.[a-z]{2,}$", words[0], re.IGNORECASE):
            return Path(words[0])
    return None


def read_arguments(words: Sequence[str], parse: Parser, options: TextOptions) -> InputArray:
    """The numbers typed as operands. One may be a list, such as `1.5,2.5` or `[1, 2]`."""
    if options.columns:
        raise click.UsageError("--column applies to a text file, not to numbers in the arguments.")
    is_array = _ARRAY.fullmatch(whole := " ".join(words).strip())  # which the shell may have split
    typed: list[str] = []
    for word in [whole] if is_array else filter(None, (word.strip("[]{},; ") for word in words)):
        with located("in the arguments"):
            table = read_table(word, options) if is_array or re.search(r"[,;\s]", word) else None
        typed += chain.from_iterable(table.rows) if table and not table.skipped else [word]
    if not typed:
        raise InvalidValueError("the arguments hold no numbers")
    array = _as_array(list(read_all(typed, parse, options.decimal_mark, options.is_hex)))
    return InputArray(array.reshape(table.shape) if is_array and table else array, typed)
