"""`inspect` and `diff`: what is wrong with a checkpoint's scales, and how two differ by value."""

from math import prod
from typing import NamedTuple, cast

import numpy as np

from conversions._arrays.inputs import as_bits
from conversions._blocks.format import BlockFormat
from conversions._blocks.loss import Loss, loss_of
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import decode
from conversions._cast.plan import Array
from conversions.checkpoints._checkpoint import Checkpoint, TensorInfo, with_nan_scales
from conversions.checkpoints._report import Progress, Source, counter, opened
from conversions.checkpoints._row_bands import Bands, is_turned
from conversions.checkpoints._selection import Patterns, select, selected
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
    """

    info: TensorInfo | None
    nan_scales: int = 0
    zero_scales: int = 0
    saturated_scales: int = 0
    error: DTypesError | None = None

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


def inspect(
    source: Source,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    progress: Progress | None = None,
) -> dict[str, Inspection]:
    """Each tensor's format and suspect scales. One that cannot be read does not stop the rest.

    The arguments are as in `convert`.
    """
    checkpoint, found = opened(source), {}
    names = selected(checkpoint, include, exclude)
    advance = counter(progress, len(names))
    for name in names:
        info, counts = None, (0, 0, 0)
        try:
            info = checkpoint.info(name)
            if isinstance(info.dtype, BlockFormat):
                counts = _suspect_scales(cast(BlockTensor, with_nan_scales(checkpoint, name)))
            if counts[0]:
                checkpoint[name]  # an error, if the stack takes a NaN scale for a number
            found[name] = Inspection(info, *counts)
        except DTypesError as error:
            found[name] = Inspection(info, *counts, error=error.with_traceback(None))
        advance(1)
    return found


class TensorDifference(NamedTuple):
    """How one tensor differs between two checkpoints.

    Attributes:
        first, second: What each has under the name, or None.
        loss: The second's error against the first, or None if there are not two of one shape.
        differing: How many values differ. NaN equals NaN, and -0 equals 0.
        differing_non_finite: Those of them with NaN or Inf on a side, which the error leaves out.
    """

    first: TensorInfo | None
    second: TensorInfo | None
    loss: Loss | None = None
    differing: int = 0
    differing_non_finite: int = 0

    @property
    def is_equal(self) -> bool:
        """Whether both have the tensor, with the same shape and values."""
        return self.loss is not None and not self.differing

    def is_within(self, tolerance: float) -> bool:
        """Whether the relative error is at most this, and there is no difference that it misses."""
        error = self.loss.relative_error if self.loss else None
        is_measured = tolerance > 0 and not self.differing_non_finite
        return self.is_equal or (is_measured and error is not None and error <= tolerance)


def _reals(values: Array, is_complex: bool) -> Array:
    """Values that NumPy compares as they are, with a complex one as two."""
    if is_complex:
        return np.stack([values.real, values.imag], axis=-1)
    return values.astype(np.float32) if values.dtype.kind == "V" or values.itemsize == 2 else values


def _compared(first: Checkpoint, second: Checkpoint, name: str) -> TensorDifference:
    infos = [each.info(name) if name in each else None for each in (first, second)]
    if not (infos[0] and infos[1]):
        return TensorDifference(infos[0], infos[1])
    # Floats hold gpt-oss's experts either as they are stored or as the model has them, with the
    # last two axes swapped. Square ones fit both ways, so there the nearer counts.
    turns = is_turned(first, name), is_turned(second, name)
    ways = [(False, False), turns] if turns[0] != turns[1] else [(False, False)]
    pairs = [(Bands(first, name, x), Bands(second, name, y)) for x, y in ways]
    has_rank = len(infos[0].shape) == len(infos[1].shape)
    found = [_differences(a, b) for a, b in pairs if has_rank and a.shape == b.shape]
    if not found:
        return TensorDifference(infos[0], infos[1])
    nearest = min(found, key=lambda each: (each[0].relative_error or 0, each[1]))
    return TensorDifference(infos[0], infos[1], *nearest)


def _differences(a: Bands, b: Bands) -> tuple[Loss, int, int]:
    """The last three fields of a `TensorDifference`."""
    loss, differing, non_finite = Loss(), 0, 0
    for box in a.boxes(b.grain):
        x, y = a.values(box), b.values(box)
        is_complex = np.iscomplexobj(x) or np.iscomplexobj(y)
        x, y = _reals(x, is_complex), _reals(y, is_complex)
        loss += loss_of(x, y, None)
        differs = (x != y) & ~(np.isnan(x) & np.isnan(y))
        differing += int(np.count_nonzero(differs))
        non_finite += int(np.count_nonzero(differs & ~(np.isfinite(x) & np.isfinite(y))))
    return loss, differing, non_finite


def diff(
    first: Source,
    second: Source,
    *,
    include: Patterns = (),
    exclude: Patterns = (),
    progress: Progress | None = None,
) -> dict[str, TensorDifference]:
    """Compare two checkpoints by value, whatever their formats, for each name that either has.

    The other arguments are as in `convert`.
    """
    a, b, found = opened(first), opened(second), {}
    names = select(a.path, dict.fromkeys(sorted({*a, *b}), ()), include, exclude)
    advance = counter(progress, len(names))
    for name in names:
        found[name] = _compared(a, b, name)
        advance(1)
    return found
