"""`inspect`: each tensor's format, and what is wrong with it."""

from contextlib import suppress
from math import prod
from typing import NamedTuple, cast

import numpy as np

from conversions import BlockFormat, BlockTensor, decode
from conversions._arrays import as_bits
from conversions.checkpoints._checkpoint import Checkpoint, Source, opened, sections_of, tensors_of
from conversions.checkpoints._model import Model
from conversions.checkpoints._model_tensor import TensorInfo
from conversions.checkpoints._report import Progress, counter
from conversions.checkpoints._row_bands import outline_of
from conversions.checkpoints._selection import Patterns, selected
from conversions.checkpoints._serving_faults import serving_faults
from dtypes import DTypesError, number_format

# A global scale puts a tensor's largest block on the largest scale, and a few others round to it.
_USUAL_AT_TOP, _USUAL_SHARE_AT_TOP = 4, 0.05


class Inspection(NamedTuple):
    """One tensor's format, and how many of its scales are suspect.

    Attributes:
        info: What the headers say, or None if they do not fit together.
        nan_scales, zero_scales: E8M0 has no zero, so there its least scale counts.
        saturated_scales: Those that are infinite or at their type's largest value. Under a global
            scale some always are, so they count only if they are more than 4, and over 5% of all.
        error: Why the tensor cannot be read, if it cannot.
        faults: What will spoil its loading or serving, though it can be read.
    """

    info: TensorInfo | None
    nan_scales: int = 0
    zero_scales: int = 0
    saturated_scales: int = 0
    error: DTypesError | None = None
    faults: tuple[str, ...] = ()

    @property
    def bits_per_weight(self) -> float | None:
        """The bits that a value takes in the files, with its share of the scales."""
        count = prod(self.info.shape) if self.info else 0
        return 8 * self.info.nbytes / count if self.info and count else None


def _suspect_scales(tensor: BlockTensor) -> tuple[int, int, int]:
    fmt, scale = tensor.format, number_format(tensor.format.scale)
    values = np.abs(decode(as_bits(tensor.scales), scale))
    least = 0 if scale.has_zero else scale.min
    kinds = np.isnan(values), values <= least, values >= scale.max
    nan, zero, top = (int(np.count_nonzero(kind)) for kind in kinds)
    is_usual = fmt.has_global_scale and top <= max(_USUAL_AT_TOP, _USUAL_SHARE_AT_TOP * values.size)
    return nan, zero, 0 if is_usual else top


def _faults(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """Those of the whole model, since a tensor's may lie in how it differs from the others."""
    readable = {}
    for name, tensor in tensors_of(checkpoint).items():
        with suppress(DTypesError):
            if tensor.info:
                readable[name] = tensor
    is_quantized = sections_of(checkpoint) or any(x.is_foreign for x in readable.values())
    return serving_faults(Model(checkpoint, readable)) if is_quantized else {}


def inspect(
    source: Source,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    progress: Progress | None = None,
) -> dict[str, Inspection]:
    """Each tensor's format, suspect scales and faults. An unreadable one does not stop the rest.

    The arguments are as in `convert`.
    """
    checkpoint = opened(source)
    tensors, found = selected(checkpoint, include, exclude), {}
    faults = _faults(checkpoint)
    advance = counter(progress, len(tensors))
    for name, tensor in tensors.items():
        info, counts = None, (0, 0, 0)
        try:
            info = tensor.info
            if isinstance(info.dtype, BlockFormat):
                counts = _suspect_scales(cast(BlockTensor, outline_of(tensor, any_scales=True)[0]))
            if counts[0]:
                outline_of(tensor)  # an error, if the stack hides a NaN scale
            found[name] = Inspection(info, *counts, faults=tuple(faults.get(name, ())))
        except DTypesError as error:
            found[name] = Inspection(info, *counts, error=error.with_traceback(None))
        advance(1)
    return found
