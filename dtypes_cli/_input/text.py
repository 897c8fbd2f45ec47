"""The cells of a text or CSV file, however it was saved. What could mean two things is refused."""

import codecs
import csv
import re
from dataclasses import dataclass
from itertools import zip_longest
from reprlib import repr as short_repr
from typing import NamedTuple

from dtypes import InvalidValueError
from dtypes_cli._input.numbers import is_local_number, is_meant_as_number

DELIMITERS = {";": ";", "tab": "\t", "|": "|", ",": ",", "space": " "}  # in order of precedence

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Characters that editors leave behind, and the brackets of a list pasted from Python or C.
_IGNORED = dict.fromkeys(map(ord, "\ufeff\u200b\x1a[]{}"))
_COMMENT = re.compile(r"^\s*(#(?![A-Z/0]{3}).*|//.*|sep=.)$|\s(#\s|//).*")  # #N/A is a cell
_QUOTED = re.compile(r'"[^"]*"')
_WORD_BREAK = re.compile(r"[ \t;|]+")


@dataclass(frozen=True)
class TextOptions:
    """What the user has said about a file."""

    columns: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal_mark: str | None = None


class Row(NamedTuple):
    """The cells of a line, and its number."""

    line: int
    cells: list[str]


def _as_text(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1:  # UTF-16 without its mark
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:  # only a heading, a dash or a space can need a legacy code page
        text = data.decode("cp1252", "replace")
    if re.search("[\x00-\x08\x0e-\x19]", text):
        raise InvalidValueError("it is neither text nor a .npy file")
    return text


def _lines(data: bytes) -> dict[int, str]:
    lines = re.split(r"\r*\n|\r", _as_text(data).translate(_IGNORED))
    bare = (_COMMENT.sub("", line) for line in lines)
    return {number: line for number, line in enumerate(bare, 1) if line.strip(' \t\xa0,;|"')}


def _ambiguous(line: int, text: str, name: str) -> InvalidValueError:
    return InvalidValueError(
        f"line {line}: {short_repr(text)} could be several numbers, or one with a decimal comma or "
        f"thousands separator; pass --delimiter {name} for several, or --decimal-mark for one"
    )


def _commas_separate(lines: dict[int, str], options: TextOptions) -> bool:
    words = [(number, word) for number in lines for word in _WORD_BREAK.split(lines[number])]
    inner = [(number, word) for number, word in words if re.search(r"\d,\d", word)]
    if inner and options.decimal_mark == ",":
        return False
    if not inner or not all(is_local_number(word) for _, word in inner):
        return any("," in line for line in lines.values())
    if options.decimal_mark is None and not options.columns:
        raise _ambiguous(*inner[0], ",")
    return options.decimal_mark is None


def _spaces_separate(lines: dict[int, str], options: TextOptions) -> bool:
    spaced = [(number, line.strip()) for number, line in lines.items() if " " in line.strip()]
    if not spaced or not all(is_local_number(line) for _, line in spaced):
        return True
    # One line such as `1 448` is two numbers, as anyone who types it means; `1 000` is not.
    if options.decimal_mark is None and (len(lines) > 1 or " 0" in spaced[0][1]):
        raise _ambiguous(*spaced[0], "space")
    return options.decimal_mark is None


def _delimiter(lines: dict[int, str], options: TextOptions) -> str:
    """The delimiter of the lines that hold numbers. A title may have any punctuation."""
    if options.delimiter:
        return DELIMITERS[options.delimiter]
    numeric = {n: line for n, line in lines.items() if is_meant_as_number(line.lstrip(' \t"')[:4])}
    bare = {number: _QUOTED.sub('""', line) for number, line in (numeric or lines).items()}
    for delimiter in ";\t|":
        if any(delimiter in line.strip() for line in bare.values()):
            return delimiter
    if _commas_separate(bare, options):
        return ","
    return " " if _spaces_separate(bare, options) else ";"


def _split(number: int, line: str, delimiter: str) -> Row:
    line = line.replace("\t", " ").strip() if delimiter == " " else line
    try:
        (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    except csv.Error:
        raise InvalidValueError(f"line {number} has a cell far too long for a number") from None
    return Row(number, [cell.strip().strip("'") for cell in cells])


def _is_heading(row: Row, delimiter: str) -> bool:
    return not any(map(is_meant_as_number, row.cells[:1] if delimiter == " " else row.cells))


def _column_index(column: str, names: list[str], width: int) -> int:
    matches = [index for index, name in enumerate(names) if name.lower() == column.strip().lower()]
    if len(matches) == 1:
        return matches[0]
    if not matches and re.fullmatch(r"[1-9][0-9]{0,8}", column) and int(column) <= width:
        return int(column) - 1
    problem = "more than one column" if matches else "no column"
    choices = f"one of {short_repr(names)}, or " if names else ""
    raise InvalidValueError(
        f"it has {problem} {short_repr(column)}; use {choices}a number from 1 to {width}"
    )


def _chosen_columns(rows: list[Row], names: list[str], options: TextOptions) -> list[int]:
    columns = zip_longest(*(row.cells for row in rows), fillvalue="")
    filled = [index for index, cells in enumerate(columns) if any(cells)]
    if options.columns and options.columns != ("all",):
        return [_column_index(column, names, filled[-1] + 1) for column in options.columns]
    if len(filled) > 1 and sum(map(bool, names)) > 1 and not options.columns:
        raise InvalidValueError(
            f"it has several columns, {short_repr(names)}; choose with --column NAME, or read "
            "them row by row with --column all"
        )
    return filled


def _picked(row: Row, columns: list[int], may_end_early: bool) -> Row:
    cells = [row.cells[index] if index < len(row.cells) else "" for index in columns]
    while may_end_early and cells and not cells[-1]:
        cells.pop()
    if "" in cells:
        raise InvalidValueError(
            f"line {row.line} has nothing in column {columns[cells.index('')] + 1}; fill it in, "
            "or choose another with --column"
        )
    return Row(row.line, cells)


def read_rows(data: bytes, options: TextOptions) -> tuple[list[Row], list[int]]:
    """The rows of cells that should be numbers, and the lines that were skipped as headings."""
    lines = _lines(data)
    delimiter = _delimiter(lines, options)
    rows = [_split(number, line, delimiter) for number, line in lines.items()]
    start = next((i for i, row in enumerate(rows) if not _is_heading(row, delimiter)), None)
    if start is None:
        raise InvalidValueError("it has no line of numbers")
    headings, rows = rows[:start], rows[start:]
    columns = _chosen_columns(rows, headings[-1].cells if headings else [], options)
    # A list that was wrapped ends in a short line. Elsewhere, commas with ragged rows mean trouble.
    is_list = not options.columns
    picked = [
        _picked(
            row, columns, is_list and (delimiter == " " or row is rows[-1] or not row.cells[-1])
        )
        for row in rows
    ]
    return picked, [row.line for row in headings]
