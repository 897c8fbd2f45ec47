"""A registry of matrix kernels, the choice among them, and `matmul`, which makes that choice."""
