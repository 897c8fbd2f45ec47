"""`explain` names faults planted in OpenCL kernels that share no code with this project."""

import numpy as np
import pytest

from conversions.testing import assert_matches, edge_values, explain

SOURCE = """
uint to_fp4(float x, uint ties_away) {
    const float halfway[7] = {0.25f, 0.75f, 1.25f, 1.75f, 2.5f, 3.5f, 5.0f};
    uint code = 0;
    for (uint i = 0; i < 7; i++)
        code += fabs(x) > halfway[i] || (fabs(x) == halfway[i] && (ties_away || i % 2));
    return code | as_uint(x) >> 31 << 3;
}

kernel void fp4x8(global const float *in, global uint *out, uint ties_away, uint lane_flip) {
    const uint word = get_global_id(0);
    uint bits = 0;
    for (uint lane = 0; lane < 8; lane++)
        bits |= to_fp4(in[8 * word + lane], ties_away) << 4 * (lane ^ lane_flip);
    out[word] = bits;
}

kernel void e4m3(global const float *in, global uchar *out, uint fnuz, uint clamps, uint flushes,
                 uint via_half) {
    const uint i = get_global_id(0);
    float x = in[i];
    if (via_half) {
        ushort narrow;
        vstore_half_rte(x, 0, (half *)&narrow);
        x = vload_half(0, (half *)&narrow);
    }
    const uint sign = as_uint(in[i]) >> 31 << 7, top = fnuz ? 127 : 126;
    const int least = fnuz ? -7 : -6;
    const float size = fmin(fabs(x), 1024.0f);
    const int exponent = max((int)(as_uint(size) >> 23) - 127, least);
    uint code = 8 * (exponent - least) + (uint)rint(ldexp(size, 3 - exponent));
    if (flushes && code < 8) code = 0;
    if (clamps) code = min(code, top);
    if (isnan(x) || code > top) out[i] = fnuz ? 0x80 : 0x7F;
    else out[i] = fnuz && code == 0 ? 0 : code | sign;
}

kernel void truncate_to_half(global const float *in, global half *out) {
    vstore_half_rtz(in[get_global_id(0)], get_global_id(0), out);
}

kernel void transposing_half(global const float *in, global half *out) {
    const uint row = get_global_id(0), column = get_global_id(1);
    vstore_half_rte(in[row * get_global_size(1) + column], column * get_global_size(0) + row, out);
}

kernel void mxfp4(global const float *in, global uchar *data, global uchar *scales, uint ceils,
                  uint swizzles) {
    const uint row = get_global_id(0), column = get_global_id(1), columns = get_global_size(1);
    const uint block = row * columns + column;
    float largest = 0;
    for (uint i = 0; i < 32; i++) largest = fmax(largest, fabs(in[32 * block + i]));
    const int code = ((as_uint(largest) + (ceils ? 0x7FFFFF : 0)) >> 23) - 2;
    for (uint i = 0; i < 16; i++) {
        const float2 pair = ldexp(vload2(16 * block + i, in), 127 - code);
        data[16 * block + i] = to_fp4(pair.x, 0) | to_fp4(pair.y, 0) << 4;
    }
    scales[swizzles ? row % 32 * 16 + row / 32 * 4 + column : block] = code;
}
"""
NORMAL = np.random.default_rng(0).standard_normal((128, 128), np.float32)


@pytest.fixture(scope="module")
def run(opencl):
    program = opencl.compile(SOURCE)

    def launch(name, values, outputs, flags, grid):
        buffers = [opencl.empty(*output) for output in outputs]
        arguments = opencl.upload(values, "f32"), *buffers, *map(np.uint32, flags)
        program.kernel(name)(*arguments, grid=grid)
        return tuple(buffer.read() for buffer in buffers)

    return launch


def assert_named(causes, values, observed, dtype):
    result = explain(values, observed, dtype)
    assert (result.causes, result.matches) == (causes.split(), not causes), result


@pytest.mark.parametrize(
    ("causes", "ties_away", "lane_flip", "words_left_out"),
    [
        ("", 0, 0, 0),
        ("nibble_order", 0, 1, 0),
        ("byte_order", 0, 6, 0),
        ("rounding:nearest_away", 1, 0, 0),
        ("unwritten_tail", 0, 0, 1),
        ("nibble_order byte_order", 0, 7, 0),
        ("nibble_order rounding:nearest_away", 1, 1, 0),
        ("rounding:nearest_away unwritten_tail", 1, 0, 2),
    ],
)
def test_fp4_words(run, causes, ties_away, lane_flip, words_left_out):
    values = edge_values("FP4x8")
    grid = (values.size // 8 - words_left_out,)
    (words,) = run("fp4x8", values, [(values.shape, "FP4x8")], (ties_away, lane_flip), grid)
    assert_named(causes, values, words, "FP4x8")


@pytest.mark.parametrize(
    "causes",
    [
        "",
        "fnuz",
        "saturation",
        "flush_subnormals",
        "double_rounding",
        "fnuz saturation",
        "saturation flush_subnormals",
        "fnuz double_rounding",
    ],
)
def test_fp8_codes(run, causes):
    values = edge_values("FP8")
    flags = [c in causes for c in ("fnuz", "saturation", "flush_subnormals", "double_rounding")]
    (codes,) = run("e4m3", values, [(values.shape, "FP8")], flags, values.shape)
    assert_named(causes, values, codes, "FP8")


def test_a_truncating_store(run):
    (codes,) = run("truncate_to_half", NORMAL, [(NORMAL.shape, "Half")], (), (NORMAL.size,))
    assert_named("rounding:toward_zero", NORMAL, codes, "Half")
    assert_matches(NORMAL, codes, "Half", rounding="toward_zero")


def test_swapped_indices(run):
    values = NORMAL[:48]
    (codes,) = run("transposing_half", values, [(values.shape, "Half")], (), values.shape)
    assert_named("transposed", values, codes, "Half")


@pytest.mark.parametrize(
    "causes",
    ["", "scale_rule:ceil", "scale_swizzle:cublas", "scale_rule:ceil scale_swizzle:cublas"],
)
def test_mxfp4_blocks(run, causes):
    outputs, flags = [((128, 64), "u8"), (512, "u8")], ("ceil" in causes, "cublas" in causes)
    assert_named(causes, NORMAL, run("mxfp4", NORMAL, outputs, flags, (128, 4)), "mxfp4")
