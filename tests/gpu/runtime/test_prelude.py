"""Each macro of the portable prelude means the same in every language."""

import numpy as np
import pytest

from tests.gpu.helpers import portable_kernel

SOURCE = """
#define WORD uint
GPU_CONSTANT uint weights[3] = {1, 10, 100};

GPU_FUNCTION void weigh(GPU_PRIVATE uint *total, uint axis, uint id) {
    *total += weights[axis] * id;
}

GPU_KERNEL void ids(GPU_GLOBAL uint4 *out GPU_THREAD_IDS) {
    uint in_group = 0, of_group = 0, size = 0;
    for (uint axis = 0; axis < 3; axis++) {
        weigh(&in_group, axis, GPU_LOCAL_ID(axis));
        weigh(&of_group, axis, GPU_GROUP_ID(axis));
        weigh(&size, axis, GPU_GROUP_SIZE(axis));
    }
    const uint row = GPU_GLOBAL_ID(2) * GPU_GLOBAL_SIZE(1) + GPU_GLOBAL_ID(1);
    out[row * GPU_GLOBAL_SIZE(0) + GPU_GLOBAL_ID(0)] =
        GPU_VECTOR(uint4)(in_group, of_group, size, 0);
}

GPU_KERNEL void group_sums(GPU_GLOBAL const int *values, GPU_GLOBAL int *sums GPU_THREAD_IDS) {
    GPU_LOCAL int partial[64];
    GPU_LOCAL int *mine = partial + GPU_LOCAL_ID(0);
    *mine = values[GPU_GLOBAL_ID(0)];
    for (uint stride = 32; stride; stride /= 2) {
        GPU_BARRIER();
        if (GPU_LOCAL_ID(0) < stride) *mine += mine[stride];
    }
    GPU_BARRIER();
    sums[GPU_GLOBAL_ID(0)] = partial[0];
}

GPU_KERNEL void bitcasts(GPU_GLOBAL const float4 *values, GPU_GLOBAL uint4 *bits) {
    bits[0] = GPU_BITCAST(uint4, values[0]);
    bits[1].x = GPU_BITCAST(WORD, values[1].x);
}

GPU_KERNEL void multiply_add(GPU_GLOBAL float *out, GPU_VALUE(float) a, GPU_VALUE(float) b) {
    out[0] = a * a + b;
    out[1] = fma(a, a, b);
}

GPU_KERNEL void largest(GPU_GLOBAL const uint *values, GPU_GLOBAL uint *out GPU_THREAD_IDS) {
    GPU_ATOMIC_MAX(out, values[GPU_GLOBAL_ID(0)]);
}

#ifndef GPU_CUDA
GPU_KERNEL void mirror(GPU_IMAGE_IN source, GPU_IMAGE_OUT target GPU_THREAD_IDS) {
    const uint x = GPU_GLOBAL_ID(0), y = GPU_GLOBAL_ID(1);
    const float4 texel = GPU_READ_IMAGE(source, GPU_IMAGE_WIDTH(source) - 1 - x, y);
    GPU_WRITE_IMAGE(target, x, GPU_IMAGE_HEIGHT(target) - 1 - y, texel.wzyx);
}
#endif
"""


@pytest.fixture
def run(device):
    return lambda name, *arguments, **sizes: portable_kernel(device, name, SOURCE)(
        *arguments, **sizes
    )


def test_thread_ids(device, run):
    out = device.empty((4, 6, 8, 4), "u32")
    run("ids", out, grid=(8, 6, 4), group=(4, 3, 2))
    z, y, x = np.indices((4, 6, 8))
    in_group = x % 4 + 10 * (y % 3) + 100 * (z % 2)
    of_group = x // 4 + 10 * (y // 3) + 100 * (z // 2)
    expected = np.stack(np.broadcast_arrays(in_group, of_group, 234, 0), axis=-1)
    np.testing.assert_array_equal(out.values(), expected)


def test_group_memory_and_barriers(device, run):
    values = np.random.default_rng(3).integers(-1000, 1000, (5, 64))
    sums = device.empty((5, 64), "i32")
    run("group_sums", device.upload(values, "i32"), sums, grid=320, group=64)
    assert (sums.values() == values.sum(axis=1, keepdims=True)).all()


def test_bitcasts(device, run):
    values, bits = np.float32([-0.0, 1.75, -2.5, 3, 1e6, 0, 0, 0]), device.empty(8, "u32")
    run("bitcasts", device.upload(values, "f32"), bits, grid=1)
    np.testing.assert_array_equal(bits.values(), values.view(np.uint32))


def test_only_fma_is_fused(device, run):
    out = device.empty(2, "f32")
    run("multiply_add", out, np.float32(1 + 2**-13), np.float32(-1 - 2**-12), grid=1)
    assert out.values().tolist() == [0, 2**-26]


def test_atomics_are_unsigned(device, run):
    values = np.random.default_rng(4).integers(0, 2**32, 512)
    out = device.empty(1, "u32")
    run("largest", device.upload(values, "u32"), out, grid=512)
    assert out.values().tolist() == [values.max()]


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_images(device, run, dtype):
    values = np.arange(24).reshape(3, 8) / 4
    target = device.empty_image((3, 8), dtype)
    run("mirror", device.upload_image(values, dtype), target, grid=target.extent)
    np.testing.assert_array_equal(target.values(), values[::-1, ::-1])
