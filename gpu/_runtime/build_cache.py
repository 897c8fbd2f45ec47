"""Keeps what a compiler has built on disk, so that the next process need not build it again."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

_MAX_ENTRIES = 2048
_CHECKSUM_BYTES = 32


def cached_build(key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """Give the binary for `key`, which holds all that decides it: compiler, options and source.

    An entry starts with its own checksum. One that is damaged, or that another process is still
    writing, is built again, so no lock is needed. A folder that cannot be used only costs time.
    """
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    path = Path(home, "gpu-dtypes", "builds", hashlib.sha256(ascii(key).encode()).hexdigest())
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        checksum, binary = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(binary).digest():
            return binary
    binary = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(binary).digest() + binary)
        for oldest in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MAX_ENTRIES]:
            oldest.unlink()
    return binary
