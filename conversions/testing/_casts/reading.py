"""Codes read out of a buffer at any positions, without unpacking the rest of it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from conversions._arrays.chunks import CHUNK
from conversions._cast.codec import unpack
from conversions._cast.plan import Array, container
from dtypes import IntFormat

Picks: TypeAlias = Array | slice  # flat positions; a slice is one that `runs` gave


def runs(size: int) -> Iterator[slice]:
    """Consecutive positions, a chunk at a time."""
    return (slice(start, min(start + CHUNK, size)) for start in range(0, size, CHUNK))


def listed(picks: Picks) -> Array:
    return np.arange(picks.start, picks.stop) if isinstance(picks, slice) else picks


def split(numbers: Array, divisor: int) -> tuple[Array, Array]:
    """`divmod`, which NumPy does several times as slowly."""
    quotients = numbers // divisor
    return quotients, numbers - quotients * divisor


class Reading(NamedTuple):
    """A buffer as codes, with the bits of each that were written (None if all were)."""

    codes: Callable[[Picks], Array]
    written: Callable[[Picks], Array] | None = None
    tail: str = ""  # a sentence on the unwritten tail, if there is one
    dirt: str = ""  # a sentence on padding that is not zero, if there is any


class Stream(NamedTuple):
    """Where the codes of rows lie in a buffer's bytes."""

    width: int  # bits from one code to the next
    row: int  # bytes in a row
    length: int  # codes in a row
    order: str = "low_first"
    halved: int = 0  # groups of so many codes have their first half in the even places
    turned: tuple[int, int] | None = None  # stored by columns: a matrix's rows, an item's bytes
    mirror: int = 0  # the bits of an address that reversing each word flips
    swaps_nibbles: bool = False

    def bytes_at(self, fetch: Callable[[Array], Array], rows: Array, columns: Array) -> Array:
        """Bytes of rows. `fetch` gives those at addresses in the buffer, even past its end."""
        if self.turned:
            height, item = self.turned
            (matrices, rows), (items, within) = split(rows, height), split(columns, item)
            addresses = matrices * height * self.row + (items * height + rows) * item + within
        else:
            addresses = rows * self.row + columns
        found = fetch(addresses ^ self.mirror)
        return found << 4 | found >> 4 if self.swaps_nibbles else found

    def gather(self, fetch: Callable[[Array], Array], picks: Picks) -> Array:
        """The codes at some positions."""
        rows, places = split(listed(picks), self.length)
        if self.halved:
            groups, places = split(places, self.halved)
            halves, places = split(places, self.halved // 2)
            places = groups * self.halved + 2 * places + halves
        first, skipped = split(places * self.width, 8)
        span = -(-self.width // 8) + (self.width % 8 != 0 and 8 % self.width != 0)
        is_low, bits = self.order == "low_first", np.zeros(rows.shape, np.uint64)
        for step in reversed(range(span)) if is_low else range(span):
            bits = bits << 8 | self.bytes_at(fetch, rows, first + step)
        bits >>= (skipped if is_low else 8 * span - self.width - skipped).astype(np.uint64)
        return (bits & (1 << self.width) - 1).astype(container(self.width))

    def read(self, raw: Array, picks: Picks) -> Array:
        """The codes at some positions of flat bytes."""
        is_moved = self.halved or self.turned or self.mirror or self.swaps_nibbles
        if is_moved or 8 * self.row != self.width * self.length or not isinstance(picks, slice):
            return self.gather(partial(raw.take, mode="clip"), picks)
        part = raw[picks.start * self.width // 8 : -(-picks.stop * self.width // 8)]
        if self.width in (8, 16, 32, 64) and self.order == "low_first":
            return part.view(f"<u{self.width // 8}")
        lane = IntFormat("lane", self.width, signed=False)
        return unpack(part, lane, count=picks.stop - picks.start, order=self.order)
