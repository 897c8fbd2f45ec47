"""Reading a file's bytes without keeping it open, and without a crash if it is cut meanwhile.

Touching a mapped page that the file has lost kills the process with SIGBUS. So the mapping serves
only the views that callers ask for, and our own work copies bytes with ordinary reads.
"""

import ctypes
import mmap
import os
import stat
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from math import prod
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from conversions._arrays import Array, Box, boxes, first_index
from dtypes import InvalidValueError

_MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
_CHUNK_BYTES = 1 << 22


def _map(descriptor: int, size: int) -> mmap.mmap:
    """A read-only mapping that holds no descriptor, since a model may have thousands of shards."""
    if sys.platform == "win32":  # which has no such limit
        return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
    # Before Python 3.13 a file's mmap keeps one, so the file is laid over an anonymous mmap.
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    address = ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data)
    c_mmap = ctypes.CDLL(None, use_errno=True).mmap
    c_mmap.restype = ctypes.c_void_p
    flags, length, offset = mmap.MAP_SHARED | _MAP_FIXED, ctypes.c_size_t(size), ctypes.c_int64(0)
    if c_mmap(address, length, mmap.PROT_READ, flags, descriptor, offset) != address.value:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return mapping


class MappedFile:
    """A file as it was when it was opened, even if it is replaced or deleted later."""

    def __init__(self, path: Path) -> None:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would block
            raise InvalidValueError("it is not a regular file")
        self._path = path.resolve()
        with path.open("rb") as file:
            self._status = os.fstat(file.fileno())
            self.size = self._status.st_size
            self._mapping = _map(file.fileno(), self.size) if self.size else mmap.mmap(-1, 1)

    def check(self, descriptor: int | None = None) -> bool:
        """Refuse a file that was changed in place. Gives whether its path still leads to it."""
        try:
            now = self._path.stat() if descriptor is None else os.fstat(descriptor)
        except FileNotFoundError:
            return False
        then = self._status
        is_same = os.path.samestat(now, then)
        if is_same and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise InvalidValueError(
                f"{self._path.name} was truncated or rewritten since it was opened; start again "
                "once nothing writes to it"
            )
        return is_same


class FileSpan(NamedTuple):
    """A run of bytes in a file."""

    file: MappedFile
    start: int
    size: int

    def view(self) -> Array:
        """The bytes, read-only and read from the disk only as they are touched."""
        self.file.check()
        mapping = self.file._mapping
        data = np.frombuffer(mapping, np.uint8, self.size, self.start)
        if self.size and hasattr(mmap, "MADV_DONTNEED"):
            # Pages count as this process's memory until they are handed back.
            skew = self.start % mmap.PAGESIZE
            pages = self.start - skew, self.size + skew
            weakref.finalize(data, mapping.madvise, mmap.MADV_DONTNEED, *pages)
        return data

    def read(self) -> Array:
        """The bytes, in a new array."""
        data = np.empty(self.size, np.uint8)
        with suppress(FileNotFoundError), self.file._path.open("rb") as file:
            file.seek(self.start)
            count = file.readinto(data.data)
            if self.file.check(file.fileno()) and count == self.size:
                return data
        return self.view().copy()  # a file that has lost its name is out of a writer's reach

    def band(self, box: Box, shape: tuple[int, ...]) -> Array:
        """The bytes of some consecutive items, if these are the bytes of an array of `shape`."""
        count = prod(side.stop - side.start for side in box)
        start, size = (x * self.size // prod(shape) for x in (first_index(box, shape), count))
        return FileSpan(self.file, self.start + start, size).read()

    def chunks(self) -> Iterator[Array]:
        """The bytes, a few megabytes at a time."""
        shape = (self.size,)
        return (self.band(box, shape) for box in boxes(shape, (1,), _CHUNK_BYTES))


# How a tensor gets the bytes of its spans: `FileSpan.read` or `FileSpan.view`, say.
Fetch: TypeAlias = Callable[[FileSpan], Array]


def all_but(skipped: FileSpan) -> Fetch:
    """Reads every span but one. That one always gets the same zeros, which take no memory."""

    @cache
    def zeros() -> Array:
        untouched = mmap.mmap(-1, skipped.size or 1, access=mmap.ACCESS_COPY)
        return np.frombuffer(untouched, np.uint8, skipped.size)

    return lambda span: zeros() if span == skipped else span.read()
