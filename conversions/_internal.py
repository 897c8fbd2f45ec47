"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions._arrays.chunks import Box, boxes
from conversions._arrays.dlpack import CPU, CUDA, Exported, capsule, dense_strides
from conversions._arrays.inputs import Shape, as_array, as_codes, as_integers, as_shape
from conversions._arrays.rows import Rows, code_form, packed_shape
from conversions._blocks.floats import scalar_value
from conversions._blocks.format import chosen_recipe, find_block_format, scaling_for, shares_a_scale
from conversions._blocks.loss import loss_of
from conversions._blocks.quantizer import (
    largest_magnitude,
    refuse_complex_blocks,
    stored_global_scale,
    with_global_scale,
)
from conversions._blocks.round_to import block_clips, check_option, type_clips
from conversions._blocks.scaling import Scaling, Scheme
from conversions._blocks.swizzles import SWIZZLES
from conversions._blocks.tensor import checked_facts, item_type, stored_scaling
from conversions._cast.options import randomness, rounding_step, seeded, spread_bits
from conversions._cast.plan import NAN_POLICIES, ROUNDINGS, Step
from conversions._cast.planning import refuse_complex, value_layout
from conversions._files.atomic_output import OutputFile
from conversions._files.npy import array_in
from conversions._files.schema import dump_format, located, parse_format
from conversions._layouts.torchao import as_block_tensor
from conversions._native.portable.source import TAKEN_NAMES, c_fields, matrix_source
