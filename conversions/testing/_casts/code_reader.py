"""Codes read out of a buffer at any positions, without unpacking the rest of it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from conversions import unpack
from conversions._arrays import CHUNK, Array, container
from dtypes import IntFormat

Positions: TypeAlias = Array | slice  # flat positions; a slice is one that `chunks` gave


def chunks(size: int) -> Iterator[slice]:
    """Consecutive positions, a chunk at a time."""
    return (slice(start, min(start + CHUNK, size)) for start in range(0, size, CHUNK))


def as_indices(picks: Positions) -> Array:
    return np.arange(picks.start, picks.stop) if isinstance(picks, slice) else picks


def quick_divmod(numbers: Array, divisor: int) -> tuple[Array, Array]:
    """`divmod`, which NumPy does several times as slowly."""
    quotients = numbers // divisor
    return quotients, numbers - quotients * divisor


class CodeReader(NamedTuple):
    """A buffer as codes, with the bits of each that were written (None if all were)."""

    codes: Callable[[Positions], Array]
    written: Callable[[Positions], Array] | None = None
    tail_remark: str = ""  # a sentence on the unwritten tail, if there is one
    bad_padding: str = ""  # a sentence on padding that is not zero, if there is any


class CodeLayout(NamedTuple):
    """Where the codes of rows lie in a buffer's bytes."""

    width: int  # bits from one code to the next
    row: int  # bytes in a row
    length: int  # codes in a row
    order: str = "low_first"
    halved: int = 0  # groups of so many codes have their first half in the even places
    by_columns: tuple[int, int] | None = None  # if stored so: a matrix's rows, an item's bytes
    mirror: int = 0  # the bits of an address that reversing each word flips
    swaps_nibbles: bool = False

    def bytes_at(self, fetch: Callable[[Array], Array], rows: Array, columns: Array) -> Array:
        """Bytes of rows. `fetch` gives those at addresses in the buffer, even past its end."""
        if self.by_columns:
            height, item = self.by_columns
            (matrices, rows), (items, within) = (
                quick_divmod(rows, height),
                quick_divmod(columns, item),
            )
            addresses = matrices * height * self.row + (items * height + rows) * item + within
        else:
            addresses = rows * self.row + columns
        found = fetch(addresses ^ self.mirror)
        return found << 4 | found >> 4 if self.swaps_nibbles else found

    def gather(self, fetch: Callable[[Array], Array], picks: Positions) -> Array:
        """The codes at some positions."""
        rows, places = quick_divmod(as_indices(picks), self.length)
        if self.halved:
            groups, places = quick_divmod(places, self.halved)
            halves, places = quick_divmod(places, self.halved // 2)
            places = groups * self.halved + 2 * places + halves
        first, skipped = quick_divmod(places * self.width, 8)
        span = -(-self.width // 8) + (self.width % 8 != 0 and 8 % self.width != 0)
        is_low, bits = self.order == "low_first", np.zeros(rows.shape, np.uint64)
        for step in reversed(range(span)) if is_low else range(span):
            bits = bits << 8 | self.bytes_at(fetch, rows, first + step)
        bits >>= (skipped if is_low else 8 * span - self.width - skipped).astype(np.uint64)
        return (bits & (1 << self.width) - 1).astype(container(self.width))

    def read(self, raw: Array, picks: Positions) -> Array:
        """The codes at some positions of flat bytes."""
        is_moved = self.halved or self.by_columns or self.mirror or self.swaps_nibbles
        if is_moved or 8 * self.row != self.width * self.length or not isinstance(picks, slice):
            return self.gather(partial(raw.take, mode="clip"), picks)
        part = raw[picks.start * self.width // 8 : -(-picks.stop * self.width // 8)]
        if self.width in (8, 16, 32, 64) and self.order == "low_first":
            return part.view(f"<u{self.width // 8}")
        lane = IntFormat("lane", self.width, signed=False)
        return unpack(part, lane, count=picks.stop - picks.start, order=self.order)
