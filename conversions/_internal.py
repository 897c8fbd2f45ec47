"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions._blocks.scaling import METHODS
from conversions._forms import refuse_complex, value_layout
from conversions._inputs import Shape, as_array, as_codes, as_integers, as_shape
from conversions._native.source import TAKEN_NAMES, c_fields
from conversions._options import randomness, rounding_step, seeded, spread_bits
from conversions._plans import NAN_POLICIES, ROUNDINGS, Step
from conversions._rows import Rows, code_form, packed_shape

__all__ = [
    "METHODS",
    "NAN_POLICIES",
    "ROUNDINGS",
    "TAKEN_NAMES",
    "Rows",
    "Shape",
    "Step",
    "as_array",
    "as_codes",
    "as_integers",
    "as_shape",
    "c_fields",
    "code_form",
    "packed_shape",
    "randomness",
    "refuse_complex",
    "rounding_step",
    "seeded",
    "spread_bits",
    "value_layout",
]
