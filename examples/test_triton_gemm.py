"""`assert_matmul` catches a bug in a Triton GEMM, and says what it is.

Run `pytest -s examples/test_triton_gemm.py` to read the reports. Without a GPU, Triton's
interpreter runs the kernel. Without Triton, a NumPy twin of the kernel stands in for it.
"""

import os
from importlib.util import find_spec

import numpy as np
import pytest

from conversions.testing import assert_matmul, explain_matmul, matmul_inputs, matmul_tolerance

TILE, DEPTH = 64, 32

if find_spec("triton") and find_spec("torch"):
    import torch

    DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    os.environ.setdefault("TRITON_INTERPRET", "1" if DEVICE == "cpu" else "0")

    import triton
    import triton.language as tl

    @triton.jit
    def kernel(a, b, out, m, n, k, STEPS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr):
        rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
        columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
        total = tl.zeros((TILE, TILE), tl.float32)
        for step in range(STEPS):
            ks = step * DEPTH + tl.arange(0, DEPTH)
            x = tl.load(a + rows * k + ks[None, :], (rows < m) & (ks[None, :] < k), other=0)
            y = tl.load(b + columns * k + ks[:, None], (columns < n) & (ks[:, None] < k), other=0)
            total = tl.dot(x, y, total)
        tl.store(out + rows * n + columns, total.to(tl.float16), (rows < m) & (columns < n))

    def launch(a, b, steps):
        (m, k), n = a.shape, len(b)
        x, y = torch.tensor(a, device=DEVICE), torch.tensor(b, device=DEVICE)
        out = torch.empty(m, n, dtype=torch.float16, device=DEVICE)
        kernel[triton.cdiv(m, TILE), triton.cdiv(n, TILE)](x, y, out, m, n, k, steps, TILE, DEPTH)
        return out.cpu()

else:

    def launch(a, b, steps):
        x, y = (each[:, : steps * DEPTH].astype(np.float32) for each in (a, b))
        return (x @ y.T).astype(np.float16)


def buggy_gemm(a, b):
    """a @ b.T in Half. The count of steps is rounded down, where it should be rounded up."""
    return launch(a, b, a.shape[1] // DEPTH)


def fixed_gemm(a, b):
    return launch(a, b, -(-a.shape[1] // DEPTH))


def normal(m, n, k):
    rng = np.random.default_rng(0)
    return (rng.standard_normal((rows, k)).astype(np.float16) for rows in (m, n))


def check(gemm):
    """The test to copy into your own suite: real-looking values, then exact ones."""
    for a, b in normal(70, 100, 1000), matmul_inputs(70, 100, 200, "float16"):
        assert_matmul(a, b, gemm(a, b), transpose_b=True)


def test_the_bug_is_caught_and_named():
    with pytest.raises(AssertionError, match="k_tail:dropped_8") as caught:
        check(buggy_gemm)
    print(f"\n{caught.value}")


def test_the_fixed_kernel_is_sound():
    check(fixed_gemm)
    a, b = normal(70, 100, 1000)
    print(f"\n{explain_matmul(a, b, fixed_gemm(a, b), transpose_b=True)}")


def test_with_a_tolerance():
    """For a suite that keeps `torch.testing.assert_close`, which takes the same two keywords."""
    a, b = normal(70, 100, 1000)
    exact = a.astype(np.float64) @ b.T.astype(np.float64)
    tolerance = matmul_tolerance(a, b, "float16", transpose_b=True, target="sm_90")
    np.testing.assert_allclose(np.asarray(fixed_gemm(a, b)), exact, **tolerance)
    assert not np.allclose(np.asarray(buggy_gemm(a, b)), exact, **tolerance)
