"""Repeats a `quantize` on another array of the same type and shape, without planning it again."""

from collections.abc import Callable

import numpy as np

from conversions import _native
from conversions._blocks import native_engine
from conversions._blocks.floats import INF_BITS
from conversions._blocks.scaling import Scaling
from conversions._blocks.tensor import BlockTensor, unchecked_tensor
from conversions._cast.options import NO_RANDOMNESS
from conversions._cast.plan import Array

_SMALL = 1 << 18  # for more values, planning is under a tenth of the call


def _shortcut(
    model: BlockTensor, job: bytes, grid: native_engine.Geometry
) -> Callable[[Array], BlockTensor | None]:
    facts = vars(model) | {"data": None, "scales": None}
    data_shape, scales_shape, scales_type = model.data.shape, model.scales.shape, model.scales.dtype
    has_global_scale, loops = model.format.has_global_scale, _native._loops

    def again(values: Array) -> BlockTensor | None:
        call, own = _native.call(job, values.size), facts.copy()
        if has_global_scale:
            if (largest := ~loops.largest(call, values, values.size)) >= INF_BITS:
                return None
            scaled_job, scale = loops.with_global_scale(call, largest)
            call, own["global_scale"] = (scaled_job, *call[1:]), np.frombuffer(scale, "f4")[0]
        data = own["data"] = np.empty(data_shape, "u1")
        scales = own["scales"] = np.empty(scales_shape, scales_type)
        is_finite = loops.quantize(call, grid, values, data, scales, NO_RANDOMNESS, True) < 0
        return unchecked_tensor(**own) if is_finite else None

    return again


def remember(
    values: Array, call: tuple[object, ...], result: BlockTensor, scaling: Scaling, rounding: str
) -> None:
    """Leave a shortcut for `_native.recall`, where the native engine chooses every scale."""
    if scaling.recipe.method is None or not (values.ndim and 0 < values.size <= _SMALL):
        return
    sizes = result.format.block_shape(values.shape, result.axis)
    if grid := native_engine.geometry(values.shape, sizes, scaling):
        job = native_engine.job_for(values.dtype, scaling, rounding)
        _native._loops.remember(_shortcut(result, job, grid), values, call)
