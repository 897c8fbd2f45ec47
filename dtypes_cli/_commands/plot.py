"""`dtypes plot`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

import conversions
from conversions._internal import boxes
from conversions.checkpoints import Checkpoint
from conversions.checkpoints._internal import FloatTensors
from dtypes import InvalidValueError, number_format
from dtypes_cli._format_names import Format, element_only, naming_options
from dtypes_cli._input.arrays import Array, is_tensor_file, read_file, text_options
from dtypes_cli._input.literals import read_literal, values_for
from dtypes_cli._input.text import TextOptions
from dtypes_cli._options import (
    PATH,
    Command,
    filter_options,
    formats_option,
    layout_option,
    output_option,
)
from dtypes_cli._output_files import picture_file, write_picture
from dtypes_cli._printing import counted, printable, say

_BINS_A_BINADE = 4
_PIECE = 1 << 21  # values
_MOST_FORMATS = 21  # as many as there are styles of line
_TAIL = 1e-4  # the share of tiny values left out, lest a few of them stretch the axis


def _arrays(
    path: Path,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    layout: str | None,
    text: TextOptions,
) -> Iterator[Array]:
    if text.columns or not is_tensor_file(path):  # read_file refuses --column on tensors
        array, typed = read_file(path, read_literal, text)
        double = number_format("float64")
        yield values_for(array, double) if typed else conversions.round_to(array, double)
        return
    tensors = FloatTensors(Checkpoint(path, layout=layout), include, exclude)
    for reason in tensors.skipped.values():
        if isinstance(reason, InvalidValueError):
            raise reason
    for name in tensors.sizes:
        tensor = np.atleast_1d(tensors.read(name))
        yield from (tensor[box] for box in boxes(tensor.shape, (1,) * tensor.ndim, _PIECE))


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
@formats_option("BFloat16, Half, BF8, FP8, BF6, FP6, FP4")
@output_option("The picture to write: .png or .svg.", required=True)
@filter_options
@layout_option()
@text_options
@naming_options
def plot(
    source: Path | None,
    formats: list[Format],
    output: Path,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    layout: str | None,
    text: TextOptions,
) -> None:
    """Draw the range of formats, and their relative error against magnitude.

    With a FILE (.safetensors, .npy or text), a histogram of its magnitudes shares the axis.
    """
    lanes = list(dict.fromkeys(element_only(fmt).format for fmt in formats))
    if len(lanes) > _MOST_FORMATS:
        raise InvalidValueError(f"a plot has at most {_MOST_FORMATS} formats, not {len(lanes)}")
    picture = picture_file(output, *([source] if source else []))
    if (include or exclude or layout) and not (source and is_tensor_file(source)):
        raise click.UsageError("--include, --exclude and --layout need a FILE of tensors.")
    from dtypes_cli._chart import Histogram, draw

    histogram = None
    if source:
        histogram = Histogram(*_histogram(source, _arrays(source, include, exclude, layout, text)))
    write_picture(draw(lanes, histogram), picture)
    say(f"Wrote {output}.")
