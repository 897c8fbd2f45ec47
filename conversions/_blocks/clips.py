"""Which values a rounding clips, for gradients that stop there."""

import numpy as np

from conversions._arrays.inputs import as_bits
from conversions._blocks import numpy_engine
from conversions._blocks.floats import as_singles
from conversions._blocks.quantize_plan import plan_quantize
from conversions._blocks.tensor import BlockTensor
from conversions._cast.plan import Array
from dtypes import NumberFormat


def type_clips(values: Array, fmt: NumberFormat) -> Array:
    """Which values lie beyond a format's range."""
    floats = values if values.itemsize > 2 else as_singles(values)
    return np.asarray((floats > np.float64(fmt.max)) | (floats < np.float64(min(fmt.min, 0))))


@np.errstate(all="ignore")
def block_clips(
    values: Array, tensor: BlockTensor, scale_rule: object = None, recipe: object = None
) -> Array:
    """Which of the values that gave this tensor lay beyond its elements' range, once scaled."""
    fmt, whole = tensor.format, tensor.global_scale
    if isinstance(whole, np.ndarray):
        each = [block_clips(values[i], tensor[i], scale_rule, recipe) for i in range(len(whole))]
        return np.array(each, bool).reshape(values.shape)
    plan = plan_quantize(fmt, tensor.shape, axis=tensor.axis, scale_rule=scale_rule, recipe=recipe)
    scaling, rows = plan.scaling_under(whole), np.atleast_1d(values)
    parts = [as_bits(getattr(tensor, name)) for name in plan.part_arrays]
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
