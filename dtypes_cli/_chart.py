"""The pictures of `dtypes plot`, `diff` and `explain-matmul`."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from conversions.testing import MatmulExplanation
from dtypes import FloatFormat, InvalidValueError, NumberFormat
from dtypes_cli._input.arrays import Array
from dtypes_cli._printing import joined, printable

# Okabe and Ito's colours, which readers with any kind of colour vision tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_DASHES = ("-", "--", ":")
_MARKERS = "os^"
_GREY = "#555555"
_NEAR = 48  # a format that reaches past 2^48 would squeeze the narrow ones into a sliver
_SMOOTH = 80  # binades beyond which the teeth of the error would blur, so only their tips show
_PIXELS = 512  # along a side of the error map; fewer than the picture has, so no cell is lost
_PALEST, _DARKEST = 0.5, 100.0  # in expected errors: sound ones stay pale


class Histogram(NamedTuple):
    """How many values have a magnitude between each two edges, which are exponents."""

    label: str
    edges: Array
    counts: Array


def _extent(fmt: NumberFormat) -> tuple[float, float]:
    return math.log2(fmt.smallest_subnormal), math.log2(max(fmt.max, -fmt.min))


def _window(formats: Sequence[NumberFormat], histogram: Histogram | None) -> tuple[float, float]:
    extents = [_extent(fmt) for fmt in formats]
    shown = [ends for ends in extents if max(map(abs, ends)) <= _NEAR] or extents
    if histogram:
        shown.append((histogram.edges[0], histogram.edges[-1]))
    low, high = min(low for low, _ in shown), max(high for _, high in shown)
    margin = max((high - low) * 0.09, 1.5)  # room for the labels
    return low - margin, high + margin


def _short(value: float) -> str:
    significand, exponent = math.frexp(value)
    if significand == 0.5 and not 1 / 16 <= value < 1e5:
        return f"$2^{{{exponent - 1}}}$"
    return f"{value:.6g}" if value < 1e6 else f"{value:.2g}"


def _draw_range(axes: Axes, row: int, fmt: NumberFormat, colour: str) -> None:
    left, right = axes.get_xlim()
    low, high = _extent(fmt)
    normal = min(math.log2(fmt.smallest_normal), high)
    axes.barh(row, normal - low, 0.62, low, color=colour, alpha=0.35, linewidth=0)
    axes.barh(row, max(high - normal, (right - left) / 400), 0.62, normal, color=colour)
    # Where a bar runs off the picture, its limit is written on it.
    smallest, largest = _short(fmt.smallest_subnormal), _short(max(fmt.max, -fmt.min))
    for place, is_cut, side, label, with_arrow in (
        (max(low, left), low < left, -1, smallest, f"\N{LEFTWARDS ARROW} {smallest}"),
        (min(high, right), high > right, 1, largest, f"{largest} \N{RIGHTWARDS ARROW}"),
    ):
        side = -side if is_cut else side
        axes.annotate(
            with_arrow if is_cut else label,
            (place, row),
            xytext=(4 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center_baseline",
            fontsize=9,
            color="white" if is_cut else _GREY,
        )


def _worst_error(fmt: NumberFormat, exponents: Array) -> Array:
    """Half the format's step over the magnitude, for magnitudes of 2^exponents."""
    step = np.zeros_like(exponents)
    if isinstance(fmt, FloatFormat):
        step = np.maximum(np.floor(exponents), fmt.min_exponent) - fmt.mantissa_bits
    return np.asarray(np.exp2(np.minimum(step - 1 - exponents, 0)))


def _draw_error(axes: Axes, fmt: NumberFormat, style: dict[str, Any]) -> None:
    left, right = axes.get_xlim()
    low, high = _extent(fmt)
    start, stop = max(low - 1, left), min(high, right)
    corners = np.arange(math.ceil(start), math.floor(stop) + 1, dtype=float)
    if right - left < _SMOOTH:
        corners = np.concatenate([[start, stop], corners, corners[corners > start] - 1e-6])
    exponents = np.sort(corners)
    errors = _worst_error(fmt, exponents)
    axes.plot(exponents, errors, label=fmt.name, **style)
    if high <= right:
        axes.plot(exponents[-1], errors[-1], "o", markersize=4, color=style["color"])


def _draw_histogram(axes: Axes, histogram: Histogram) -> None:
    shares = 100 * histogram.counts / histogram.counts.sum()
    axes.stairs(shares, histogram.edges, fill=True, color="#8A94A0")
    axes.set_title(histogram.label, loc="left", fontsize=11, parse_math=False)
    axes.set_ylabel("% of values")


def draw_formats(formats: Sequence[NumberFormat], histogram: Histogram | None) -> Figure:
    """Each format's range, its rounding error, and the histogram, over one axis of magnitudes."""
    heights = [0.32 * len(formats) + 0.2, 3.2, *([1.3] if histogram else [])]
    layout = ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08)
    figure = Figure(figsize=(9.5, sum(heights) + 1.2), layout=layout)
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    ranges, errors = panels[:2]
    ranges.set_xlim(*_window(formats, histogram))
    for row, fmt in enumerate(formats):
        turn, place = divmod(row, len(_COLOURS))
        _draw_range(ranges, row, fmt, _COLOURS[place])
        # Formats with the same mantissa share a line; a later one is thinner, so that both show.
        covered = sum(later.eps == fmt.eps for later in formats[row + 1 :])
        style = {"color": _COLOURS[place], "linestyle": _DASHES[turn]}
        _draw_error(errors, fmt, style | {"linewidth": 1.3 + 0.9 * min(covered, 2)})
    if histogram:
        _draw_histogram(panels[2], histogram)

    ranges.set_title("Range (subnormals are lighter)", loc="left", fontsize=11)
    ranges.set_yticks(range(len(formats)), [fmt.name for fmt in formats])
    ranges.set_ylim(len(formats) - 0.4, -0.6)
    errors.set_title("Relative error of rounding to nearest, at most", loc="left", fontsize=11)
    errors.set_yscale("log")
    errors.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    errors.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    errors.grid(axis="y", color="#E8E8E8")
    panels[-1].set_xlabel("Magnitude")
    panels[-1].xaxis.set_major_locator(MaxNLocator(14, integer=True, steps=[1, 2, 4, 8]))
    panels[-1].xaxis.set_major_formatter(FuncFormatter(lambda power, _: f"$2^{{{power:.0f}}}$"))
    for panel in panels:
        panel.grid(axis="x", color="#E8E8E8")
        panel.set_axisbelow(True)
        panel.tick_params(which="both", length=0)
        panel.spines[:].set_visible(False)
    return figure


def draw_tensor_errors(errors: Mapping[str, float], title: str) -> Figure:
    """Each tensor's relative error by the first number in its name, with a line for each kind."""
    kinds: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for name, error in errors.items():
        if error:
            number = re.search(r"\d{1,9}", name)
            kinds[re.sub(r"\d+", "*", name)].append((int(number[0]) if number else -1, error))
    figure = Figure(figsize=(11, 5), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08))
    axes, lines, labels = figure.subplots(), [], []
    for row, kind in enumerate(sorted(kinds, key=lambda kind: -max(y for _, y in kinds[kind]))):
        turn, place = divmod(row, len(_COLOURS))
        layers, shares = zip(*sorted(kinds[kind]), strict=True)
        style: dict[str, Any] = {"color": "#BBBBBB", "marker": ".", "zorder": 1}
        if has_style := turn < len(_MARKERS):  # only the worst kinds fit in the legend
            style = {"color": _COLOURS[place], "marker": _MARKERS[turn], "markersize": 4}
        width = 1.2 if len(set(layers)) == len(layers) else 0  # a layer's experts are only dots
        (line,) = axes.plot(layers, shares, linewidth=width, **style)
        if has_style:
            lines.append(line)
            labels.append(printable(kind)[-60:].replace("$", r"\$"))
    equal = f"{len(errors) - sum(map(len, kinds.values())):,} of {len(errors):,} tensors have none"
    axes.set_title(
        f"Relative RMS error of {printable(title)} ({equal})", loc="left", parse_math=False
    )
    axes.set_xlabel("Layer")
    axes.set_ylim(0, 1.08 * max(errors.values(), default=0) or 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: "none" if x < 0 else f"{x:.0f}"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    axes.grid(color="#E8E8E8")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def draw_error_map(result: MatmulExplanation) -> Figure:
    """A map of error over expected error. Where a cell has several outputs, it shows the worst."""
    if not result.ratios.size:
        raise InvalidValueError("the product has no outputs to draw")
    ratios = np.atleast_2d(result.ratios)
    is_batch, ratios = ratios.ndim > 2, ratios.reshape(-1, ratios.shape[-1])
    rows, columns = ratios.shape
    for axis, size in enumerate((rows, columns)):
        ratios = np.maximum.reduceat(ratios, np.arange(0, size, -(-size // _PIXELS)), axis)

    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(
        np.clip(ratios, _PALEST, _DARKEST),
        cmap="inferno_r",
        norm=LogNorm(_PALEST, _DARKEST),
        extent=(0, columns, rows, 0),
        aspect="auto",
        interpolation="nearest",
    )
    bar = figure.colorbar(image, extend="both", label="error / expected error")
    bar.set_ticks([1, 10, 100], labels=["1", "10", "100"])
    verdict = "Sound" if result.sound else f"Not sound: {joined(result.causes[:2]) or 'no cause'}"
    figures = f"error {result.error:.1e}, expected {result.expected_error:.1e}"
    rows_label = "row of the batch" if is_batch else "row"
    axes.set(title=f"{verdict}\n{figures}", xlabel="column", ylabel=rows_label)
    for ruler, size in (axes.xaxis, columns), (axes.yaxis, rows):  # at tiles' edges
        ruler.set_major_locator(MultipleLocator(1 << (size // 9).bit_length()))
    return figure
