"""Check a kernel's bits, and find out why they are wrong."""

from conversions.testing._edges import edge_values
from conversions.testing._explain import assert_matches, explain
from conversions.testing._products.explain import assert_matmul, explain_matmul
from conversions.testing._products.inputs import matmul_inputs
from conversions.testing._products.tolerance import matmul_tolerance
from conversions.testing._report import Diagnosis, Difference, Explanation, MatmulExplanation
from conversions.testing._ulps import ulp_distance

__all__ = [
    "Diagnosis",
    "Difference",
    "Explanation",
    "MatmulExplanation",
    "assert_matches",
    "assert_matmul",
    "edge_values",
    "explain",
    "explain_matmul",
    "matmul_inputs",
    "matmul_tolerance",
    "ulp_distance",
]
