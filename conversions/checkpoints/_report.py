"""What work on a whole checkpoint tells its caller: its progress, and then a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from conversions import BlockFormat
from conversions._blocks.loss import Loss
from dtypes import DataType, NumberFormat

Progress: TypeAlias = Callable[[int, int], object]


def counter(progress: Progress | None, total: int) -> Callable[[int], None]:
    """A function that adds to the work done, and tells `progress` of it."""
    done = 0

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        if progress is not None:
            progress(done, total)

    return advance


@dataclass(frozen=True)
class ConversionReport:
    """What became of each tensor.

    Attributes:
        format: What was written, in full: for fp8, say, the block format that it came to. Of
            several, it is the one that most tensors have.
        converted: What each tensor that has a format which was asked for lost.
        kept_codes: The tensors that were quantized before, and whose codes are as they were.
        left: Why each tensor that is not in `converted` is not.
        dropped: What the source has and the target lacks: files, folders, settings, and arrays such
            as an `input_scale`.
        source_bytes, target_bytes: The sizes of the files of tensors.
        formats: From `convert`, the format of each tensor in `converted`.
        loaders: From `convert`, the loaders that the target is for.
    """

    target: Path
    format: BlockFormat | DataType | NumberFormat
    layout: str
    converted: dict[str, Loss] = field(repr=False)
    kept_codes: tuple[str, ...] = field(repr=False)
    left: dict[str, str] = field(repr=False)
    dropped: tuple[str, ...] = field(repr=False)
    source_bytes: int
    target_bytes: int
    formats: dict[str, BlockFormat | DataType] = field(default_factory=dict, repr=False)
    loaders: tuple[str, ...] = ()

    @property
    def total(self) -> Loss:
        """What the converted tensors lost together."""
        return sum(self.converted.values(), Loss())
