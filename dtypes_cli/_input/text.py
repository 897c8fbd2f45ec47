"""The cells of a text or CSV file, however it was saved. What could mean two things is refused."""

import codecs
import csv
import re
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from dtypes import InvalidValueError
from dtypes._internal import quote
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
_TOUCHING_BRACKET = re.compile(r"(?<=\d)[\[{](?=[\d.])|[]}](?=[\[{\d.])")  # [1][2] is not 12
# A spreadsheet's #N/A and #DIV/0! are cells, not comments.
_COMMENT = re.compile(r"^\s*(#(?!N/A|[A-Z/0]+[!?]).*|//.*|```.*|sep=.)$|\s(#\s|//).*")
_HOLDS_NUMBER = re.compile(r"\d\.\d|(^|[\s,;=:])[-+]?\d+$")
_TOTALS = ("total", "total:", "sum", "sum:")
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
    lines = re.split(r"\r*\n|\r", _TOUCHING_BRACKET.sub(" ", _as_text(data)).translate(_IGNORED))
    bare = (_COMMENT.sub("", line) for line in lines)
    return {number: line for number, line in enumerate(bare, 1) if line.strip(' \t\xa0,;|"')}


def _ambiguous(line: int, text: str, name: str) -> InvalidValueError:
    return InvalidValueError(
        f"line {line}: {quote(text)} could be several numbers, or one with a decimal comma or "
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


def _first_word(line: str) -> str:
    return re.split(r'[\s,;|"]', line.lstrip(' \t,;|"'), maxsplit=1)[0]


def _delimiter(lines: dict[int, str], options: TextOptions) -> str:
    """The delimiter of the lines that hold numbers. A title may have any punctuation."""
    if options.delimiter:
        return DELIMITERS[options.delimiter]
    numeric = {n: line for n, line in lines.items() if is_meant_as_number(_first_word(line))}
    bare = {number: _QUOTED.sub('""', line) for number, line in (numeric or lines).items()}
    spread = {mark: sum(mark in line.strip() for line in bare.values()) for mark in ";\t|,"}
    for mark in ";\t|":  # one that is rarer than the comma is a part of some label
        if spread[mark] >= max(spread[","] * (options.decimal_mark != ","), 1):
            return mark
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
    choices = f"one of {quote(names)}, or " if names else ""
    raise InvalidValueError(
        f"it has {problem} {quote(column)}; use {choices}a number from 1 to {width}"
    )


def _is_table(rows: list[Row], names: list[str]) -> bool:
    """Whether columns mean different things: there are several names, or the first is an index."""
    if sum(map(bool, names)) > 1 or (names and not names[0]):  # pandas leaves its index unnamed
        return True
    firsts = [row.cells[0] for row in rows]
    counts = ([str(start + index) for index in range(len(rows))] for start in (0, 1))
    return len(rows) > 2 and firsts in counts


def _chosen_columns(rows: list[Row], names: list[str], options: TextOptions) -> list[int]:
    columns = list(zip_longest(*(row.cells for row in rows), fillvalue=""))
    filled = [index for index, cells in enumerate(columns) if any(cells)]
    if options.columns == ("all",) or not (options.columns or _is_table(rows, names)):
        return filled
    if options.columns:
        chosen = [_column_index(column, names, filled[-1] + 1) for column in options.columns]
    else:
        chosen = [index for index in filled if any(map(is_meant_as_number, columns[index]))]
    if len(chosen) > 1 and not options.columns:
        which = quote(names) if len(names) > 1 else "and the first looks like an index"
        raise InvalidValueError(
            f"it has several columns of numbers, {which}; choose one by name or number with "
            "--column, or read them row by row with --column all"
        )
    # A single heading is a title, unless a column was chosen by that name.
    is_title = len(names) < 2 and all(map(str.isdigit, options.columns))
    width = min(len(row.cells) for row in rows) if is_title else len(names)
    if long := next((row for row in rows if any(row.cells[width:])), None):
        raise InvalidValueError(
            f"line {long.line} has more than {width} cells, so its columns are unclear; put quotes "
            "round a number that has a comma or a space"
        )
    return chosen


def _check_last_heading(row: Row) -> None:
    """The line just above the numbers could be a faulty first one, such as `about 0.1`."""
    if any(map(_HOLDS_NUMBER.search, row.cells)):
        raise InvalidValueError(
            f"line {row.line}, {quote(' '.join(row.cells))}, could be a heading or data; "
            "start it with # if it is a heading, or else leave only the number"
        )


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


def _first_data_row(rows: list[Row], delimiter: str) -> int:
    start = next((i for i, row in enumerate(rows) if not _is_heading(row, delimiter)), None)
    if start is None:
        raise InvalidValueError("it has no line of numbers")
    # Below a header as wide as the numbers, a row without any is faulty data and no heading.
    width = len(rows[start].cells)
    for index, row in enumerate(rows[:start]):
        if delimiter != " " and len(row.cells) == width > 1 and all(row.cells):
            return index + 1
    return start


def read_rows(data: bytes, options: TextOptions) -> tuple[list[Row], list[int]]:
    """The rows of cells that should be numbers, and the lines that were skipped as headings."""
    lines = _lines(data)
    delimiter = _delimiter(lines, options)
    rows = [_split(number, line, delimiter) for number, line in lines.items()]
    start = _first_data_row(rows, delimiter)
    headings, rows = rows[:start], rows[start:]
    names = headings[-1].cells if headings else []
    if headings and not set(options.columns) & set(names):
        _check_last_heading(headings[-1])
    if any(cell.lower() in _TOTALS for cell in rows[-1].cells):
        raise InvalidValueError(f"line {rows[-1].line} is a total; remove it, or start it with #")
    columns = _chosen_columns(rows, names, options)
    # A table's rows are all full. A wrapped list has a short last line, or a delimiter after each.
    is_list = not options.columns and not _is_table(rows, names)
    is_ragged = delimiter == " " or not any(row.cells[-1] for row in rows[:-1])
    picked = [_picked(row, columns, is_list and (is_ragged or row is rows[-1])) for row in rows]
    return picked, [row.line for row in headings]
