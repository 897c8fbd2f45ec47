"""Outputs that appear whole or not at all, and never replace an input or a stranger's file.

An output is built in a hidden work folder beside it, and renamed into place. The writer holds a
lock in that folder, so a folder whose lock is free is what a killed writer left.
"""

import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dtypes import InvalidValueError
from dtypes._internal import Message, Remedy, quote

_LOCK = "writer.lock"  # holds the output's name
_NAMES_IN_MESSAGE = 20
_NAME_IN_WORK_FOLDER = 40  # characters, which leave room for the rest even at four bytes each


def _check_writable(path: Path) -> os.stat_result | None:
    """Refuse a protected file or a loop of links. Gives the status of what is there, if any."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return None
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    return old


def _sync(path: Path) -> None:
    """Wait until a file or folder is on the disk."""
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _lock(file: BinaryIO) -> None:
    """Raises OSError if another holds the lock. Windows never renames an open file's folder."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _work_folder(place: Path) -> Path:
    return place.with_name(f".{place.name[:_NAME_IN_WORK_FOLDER]}.{secrets.token_hex(8)}.tmp")


def _clear_leftovers(place: Path) -> None:
    """Remove what killed writers of this output left, and name what those of its neighbours did."""
    from logging import getLogger  # which `import conversions` need not wait for

    warn = getLogger(__name__).warning
    for lock_path in place.parent.glob(f".*.tmp/{_LOCK}"):
        with suppress(OSError):  # its writer is alive, or another user
            with lock_path.open("r+b") as lock:
                if not (name := os.fsdecode(lock.read())):  # its writer is about to lock it
                    continue
                _lock(lock)
            work = lock_path.parent
            if name == place.name:
                # Some network file systems lock for one machine only. After the rename, a writer
                # on another fails, where it might have published a half-deleted folder.
                shutil.rmtree(work.rename(_work_folder(place)))
                warn("removed %s, which a killed write of %s left", work, name)
            else:
                warn("%s is left from a write of %s that was killed; delete it", work, name)


@contextmanager
def _staged(path: Path, publish: Callable[[Path, Path], None]) -> Iterator[Path]:
    """A path to build the output at. If the block succeeds, `publish(new, place)` moves it."""
    place = Path(os.path.realpath(path))  # a symbolic link stays, and its target is replaced
    work = _work_folder(place)
    try:
        work.mkdir()
        with (work / _LOCK).open("wb", buffering=0) as lock:
            with suppress(OSError):  # not every file system has locks
                _lock(lock)
            lock.write(os.fsencode(place.name))
            yield work / "new"
            publish(work / "new", place)
    except OSError as error:
        if error.filename and not str(error.filename).startswith(str(work)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        shutil.rmtree(work, ignore_errors=True)
    with suppress(OSError):  # not every file system can sync a folder
        _sync(place.parent)


def _publish_file(new: Path, place: Path, force: bool = True) -> None:
    """The new file gets the mode and owner of one that it replaces."""
    _sync(new)
    if not force:
        place.touch(exist_ok=False)  # of two writers, only one can make it
    elif old := _check_writable(place):
        if not stat.S_ISREG(old.st_mode):
            raise InvalidValueError("it exists and is not a regular file; name a file to write")
        if sys.platform != "win32":
            with suppress(OSError):  # only root may give a file away
                os.chown(new, -1, old.st_gid)
                os.chown(new, old.st_uid, -1)
        new.chmod(stat.S_IMODE(old.st_mode))
    new.replace(place)


def replacing(path: Path) -> AbstractContextManager[Path]:
    """A temporary path, whose file takes the place of `path` if the block succeeds."""
    return _staged(path, _publish_file)


class OutputFile:
    """A file to write. Making one refuses, before any work is done, what must not be written.

    Args:
        inputs: The files that the work reads. `-` is standard input.
        force: Whether it may replace what is there.
        suffixes: What its name may end in, if that matters.
    """

    def __init__(
        self, path: Path, *inputs: Path, force: bool = True, suffixes: tuple[str, ...] = ()
    ) -> None:
        self.path, self._inputs, self._force = path, inputs, force
        if suffixes and path.suffix.lower() not in suffixes and not path.is_dir():
            raise InvalidValueError(f"cannot write {path}; end its name in {' or '.join(suffixes)}")
        if not path.parent.is_dir():
            raise InvalidValueError(f"cannot write {path}: there is no folder {path.parent}")
        _check_writable(path)
        self._check(place := Path(os.path.realpath(path)))
        _clear_leftovers(place)

    def _exists_error(self) -> InvalidValueError:
        force = Remedy("force", True)
        return InvalidValueError(Message(f"{self.path} exists; pass ", force, " to replace it"))

    def _refusal(self, reason: str) -> InvalidValueError:
        return InvalidValueError(f"{self.path} {reason}; choose another output")

    def _check(self, place: Path) -> None:
        for source in self._inputs:
            with suppress(OSError):  # one of them does not exist
                status = os.stat(0 if str(source) == "-" else source)  # noqa: PTH116
                if os.path.samestat(self.path.stat(), status):
                    raise self._refusal(f"is the same file as the input, {source}")
        if place.is_dir():
            raise InvalidValueError(f"{self.path} is a folder; name a file to write")
        if not self._force and os.path.lexists(self.path):
            raise self._exists_error()

    def _publish(self, new: Path, place: Path) -> None:
        try:
            _publish_file(new, place, self._force)
        except FileExistsError:
            raise self._exists_error() from None

    def writing(self) -> AbstractContextManager[Path]:
        """A temporary path, whose content takes the output's place if the block succeeds."""
        return _staged(self.path, self._publish)


class OutputFolder(OutputFile):
    """A folder of files to write. It replaces an empty one, or by force an earlier output.

    Args:
        strangers_among: Given the names in an existing folder, those that it did not write.
    """

    def __init__(
        self,
        path: Path,
        *inputs: Path,
        force: bool,
        strangers_among: Callable[[set[str]], set[str]],
    ) -> None:
        self._strangers_among = strangers_among
        super().__init__(path, *inputs, force=force)

    def _check(self, place: Path) -> None:
        for source in self._inputs:
            # Of an input that is a link, both the link and the file that it leads to must survive.
            homes = source.resolve(), source.parent.resolve() / source.name
            if any(home.is_relative_to(place) for home in homes if home.name != ".."):
                raise self._refusal(f"holds the input, {source}")
            if place.is_relative_to(homes[0]):
                raise self._refusal(f"is inside the input, {source}")
        if not place.exists():
            return
        if not place.is_dir():
            raise InvalidValueError(f"{self.path} is a file; name a folder to write")
        if place.samefile(os.curdir) or os.path.ismount(place):
            raise InvalidValueError(
                f"{self.path} is the working directory or a mount point, and the output is a new "
                "folder that would take its place; name a folder inside it"
            )
        entries = list(place.iterdir())
        strangers = self._strangers_among({entry.name for entry in entries})
        strangers |= {entry.name for entry in entries if entry.is_symlink() or not entry.is_file()}
        if strangers:
            listed = ", ".join(map(quote, sorted(strangers)[:_NAMES_IN_MESSAGE]))
            raise self._refusal(
                f"holds more than an earlier output, and is never replaced: {listed}"
            )
        if entries and not self._force:
            raise self._exists_error()

    def _publish(self, new: Path, place: Path) -> None:
        for file in new.iterdir():
            _sync(file)
        self._check(place)  # again, since the work may have been long
        old = new.with_name("old")
        try:
            if place.exists():
                shutil.copymode(place, new)
                if self._force:
                    place.rename(old)
                else:
                    place.rmdir()  # which fails, as the next step does, if a rival has filled it
            new.rename(place)
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
                raise self._exists_error() from None
            raise
        finally:
            if old.exists() and not place.exists():  # it failed between the two renames
                old.rename(place)
