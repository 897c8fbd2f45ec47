"""Which cells of a text are its numbers: below any headings, and in the chosen columns."""

import re
from collections.abc import Container
from itertools import chain, islice
from math import prod
from operator import itemgetter
from typing import NamedTuple

from dtypes import InvalidValueError
from dtypes._internal import quote
from dtypes_cli._input import text as texts
from dtypes_cli._input.literals import is_meant_as_number
from dtypes_cli._input.text import PUNCTUATION, SAMPLE, Lines, Row, TextOptions, split

_HOLDS_NUMBER = re.compile(r"\d\.\d|(^|[\s,;=:])[-+]?\d+$")
_ELLIPSIS = re.compile(r"(?<![^\s,;])(\.\.\.|…)")
# Alone on a line, these stand for a missing value, and are never taken for a title.
_GAPS = ("", "missing", "masked", "nil", "undefined", "true", "false")
_TOTALS = ("total", "total:", "sum", "sum:")


class TextTable(NamedTuple):
    """The cells that should be numbers, the line of each row, and the lines passed over."""

    rows: list[Row]
    lines: list[int]
    shape: tuple[int, ...]
    skipped: list[int]


def _counting(start: int, count: int) -> Row:
    return tuple(map(str, range(start, start + count)))


def _headings(lines: Lines, delimiter: str, is_hex: bool) -> dict[int, Row]:
    """The rows above the numbers."""
    headings: dict[int, Row] = {}
    for number, line in lines.items():
        (row,) = split(line, delimiter)
        deciding = row[:1] if delimiter == " " else row
        is_gap = len(row) == 1 and row[0].lower() in _GAPS
        if is_gap or any(is_meant_as_number(cell, is_hex) for cell in deciding):
            break
        headings[number] = row
    else:
        cause = "" if all(map(str.isascii, lines.values())) else ", or its encoding is not UTF-8"
        raise InvalidValueError(f"it has no line of numbers, outside comments{cause}")
    # pandas numbers the columns that have no names.
    (below,) = split(next(islice(lines.values(), len(headings) + 1, None), ""), delimiter)
    if _indent(line) and row == _counting(0, len(row)) and len(below) == len(row) + 1:
        return headings | {number: row}
    # Headings end at the first that names every column. Words below that one are faulty data.
    for count, cells in enumerate(headings.values(), 1):
        if delimiter != " " and len(cells) == len(row) > 1 and all(cells):
            return dict(islice(headings.items(), count))
    return headings


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _names(lines: Lines, headings: dict[int, Row], comment: str, first: int, width: int) -> Row:
    """The names of the columns, or else the title. The numbers start on line `first`."""
    for number, row in headings.items():  # pandas indents its names past the unnamed index
        if len(row) == width - 1 and _indent(lines[number]) > _indent(lines[first]) + 1:
            return ("", *row)
    if titles := [row for number, row in headings.items() if lines[number].strip(PUNCTUATION)]:
        return titles[-1]
    # np.savetxt writes its header as a comment.
    names = re.split("[,;|\t]" if re.search("[,;|\t]", comment) else " +", comment.lstrip("# "))
    fits = comment[:1] == "#" and len(names) == width and not any(map(is_meant_as_number, names))
    return tuple(map(str.strip, names)) if fits and all(names) else ()


def _starts_with_index(rows: list[Row]) -> bool:
    firsts = tuple(row[0] for row in rows[:SAMPLE])
    if len(rows) < 2 or len(rows[0]) < 2 or not re.fullmatch("[0-9]{1,18}", firsts[0]):
        return False
    if len(firsts[0]) > max(len(rows[0][1]), 5) and not int(firsts[0]):  # a hex dump's offsets
        return True
    start, has_fractions = int(firsts[0]), all("." in row[-1] for row in rows[:SAMPLE])
    is_plain_count = start < 2 and len(rows) > 2
    return firsts == _counting(start, len(firsts)) and (is_plain_count or has_fractions)


def _column_index(column: str, names: Row, width: int) -> int:
    wanted = texts.unbracketed(column).strip().lower()
    matches = [index for index, name in enumerate(names) if name.lower() == wanted]
    if len(matches) == 1:
        return matches[0]
    if not matches and re.fullmatch(r"[1-9][0-9]{0,8}", column) and int(column) <= width:
        return int(column) - 1
    problem = "more than one column" if matches else "no column"
    choices = f"one of {quote(list(names))}, or " if names else ""
    raise InvalidValueError(
        f"it has {problem} {quote(column)}; use {choices}a number from 1 to {width}"
    )


def _chosen_columns(
    rows: list[Row], lines: list[int], names: Row, options: TextOptions
) -> list[int]:
    widths = set(map(len, rows))
    chosen = [_column_index(column, names, max(widths)) for column in options.columns]
    if not chosen:
        cells = chain.from_iterable(map(enumerate, rows[:SAMPLE]))
        chosen = [*{i for i, cell in cells if is_meant_as_number(cell, options.is_hex)}] or [0]
        if len(chosen) > 1:
            which = quote(list(names)) if len(names) > 1 else "and the first looks like an index"
            raise InvalidValueError(
                f"it has several columns of numbers, {which}; choose one by name or number with "
                "--column, or read them row by row with --column all"
            )
    # A single heading is a title, unless a column was chosen by that name.
    is_title = len(names) < 2 and all(map(str.isdigit, options.columns))
    width = min(widths) if is_title else len(names)
    if max(widths) > width and (long := [i for i, row in enumerate(rows) if any(row[width:])]):
        raise InvalidValueError(
            f"line {lines[long[0]]} has more than {width} cells, so its columns are unclear; put "
            "quotes round a number that has a comma or a space"
        )
    return chosen


def _picked(
    rows: list[Row], lines: list[int], columns: list[int], may_end_early: Container[int] = ()
) -> list[Row]:
    if max(columns) < min(map(len, rows)):
        picked = list(zip(*(map(itemgetter(index), rows) for index in columns), strict=True))
        if all(map(all, picked)):
            return picked
    picked = []
    for position, (number, row) in enumerate(zip(lines, rows, strict=True)):
        # A row is padded by one cell at most, or a long line would make every short one costly.
        cells = [row[i] if i < len(row) else "" for i in columns[: len(row) + 1]]
        while position in may_end_early and len(cells) > 1 and not cells[-1]:
            cells.pop()
        if "" in cells or (len(cells) < len(columns) and position not in may_end_early):
            raise InvalidValueError(
                f"line {number} has nothing in column {columns[[*cells, ''].index('')] + 1}; fill "
                "it in, remove the line, or choose another column with --column"
            )
        picked.append(tuple(cells))
    return picked


def _all_cells(rows: list[Row], lines: list[int], is_list: bool, is_ragged: bool) -> list[Row]:
    """A table's rows are full. A wrapped list has a short last line, or a delimiter after each."""
    if all(map(all, rows)) and (len(set(map(len, rows))) == 1 or (is_list and is_ragged)):
        return rows
    filled = sorted({index for row in rows for index, cell in enumerate(row) if cell}) or [0]
    is_ragged = is_ragged or not any(map(itemgetter(-1), rows[:-1]))
    may_end_early = range(0 if is_ragged else len(rows) - 1, len(rows)) if is_list else ()
    return _picked(rows, lines, filled, may_end_early)


def _row_lines(written: Lines, delimiter: str, text: str) -> Lines:
    """The lines without brackets, and without those that are then no rows, such as `],`."""
    if delimiter != "\t" and "\t" in text:
        written = {number: line for number, line in written.items() if not line.isspace()}
    if not _has_brackets(text):
        return written
    bare = ((number, line, texts.unbracketed(line)) for number, line in written.items())
    return {n: rest for n, line, rest in bare if rest == line or rest.strip().strip(PUNCTUATION)}


def _has_brackets(text: str) -> bool:
    return any(bracket in text for bracket in "[]{}")


def _data_rows(lines: Lines, numbers: list[int], delimiter: str) -> list[Row]:
    """The cells of these lines, unless they show that they are not all data or not all of it."""
    body = "\n".join(map(lines.__getitem__, numbers))
    rows = split(body, delimiter)
    if ("..." in body or "…" in body) and (cut := _ELLIPSIS.search(body)):
        line = numbers[body.count("\n", 0, cut.start())]
        raise InvalidValueError(
            f"line {line} is incomplete: `...` stands for values left out; print .tolist() instead"
        )
    if len(rows) < len(numbers):  # a cell ran on into the next line
        line = next((n for n in numbers if lines[n].count('"') % 2), numbers[0])
        raise InvalidValueError(f"line {line} or a later one has an unclosed quote")
    if any(cell.lower() in _TOTALS for cell in rows[-1]):
        raise InvalidValueError(f"line {numbers[-1]} is a total; remove it, or start it with `# `")
    return rows


def _check_comments(comments: Lines, top: int, delimiter: str) -> None:
    """In a table, `#1,1.5` may be a row with a label."""
    for number, line in comments.items():
        cells = split(line, delimiter)[0] if re.match(r"(#|//)[^\s#]", line) else ()
        if number > top and any(map(is_meant_as_number, cells[1:])):
            raise InvalidValueError(
                f"line {number}, {quote(line)}, could be a comment or a row; start a comment with "
                "`# `, or put the cell in quotes"
            )


def read_table(text: str, options: TextOptions) -> TextTable:
    """The numbers of a text, still as they were typed."""
    written, comments = texts.lines_of(text)
    delimiter = texts.delimiter_of(written, options)
    lines = _row_lines(written, delimiter, text)
    headings = _headings(lines, delimiter, options.is_hex)
    numbers, skipped, top = list(lines)[len(headings) :], list(headings), max(headings, default=0)
    while numbers[1:2] and not lines[numbers[-1]].strip(PUNCTUATION):  # a spreadsheet's unused rows
        skipped.append(numbers.pop())
    rows = _data_rows(lines, numbers, delimiter)

    body = "\n".join(written[n] for n in written if n > top) if _has_brackets(text) else ""
    body = body.strip(PUNCTUATION + "\n")
    is_array = body.startswith(("[", "{")) or body.endswith(("]", "}"))  # or else in labels
    shape = texts.nested_shape(body, delimiter) if is_array else None
    width = 0 if shape else len(rows[0])  # an array's columns need no names
    names = _names(lines, headings, comments.get(numbers[0] - 1, ""), numbers[0], width)
    # The line just above the numbers could be a faulty first one, such as `about 0.1`.
    is_title = names == headings.get(top) and not set(options.columns) & set(names)
    if is_title and any(map(_HOLDS_NUMBER.search, names)):
        raise InvalidValueError(
            f"line {top}, {quote(' '.join(names))}, could be a heading or data; start it with `# ` "
            "if it is a heading, or else leave only the number"
        )

    has_index = not shape and (_starts_with_index(rows) or re.match(r"\[\d+,?\]", body))
    has_names = sum(map(bool, names)) > 1 or (len(names) > 1 and not names[0])
    if is_table := bool(options.columns or has_names or has_index):
        _check_comments(comments, top, delimiter)
    if not is_table or options.columns == ("all",):
        rows = _all_cells(
            rows, numbers, bool(shape) or not is_table, bool(shape) or delimiter == " "
        )
    elif shape and shape[:-1] not in ((len(rows),), ()):
        raise InvalidValueError("its lines are not its rows, so it has no columns to choose")
    else:
        rows, shape = _picked(rows, numbers, _chosen_columns(rows, numbers, names, options)), None
    if shape and -1 not in shape and prod(shape) != sum(map(len, rows)):
        raise InvalidValueError("its brackets do not fit its numbers; put one list in the file")
    is_matrix = len(rows) > 1 and len(rows[0]) > 1 and len(set(map(len, rows))) == 1
    return TextTable(
        rows, numbers, shape or ((len(rows), -1) if is_matrix else (-1,)), sorted(skipped)
    )
