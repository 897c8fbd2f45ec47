"""The library's own kernel instances, and `matmul`'s choice among them."""

import dataclasses

import numpy as np
import pytest

import gpu
from gpu import Dispatcher, MatmulKernel, Priority, Problem, Registry
from gpu.testing import MockKernelInstance
from tests.gpu.helpers import portable_kernel
from tests.gpu.kernels.helpers import assert_same_bits, normal

NAIVE = """
GPU_KERNEL void naive(GPU_GLOBAL const float *a, GPU_GLOBAL const float *b, GPU_GLOBAL float *c,
                      GPU_VALUE(uint) n, GPU_VALUE(uint) k, GPU_VALUE(uint) terms GPU_THREAD_IDS) {
    const uint row = GPU_GLOBAL_ID(0) / n, column = GPU_GLOBAL_ID(0) % n;
    float sum = 0;
    for (uint i = 0; i < terms; i++) sum += a[row * k + i] * b[i * n + column];
    c[row * n + column] = sum;
}"""


class Naive(gpu.KernelInstance):
    """A user's kernel, which may forget the last terms of each sum."""

    def __init__(self, forgotten):
        super().__init__(gpu.KernelKey(dtype_a="fp32", dtype_b="fp32", tile_shape=(1, 1, 1)))
        self.forgotten = forgotten

    def run(self, problem, a, b, c):
        sizes = map(np.uint32, (problem.n, problem.k, problem.k - self.forgotten))
        return portable_kernel(a.device, "naive", NAIVE)(
            a, b, c, *sizes, grid=problem.m * problem.n
        )


def operands(device, dtype_a="FP8x4", dtype_b="FP4x8", m=131, n=133, k=37):
    a, b = device.upload(normal(m, k), dtype_a), device.upload(normal(k, n, seed=1), dtype_b)
    return Problem.of(a, b), a, b, device.empty((m, n), "Float")


@pytest.mark.oclgrind
@pytest.mark.parametrize("tile_shape", MatmulKernel.TILE_SHAPES)
def test_every_tile_shape_validates_and_gives_the_same_bits(device, tile_shape):
    problem, a, b, c = operands(device)
    kernel = MatmulKernel(problem, tile_shape)
    assert not kernel.validate(problem, a, b, c)
    assert kernel.run(problem, a, b, c) > 0
    assert kernel.validate(problem, a, b, c)
    assert_same_bits(c.values(), gpu.matmul(a, b).values())

    a, b = device.upload(a.values().T, a.dtype), device.upload(b.values().T, b.dtype)
    problem, again = (
        Problem.of(a, b, transpose_a=True, transpose_b=True),
        device.empty(c.shape, "f32"),
    )
    MatmulKernel(problem, tile_shape).run(problem, a, b, again)
    assert_same_bits(again.values(), c.values())


@pytest.mark.parametrize("forgotten", [0, 1])
def test_a_wrong_kernel_fails_validation(device, forgotten):
    arguments, kernel = operands(device, "Float", "Float", 5, 7, 300), Naive(forgotten)
    kernel.run(*arguments)
    assert kernel.validate(*arguments) == (not forgotten)


def test_matmul_runs_what_a_dispatcher_selects(device):
    problem, a, b, _ = operands(device, m=9, n=9)
    registry = Registry(MatmulKernel.variants(problem))
    timed = gpu.matmul(a, b, dispatcher=Dispatcher(registry, "timed"))
    assert_same_bits(timed.values(), gpu.matmul(a, b).values())

    key = dataclasses.replace(next(iter(registry)).key, target=device.kind)
    registry.register(mine := MockKernelInstance(key), Priority.HIGH)
    gpu.matmul(a, b, dispatcher=Dispatcher(registry))
    assert mine.run_count == 1
    with pytest.raises(gpu.NoKernelError, match="its dtype_b is FP4x8, not FP8x4"):
        gpu.matmul(a, a, transpose_b=True, dispatcher=Dispatcher(registry))


@pytest.mark.parametrize(
    ("m", "n", "tile"),
    [(2048, 2048, (128, 128)), (1024, 1024, (64, 64)), (1, 16384, (16, 64)), (50, 50, (32, 32))],
)
def test_the_librarys_choice_follows_the_size(emulator, monkeypatch, m, n, tile):
    chosen = []
    monkeypatch.setattr(
        "gpu._dispatch.matmul_kernel.multiply", lambda *given: chosen.append(given[-1])
    )
    monkeypatch.delattr(Dispatcher, "run")
    gpu.matmul(emulator.empty((m, 1), "FP4"), emulator.empty((1, n), "FP4"))
    assert [shape[:2] for shape in chosen] == [tile]


def test_operands_must_be_the_problems(opencl, emulator):
    problem, a, b, c = operands(opencl, "Float", "Float", 4, 4, 4)
    kernel = MatmulKernel(problem, (32, 32, 16))
    for arguments, message in (
        ((problem, a, b), "a, b and c, not 2"),
        ((problem, a, b, opencl.empty((4, 3), "Float")), "are not those of"),
        ((problem, a, b, opencl.empty((4, 4), "Half")), "are not those of"),
        ((problem, a, opencl.empty((4, 4), "FP8"), c), "are not those of"),
        ((dataclasses.replace(problem, k=5), a, b, c), "are not those of"),
        ((problem, a, b, emulator.empty((4, 4), "Float")), "one device"),
        ((problem, a, b, a), "also an input"),
        ((dataclasses.replace(problem, layout_b="column_major"), a, b, c), "its layout_b"),
        ((dataclasses.replace(problem, local_memory_budget=99), a, b, c), "4,608 bytes"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            kernel.run(*arguments)
    with pytest.raises(ValueError, match="no kernel has the tile shape"):
        MatmulKernel(problem, (3, 3, 3))
