"""Check a kernel's bits, and find out why they are wrong."""

from conversions.testing._edges import edge_values
from conversions.testing._explain import assert_matches, explain
from conversions.testing._report import Diagnosis, Difference, Explanation
from conversions.testing._ulps import ulp_distance

__all__ = [
    "Diagnosis",
    "Difference",
    "Explanation",
    "assert_matches",
    "edge_values",
    "explain",
    "ulp_distance",
]
