"""A kernel takes a block scheme with the host's bits, or refuses it by name."""

import numpy as np
import pytest

import conversions
import gpu
from conversions import BlockFormat
from dtypes import InvalidValueError

VALUES = np.random.default_rng(0).standard_normal((2, 3, 70), np.float32)


@pytest.mark.parametrize("scale", ["Half", "BFloat16"])
def test_narrow_plain_scales(device, scale):
    fmt = BlockFormat("narrow", "FP8", 32, scale, "plain")
    values = VALUES * np.float32([[[1e-40], [1e-4], [1]], [[0], [1e9], [1e37]]])
    host = conversions.quantize(values, fmt)
    tensor = gpu.quantize(device.upload(values, "Float"), fmt)
    assert tensor.read() == host
    assert gpu.decode(tensor).values().tobytes() == host.dequantize().tobytes()


@pytest.mark.parametrize("name", ["int4_1x128", "uint4_1x128", "q4_0", "q4_1", "q8_0", "nf4"])
def test_schemes_without_a_kernel_are_refused_by_name(device, name):
    host, floats = conversions.quantize(VALUES[0], name), device.upload(VALUES[0], "Float")
    for call in (
        lambda: gpu.quantize(floats, name),
        lambda: gpu.decode(gpu.BlockBuffer.upload(host, device)),
        lambda: gpu.matmul(floats, gpu.BlockBuffer.upload(host, device), transpose_b=True),
    ):
        with pytest.raises(InvalidValueError, match=f"no kernel takes {name}"):
            call()


def test_a_global_scale_for_each_matrix_is_refused(device):
    stack = conversions.quantize(VALUES, "nvfp4", global_scale="matrix")
    with pytest.raises(InvalidValueError, match="for each matrix"):
        gpu.decode(gpu.BlockBuffer.upload(stack, device))
    one = gpu.decode(gpu.BlockBuffer.upload(stack[1], device))
    assert one.values().tobytes() == stack[1].dequantize().tobytes()
