"""Text as lines of cells, however it was saved. What could mean two things is refused."""

import csv
import logging
import re
from itertools import compress, islice
from typing import NamedTuple, TypeAlias

from dtypes import InvalidValueError
from dtypes._internal import quote
from dtypes_cli._input.literals import is_local_number, is_meant_as_number

Lines: TypeAlias = dict[int, str]  # by their numbers
Row: TypeAlias = tuple[str, ...]

DELIMITERS = {";": ";", "tab": "\t", "|": "|", ",": ",", "space": " "}
PUNCTUATION = " \t,;|"
SAMPLE = 1000  # lines, which are enough to tell how a file is laid out

_SAMPLED_CHARACTERS = 4096  # of each sampled line
_MOST_AXES = 64
_CONTROLS = [*map(chr, range(9)), *map(chr, range(14, 26))]
# Python's tensor(DATA, device=...), array(DATA, dtype=...) and np.float32(DATA).
_CALL = re.compile(
    r"\b(?:(?:\w+\.)?(?:tensor|[aA]rray)|np\.\w+)\(([^()=]*?)(,\s*\w+=(?:[^()]|\([^()]*\))*+)?\)"
)
# A spreadsheet's #N/A and #DIV/0! are cells, not comments.
_COMMENT = re.compile(r"^\s*+(#(?!N/A|[A-Z/0]+[!?]).*|//.*|```.*|sep=.$)|\s(#\s|//).*")
# [1][2] is not 12. The pattern starts with the bracket, which makes the search quick.
_TOUCHING_BRACKET = re.compile(r"[][{}](?:(?<=\d[\[{])(?=[\d.])|(?<=[]}])(?=[\[{\d.]))")
_NO_BRACKETS = str.maketrans("", "", "[]{}")


class TextOptions(NamedTuple):
    """What the user has said about a file."""

    columns: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal_mark: str | None = None
    is_hex: bool = False


def decoded(data: bytes) -> str:
    """A file's text."""
    from bs4.dammit import UnicodeDammit

    logging.getLogger("bs4.dammit").disabled = True  # it warns of an empty file
    # A byte order mark comes first. Latin-1 takes any bytes, which keeps the library from guessing.
    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
    text = found.unicode_markup or ""
    if found.original_encoding == "latin-1" or any(char in text for char in _CONTROLS):
        raise InvalidValueError(
            "it is neither text nor a .npy file, or its encoding is not UTF-8, Windows-1252, or "
            "UTF-16 or UTF-32 with a byte order mark; save it as UTF-8"
        )
    return text


def lines_of(text: str) -> tuple[Lines, Lines]:
    """The lines that hold something, without their comments; and the lines that are comments."""
    for stray in "\ufeff\u200b\x1a":  # what editors leave behind
        text = text.replace(stray, "")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "(" in text:
        text = _CALL.sub(lambda call: call[1] + "\n" * (call[2] or "").count("\n"), text)
    lines, comments = text.split("\n"), {}
    last_comment = text.count("\n", 0, max(map(text.rfind, "#/`=")) + 1)
    for index, line in enumerate(lines[: last_comment + 1]):
        if "#" in line or "/" in line or "`" in line or "=" in line:
            lines[index] = _COMMENT.sub("", line)
            if not lines[index]:
                comments[index + 1] = line.strip()
    # Tabs alone may be an empty row.
    return {n: line for n, line in enumerate(lines, 1) if line.strip() or "\t" in line}, comments


def unbracketed(line: str) -> str:
    """A line without the brackets of a list pasted from Python or C."""
    return _TOUCHING_BRACKET.sub(" ", line).translate(_NO_BRACKETS)


def _ambiguous(line: int, text: str, name: str) -> InvalidValueError:
    return InvalidValueError(
        f"line {line}: {quote(text)} could be several numbers, or one with a decimal comma or "
        f"thousands separator; pass --delimiter {name} for several, or --decimal-mark for one"
    )


def _commas_separate(lines: Lines, options: TextOptions) -> bool:
    inner = []
    for number, line in lines.items():
        # In `1,5, 2,5` the commas before spaces may be the only ones that separate.
        words = re.split("[ \t;|]+", unbracketed(re.sub(r"(?<=\d), (?= *[-+]?\d)", " ", line)))
        inner += [(number, word) for word in words if re.search(r"\d,\d", word)]
    if inner and options.decimal_mark == ",":
        return False
    if options.is_hex or not inner or not all(is_local_number(word) for _, word in inner):
        return any("," in line for line in lines.values())
    if options.decimal_mark is None and not options.columns:
        raise _ambiguous(*inner[0], ",")
    return options.decimal_mark is None


def _spaces_separate(lines: Lines, options: TextOptions) -> bool:
    spaced = [(number, line.strip()) for number, line in lines.items() if " " in line.strip()]
    if options.is_hex or not spaced or not all(is_local_number(line) for _, line in spaced):
        return True
    # One line such as `1 448` is two numbers, as anyone who types it means; `1 000` is not.
    if options.decimal_mark is None and (len(lines) > 1 or " 0" in spaced[0][1]):
        raise _ambiguous(*spaced[0], "space")
    return options.decimal_mark is None


def _first_word(line: str) -> str:
    return re.split(r'[]}\s,;|"]', line.lstrip(' \t,;|"[{'), maxsplit=1)[0].strip("'")


def delimiter_of(lines: Lines, options: TextOptions) -> str:
    """The delimiter of the lines that hold numbers. A title may have any punctuation."""
    if options.delimiter:
        return DELIMITERS[options.delimiter]
    # Sample the first lines, and the first that have a delimiter: `1,5` may come late in a column.
    numbers, rest = [*islice(lines, SAMPLE)], "".join(islice(lines.values(), SAMPLE, None))
    if any(mark in rest for mark in PUNCTUATION):
        numbers += islice(
            compress(lines, map(re.compile("[ \t,;|]").search, lines.values())), SAMPLE
        )
    sample = {number: lines[number].strip()[:_SAMPLED_CHARACTERS] for number in numbers}
    numeric = [n for n in sample if is_meant_as_number(_first_word(sample[n]), options.is_hex)]
    bare = {n: re.sub(r'"[^"]*"', '""', sample[n]) for n in numeric or sample}
    bare = {n: line for n, line in bare.items() if line.strip(PUNCTUATION + "[]{}")}
    spread = {mark: sum(mark in line for line in bare.values()) for mark in ";\t|,"}
    for mark in ";\t|":  # one that is rarer than the comma is a part of some label
        if spread[mark] >= max(spread[","] * (options.decimal_mark != ","), 1):
            return mark
    if _commas_separate(bare, options):
        return ","
    return " " if _spaces_separate(bare, options) else ";"


def split(text: str, delimiter: str) -> list[Row]:
    """The cells of each line."""
    if delimiter == " ":  # drop the commas that only separate, as in `1,5, 2,5`
        text = re.sub(r",(?<=\d,)(?=\s|$)", "", text).replace("\t", " ")
    is_padded = not text.isascii() or any(mark in text for mark in " \t'")
    lines = map(str.strip, text.split("\n")) if delimiter == " " else text.split("\n")
    if delimiter not in text and '"' not in text and not is_padded:  # one column, the usual case
        return list(zip(lines))
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        if is_padded:
            return [tuple([cell.strip().strip("'") for cell in row]) for row in rows]
        return list(map(tuple, rows))
    except csv.Error:
        raise InvalidValueError("it has a cell far too long for a number") from None


def nested_shape(text: str, delimiter: str) -> tuple[int, ...] | None:
    """The shape that brackets give, wherever the lines break. None if numbers stand outside."""
    cell = re.compile(rf'"[^"]*"|[^\s{delimiter}][^\n\t{delimiter}]*')
    levels: list[list[tuple[int, ...]]] = [[]]  # the shapes of the items of each open list
    for piece in re.split(r"([][{}])", text):
        if piece in ("[", "{"):
            levels.append([])
        elif piece in ("]", "}"):
            items = levels.pop()
            if len(set(items)) > 1:
                raise InvalidValueError("its nested lists differ in length, so they are no array")
            levels = levels or [[]]  # this one opened in a heading, such as `float x[] = {`
            levels[-1].append((len(items), *(items[0] if items else ())))
            if len(levels[-1][-1]) > _MOST_AXES:
                raise InvalidValueError(f"its lists are nested more than {_MOST_AXES} deep")
        elif piece.strip(PUNCTUATION + "\n"):
            levels[-1] += [()] * len(cell.findall(piece))
    if len(levels) > 1:
        raise InvalidValueError("it is incomplete: a bracket is never closed")
    first, *others = lists = [shape for shape in levels[0] if 0 not in shape] or [()]
    if () in lists:
        return None
    if not others:
        return first
    return (len(lists), *first) if len(set(lists)) == 1 and first != (1,) else (-1,)
