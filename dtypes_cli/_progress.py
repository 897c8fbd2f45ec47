"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dtypes_cli._printing import note

_SECONDS_BETWEEN_LINES = 3.0


@contextmanager
def progress(verb: str) -> Iterator[Callable[[int, int], None]]:
    """Give a function that shows the work done, out of a total."""
    if sys.stderr and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(verb, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return

    last_line = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            note(f"{verb}: {done / max(total, 1):.0%}")
            last_line = time.monotonic()

    yield show
