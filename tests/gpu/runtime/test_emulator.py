"""The emulator's Metal: what it computes, what it refuses, and the faults that it catches."""

import math
import re

import numpy as np
import pytest

import gpu
from gpu._runtime.emulator import find_devices

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
HELPERS = """
struct Colour { float rgb; };
constant float2 origin = float2(1, 2);
template <typename T> T last(T value) { return value.wzyx; }
inline uint2 front(uint3 all) { uint2 xy = all.xy; return xy; }
inline void bump(thread int &value) { value += 1; }
inline int bumped(int value) { bump(value); return value; }
inline float4 grown(float4 value) { value *= 2; value[1] += 1; value.a = 0; return value; }
"""

# Each is exact in float32.
EXPRESSIONS = {
    "sizeof(float3) + 100 * sizeof(packed_float3)": 1216,
    "alignof(float4) + 100 * alignof(packed_float4)": 416,
    "sizeof(half4) + 100 * sizeof(uchar3)": 408,
    "sizeof(1.0) + 10 * sizeof(1e3) + 100 * sizeof(.5h) + 1000 * sizeof(0x1p3)": 4244,
    "0x1e3 + 0xef": 0x1E3 + 0xEF,
    "char(200)": -56,
    "(1ul << 40) / 3 % 1000": (1 << 40) // 3 % 1000,
    "2048.0h + 1.0h + 1.0h": 2048,
    "2048.0h + 1": 2048,
    "2048.0h + 1.0f": 2049,
    "half(65519.0f)": 65504,
    "as_type<ushort>(-half(1))": 0xBC00,
    "as_type<uchar4>(0x04030201u).z": 3,
    "as_type<float>(0x40400000)": 3,
    "dot(float4(origin, 3, 4), float4(1, 10, 100, 1000))": 4321,
    "dot(float4(1, 2, 3, 4).zyx, float3(1, 10, 100))": 123,
    "dot(grown(1), float4(1, 10, 100, 1000))": 232,
    "last(int4(1, 2, 3, 4)).r": 4,
    "front(uint3(1, 2, 3)).y": 2,
    "Colour{5}.rgb": 5,
    "bumped(1)": 2,
    "int2(float2(-1.75, 2)).x": -1,
    "(uchar2(200) + uchar2(100)).y": 44,
    "((uint4(0xab) >> uint4(0, 4, 8, 12)) & 15).y": 10,
    "(2 * -half2(1.5h, 2)).x": -3,
    "float3(packed_float3(1, 2, 3)).z": 3,
    "select(int2(1), int2(2), int2(0, 9) > 5).y + 10 * select(1.0, 2.0, false)": 12,
    "any(int4(0, 0, 1, 0) == 1) + 2 * all(int3(1, 1, 0) == 1) + 4 * all(!bool2(false))": 5,
    "clz(0u) + 100 * clz(1u)": 3132,
    "clz(ushort(1)) + 100 * clz(1ul)": 6315,
    "clz(-1) + 10 * ctz(8u) + 100 * popcount(char(-1))": 830,
    "mulhi(0x80000000u, 6u) + 10 * mulhi(-1, 1)": 2**32 - 7,
    "extract_bits(0xabcu, 4, 4)": 11,
    "insert_bits(0xabcu, 0x1fu, 4, 4)": 0xAFC,
    "exp10(2.0) + fract(-0.25) + powr(2.0, 3.0) + min3(3, 1, 2) + max3(1.0, 9.0, 2.0)": 118.75,
    "extract_bits(0xf0, 4, 4)": -1,
    "clamp(7, 1, 5) + 10 * min(3u, 2u) + 100 * max(-1l, 4l) + 1000 * abs(-2)": 2425,
    "clamp(float2(-1, 9), 0.0, 2.0).y + max(0.0, float2(-3)).x": 2,
    "min(NAN, 1.0) + fmax(2.0, NAN)": 3,
    "round(2.5) + 10 * rint(2.5) + 100 * floor(-0.5) + 1000 * ceil(0.5)": 923,
    "fabs(-2.0) * copysign(1.0, -0.0) * sign(3.0) * saturate(4.0)": -2,
    "precise::sqrt(9.0) + metal::rsqrt(4.0) + fast::exp2(3.0) + ldexp(1.0, 4)": 27.5,
    "isnan(NAN) + 2 * isinf(-INFINITY) + 4 * isfinite(FLT_MAX) + 8 * signbit(-0.0)": 15,
    "mix(2.0, 4.0, 0.25) + step(1.0, 2.0) + length(float2(3, 4))": 8.5,
}
FUNCTIONS = "exp log log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh".split()  # noqa: SIM905


def evaluate(device, expressions):
    lines = "".join(f"out[{index}] = {text};\n" for index, text in enumerate(expressions))
    source = f"{HEADER}{HELPERS}kernel void evaluate(device float *out) {{\n{lines}}}"
    out = device.empty(len(expressions), "f32")
    device.compile(source).kernel("evaluate")(out, grid=1)
    return dict(zip(expressions, out.values().tolist(), strict=True))


def expected_values():
    return {text: float(np.float32(value)) for text, value in EXPRESSIONS.items()}


def test_expressions(emulator):
    assert evaluate(emulator, EXPRESSIONS) == expected_values()


@pytest.mark.peers
def test_expressions_under_clang(monkeypatch):
    monkeypatch.setenv("CXX", "clang++")
    assert evaluate(find_devices()[0], EXPRESSIONS) == expected_values()


def test_math_functions(emulator):
    expected = {f"{name}(float2(0, 0.375)).y": getattr(math, name)(0.375) for name in FUNCTIONS}
    assert evaluate(emulator, expected) == pytest.approx(expected, rel=2**-22)


def test_barriers_in_the_largest_group_with_early_exits(emulator):
    source = """
    uint next(threadgroup uint ring[1000], uint i) { return ring[(i + 1) % 1000]; }
    kernel void rotate(device uint *out, device atomic_uint &visits,
                       uint i [[thread_index_in_threadgroup]],
                       ushort2 group [[threadgroup_position_in_grid]],
                       uint2 groups [[threadgroups_per_grid]]) {
        threadgroup uint ring[1000], base;
        if (i >= 1000) return;
        if (i == 0) base = (group.y * groups.x + group.x) * 1000;
        uint mine = i;
        for (int turn = 0; turn < 3; turn++) {
            ring[i] = mine;
            threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
            mine = next(ring, i);
            threadgroup_barrier(mem_flags::mem_none);
        }
        out[base + i] = mine;
        atomic_fetch_add_explicit(&visits, 1, memory_order_relaxed);
    }"""
    out, visits = emulator.empty((4, 1000), "u32"), emulator.empty(1, "u32")
    emulator.compile(HEADER + source).kernel("rotate")(out, visits, grid=(64, 64), group=(32, 32))
    assert (out.values() == np.roll(np.arange(1000), -3)).all()
    assert visits.values().tolist() == [4000]


@pytest.mark.parametrize("factor", [1, 0.5, 1.5])
def test_every_half_is_multiplied_as_numpy_does(emulator, factor):
    source = """
    kernel void scale(device half *halves, constant half &by, uint i [[thread_position_in_grid]]) {
        halves[i] *= by;
    }"""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    buffer = emulator.upload_codes(halves.view(np.uint16), "f16")
    emulator.compile(HEADER + source).kernel("scale")(buffer, np.float16(factor), grid=2**16)
    with np.errstate(all="ignore"):
        expected = halves * np.float16(factor)
    numbers = ~np.isnan(halves)
    np.testing.assert_array_equal(buffer.read()[numbers], expected.view(np.uint16)[numbers])
    assert np.isnan(buffer.values()[~numbers]).all()


def test_half_textures_with_explicit_indices(emulator):
    source = """
    kernel void last_slice(texture2d<half, access::write> out [[texture(1)]],
                           texture2d_array<half> in [[texture(0)]],
                           ushort2 at [[thread_position_in_grid]]) {
        out.write(in.read(at, in.get_array_size() - 1) * 2.0h, at);
    }"""
    values = np.arange(48).reshape(8, 2, 3)
    out = emulator.empty_image((2, 12), "f16")
    kernel = emulator.compile(HEADER + source).kernel("last_slice")
    kernel(emulator.upload_texture(values, "f16"), out, grid=(3, 2))
    np.testing.assert_array_equal(out.texels(), 2 * values[4:].transpose(1, 2, 0))
    with pytest.raises(gpu.DeviceError, match="texel outside the texture"):
        kernel(emulator.upload_texture(values, "f16"), out, grid=(4, 2))


@pytest.mark.parametrize(
    ("parameters", "body", "named"),
    [
        ("", "float x = simd_sum(1.0);", "does not support simd_sum"),
        ("", "bfloat x;", "does not support bfloat"),
        ("", "float4x4 x;", "does not support float4x4"),
        ("", "constexpr sampler nearest;", "does not support sampler"),
        ("", "float4 v; v.xy = float2(1);", "does not support assignment to a swizzle"),
        ("constant long &wide", "int narrow[1] = {wide};", "narrow"),
        ("", "double x;", "no `double`"),
        ("", "float x; const float *p = &x;", "`const float *` needs an address space"),
        ("uint lane [[thread_index_in_simdgroup]]", "", "[[thread_index_in_simdgroup]]"),
        ("texture3d<float> volume [[texture(0)]]", "", "texture3d<float> volume"),
        ("texture2d<uint> image", "", "textures hold float or half"),
        ("texture2d<float> image", "image.write(0, uint2(0));", "needs access::write"),
        ("threadgroup float *tile [[threadgroup(0)]]", "", "threadgroup float *tile"),
        ("uint count", "", "`uint count`"),
        ("device int *a [[buffer(0)]], device int *b [[buffer(0)]]", "", "same index"),
        ("device int *a [[buffer(31)]]", "", "past 30"),
        ("device int *a [[buffer(1 + 1)]]", "", "plain number"),
    ],
)
def test_what_it_lacks_is_refused_by_name(emulator, parameters, body, named):
    with pytest.raises(gpu.CompileError, match=re.escape(named)):
        emulator.compile(f"{HEADER}kernel void k({parameters}) {{ {body} }}")


def test_function_constants_are_refused(emulator):
    with pytest.raises(gpu.CompileError, match="function_constant"):
        emulator.compile("constant int width [[function_constant(0)]];")


@pytest.mark.parametrize("barrier", ["", "threadgroup_barrier(mem_flags::mem_none);"])
def test_a_faulty_kernel_raises_and_the_next_one_runs(emulator, barrier):
    source = f"kernel void put(device int *out, constant long &at) {{ {barrier} out[at] = 1; }}"
    put, out = emulator.compile(HEADER + source).kernel("put"), emulator.empty(2, "i32")
    for index, message in [(-1, "outside the buffer out"), (2, "outside"), (2**58, "crashed")]:
        with pytest.raises(gpu.DeviceError, match=message):
            put(out, np.int64(index), grid=3)
    put(out, np.int64(1), grid=3)
    assert out.values().tolist() == [0, 1]
