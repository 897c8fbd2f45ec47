"""Finds the end of a buffer, or of its rows, that still holds what was there before the kernel."""

from typing import NamedTuple

import numpy as np

from conversions._arrays import CHUNK, Array
from conversions.testing._casts.differences import ComparedPart

# What allocators and tests fill memory with. One of these counts even in a single value.
_USUAL_FILLERS = [
    *(bytes([byte]) for byte in (0x00, 0xFF, 0xAA, 0x55, 0xCD, 0xCC, 0xAB, 0xA5, 0x5A)),
    *(word.to_bytes(4, "little") for word in (0xDEADBEEF, 0xBAADF00D, 0xCAFEBABE, 0x7FC00000)),
]
_REPEATS = 3  # any other filler must come this often, and after something else

# A tail of garbage has no filler. It is known by bits that have nothing to do with the right ones.
_FEWEST_GARBAGE = 8  # wrong values in it
_GARBAGE_SHARE = 0.7  # of its values must be wrong; narrow codes are often right by chance
_FEWEST_WRITTEN = 4  # different codes before it, to show that the kernel wrote those
_SAMPLED = 4096  # of its values are correlated with the right ones
_RELATED = 0.1  # the least correlation of a bit that counts, beyond what chance gives
_CHANCE = 3.5  # standard deviations: one unrelated bit in 2,000 correlates more
_SURELY_RELATED = 0.95  # a correlation that counts, however few the values


class Tail(NamedTuple):
    length: int  # bytes in a row
    start: int  # the first that is wholly filler
    partial: int  # the bits of the byte before it that are filler too
    filler: bytes

    @property
    def size(self) -> int:
        """Bytes in a row that are wholly or partly filler."""
        return self.length - self.start + bool(self.partial)

    def written(self, addresses: Array) -> Array:
        """The bits of some bytes that the kernel must have written."""
        masks = np.array([0xFF, 0xFF ^ self.partial, 0], np.uint8)
        return np.asarray(masks.take(addresses % self.length - self.start + 2, mode="clip"))


def _start(rows: Array, filler: Array) -> int:
    """The column from which every row repeats the filler."""
    stop, width = rows.shape[1], 8  # whole fillers, of any size
    while stop:
        window = rows[:, max(stop - width, 0) : stop]
        pattern = np.tile(filler, width // filler.size)[-window.shape[1] :]
        if (differs := (window != pattern).any(axis=0)).any():
            return int(stop - np.argmax(differs[::-1]))
        stop -= window.shape[1]
        width *= 2 if width * len(rows) < CHUNK else 1
    return 0


def _filled_bits(rows: Array, column: int, byte: int, width: int, order: str) -> int:
    """The bits of the last lanes in a column that are filler too."""
    for shift in range(-8 * column % width or width, 8, width):
        mask = 0xFF << shift & 0xFF if order == "low_first" else 0xFF >> shift
        if not ((rows[:, column] ^ byte) & mask).any():
            return mask
    return 0


def find_tail(rows: Array, width: int, order: str, usual_only: bool = False) -> Tail | None:
    """The longest believable run of filler that ends every row of bytes. Lanes are `width` bits."""
    length, best = rows.shape[1], None
    periods = [period for period in (1, 2, 4, 8) if period <= length]
    for filler in (*(rows[-1, -period:] for period in periods), np.zeros(1, np.uint8)):
        start = _start(rows, filler)
        start += -start % (width // 8) if width % 8 == 0 else 0
        text, run = filler.tobytes(), length - start
        usual = any(text in x * 9 and len(text) >= len(x) for x in _USUAL_FILLERS)  # in any phase
        repeated = start > 0 and run * len(rows) >= _REPEATS * max(filler.size, width // 8)
        if not (usual or (repeated and not usual_only and run >= filler.size)):
            continue
        byte = int(filler[(start - 1 - length) % filler.size])
        partial = _filled_bits(rows, start - 1, byte, width, order) if start else 0
        if run + bool(partial) > (best.size if best else 0):
            best = Tail(length, start, partial, text)
    return best


def _are_related(expected: Array, observed: Array, bits: int) -> bool:
    """Whether some bit of the observed codes follows the same bit of the right ones."""
    shifts = np.arange(bits, dtype=np.uint64)
    one, other = ((codes[:, None] >> shifts & 1).astype(float) for codes in (expected, observed))
    one, other = one - one.mean(0), other - other.mean(0)
    norms = np.sqrt((one * one).sum(0) * (other * other).sum(0))
    needed = min(_RELATED + _CHANCE / np.sqrt(len(one)), _SURELY_RELATED)
    return bool((np.abs((one * other).sum(0)) > needed * norms).any())


def find_garbage(elements: ComparedPart, length: int) -> int | None:
    """The column from which rows of some length hold bits that have nothing to do with the values.

    What comes before must be right, and must vary enough to show that the kernel wrote it.
    """
    start = min(int((found % length).min()) for found in elements.positions())
    width, rows = length - start, elements.size // length
    if elements.count < max(_FEWEST_GARBAGE, _GARBAGE_SHARE * width * rows):
        return None

    def sample(first: int, extent: int) -> Array:
        picks = np.linspace(0, extent * rows - 1, min(extent * rows, _SAMPLED)).astype(np.intp)
        return np.asarray(picks // extent * length + first + picks % extent)

    if not start or np.unique(elements.expected(sample(0, start))).size < _FEWEST_WRITTEN:
        return None
    picks = sample(start, width)
    expected, observed = elements.expected(picks), elements.observed(picks)
    return None if _are_related(expected, observed, elements.format.bits) else start
