"""Finds wrong outputs that fill whole tiles, and what those tiles hold."""

from itertools import product
from typing import NamedTuple

import numpy as np

from conversions._cast.plan import Array
from conversions.testing._casts.causes import Cause

_SIDES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 512)
_FULL = 0.8  # of the share of wrong outputs in the smallest tiles, which true ones must also have
_FEWEST = 4  # outputs in a tile


class WrongTiles(NamedTuple):
    """Tiles of one matrix: their size, and the row and column at which each starts."""

    height: int
    width: int
    corners: Array

    def box(self, corner: Array) -> tuple[slice, slice]:
        """The outputs of one."""
        return slice(corner[0], corner[0] + self.height), slice(corner[1], corner[1] + self.width)

    def mask(self, shape: tuple[int, ...]) -> Array:
        """Which outputs they cover."""
        covered = np.zeros(shape, bool)
        for corner in self.corners:
            covered[self.box(corner)] = True
        return covered

    def __str__(self) -> str:
        row, column = self.corners[0]
        size, place = f"{self.height} x {self.width}", f"at row {row}, column {column}"
        if len(self.corners) == 1:
            return f"the tile of {size} {place}"
        return f"{len(self.corners):,} tiles of {size}, the first {place}"


def _counts(values: Array, side: int, axis: int) -> Array:
    counts: Array = np.add.reduceat(values, np.arange(0, values.shape[axis], side), axis, np.int32)
    return counts


def find_tiles(wrong: Array) -> WrongTiles | None:
    """The largest tiles that the wrong outputs fill, if they fill any and leave others alone."""
    (m, n), total = wrong.shape, np.count_nonzero(wrong)
    if total < _FEWEST:
        return None
    rows, columns = np.flatnonzero(wrong.any(1)), np.flatnonzero(wrong.any(0))
    height, width = rows[-1] + 1 - rows[0], columns[-1] + 1 - columns[0]
    found = [
        (total / (height * width), WrongTiles(height, width, np.array([[rows[0], columns[0]]])))
    ]
    for height in (side for side in _SIDES if side < 2 * m):
        bands = _counts(wrong, height, 0)
        hit = np.flatnonzero(bands.any(1))
        for width in (side for side in _SIDES if side < 2 * n and side * height >= 4 * _FEWEST):
            band, column = np.nonzero(_counts(bands[hit], width, 1))
            corners = np.stack([hit[band] * height, column * width], 1)
            area = np.minimum((m, n) - corners, (height, width)).prod(1).sum()
            found.append((total / area, WrongTiles(min(height, m), min(width, n), corners)))
    needed = max(_FULL * max(share for share, _ in found), 0.3)
    # The fewest tiles; and of those the fullest, where a tile at the edge could have any size.
    share, tiles = min(
        found, key=lambda each: (each[0] < needed, len(each[1].corners), -round(each[0], 1))
    )
    is_whole = total / share > 0.9 * m * n
    if share < needed and total >= 2 * _FEWEST and total / found[0][0] <= m * n / 2:
        return found[0][1]  # sparse operands hide most of a tile's errors, but they lie together
    return None if share < needed or is_whole else tiles


def _source(tiles: WrongTiles, observed: Array, exact: Array) -> str | None:
    """Where the first tile's values belong, if anywhere."""
    held = observed[tiles.box(tiles.corners[0])]
    height, width = held.shape

    def fits(values: Array) -> bool:
        if values.shape != held.shape:
            return False
        return bool(np.abs(values - held).sum() < 0.05 * np.abs(held - held.mean()).sum())

    if fits(exact[tiles.box(tiles.corners[0])].T):
        return "its own values, transposed"
    if fits(exact[tiles.box(tiles.corners[0])]):
        return None
    starts = product(range(0, len(exact), tiles.height), range(0, exact.shape[1], tiles.width))
    for row, column in starts:
        if fits(exact[row : row + height, column : column + width]):
            return f"the values of the tile at row {row}, column {column}"
    return None


def unwritten(values: Array, c: Array | None) -> str | None:
    """What the values are, if they look like memory that a kernel never wrote."""
    if np.isnan(values).all() or (values == values.flat[0]).all():
        return f"only {values.flat[0]:g}"
    return "c" if c is not None and np.array_equal(values, c) else None


def tile_cause(tiles: WrongTiles, observed: Array, exact: Array, c: Array | None) -> Cause:
    """Whether the tiles are unwritten, misplaced or just wrong. The arrays are one matrix each."""
    size, covered = f"{tiles.height}x{tiles.width}", tiles.mask(observed.shape)
    addend = None if c is None else np.broadcast_to(c, observed.shape)[covered]
    if held := unwritten(observed[covered], addend):
        story = f"Nothing was written to {tiles}, where there is {held}. Check the grid and masks."
        return Cause(f"unwritten_tile:{size}", story, {})
    # Two tiles that changed places side by side look like one of twice the size.
    for down, across in (1, 1), (1, 2), (2, 1), (2, 2), (1, 4), (4, 1):
        height, width = tiles.height // down, tiles.width // across
        part = WrongTiles(height, width, tiles.corners[:1])
        if height * width >= _FEWEST and (source := _source(part, observed, exact)):
            story = f"Results are misplaced: {part} holds {source}. Check the tiles' indices."
            return Cause(f"misplaced_tile:{height}x{width}", story, {})
    return Cause(f"wrong_tile:{size}", f"The errors lie in {tiles}.", {})
