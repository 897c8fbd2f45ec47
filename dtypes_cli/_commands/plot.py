"""`dtypes plot`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from conversions.checkpoints import Checkpoint
from conversions.checkpoints._internal import FloatTensors
from dtypes import InvalidValueError
from dtypes_cli import _options
from dtypes_cli._format_names import Format, element_only
from dtypes_cli._input.arrays import Array, is_tensor_file, read_file, text_options
from dtypes_cli._input.literals import encode_exactly, read_literal
from dtypes_cli._input.text import TextOptions
from dtypes_cli._options import PATH, Command
from dtypes_cli._output_files import picture_file, write_picture
from dtypes_cli._printing import counted, printable, say

_BINS_A_BINADE = 4
_PIECE = 1 << 21  # values
_MOST_FORMATS = 21  # as many as there are styles of line
_TAIL = 1e-4  # the share of tiny values left out, lest a few of them stretch the axis


def _arrays(path: Path, text: TextOptions, layout: str | None, **patterns: Any) -> Iterator[Array]:
    """A file's values, in pieces."""
    if text.columns or not is_tensor_file(path):  # read_file refuses --column on tensors
        yield encode_exactly(read_file(path, read_literal, text).array, "float64").view(np.float64)
        return
    tensors = FloatTensors(Checkpoint(path, layout=layout), **patterns)
    for reason in tensors.skipped.values():
        if isinstance(reason, InvalidValueError):
            raise reason
    for name in tensors.sizes:
        values = tensors.read(name).ravel("K")
        yield from np.split(values, range(_PIECE, values.size, _PIECE))


def _histogram(path: Path, arrays: Iterator[Array]) -> tuple[str, Array, Array]:
    tally: Counter[int] = Counter()
    total = 0
    for array in arrays:
        total += array.size
        with np.errstate(all="ignore"):
            bins = np.floor(np.log2(np.abs(array.astype(np.float64))) * _BINS_A_BINADE)
        found, counts = np.unique(bins[np.isfinite(bins)].astype(np.int16), return_counts=True)
        tally.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
    if not tally:
        raise InvalidValueError(f"{path} has no finite float other than zero to draw")
    edges = np.arange(min(tally), max(tally) + 2)
    counts = np.array([tally[edge] for edge in edges[:-1].tolist()])
    first = int(np.searchsorted(counts.cumsum(), _TAIL * counts.sum()))
    label = f"{printable(path.name)}: {counted(total, 'value')}"
    if hidden := total - int(counts[first:].sum()):
        label += f" ({hidden:,} not shown: zero, tiny, Inf or NaN)"
    return label, edges[first:] / _BINS_A_BINADE, counts[first:]


@click.command(cls=Command)
@click.argument("source", metavar="[FILE]", type=PATH, required=False)
@_options.format_list("BFloat16, Half, BF8, FP8, BF6, FP6, FP4")
@_options.output(help="The picture to write: .png or .svg.", required=True)
@_options.checkpoint
@text_options
@_options.naming
def plot(
    source: Path | None, formats: list[Format], output: Path, text: TextOptions, **selection: Any
) -> None:
    """Draw the range of formats, and their relative error against magnitude.

    With a FILE (.safetensors, .npy or text), a histogram of its magnitudes shares the axis.
    """
    lanes = list(dict.fromkeys(element_only(fmt).format for fmt in formats))
    if len(lanes) > _MOST_FORMATS:
        raise InvalidValueError(f"a plot has at most {_MOST_FORMATS} formats, not {len(lanes)}")
    picture = picture_file(output, *([source] if source else []))
    if any(selection.values()) and not (source and is_tensor_file(source)):
        raise click.UsageError("--include, --exclude and --layout need a FILE of tensors.")
    from dtypes_cli._chart import Histogram, draw_formats

    histogram = None
    if source:
        histogram = Histogram(*_histogram(source, _arrays(source, text, **selection)))
    write_picture(draw_formats(lanes, histogram), picture)
    say(f"Wrote {output}.")
