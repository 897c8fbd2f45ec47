"""`matmul_reference` and `validate`, with results of any type."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import conversions
import gpu
from conversions.arithmetic import matmul
from conversions.testing import explain_matmul


def normal(m, n, k, dtype=np.float16):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in ((m, k), (k, n))]


def test_a_result_is_read_in_its_own_type():
    reference = gpu.matmul_reference(*normal(16, 16, 288))
    values, bound = reference
    narrow = values.astype(ml_dtypes.bfloat16)
    assert reference.accepts(narrow)
    assert not reference.accepts(narrow.astype(np.float32))
    assert not reference.accepts(values + 1.1 * bound)
    narrow.view(np.uint16)[3, 4] += 1
    assert not reference.accepts(narrow)


class NeverRun(gpu.KernelInstance):
    run = None


def one_output_off(a, b):
    product = a.astype(np.float32) @ b.astype(np.float32)
    product[3, 4] += 0.5
    return product


def one_tile_off(a, b):
    product = a.astype(np.float32) @ b.astype(np.float32)
    product[:4, :4] += 0.3
    return product


def off_by_a_factor(a, b):
    return a.astype(np.float32) @ b.astype(np.float32) * np.float32(1.002)


def tf32_in_another_order(a, b):
    order = np.random.default_rng(0).permutation(len(b))
    return matmul(a[:, order], b[order], target="sm_80")


@pytest.mark.parametrize(
    ("kernel", "dtype", "k", "is_within_bound", "is_sound"),
    [
        (one_output_off, "float16", 4096, True, False),
        (one_tile_off, "float16", 4096, True, False),
        (off_by_a_factor, "float16", 4096, True, False),
        (tf32_in_another_order, "float32", 64, False, True),
    ],
)
def test_there_is_one_verdict(emulator, kernel, dtype, k, is_within_bound, is_sound):
    a, b = normal(8, 8, k, dtype)
    observed, reference = kernel(a, b), gpu.matmul_reference(a, b)
    assert (np.abs(observed - reference.values) < reference.bound).all() == is_within_bound
    assert explain_matmul(a, b, observed).sound is is_sound
    assert reference.accepts(observed) is is_sound

    x, y, c = (emulator.upload(each, each.dtype) for each in (a, b, observed))
    instance = NeverRun(gpu.KernelKey(dtype_a=dtype, dtype_b=dtype, tile_shape=(8, 8, 8)))
    assert instance.validate(gpu.Problem.of(x, y), x, y, c) is is_sound


def test_the_test_kit_is_loaded_by_the_first_verdict():
    script = """
import sys, gpu
reference = gpu.matmul_reference([[1.0]], [[2.0]])
assert not {"conversions.testing", "conversions.checkpoints"} & sys.modules.keys()
assert reference.accepts([[2.0]])
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_block_tensor_may_be_a_transposed_a():
    a, b = normal(8, 16, 64, np.float32)
    stored = conversions.quantize(a.T, "mxfp4", axis=0)
    reference = gpu.matmul_reference(stored, b, transpose_a=True)
    assert reference.accepts(stored.dequantize().T @ b)
    assert not reference.accepts(a @ b)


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
    key = gpu.KernelKey(dtype_a="Half", dtype_b="Half", dtype_c="bf16", tile_shape=(8, 8, 8))
    assert NeverRun(key).validate(problem, a, b, product)
    assert not NeverRun(key).validate(problem, a, b, emulator.empty((8, 8), "bf16"))


@pytest.mark.peers
def test_a_torch_bfloat16_result():
    import torch

    a, b = (torch.tensor(x).bfloat16() for x in normal(16, 16, 288))
    assert gpu.matmul_reference(a, b).accepts(a @ b)
    assert not gpu.matmul_reference(a, b).accepts(b.T @ a.T)
