"""`vector_add`, `matmul` and their references."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import conversions
import gpu
from conversions import BlockFormat
from dtypes import DataType
from tests.gpu.kernels.helpers import (
    CUSTOM,
    REAL,
    assert_same_bits,
    name_of,
    normal,
    random_buffer,
)

TRANSPOSES = list(itertools.product([False, True], repeat=2))


def check_product(a, b, **transposes):
    product = gpu.matmul(a, b, **transposes)
    assert product.dtype is DataType.Float
    assert gpu.matmul_reference(a, b, **transposes).accepts(product.values())
    return product.values()


@pytest.mark.parametrize("dtype", [*REAL, *CUSTOM], ids=name_of)
def test_vector_add_of_any_two_types(device, dtype):
    a = random_buffer(device, (3, 43), dtype)
    for b in (random_buffer(device, (3, 43), other, seed=1) for other in ("FP6x16", dtype)):
        assert_same_bits(gpu.vector_add(a, b).values(), gpu.vector_add_reference(a, b))


@pytest.mark.subnormals
def test_vector_add_keeps_subnormals_and_signed_zeros(device):
    tiny = 2.0**-149
    values = [0, tiny, 3 * tiny, 2.0**-126, 2.0**-126 + tiny, 2.0**-110, 2.0**-64, 1, 3e38, np.inf]
    values = np.float32([*values, *(-value for value in values), -0.0])
    a, b = (device.upload(side, "Float") for side in np.meshgrid(values, values))
    assert_same_bits(gpu.vector_add(a, b).values(), gpu.vector_add_reference(a, b))


@pytest.mark.oclgrind
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1,), (1031,)])
def test_vector_add_at_any_size(device, shape):
    a, b = device.upload(np.full(shape, 1.5), "FP4x8"), device.upload(np.full(shape, 20), "FP8")
    assert_same_bits(gpu.vector_add(a, b).values(), np.full(shape, 21.5, np.float32))


def test_results_in_a_named_type(device):
    a, b = device.upload(normal(9, 9) * 200, "Half"), device.upload(normal(9, 9), "FP4x8")
    options = {"rounding": "stochastic", "seed": 4, "saturate": True}
    for operation in (gpu.vector_add, gpu.matmul):
        expected = conversions.encode(operation(a, b).values(), "FP8x4", **options)
        assert_same_bits(operation(a, b, "FP8x4", **options).read(), expected)
        with pytest.raises(ValueError, match="unknown rounding"):
            operation(a, b, rounding="nearest")


@pytest.mark.parametrize("dtype", [*REAL, *CUSTOM], ids=name_of)
def test_matmul_of_any_two_types(device, dtype):
    a = device.upload(np.abs(normal(5, 19)) * 3, dtype, saturate=True)
    check_product(a, device.upload(normal(19, 35), "FP6x16"))
    check_product(device.upload(normal(3, 5), "FP4x8"), a)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (33, 31, 17), (64, 32, 48), (2, 70, 129)])
@pytest.mark.parametrize(("transpose_a", "transpose_b"), TRANSPOSES)
def test_small_integers_multiply_exactly(device, m, n, k, transpose_a, transpose_b):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-4, 5, (m, k)), rng.integers(-7, 8, (k, n))
    a = device.upload(x.T if transpose_a else x, "FP4x8")
    b = device.upload(y.T if transpose_b else y, "BF6x16")
    product = check_product(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    assert np.array_equal(product, x @ y)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "fmt",
    [
        *(name for name in BlockFormat.names()[:9] if name not in ("mxfp4", "nvfp4")),
        pytest.param("mxfp4", marks=pytest.mark.oclgrind),
        pytest.param("nvfp4", marks=pytest.mark.oclgrind),
        pytest.param(BlockFormat("tiles", "Int4", (3, 5), "Half"), marks=pytest.mark.oclgrind),
    ],
    ids=name_of,
)
def test_block_scaled_operands(device, fmt, axis):
    x, y = normal(7, 150) * np.exp2(normal(150)), normal(150, 37, seed=1)
    recipe = {"recipe": "compressed_tensors"} if BlockFormat.get(fmt).has_global_scale else {}
    a = gpu.quantize(device.upload(x, "Float"), fmt, axis=axis)
    b = gpu.BlockBuffer.upload(conversions.quantize(y, fmt, axis=axis, **recipe), device)
    assert_same_bits(check_product(a, b), gpu.matmul(gpu.decode(a), gpu.decode(b)).values())
    check_product(device.upload(x, "FP8x4"), a, transpose_b=True)


@pytest.mark.subnormals
def test_the_lowest_scale_is_not_flushed(device):
    a = gpu.quantize(device.upload([[6 * 2.0**-127]], "Float"), "mxfp4")
    assert a.scales.read().tolist() == [[0]]
    assert check_product(a, device.upload([[2.0**127]], "Float")).tolist() == [[6]]


def test_bits_that_pad_a_block_row_are_not_values(device):
    tensor = conversions.BlockTensor(np.uint8([[0x72]]), np.uint8([[127]]), "mxfp4", (1, 1))
    a = gpu.BlockBuffer.upload(tensor, device)
    assert check_product(a, a, transpose_b=True).tolist() == [[1]]


def test_nan_and_inf_reach_only_their_own_results(device):
    x = np.ones((4, 5))
    x[1, 2], x[2, 4] = np.nan, np.inf
    product = check_product(device.upload(x, "BF8x4"), device.upload(np.ones((5, 2)), "FP4"))
    np.testing.assert_array_equal(product[:, 0], [5, np.nan, np.inf, 5])


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 4), (3, 0, 4), (3, 4, 0)])
def test_empty_products(device, m, n, k):
    product = check_product(device.empty((m, k), "FP8x4"), device.empty((k, n), "FP4x8"))
    assert_same_bits(product, np.zeros((m, n), np.float32))


@pytest.mark.oclgrind
@pytest.mark.usefixtures("specialized")
def test_builds_for_large_jobs(device):
    a = device.upload(normal(40, 64), "FP6x16")
    b = gpu.BlockBuffer.upload(conversions.quantize(normal(33, 64), "mxfp4"), device)
    check_product(a, b, transpose_b=True)
    assert_same_bits(gpu.vector_add(a, a).values(), 2 * a.values())


def test_the_bound_holds_in_the_worst_case_and_is_tight_there(emulator):
    """After the first term, every one is just under half a last place, and is lost."""
    terms = np.float32([1, *[2.0**-24 - 2.0**-48] * 999])
    a, b = emulator.upload(terms[None], "Float"), emulator.upload(np.ones((1000, 1)), "FP4")
    error = sum(map(Fraction, terms.tolist())) - Fraction(check_product(a, b).item())
    bound = gpu.matmul_reference(a, b).bound.item()
    assert 0.99 * bound < error <= bound


def test_the_reference_rejects_wrong_results(emulator):
    a, b = emulator.upload(normal(6, 200), "FP8"), emulator.upload(normal(200, 6), "FP8")
    reference = gpu.matmul_reference(a, b)
    assert reference.accepts(a.values() @ b.values())
    one_wrong = np.arange(36).reshape(6, 6) == 7
    for wrong in (
        a.values()[:, :-1] @ b.values()[:-1],
        reference.values.astype(np.float16).astype(np.float32),
        np.where(one_wrong, np.nan, reference.values),
        np.where(one_wrong, np.inf, reference.values),
        reference.values[:1],
    ):
        assert not reference.accepts(wrong)


@pytest.mark.subnormals
def test_the_bound_allows_for_underflow_and_overflow(device):
    a = device.upload([[2.0**-140, 0, 0], [3e38, 3e38, -3e38], [1e-30, 0, 0]], "Float")
    b = device.upload([[2.0**100, 1, 1e-12], [0, 1, 0], [0, 1, 0]], "Float")
    check_product(a, b)
    reference = gpu.matmul_reference(a, b)
    assert reference.bound[0, 0] >= reference.values[0, 0] == 2.0**-40
    assert reference.bound[1, 1] == np.inf


@pytest.mark.parametrize(
    "operation", [gpu.vector_add, gpu.vector_add_reference, gpu.matmul, gpu.matmul_reference]
)
def test_bad_operands(opencl, emulator, operation):
    a = opencl.empty((2, 2), "FP8")
    with pytest.raises(TypeError, match=r"b must be a gpu\.Buffer"):
        operation(a, np.ones((2, 2)))
    with pytest.raises(TypeError, match="imaginary"):
        operation(opencl.empty((2, 2), "ComplexFloat"), a)
    with pytest.raises(ValueError, match="one device"):
        operation(a, emulator.empty((2, 2), "FP8"))
    with pytest.raises(ValueError, match=r"must be the same|inner sizes differ"):
        operation(a, opencl.empty((3, 2), "FP8"))
    with pytest.raises(ValueError, match=r"has (shape )?\(4,\)"):
        operation(a, opencl.empty(4, "FP8"))
