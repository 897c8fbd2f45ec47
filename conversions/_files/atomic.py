"""Replacing a file in one step, so that after any failure the old one is whole."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dtypes import InvalidValueError


def check_writable(path: Path) -> os.stat_result | None:
    """Refuse a protected file or a loop of links. Gives the status of what is there, if any."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return None
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    return old


def sync(path: Path) -> None:
    """Wait until a file or folder is on the disk."""
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _replace(path: Path) -> Iterator[Path]:
    old = check_writable(path)
    if old and not stat.S_ISREG(old.st_mode):
        raise InvalidValueError("it exists and is not a regular file; name a file to write")
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    temporary.touch(exist_ok=False)
    try:
        # safetensors makes its file private, where an ordinary new one follows the umask.
        mode = stat.S_IMODE((old or temporary.stat()).st_mode)
        yield temporary
        sync(temporary)
        if old and os.name == "posix":
            with suppress(OSError):  # only root may give a file away
                os.chown(temporary, -1, old.st_gid)
                os.chown(temporary, old.st_uid, -1)
        temporary.chmod(mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(OSError):  # not every file system can sync a folder
        sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, whose file takes the place of `path` if the block succeeds."""
    try:
        # A symbolic link stays, and its target is replaced.
        yield from _replace(Path(os.path.realpath(path)))
    except OSError as error:  # it would name the temporary file, or none
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
