"""Outputs that never replace an input, and folders that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from conversions._files.atomic import check_writable, sync
from dtypes import InvalidValueError
from dtypes._internal import Message, Remedy

_FORCE = Remedy("force", True)


def _check_place(output: Path) -> None:
    if not output.parent.is_dir():
        raise InvalidValueError(f"cannot write {output}: there is no folder {output.parent}")
    check_writable(output)


def _exists(output: Path) -> InvalidValueError:
    return InvalidValueError(Message(f"{output} exists; pass ", _FORCE, " to replace it"))


def check_output(
    output: Path, *inputs: Path, replace: bool = True, suffixes: tuple[str, ...] = ()
) -> None:
    """Refuse, before any work is done, a file that cannot or must not be written."""
    for source in inputs:
        with suppress(OSError):  # one of them does not exist
            status = os.stat(0 if str(source) == "-" else source)  # noqa: PTH116
            if os.path.samestat(output.stat(), status):
                raise InvalidValueError(
                    f"{output} is the same file as the input, {source}; choose another output"
                )
    if output.is_dir():
        raise InvalidValueError(f"{output} is a folder; name a file to write")
    if suffixes and output.suffix.lower() not in suffixes:
        raise InvalidValueError(f"cannot write {output}; end its name in {' or '.join(suffixes)}")
    _check_place(output)
    if not replace and os.path.lexists(output):
        raise _exists(output)


def check_output_folder(output: Path, *inputs: Path, replace: bool) -> None:
    """The same for a model's folder. Only an empty one, or by force a model's, is replaced."""
    _check_place(output)
    place = output.resolve()
    for source in inputs:
        # Of an input that is a link, both the link and the file that it leads to must survive.
        homes = source.resolve(), source.parent.resolve() / source.name
        if any(home.is_relative_to(place) for home in homes if home.name != ".."):
            raise InvalidValueError(f"{output} holds the input, {source}; choose another output")
        if place.is_relative_to(homes[0]):
            raise InvalidValueError(
                f"{output} is inside the input, {source}; choose another output"
            )
    if not place.exists():
        return
    if not place.is_dir():
        raise InvalidValueError(f"{output} is a file; name a folder to write")
    if not (entries := list(place.iterdir())):
        return
    if not replace:
        raise _exists(output)
    if any(map(Path.is_dir, entries)) or not any(x.suffix == ".safetensors" for x in entries):
        raise InvalidValueError(
            f"{output} holds more than a model's files, so it is never replaced; choose another "
            "output"
        )


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A temporary folder, which takes the place of `path` if the block succeeds."""
    place = path.resolve()  # a symbolic link stays, and its target is replaced
    new, old = (place.with_name(f".{secrets.token_hex(8)}.{end}") for end in ("tmp", "old"))
    try:
        new.mkdir()
        yield new
        for file in new.iterdir():
            sync(file)
        if place.exists():
            shutil.copymode(place, new)
            place.rename(old)
        new.rename(place)
    except OSError as error:  # it would name the temporary folder, or nothing
        if error.filename and not str(error.filename).startswith(str(new)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if old.exists() and new.exists():  # it failed between the two renames
            old.rename(place)
        for folder in (new, old):
            shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # not every file system can sync a folder
        sync(place.parent)
