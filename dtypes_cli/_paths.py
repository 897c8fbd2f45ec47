"""Writing files: never over an input, and never in part."""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from conversions._internal import check_writable, replacing
from dtypes import InvalidValueError

TENSOR_SUFFIXES = (".npy", ".safetensors")
HEADER_SUFFIXES = (".h", ".hpp", ".cuh", ".inc")

_OUR_TEXT = re.compile(rb'#define DT_|"input_type": ')  # near the start of a header or of vectors


def check_output(
    output: Path, *inputs: Path, replace: bool = True, suffixes: tuple[str, ...] = ()
) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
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
    if not output.parent.is_dir():
        raise InvalidValueError(f"cannot write {output}: there is no folder {output.parent}")
    check_writable(output)
    if not replace and os.path.lexists(output):
        raise InvalidValueError(f"{output} exists; pass --force to replace it")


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
    if output.exists() and not output.is_file():  # a pipe or a device cannot be replaced
        with output.open("wb") as file:
            yield file
        return
    with cleaning_up_if_terminated(), replacing(output) as temporary, temporary.open("wb") as file:
        yield file


def _is_expendable(output: Path) -> bool:
    """Whether what is there can be made again: nothing, a header, or text that we wrote."""
    if not output.is_file() or output.suffix.lower() in HEADER_SUFFIXES:
        return True
    with output.open("rb") as file:
        opening = file.read(4096)
    return not opening or bool(_OUR_TEXT.search(opening))


def write_text(text: str, output: Path | None, force: bool) -> None:
    """Write to a file, or without one to standard output."""
    if output is None or str(output) in ("-", "/dev/stdout"):
        click.echo(text, nl=False)
        return
    if output.suffix.lower() in TENSOR_SUFFIXES:
        raise InvalidValueError(f"cannot write {output}: the output is text, not tensors")
    check_output(output, replace=force or _is_expendable(output))
    with writing(output) as file:
        file.write(text.encode())


def write_npy(array: NDArray[Any], output: Path) -> None:
    """Write an array of one of NumPy's own types."""
    with writing(output) as file:
        # np.save writes a real file through C, and does not notice when the last part fails.
        array = np.asarray(array, order="C")
        npy_format.write_array_header_1_0(file, npy_format.header_data_from_array_1_0(array))
        file.write(array.data)
