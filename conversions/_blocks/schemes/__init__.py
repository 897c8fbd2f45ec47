"""The block schemes, one module each."""

from conversions._blocks.schemes.plain import PLAIN
from conversions._blocks.schemes.power_of_two import POWER_OF_TWO
from conversions._blocks.schemes.two_level import TWO_LEVEL

# A format that names no scheme gets the first that takes its scale type, so new ones go last.
SCHEMES = {scheme.name: scheme for scheme in (POWER_OF_TWO, PLAIN, TWO_LEVEL)}
