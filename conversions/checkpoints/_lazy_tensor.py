"""A large tensor whose elements stay in their file until a band of them is needed."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from conversions._arrays.chunks import Box
from conversions._blocks.tensor import BlockTensor
from conversions._cast.plan import Array
from conversions._files.encoded import EncodedArray
from conversions._files.mapped_file import Fetch, FileSpan, all_but
from conversions._files.tensor_parts import Tensor
from conversions.checkpoints._checkpoint import Checkpoint, stored_tensors, tensor_of

_REPACKED: set[object] = set()  # the kinds of tensor that are known to need reading whole


def _without_elements(build: Callable[[Fetch], Tensor], span: FileSpan) -> Tensor | None:
    """A tensor built on zeros in place of its stored elements, if it keeps those as they are.

    The zeros take no memory, and a band of the real elements can later take their place.
    """
    fetch = all_but(span)
    tensor = build(fetch)
    # A band of a single row of blocks need not start on a byte.
    kept = tensor.data if isinstance(tensor, BlockTensor) and len(tensor.shape) > 1 else tensor
    is_whole = isinstance(kept, np.ndarray) and kept.flags.c_contiguous and kept.nbytes == span.size
    return tensor if is_whole and np.may_share_memory(kept, fetch(span)) else None


class LazyTensor:
    """One tensor. It is read whole if it has at most `limit` values, or if it must be repacked.

    Attributes:
        outline: The tensor with its shape, type and scales, but perhaps with zeros for elements.
    """

    def __init__(
        self, checkpoint: Checkpoint, name: str, limit: int, any_scales: bool = False
    ) -> None:
        info, stored = checkpoint.info(name), stored_tensors(checkpoint, name)[0]
        build = partial(tensor_of, checkpoint, name, any_scales=any_scales)
        kind = info.layout, info.format, stored.dtype, len(info.shape)
        is_worth_trying = prod(info.shape) > limit and kind not in _REPACKED
        tensor = _without_elements(build, stored.span) if is_worth_trying else None
        self._span, self._is_in_file = stored.span, tensor is not None
        if tensor is None:
            if is_worth_trying:
                _REPACKED.add(kind)
            tensor = build(FileSpan.read)
        self.outline = tensor.decode() if isinstance(tensor, EncodedArray) else tensor

    def __getitem__(self, box: Box) -> Array | BlockTensor:
        """Consecutive values, which are whole rows of blocks. A scalar has one axis."""
        outline = self.outline
        if isinstance(outline, BlockTensor):
            band = outline[box] if outline.shape else outline
            if self._is_in_file:
                vars(band)["data"] = self._span.band(box, outline.shape).reshape(band.data.shape)
            return band
        items = np.atleast_1d(outline)[box]
        if self._is_in_file:
            return self._span.band(box, outline.shape).view(items.dtype).reshape(items.shape)
        return items
