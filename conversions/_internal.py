"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions._blocks.scaling import METHODS
from conversions._chunks import Box, boxes
from conversions._files.atomic import check_writable, replacing
from conversions._files.kinds import refuse_foreign
from conversions._files.npy import NPY_MAGIC, read_npy
from conversions._files.schema import located
from conversions._forms import refuse_complex, value_layout
from conversions._inputs import Shape, as_array, as_codes, as_integers, as_shape
from conversions._native.source import TAKEN_NAMES, c_fields
from conversions._options import randomness, rounding_step, seeded, spread_bits
from conversions._plans import NAN_POLICIES, ROUNDINGS, Step
from conversions._rows import Rows, code_form, packed_shape

__all__ = [
    "METHODS",
    "NAN_POLICIES",
    "NPY_MAGIC",
    "ROUNDINGS",
    "TAKEN_NAMES",
    "Box",
    "Rows",
    "Shape",
    "Step",
    "as_array",
    "as_codes",
    "as_integers",
    "as_shape",
    "boxes",
    "c_fields",
    "check_writable",
    "code_form",
    "located",
    "packed_shape",
    "randomness",
    "read_npy",
    "refuse_complex",
    "refuse_foreign",
    "replacing",
    "rounding_step",
    "seeded",
    "spread_bits",
    "value_layout",
]
