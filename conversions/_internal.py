"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions._blocks.floats import scalar_value
from conversions._blocks.format import chosen_recipe, find_block_format, scaling_for, shares_a_scale
from conversions._blocks.quantizer import (
    largest_magnitude,
    refuse_complex_blocks,
    stored_global_scale,
    with_global_scale,
)
from conversions._blocks.scaling import Scaling, Scheme
from conversions._blocks.swizzles import SWIZZLES
from conversions._blocks.tensor import checked_facts, item_type, stored_scaling
from conversions._blocks.torchao import as_block_tensor
from conversions._chunks import Box, boxes
from conversions._dlpack import CPU, CUDA, Exported, capsule, dense_strides
from conversions._files.atomic import replacing
from conversions._files.kinds import refuse_foreign
from conversions._files.npy import NPY_MAGIC, npy_header, read_npy
from conversions._files.outputs import check_output
from conversions._files.schema import dump_format, located, parse_format
from conversions._forms import refuse_complex, value_layout
from conversions._inputs import Shape, as_array, as_codes, as_integers, as_shape
from conversions._loss import loss_of
from conversions._native.source import TAKEN_NAMES, c_fields, matrix_source
from conversions._options import randomness, rounding_step, seeded, spread_bits
from conversions._plans import NAN_POLICIES, ROUNDINGS, Step
from conversions._rounding import block_clips, check_option, type_clips
from conversions._rows import Rows, code_form, packed_shape
from conversions.arithmetic._c_forms import schedule_fields, unit_fields
from conversions.arithmetic._operands import Operand, Outline, read_stored, real_values
from conversions.arithmetic._plan import ProductPlan, plan_product
from conversions.arithmetic._problem import Factor
from conversions.arithmetic._request import nan_code
from conversions.checkpoints._report import Progress, Source, counter, opened
from conversions.checkpoints._selection import (
    Patterns,
    float_values,
    select,
    selected,
    why_not_floats,
)
from conversions.testing._products.explain import judged
from conversions.testing._products.sums import Observed
