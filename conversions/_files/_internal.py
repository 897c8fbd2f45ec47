"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions._files.atomic import replacing
from conversions._files.npy import NPY_MAGIC, npy_header, read_npy
from conversions._files.outputs import check_output
from conversions._files.schema import dump_format, located, parse_format
from conversions._files.signatures import refuse_foreign
