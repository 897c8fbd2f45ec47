"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions.checkpoints._report import Progress, Source, counter, opened
from conversions.checkpoints._selection import (
    Patterns,
    float_values,
    select,
    selected,
    why_not_floats,
)
