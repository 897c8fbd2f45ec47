"""Writing files: never over an input, and never in part."""

import errno
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np
from numpy.typing import NDArray

from dtypes import InvalidValueError

TENSOR_SUFFIXES = (".npy", ".safetensors")


def check_output(
    output: Path, *inputs: Path, replace: bool = True, suffixes: tuple[str, ...] = ()
) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    for source in inputs:
        with suppress(OSError):  # one of them does not exist
            if output.samefile(source):
                raise InvalidValueError(
                    f"{output} is the same file as the input, {source}; choose another output"
                )
    if output.is_dir():
        raise InvalidValueError(f"{output} is a folder; name a file to write")
    if suffixes and output.suffix.lower() not in suffixes:
        raise InvalidValueError(f"cannot write {output}; end its name in {' or '.join(suffixes)}")
    if not output.parent.is_dir():
        raise InvalidValueError(f"cannot write {output}: there is no folder {output.parent}")
    if not replace and os.path.lexists(output):
        raise InvalidValueError(f"{output} exists; pass --force to replace it")
    if output.exists() and not os.access(output, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(output))


@contextmanager
def cleaning_up_if_terminated() -> Iterator[None]:
    """Turn SIGTERM into an exit, so that a temporary file is removed as after any failure."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def writing(output: Path) -> Iterator[BinaryIO]:
    """A file that takes the output's place only if the block succeeds."""
    check_output(output)
    if output.exists() and not output.is_file():  # a pipe or a device cannot be replaced
        with output.open("wb") as file:
            yield file
        return
    target = output.resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with cleaning_up_if_terminated(), temporary.open("xb") as file:
            yield file
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(output)) from None
    finally:
        temporary.unlink(missing_ok=True)


def write_text(text: str, output: Path | None) -> None:
    """Write to a file, or without one to standard output."""
    if output is None or str(output) in ("-", "/dev/stdout"):
        click.echo(text, nl=False)
        return
    if output.suffix.lower() in TENSOR_SUFFIXES:
        raise InvalidValueError(f"cannot write {output}: the output is text, not tensors")
    with writing(output) as file:
        file.write(text.encode())


def write_npy(array: NDArray[Any], output: Path) -> None:
    """Write an array of one of NumPy's own types."""
    with writing(output) as file:
        np.save(file, array, allow_pickle=False)
