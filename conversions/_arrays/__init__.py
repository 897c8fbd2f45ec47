"""Whatever users pass, as NumPy arrays; and the words in which this package speaks of arrays."""

from conversions._arrays.chunks import CHUNK, Box, allocate, boxes, extents, first_index, gathered
from conversions._arrays.forms import Array, Form, container
from conversions._arrays.inputs import (
    Shape,
    as_array,
    as_bits,
    as_codes,
    as_fractions,
    as_packed,
    as_shape,
    at,
    is_exotic,
    value_form,
)
from conversions._arrays.rows import Rows, check_width, code_form, holds_bits, packed_shape
from conversions._arrays.subnormals import SMALLEST, SMALLEST_NORMAL, narrow, widen
