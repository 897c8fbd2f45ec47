"""`quantize_file` and `dequantize_file`: a checkpoint's tensors in one file, as `save` has them."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from conversions._blocks.format import BlockFormat
from conversions._blocks.loss import Loss, loss_of
from conversions._blocks.quantizer import quantize
from conversions._cast.codec import encode
from conversions._cast.plan import Array
from conversions._files.atomic_output import OutputFile
from conversions._files.encoded import EncodedArray
from conversions._files.mapped_file import Fetch, FileSpan, all_but
from conversions._files.npy import npy_header
from conversions._files.save import describe, lay_out_entries
from conversions._files.schema import Entry
from conversions._files.slot_writer import FileSlot, filling
from conversions._files.tensor_file import as_path
from conversions._files.tensor_parts import Tensor, take_apart
from conversions._layouts.stored import FLOATS
from conversions.checkpoints._checkpoint import (
    Source,
    files_of,
    naming,
    opened,
    stored_tensors,
    tensor_of,
)
from conversions.checkpoints._layout_detection import PLAIN
from conversions.checkpoints._report import ConversionReport, Progress, counter
from conversions.checkpoints._row_bands import Bands
from conversions.checkpoints._selection import (
    FILTERED,
    Patterns,
    extras_of,
    float_values,
    is_foreign,
    is_narrow,
    is_quantized,
    refuse_if_none,
    selected,
    why_not_floats,
)
from conversions.checkpoints._shard_jobs import rounded_floats
from conversions.checkpoints._tensor_plans import requested_format
from dtypes import (
    DataType,
    InvalidValueError,
    NumberFormat,
    Spec,
    element_layout,
    lookup,
    numpy_dtype,
)
from dtypes._internal import check_flag

_FOREIGN_SUFFIXES = (".npz", ".gguf", ".onnx", ".pt", ".pth")  # would mislead as to its format


class _SingleFileWriter:
    """Writes one file in which some of a checkpoint's tensors are changed, a tensor at a time."""

    def __init__(self, source: Source, target: object, force: bool, takes_npy: bool) -> None:
        self.source, path = opened(source), as_path(target)
        self._files, suffix = files_of(self.source), path.suffix.lower()
        inputs = self._files.path, *self._files.shards
        self.output = OutputFile(path, *inputs, force=check_flag(force, "force"))
        self.is_npy = suffix == ".npy"
        if str(path) == "-" or suffix in _FOREIGN_SUFFIXES or (self.is_npy and not takes_npy):
            raise InvalidValueError(f"cannot write {path}; name a .safetensors file")
        self.left: dict[str, str] = {}

    def choose(
        self, include: Patterns, exclude: Patterns, why_not: Callable[[str], str | None], verb: str
    ) -> list[str]:
        """The tensors to change. The others get their reasons in `left`."""
        passed = set(selected(self.source, include, exclude))
        reasons = {name: why_not(name) if name in passed else FILTERED for name in self.source}
        refuse_if_none(self.source.path, reasons, verb)
        self.left = {name: reason for name, reason in reasons.items() if reason}
        return [name for name in self.source if name not in self.left]

    def _unchanged(self, name: str, fetch: Fetch = FileSpan.read) -> dict[str, Tensor]:
        """A weight keeps its stack's arrays, but GGUF's mean nothing outside their container."""
        if self._files.is_gguf:
            return {name: tensor_of(self.source, name, fetch)}
        with naming(self.source, name):
            return {part.name: part.read(fetch) for part in stored_tensors(self.source, name)}

    def _lay_out(self, path: Path, entries: dict[str, Entry]) -> dict[str, FileSlot]:
        if self.is_npy:
            ((name, entry),) = entries.items()
            dtype = numpy_dtype(entry.dtype)
            start = path.write_bytes(npy_header(dtype, entry.shape))
            return {name: FileSlot(start, prod(entry.shape) * dtype.itemsize)}
        notes: dict[str, str] = {}
        for name in [] if self._files.is_gguf else self.source:
            notes |= stored_tensors(self.source, name)[0].metadata
        return lay_out_entries(path, entries, notes)

    def write(
        self,
        fmt: BlockFormat | DataType | NumberFormat,
        samples: dict[str, Tensor],
        changed: Callable[[str], Iterable[tuple[Tensor, Loss]]],
        progress: Progress | None,
    ) -> ConversionReport:
        """Write the file.

        Args:
            samples: For each tensor to change, one of the kind that it becomes, of any shape.
            changed: Gives a changed tensor's bands in order, each with its loss.
        """
        source = self.source
        shapes = {name: source.info(name).shape for name in samples}
        taken = {*source, *(x.name for name in self.left for x in stored_tensors(source, name))}
        entries: dict[str, Entry] = {
            name: replace(describe(name, sample, taken), shape=shapes[name])
            for name, sample in samples.items()
        }
        for name in self.left:
            outlines = self._unchanged(name, all_but(stored_tensors(source, name)[0].span))
            entries |= {key: describe(key, outline, taken) for key, outline in outlines.items()}
        losses = dict.fromkeys(samples, Loss())
        advance = counter(progress, sum(map(prod, shapes.values())))
        with self.output.writing() as new, filling(new, self._lay_out(new, entries)) as append:
            for name in self.left:
                for key, tensor in self._unchanged(name).items():
                    append(take_apart(key, tensor, entries[key]))
            for name in samples:
                for tensor, loss in changed(name):
                    append(take_apart(name, tensor, entries[name]))
                    losses[name] += loss
                    advance(loss.count)
        return ConversionReport(
            target=self.output.path,
            format=fmt,
            layout=PLAIN,
            converted=losses,
            kept_codes=(),
            left=self.left,
            dropped=tuple(extra.name for name in samples for extra in extras_of(source, name)),
            source_bytes=self._files.nbytes,
            target_bytes=self.output.path.stat().st_size,
        )


def _quantized(
    values: Array, fmt: BlockFormat | DataType | NumberFormat, options: dict[str, Any]
) -> tuple[Tensor, Loss]:
    if isinstance(fmt, BlockFormat):
        tensor = quantize(values, fmt, **options)
        return tensor, loss_of(values, tensor.dequantize(), tensor)
    layout = element_layout(fmt)
    dtype = fmt if values.ndim else layout.lane_dtype  # words would give a scalar an axis
    count = values.shape[-1] if values.ndim else None
    encoded = EncodedArray(encode(values, dtype, **options), dtype, count=count)
    return encoded, loss_of(values, encoded.decode(), layout.format)


def quantize_file(
    source: Source,
    target: str | os.PathLike[str],
    format: object,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> ConversionReport:
    """Save a checkpoint's float tensors in any format, as `save` would, without holding them all.

    Another stack's weights are decoded first. Other tensors and the metadata pass through.

    Args:
        format: A block format, or a type to round to without scaling.
        options: For `quantize`, or for `encode` if the format is a type.
        source, target, include, exclude, force, progress: As in `convert`.
    """
    fmt, writer = (
        requested_format(format),
        _SingleFileWriter(source, target, force, takes_npy=False),
    )
    checkpoint, axis = writer.source, options.get("axis", -1)

    def why_not(name: str) -> str | None:
        if reason := why_not_floats(checkpoint, name):
            return reason
        _, dtype, shape, *_ = checkpoint.info(name)
        if is_narrow(checkpoint, name):
            return f"already narrow ({dtype.name})"
        if isinstance(fmt, BlockFormat) and not -len(shape) <= axis < len(shape):
            return f"has no axis {axis}" if shape else "a scalar"
        return None

    def changed(name: str) -> Iterator[tuple[Tensor, Loss]]:
        values = float_values(checkpoint, name)
        with naming(checkpoint, name):
            yield _quantized(values, fmt, options)

    names = writer.choose(include, exclude, why_not, "quantize")
    ranks = {name: len(checkpoint.info(name).shape) for name in names}
    samples = {
        rank: _quantized(np.ones((1,) * rank), fmt, options)[0] for rank in {*ranks.values()}
    }
    return writer.write(fmt, {name: samples[ranks[name]] for name in names}, changed, progress)


def dequantize_file(
    source: Source,
    target: str | os.PathLike[str],
    to: Spec = "float32",
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    force: bool = False,
    progress: Progress | None = None,
) -> ConversionReport:
    """Save a checkpoint with its quantized tensors as floats, in a safetensors or .npy file.

    Narrow floats that have no scales are widened only if `include` names them.

    Args:
        to: float16, bfloat16, float32 or float64.
        source, target, include, exclude, force, progress: As in `convert`.
    """
    dtype, writer = lookup(to), _SingleFileWriter(source, target, force, takes_npy=True)
    checkpoint = writer.source
    if dtype not in (*FLOATS, DataType.Double):
        raise InvalidValueError(f"{dtype.name} is not float16, bfloat16, float32 or float64")
    if writer.is_npy and (len(checkpoint) > 1 or dtype is DataType.BFloat16):
        raise InvalidValueError(
            f"{writer.output.path} could hold only one tensor, and no bfloat16; write a "
            ".safetensors file"
        )

    def why_not(name: str) -> str | None:
        if is_quantized(checkpoint, name):
            return None
        if not is_narrow(checkpoint, name):
            return "not quantized"
        own = checkpoint.info(name).format
        return None if include else f"plain {own}, which may need scales; --include takes it"

    def changed(name: str) -> Iterator[tuple[Tensor, Loss]]:
        # Other stacks decode in float32. For our own tensors float64 is exact, and rounds once.
        in_single = dtype is DataType.Float or (is_foreign(checkpoint, name) and dtype in FLOATS)
        bands, exact = Bands(checkpoint, name), None if in_single else DataType.Double
        with naming(checkpoint, name):
            yield from (rounded_floats(bands.values(box, exact), dtype) for box in bands.boxes())

    names = writer.choose(include, exclude, why_not, "dequantize")
    sample = np.empty(0, numpy_dtype(dtype))
    return writer.write(dtype, dict.fromkeys(names, sample), changed, progress)
