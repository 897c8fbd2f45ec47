"""Rows of codes to and from streams of bits."""

from collections.abc import Iterator
from math import gcd

import numpy as np

from conversions._arrays.forms import Array, Form, container


def _group(width: int) -> tuple[int, int]:
    """The fewest lanes that fill whole bytes, and how many bytes that is."""
    return 8 // gcd(width, 8), width // gcd(width, 8)


def _overlaps(form: Form) -> Iterator[tuple[int, int, int]]:
    """Each lane and byte of a group that share bits, and how far above the byte the lane starts."""
    lanes, size = _group(form.width)
    for lane in range(lanes):
        start = lane * form.width
        for byte in range(start // 8, (start + form.width + 7) // 8):
            # Seen from the other end, a high-first group is a low-first one.
            place = (lanes - 1 - lane, size - 1 - byte) if form.high_first else (lane, byte)
            yield *place, start - 8 * byte


def _grouped(rows: Array, groups: int, size: int) -> Array:
    """Rows cut or zero-padded to whole groups, with the place in the group as the first axis."""
    missing = groups * size - rows.shape[1]
    rows = np.pad(rows, ((0, 0), (0, missing))) if missing > 0 else rows[:, : groups * size]
    return rows.reshape(len(rows), groups, size).transpose(2, 0, 1)


def _moved(bits: Array, left: int) -> Array:
    # NumPy vectorizes multiplication for more types than it does shifts.
    return bits if left == 0 else bits * (1 << left) if left > 0 else bits >> -left


def read_stream(rows: Array, form: Form, count: int) -> Array:
    """The first `count` codes in each row."""
    if form.width % 8 == 0 and form.width.bit_count() == 1 and not form.high_first:
        return rows.view(container(form.width))[:, :count]
    lanes, size = _group(form.width)
    groups = -(-count // lanes)
    data = _grouped(rows.view(np.uint8), groups, size).astype(container(form.width), order="C")
    planes = np.zeros((lanes, len(rows), groups), data.dtype)
    for lane, byte, shift in _overlaps(form):
        planes[lane] |= _moved(data[byte], -shift)
    planes &= (1 << form.width) - 1
    return np.stack(tuple(planes), axis=-1).reshape(len(rows), -1)[:, :count]


def write_stream(codes: Array, form: Form, rows: Array) -> None:
    """Fill each row with its codes, then zeros."""
    out = rows.view(np.uint8)
    codes = codes.astype(container(form.width), copy=False)
    if form.width == 8 * codes.itemsize and not form.high_first:
        data = np.ascontiguousarray(codes).view(np.uint8)
    else:
        lanes, size = _group(form.width)
        groups = -(-codes.shape[1] // lanes)
        grouped = np.ascontiguousarray(_grouped(codes, groups, lanes))
        planes = np.zeros((size, len(rows), groups), np.uint8)
        for lane, byte, shift in _overlaps(form):
            planes[byte] |= _moved(grouped[lane], shift).astype(np.uint8, copy=False)
        data = np.stack(tuple(planes), axis=-1).reshape(len(rows), -1)[:, : out.shape[1]]
    out[:, : data.shape[1]] = data
    out[:, data.shape[1] :] = 0
