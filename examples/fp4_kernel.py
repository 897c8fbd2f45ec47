"""A kernel of your own on packed FP4, checked bit for bit on OpenCL and on Metal or its emulator.

It computes relu(scale * x + y) and stores it as FP4 again, a word of eight values to a thread.
"""

import numpy as np

import conversions
import gpu

SOURCE = """
GPU_KERNEL void scale_add_relu(GPU_GLOBAL const uint *x, GPU_GLOBAL const uint *y,
                               GPU_GLOBAL uint *out, GPU_VALUE(float) scale GPU_THREAD_IDS) {
    const uint word = GPU_GLOBAL_ID(0);
    uint packed[1] = {0};
    for (uint lane = 0; lane < 8; lane++) {
        const float a = dt_decode_fp4(dt_get_lane_fp4(x, 8 * word + lane));
        const float b = dt_decode_fp4(dt_get_lane_fp4(y, 8 * word + lane));
        const float sum = scale * a + b;
        dt_set_lane_fp4(packed, lane, dt_encode_fp4(sum > 0 ? sum : 0.0f));
    }
    out[word] = packed[0];
}
"""

scale = np.float32(0.75)
x_values, y_values = np.random.default_rng(0).normal(0, 2, (2, 1001))

for device in gpu.devices():
    header = gpu.codec_header(device.language, ["FP4x8"])
    program = device.compile(gpu.combine_sources(device.language, header, SOURCE))

    x, y = device.upload(x_values, "FP4x8"), device.upload(y_values, "FP4x8")
    out = device.empty(x.shape, "FP4x8")
    program.kernel("scale_add_relu")(x, y, out, scale, grid=out.nbytes // 4)

    total = scale * x.values() + y.values()
    expected = conversions.encode(np.where(total > 0, total, 0), "FP4x8")
    assert np.array_equal(out.read(), expected)
    print(f"{device.name}: all {expected.size} words equal the host's")
