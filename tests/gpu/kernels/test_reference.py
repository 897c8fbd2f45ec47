"""`matmul_reference` and `validate`, with results of any type."""

import ml_dtypes
import numpy as np
import pytest

import gpu
from conversions.arithmetic import matmul


def normal(m, n, k, dtype=np.float16):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in ((m, k), (k, n))]


def test_a_result_is_read_in_its_own_type():
    reference = gpu.matmul_reference(*normal(16, 16, 288))
    values, bound = reference
    narrow = values.astype(ml_dtypes.bfloat16)
    assert reference.accepts(narrow)
    assert reference.accepts(values + 0.9 * bound)
    assert not reference.accepts(values + 1.1 * bound)
    narrow.view(np.uint16)[3, 4] += 1
    assert not reference.accepts(narrow)


def test_a_known_gpu_passes_beyond_the_bound():
    a, b = normal(16, 16, 64, ml_dtypes.float8_e4m3fn)
    reference, fast = gpu.matmul_reference(a, b), matmul(a, b, target="sm_90")
    assert (np.abs(fast - reference.values) > reference.bound).any()
    assert reference.accepts(fast)


def test_faults_within_the_bound_are_refused():
    a, b = normal(4, 8, 32768)
    reference = gpu.matmul_reference(a.T, b, transpose_a=True)
    half_sums = matmul(a, b, target="sm_90", accumulator="Half")
    for wrong in half_sums, a[:, :-32].astype(np.float32) @ b[:-32].astype(np.float32):
        assert (np.abs(wrong - reference.values) < reference.bound).all()
        assert not reference.accepts(wrong)


def test_a_narrow_buffer_validates(emulator):
    a, b = (emulator.upload(x, "Half") for x in normal(8, 8, 288))
    problem, product = gpu.Problem.of(a, b), gpu.matmul(a, b, "bf16")
    assert gpu.matmul_reference(a, b).accepts(product)

    class Narrow(gpu.KernelInstance):
        run = None

    key = gpu.KernelKey(dtype_a="Half", dtype_b="Half", dtype_c="bf16", tile_shape=(8, 8, 8))
    assert Narrow(key).validate(problem, a, b, product)
    assert not Narrow(key).validate(problem, a, b, emulator.empty((8, 8), "bf16"))


@pytest.mark.peers
def test_a_torch_bfloat16_result():
    import torch

    a, b = (torch.tensor(x).bfloat16() for x in normal(16, 16, 288))
    assert gpu.matmul_reference(a, b).accepts(a @ b)
    assert not gpu.matmul_reference(a, b).accepts(b.T @ a.T)
