"""`diff`: how two checkpoints differ by value."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conversions._arrays import Array
from conversions._blocks.loss import Loss, loss_of
from conversions.checkpoints._checkpoint import Source, opened, tensors_of
from conversions.checkpoints._model_tensor import ModelTensor, TensorInfo
from conversions.checkpoints._report import Progress, counter
from conversions.checkpoints._row_bands import Bands
from conversions.checkpoints._selection import FILTERED, Patterns, refuse_if_none, select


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
    if values.dtype.kind == "V" or values.itemsize == 2:
        values = values.astype(np.float32)
    return np.stack([values.real, values.imag], axis=-1) if is_complex else values


def _in_two_floats(values: Array) -> tuple[Array, Array]:
    """Each value as the nearest float64, and what that leaves of a 64-bit integer."""
    nearest = values.astype(np.float64)
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return nearest, np.zeros(())
    low = values % 2**32
    return nearest, ((values - low).astype(np.float64) - nearest) + low


def _compared(first: ModelTensor | None, second: ModelTensor | None) -> TensorDifference:
    unmatched = TensorDifference(first.info if first else None, second.info if second else None)
    if not (first and second and len(first.info.shape) == len(second.info.shape)):
        return unmatched
    # Floats hold gpt-oss's experts either as they are stored or as the model has them, with the
    # last two axes swapped. Square ones fit both ways, so there the nearer counts.
    pairs = [(Bands(first), Bands(second))]
    if first.is_transposed != second.is_transposed:
        pairs.append((Bands(first, first.is_transposed), Bands(second, second.is_transposed)))
    if not (found := [_differences(a, b) for a, b in pairs if a.shape == b.shape]):
        return unmatched
    nearest = min(found, key=lambda each: (each[0].relative_error or 0, each[1]))
    return TensorDifference(first.info, second.info, *nearest)


def _differences(a: Bands, b: Bands) -> tuple[Loss, int, int]:
    """The last three fields of a `TensorDifference`."""
    loss, differing, non_finite = Loss(), 0, 0
    for box in a.boxes(b.alignment):
        x, y = a.values(box), b.values(box)
        is_complex = np.iscomplexobj(x) or np.iscomplexobj(y)
        x, y = _reals(x, is_complex), _reals(y, is_complex)
        band_loss, differs = loss_of(x, y, None), (x != y) & ~(np.isnan(x) & np.isnan(y))
        if x.dtype.kind in "iu" or y.dtype.kind in "iu":
            # The loss and the comparison have rounded any integer over 2^53 to float64.
            (x, x_rest), (y, y_rest) = _in_two_floats(x), _in_two_floats(y)
            differs |= x_rest != y_rest
            errors = loss_of(np.zeros(x.shape), (y - x) + (y_rest - x_rest), None)
            band_loss = replace(
                band_loss, max_error=errors.max_error, _error_norm=errors._error_norm
            )
        loss += band_loss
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
    either = dict.fromkeys(sorted({*a, *b}), ())
    if not (names := select(a.path, either, include, exclude)):
        refuse_if_none(a.path, dict.fromkeys(either, FILTERED), "compare")
    advance = counter(progress, len(names))
    for name in names:
        found[name] = _compared(tensors_of(a).get(name), tensors_of(b).get(name))
        advance(1)
    return found
