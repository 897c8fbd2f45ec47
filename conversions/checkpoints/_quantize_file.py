"""`quantize_file` and `dequantize_file`: a checkpoint's tensors in one file, as `save` has them."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from conversions import BlockFormat, EncodedArray, encode, quantize
from conversions._arrays import Array
from conversions._blocks.loss import Loss, loss_of
from conversions._files.atomic_output import OutputFile
from conversions._files.mapped_file import Fetch, FileSpan, all_but
from conversions._files.npy import npy_header
from conversions._files.reader import as_path
from conversions._files.schema import Entry
from conversions._files.tensor_parts import Tensor, take_apart
from conversions._files.writer import FileSlot, describe, filling, lay_out_entries
from conversions._layouts.stack_layout import PLAIN
from conversions._layouts.stored import FLOATS
from conversions.checkpoints._checkpoint import Source, files_of, opened, tensors_of
from conversions.checkpoints._model_tensor import ModelTensor
from conversions.checkpoints._report import ConversionReport, Progress, counter
from conversions.checkpoints._requests import requested_format
from conversions.checkpoints._row_bands import Bands
from conversions.checkpoints._selection import FILTERED, Patterns, refuse_if_none, selected
from conversions.checkpoints._shard_jobs import rounded_floats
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

    def choose(
        self,
        include: Patterns,
        exclude: Patterns,
        why_not: Callable[[ModelTensor], str | None],
        verb: str,
    ) -> list[ModelTensor]:
        """The tensors to change. The others get their reasons in `left`."""
        passed = selected(self.source, include, exclude)
        reasons = {x: why_not(passed[x]) if x in passed else FILTERED for x in self.source}
        refuse_if_none(self.source.path, reasons, verb)
        self.left = {name: reason for name, reason in reasons.items() if reason}
        return [tensor for name, tensor in passed.items() if name not in self.left]

    def _unchanged(self, tensor: ModelTensor, fetch: Fetch = FileSpan.read) -> dict[str, Tensor]:
        """A weight keeps its stack's arrays, but GGUF's mean nothing outside their container."""
        if self._files.is_gguf:
            return {tensor.name: tensor.read(fetch)}
        with tensor.naming():
            return {part.name: part.read(fetch) for part in tensor.stored}

    def _lay_out(self, path: Path, entries: dict[str, Entry]) -> dict[str, FileSlot]:
        if self.is_npy:
            ((name, entry),) = entries.items()
            dtype = numpy_dtype(entry.dtype)
            start = path.write_bytes(npy_header(dtype, entry.shape))
            return {name: FileSlot(start, prod(entry.shape) * dtype.itemsize)}
        notes: dict[str, str] = {}
        for tensor in () if self._files.is_gguf else tensors_of(self.source).values():
            notes |= tensor.elements.metadata
        return lay_out_entries(path, entries, notes)

    def write(
        self,
        fmt: BlockFormat | DataType | NumberFormat,
        samples: dict[ModelTensor, Tensor],
        changed: Callable[[ModelTensor], Iterable[tuple[Tensor, Loss]]],
        progress: Progress | None,
    ) -> ConversionReport:
        """Write the file.

        Args:
            samples: For each tensor to change, one of the kind that it becomes, of any shape.
            changed: Gives a changed tensor's bands in order, each with its loss.
        """
        left = [tensors_of(self.source)[name] for name in self.left]
        taken = {*self.source, *(part.name for tensor in left for part in tensor.stored)}
        entries: dict[str, Entry] = {
            tensor.name: replace(describe(tensor.name, sample, taken), shape=tensor.info.shape)
            for tensor, sample in samples.items()
        }
        losses = dict.fromkeys(entries, Loss())
        for tensor in left:
            outlines = self._unchanged(tensor, all_but(tensor.elements.span))
            entries |= {name: describe(name, outline, taken) for name, outline in outlines.items()}
        advance = counter(progress, sum(tensor.size for tensor in samples))
        with self.output.writing() as new, filling(new, self._lay_out(new, entries)) as append:
            for tensor in left:
                for name, whole in self._unchanged(tensor).items():
                    append(take_apart(name, whole, entries[name]))
            for tensor in samples:
                for band, loss in changed(tensor):
                    append(take_apart(tensor.name, band, entries[tensor.name]))
                    losses[tensor.name] += loss
                    advance(loss.count)
        return ConversionReport(
            target=self.output.path,
            format=fmt,
            layout=PLAIN,
            converted=losses,
            kept_codes=(),
            left=self.left,
            dropped=tuple(scale.name for tensor in samples for scale in tensor.calibration),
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
    fmt, axis = requested_format(format), options.get("axis", -1)
    writer = _SingleFileWriter(source, target, force, takes_npy=False)

    def why_not(tensor: ModelTensor) -> str | None:
        if tensor.is_narrow:
            return f"already narrow ({tensor.info.format})"
        rank, reason = len(tensor.info.shape), tensor.why_not_floats
        if not reason and isinstance(fmt, BlockFormat) and not -rank <= axis < rank:
            return f"has no axis {axis}" if rank else "a scalar"
        return reason

    def changed(tensor: ModelTensor) -> Iterator[tuple[Tensor, Loss]]:
        values = tensor.float_values()
        with tensor.naming():
            yield _quantized(values, fmt, options)

    sample = cache(lambda rank: _quantized(np.ones((1,) * rank), fmt, options)[0])
    tensors = writer.choose(include, exclude, why_not, "quantize")
    return writer.write(fmt, {x: sample(len(x.info.shape)) for x in tensors}, changed, progress)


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
    if dtype not in (*FLOATS, DataType.Double):
        raise InvalidValueError(f"{dtype.name} is not float16, bfloat16, float32 or float64")
    if writer.is_npy and (len(writer.source) > 1 or dtype is DataType.BFloat16):
        raise InvalidValueError(
            f"{writer.output.path} could hold only one tensor, and no bfloat16; write a "
            ".safetensors file"
        )

    def why_not(tensor: ModelTensor) -> str | None:
        if tensor.is_narrow and not include:
            return f"plain {tensor.info.format}, which may need scales; --include takes it"
        return None if tensor.is_quantized or tensor.is_narrow else "not quantized"

    def changed(tensor: ModelTensor) -> Iterator[tuple[Tensor, Loss]]:
        # Other stacks decode in float32. For our own tensors float64 is exact, and rounds once.
        in_single = dtype is DataType.Float or (tensor.is_foreign and dtype in FLOATS)
        bands, exact = Bands(tensor), None if in_single else DataType.Double
        with tensor.naming():
            yield from (rounded_floats(bands.values(box, exact), dtype) for box in bands.boxes())

    tensors = writer.choose(include, exclude, why_not, "dequantize")
    sample = np.empty(0, numpy_dtype(dtype))
    return writer.write(dtype, dict.fromkeys(tensors, sample), changed, progress)
