"""Plain text that fits the terminal, and strict JSON."""

import json
import shutil
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence

import click

from dtypes._internal import Remedy

_GAP = "  "

# The libraries' options that go by another name here.
_RENAMED = {"dtype": "--format", "edge_values": "`dtypes vectors`"}


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a terminal shows and never obeys it."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_flag(remedy: Remedy) -> str:
    """An option of the libraries as it is typed on the command line."""
    name, value = remedy.option.replace("_", "-"), remedy.value
    flag = _RENAMED.get(remedy.option, f"--{name}")
    if value is False:  # of the switches, only --packed has an opposite
        return f"--no-{name}" if name == "packed" else f"no {flag}"
    if value is None or value is True:
        return flag
    return f"{flag} {value}" if isinstance(value, str | int) else str(remedy)


def _width() -> int:
    return max(shutil.get_terminal_size().columns, 40)


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _width(),
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def say(text: str = "") -> None:
    """Print a paragraph."""
    click.echo(_wrapped(text))


def note(text: str) -> None:
    """Print a line on standard error, where it stays out of the data."""
    click.echo(f"dtypes: {printable(text)}", err=True)


def print_facts(facts: Mapping[str, object], title: str = "") -> None:
    """Print labels with their values beside them, and a title above if there is one."""
    if title:
        click.echo(f"\n{title}")
    indent, room = _GAP if title else "", max(map(len, facts), default=0) + len(_GAP)
    for label, value in facts.items():
        click.echo(_wrapped(str(value), indent + label.ljust(room), indent + " " * room))


def print_table(rows: Sequence[Mapping[str, object]], left: Collection[str] = ()) -> None:
    """Print rows under their keys, aligned right unless the key is in `left`.

    No cell is ever cut. Columns that do not fit go into a further table, led by the first again.
    """
    if not rows:
        return
    first, *others = ([key, *(printable(str(row[key])) for row in rows)] for key in rows[0])
    others = [_aligned(cells, cells[0] in left, max(map(len, cells))) for cells in others]
    # A first cell that would crowd out the rest, such as a long name, gets a line of its own.
    room = max(_width() - sum(len(_GAP + cells[0]) for cells in others), _width() // 3)
    lead = max(len(cell) for cell in first if len(cell) <= room or cell is first[0])
    first = [
        cell if len(cell) == lead else f"{cell}\n{'':{lead}}"
        for cell in _aligned(first, first[0] in left, lead)
    ]
    tables: list[list[list[str]]] = [[]]
    for cells in others:
        if tables[-1] and lead + sum(len(_GAP + c[0]) for c in (*tables[-1], cells)) > _width():
            tables.append([])
        tables[-1].append(cells)
    texts = (
        "\n".join(_GAP.join(line).rstrip() for line in zip(first, *table, strict=True))
        for table in tables
    )
    click.echo("\n\n".join(texts))


def _aligned(cells: list[str], left: bool, width: int) -> list[str]:
    return [cell.ljust(width) if left else cell.rjust(width) for cell in cells]


def as_json(data: object) -> str:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    strict = json.loads(json.dumps(data), parse_constant=lambda word: str(float(word)))
    return json.dumps(strict, indent=2)


def print_json(data: object) -> None:
    """Print data as strict JSON."""
    click.echo(as_json(data))


def byte_size(count: int) -> str:
    """A size for people: `512 B`, `10.8 MiB`."""
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} B"


def percent(share: float | None) -> str:
    """A share to three digits, or a dash for none."""
    return "-" if share is None else f"{100 * share:.3g}%"


def counted(count: int, noun: str) -> str:
    """`1 tensor`, `1,024 values`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(items: Iterable[object]) -> str:
    """Items with commas between them."""
    return ", ".join(map(str, items))
