"""Writing files: never over an input, and never in part."""

import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np
from numpy.typing import NDArray

from conversions._files._internal import check_output, npy_header, replacing
from dtypes import InvalidValueError

TENSOR_SUFFIXES = (".npy", ".safetensors")
HEADER_SUFFIXES = (".h", ".hpp", ".cuh", ".inc")

_OUR_TEXT = re.compile(rb'#define DT_|"input_type": ')  # near the start of a header or of vectors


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
        file.write(npy_header(array.dtype, array.shape))
        file.write(array.data)


def check_picture(output: Path, *inputs: Path) -> None:
    """Refuse, before any work is done, a picture that cannot be written."""
    check_output(output, *inputs, suffixes=(".png", ".svg"))
    if not find_spec("matplotlib"):
        raise InvalidValueError("a plot needs matplotlib: pip install 'gpu-dtypes[plot]'")


def write_picture(figure: Any, output: Path) -> None:
    """Write a matplotlib figure."""
    with writing(output) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a file's name may be in any script
        figure.savefig(file, format=output.suffix[1:].lower(), dpi=150)
