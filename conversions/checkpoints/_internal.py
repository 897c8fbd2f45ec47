"""What the later packages need from this one, and users do not. No part of the public promise."""

from conversions.checkpoints._checkpoint import Source
from conversions.checkpoints._report import Progress, counter
from conversions.checkpoints._selection import FloatTensors, Patterns, only_tensor
from conversions.checkpoints._verify import check_can_verify, verify_folder
