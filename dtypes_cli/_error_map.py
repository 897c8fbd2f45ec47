"""The picture that `dtypes explain-matmul --plot` draws."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from conversions.testing import MatmulExplanation
from dtypes import InvalidValueError

_PIXELS = 512  # along a side; fewer than the picture has, so that no cell is lost
_LEAST, _MOST = 1.0, 100.0  # sound errors stay pale, and anything far off is darkest


def draw_errors(result: MatmulExplanation) -> Figure:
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
        np.clip(ratios, _LEAST / 2, _MOST),
        cmap="inferno_r",
        norm=LogNorm(_LEAST / 2, _MOST),
        extent=(0, columns, rows, 0),
        aspect="auto",
        interpolation="nearest",
    )
    bar = figure.colorbar(image, extend="both", label="error / expected error")
    bar.set_ticks([1, 10, 100], labels=["1", "10", "100"])
    verdict = (
        "Sound" if result.sound else f"Not sound: {', '.join(result.causes[:2]) or 'no cause'}"
    )
    figures = f"error {result.error:.1e}, expected {result.expected_error:.1e}"
    rows_label = "row of the batch" if is_batch else "row"
    axes.set(title=f"{verdict}\n{figures}", xlabel="column", ylabel=rows_label)
    for ruler, size in (axes.xaxis, columns), (axes.yaxis, rows):  # at tiles' edges
        ruler.set_major_locator(MultipleLocator(1 << (size // 9).bit_length()))
    return figure
