"""Which values a rounding clips, for gradients that stop there."""

import numpy as np

from conversions._arrays import Array, as_bits
from conversions._blocks import numpy_engine
from conversions._blocks.floats import as_singles
from conversions._blocks.quantize_plan import plan_quantize
from conversions._blocks.tensor import BlockTensor
from dtypes import Spec, number_format


@np.errstate(all="ignore")
def clipped(
    values: Array, target: BlockTensor | Spec, scale_rule: object = None, recipe: object = None
) -> Array:
    """Which values lie beyond a type's range, or beyond their block's in the tensor they gave."""
    if not isinstance(target, BlockTensor):
        limits = number_format(target)
        floats = values if values.itemsize > 2 else as_singles(values)
        low, high = np.float64(min(limits.min, 0)), np.float64(limits.max)
        return np.asarray((floats < low) | (floats > high))
    fmt, whole = target.format, target.global_scale
    if isinstance(whole, np.ndarray):
        each = [clipped(values[i], target[i], scale_rule, recipe) for i in range(len(whole))]
        return np.array(each, bool).reshape(values.shape)
    plan = plan_quantize(fmt, target.shape, axis=target.axis, scale_rule=scale_rule, recipe=recipe)
    scaling, rows = plan.scaling_under(whole), np.atleast_1d(values)
    parts = [as_bits(getattr(target, name)) for name in plan.part_arrays]
    ends = fmt.codebook or (scaling.element.min, scaling.element.max)
    marks = np.empty(rows.shape, bool)
    for box in numpy_engine.chunks(rows.shape):
        chunk = numpy_engine.read(rows[box], fmt.scheme.reads_single, plan.engine)
        spread, own = numpy_engine.around(box, plan.block_shape, parts)
        if fmt.codebook:  # its recipes go straight to the nearest code
            scaled = chunk / spread(scaling.units(own[0]))
        else:
            scaled = scaling.apply(chunk, spread, own)
        marks[box] = (scaled < min(ends)) | (scaled > max(ends))
    return marks.reshape(values.shape)
