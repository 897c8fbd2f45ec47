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
from conversions._files import schema
from conversions._files.atomic import replacing
from conversions._files.encoded import EncodedArray
from conversions._files.npy import npy_header
from conversions._files.outputs import check_output
from conversions._files.save import describe, needs_entry
from conversions._files.schema import Entry, located, tensor_label
from conversions._files.slot_writer import FileSlot, bytes_in, filling, lay_out
from conversions._files.tensor_file import as_path
from conversions._files.tensor_parts import Tensor, parts_of, take_apart
from conversions._layouts.stored import FLOATS
from conversions.checkpoints._checkpoint import stored_tensors
from conversions.checkpoints._gguf_reader import is_gguf
from conversions.checkpoints._layout_detection import PLAIN
from conversions.checkpoints._report import ConversionReport, Progress, Source, counter, opened
from conversions.checkpoints._row_bands import Bands
from conversions.checkpoints._selection import (
    FILTERED,
    Patterns,
    extras_of,
    float_values,
    is_foreign,
    is_narrow,
    is_quantized,
    selected,
    why_not_floats,
)
from conversions.checkpoints._shard_jobs import in_floats
from conversions.checkpoints._tensor_plans import requested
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

_FOREIGN_SUFFIXES = (".npz", ".gguf", ".onnx", ".pt", ".pth")


class _Rewriter:
    """Writes one file in which some of a checkpoint's tensors are changed, a tensor at a time."""

    def __init__(self, source: Source, target: object, force: bool, takes_npy: bool) -> None:
        self.source, self.output = opened(source), as_path(target)
        self._force, suffix = check_flag(force, "force"), self.output.suffix.lower()
        self.is_npy = suffix == ".npy"
        self._check_output()
        if str(self.output) == "-" or suffix in _FOREIGN_SUFFIXES or self.is_npy > takes_npy:
            raise InvalidValueError(f"cannot write {self.output}; name a .safetensors file")
        self._in_gguf = any(map(is_gguf, self.source.files[:1]))
        self.left: dict[str, str] = {}

    def _check_output(self) -> None:
        check_output(self.output, self.source.path, *self.source.files, replace=self._force)

    def choose(
        self, include: Patterns, exclude: Patterns, why_not: Callable[[str], object], verb: str
    ) -> list[str]:
        """The tensors to change. The others get their reasons in `left`."""
        passed = set(selected(self.source, include, exclude))
        reasons = {name: why_not(name) if name in passed else FILTERED for name in self.source}
        self.left = {name: str(reason) for name, reason in reasons.items() if reason}
        if len(self.left) == len(self.source):
            why = "; ".join(dict.fromkeys(self.left.values())) or "it is empty"
            raise InvalidValueError(f"{self.source.path} has no tensor to {verb}: {why}")
        return [name for name in self.source if name not in self.left]

    def _unchanged(self, name: str) -> dict[str, Tensor]:
        """A weight keeps its stack's arrays, but GGUF's mean nothing outside their container."""
        return {name: self.source[name]} if self._in_gguf else self.source.parts(name)

    def _lay_out(self, path: Path, entries: dict[str, Entry]) -> dict[str, FileSlot]:
        parts = dict(part for name in entries for part in parts_of(name, entries[name]))
        if self.is_npy:
            ((name, part),) = parts.items()
            start = path.write_bytes(npy_header(numpy_dtype(part.dtype), part.shape))
            return {name: FileSlot(start, bytes_in(part))}
        notes: dict[str, str] = {}
        for name in [] if self._in_gguf else self.source:
            notes |= stored_tensors(self.source, name)[0].metadata
        described = {name: entry for name, entry in entries.items() if needs_entry(entry)}
        return lay_out(path, parts, notes | {schema.KEY: schema.dump(described)})

    def write(
        self,
        fmt: BlockFormat | DataType | NumberFormat,
        samples: dict[str, Tensor],
        changed: Callable[[str], Iterable[tuple[Tensor, Loss]]],
        progress: Progress | None,
    ) -> ConversionReport:
        """Each sample is like a result but for its shape. `changed` gives a result's pieces."""
        source = self.source
        shapes = {name: source.info(name).shape for name in samples}
        taken = {*source, *(x.name for name in self.left for x in stored_tensors(source, name))}
        entries: dict[str, Entry] = {
            name: replace(describe(name, sample, taken), shape=shapes[name])
            for name, sample in samples.items()
        }
        for name in self.left:
            entries |= {key: describe(key, x, taken) for key, x in self._unchanged(name).items()}
        losses = dict.fromkeys(samples, Loss())
        advance = counter(progress, sum(map(prod, shapes.values())))
        with replacing(self.output) as path:
            with filling(path, self._lay_out(path, entries)) as append:

                def store(name: str, tensor: Tensor) -> None:
                    places = parts_of(name, entries[name])
                    for (key, _), data in zip(
                        places, take_apart(tensor, entries[name]), strict=True
                    ):
                        append(key, data)

                for name in self.left:
                    for key, tensor in self._unchanged(name).items():
                        store(key, tensor)
                for name in samples:
                    with located(f"{source.info(name).file}: {tensor_label(name)}"):
                        for tensor, loss in changed(name):
                            store(name, tensor)
                            losses[name] += loss
                            advance(loss.count)
            self._check_output()  # again, since the work may have been long
        return ConversionReport(
            *(self.output, fmt, PLAIN, losses, (), self.left),
            dropped=tuple(extra.name for name in samples for extra in extras_of(source, name)),
            source_bytes=sum(file.stat().st_size for file in source.files),
            target_bytes=self.output.stat().st_size,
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
    fmt, rewriter = requested(format), _Rewriter(source, target, force, takes_npy=False)
    checkpoint, axis = rewriter.source, options.get("axis", -1)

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
        yield _quantized(float_values(checkpoint, name), fmt, options)

    names = rewriter.choose(include, exclude, why_not, "quantize")
    ranks = {name: len(checkpoint.info(name).shape) for name in names}
    samples = {
        rank: _quantized(np.ones((1,) * rank), fmt, options)[0] for rank in {*ranks.values()}
    }
    return rewriter.write(fmt, {name: samples[ranks[name]] for name in names}, changed, progress)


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
    dtype, rewriter = lookup(to), _Rewriter(source, target, force, takes_npy=True)
    checkpoint = rewriter.source
    if dtype not in (*FLOATS, DataType.Double):
        raise InvalidValueError(f"{dtype.name} is not float16, bfloat16, float32 or float64")
    if rewriter.is_npy and (len(checkpoint) > 1 or dtype is DataType.BFloat16):
        raise InvalidValueError(
            f"{rewriter.output} could hold only one tensor, and no bfloat16; write a .safetensors "
            "file"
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
        bands = Bands(checkpoint, name)
        for box in bands.boxes():
            yield in_floats(bands.values(box, None if in_single else DataType.Double), dtype)

    names = rewriter.choose(include, exclude, why_not, "dequantize")
    sample = np.empty(0, numpy_dtype(dtype))
    return rewriter.write(dtype, dict.fromkeys(names, sample), changed, progress)
