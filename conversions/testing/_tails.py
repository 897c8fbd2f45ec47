"""Finds the end of a buffer, or of its rows, that still holds what was there before the kernel."""

from typing import NamedTuple

import numpy as np

from conversions._plans import Array

# What allocators and tests fill memory with. One of these counts even in a single value.
_USUAL = [
    *(bytes([byte]) for byte in (0x00, 0xFF, 0xAA, 0x55, 0xCD, 0xCC, 0xAB, 0xA5, 0x5A)),
    *(word.to_bytes(4, "little") for word in (0xDEADBEEF, 0xBAADF00D, 0xCAFEBABE, 0x7FC00000)),
]
_REPEATS = 3  # any other filler must come this often, and after something else
_GLANCE = 256  # bytes that are searched before the whole buffer is


class Tail(NamedTuple):
    written: Array  # for each byte of a row, the bits that the kernel must have written
    size: int  # bytes in a row that are wholly or partly filler
    filler: bytes


def _start(rows: Array, filler: Array) -> int:
    """The column from which every row repeats the filler."""
    for width in (min(_GLANCE, rows.shape[1]), rows.shape[1]):
        pattern = np.tile(filler, -(-width // filler.size))[-width:]
        differs = (rows[:, -width:] != pattern).any(axis=0)
        if differs.any():
            return int(rows.shape[1] - np.argmax(differs[::-1]))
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
        usual = any(text in known * 9 and len(text) >= len(known) for known in _USUAL)
        repeated = start > 0 and run * len(rows) >= _REPEATS * max(filler.size, width // 8)
        if not (usual or (repeated and not usual_only and run >= filler.size)):
            continue
        byte = int(filler[(start - 1 - length) % filler.size])
        partial = _filled_bits(rows, start - 1, byte, width, order) if start else 0
        if run + bool(partial) > (best.size if best else 0):
            written = np.full(length, 0xFF, np.uint8)
            written[start:] = 0
            written[max(start - 1, 0) : start] ^= partial
            best = Tail(written, run + bool(partial), text)
    return best
