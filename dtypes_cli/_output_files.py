"""Writing files: never over an input, and never in part."""

import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import click
import numpy as np
from numpy.typing import NDArray

from conversions._internal import OutputFile
from dtypes import InvalidValueError

TENSOR_SUFFIXES = (".npy", ".safetensors")
HEADER_SUFFIXES = (".h", ".hpp", ".cuh", ".inc")

_OUR_TEXT = re.compile(rb'#define DT_|"input_type": ')  # near the start of a header or of vectors


@contextmanager
def cleaning_up_if_terminated() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exit, so that work in progress is removed as after a failure.

    A signal that is ignored, as SIGHUP is under nohup, stays ignored.
    """
    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    endings = [x for x in signal.Signals if x.name in ("SIGTERM", "SIGHUP") and is_main]
    before = {x: signal.getsignal(x) for x in endings if signal.getsignal(x) is not signal.SIG_IGN}

    def leave(number: int, frame: object) -> None:
        for ending in before:  # a closing terminal sends SIGHUP twice
            signal.signal(ending, signal.SIG_IGN)
        sys.exit(128 + number)

    try:
        for ending in before:
            signal.signal(ending, leave)
        yield
    finally:
        for ending, handler in before.items():
            signal.signal(ending, handler)


@contextmanager
def _writing(output: OutputFile) -> Iterator[BinaryIO]:
    """A file that takes the output's place only if the block succeeds."""
    is_stream = output.path.exists() and not output.path.is_file()  # which cannot be replaced
    place = nullcontext(output.path) if is_stream else output.writing()
    with cleaning_up_if_terminated(), place as path, path.open("wb") as file:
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
    with _writing(OutputFile(output, force=force or _is_expendable(output))) as file:
        file.write(text.encode())


def write_npy(array: NDArray[Any], output: OutputFile) -> None:
    """Write an array of one of NumPy's own types."""
    with _writing(output) as file:
        # Given a real file, NumPy writes through C, and does not notice when the last part fails.
        np.save(SimpleNamespace(write=file.write), np.asarray(array, order="C"))


def picture_file(output: Path, *inputs: Path) -> OutputFile:
    """Refuse, before any work is done, a picture that cannot be written."""
    picture = OutputFile(output, *inputs, suffixes=(".png", ".svg"))
    if not find_spec("matplotlib"):
        raise InvalidValueError("a plot needs matplotlib: pip install 'gpu-dtypes[plot]'")
    return picture


def write_picture(figure: Any, output: OutputFile) -> None:
    """Write a matplotlib figure."""
    with _writing(output) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a file's name may be in any script
        figure.savefig(file, format=output.path.suffix[1:].lower(), dpi=150)
