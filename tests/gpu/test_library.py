"""Looking sources up, and joining them into one program."""

import re

import pytest

import gpu
from dtypes import InvalidTypeError, InvalidValueError

PREAMBLE = "#include <metal_stdlib>\nusing namespace metal;\n"
HELPER = "GPU_FUNCTION int seven() { return 7; }"


def kernel(name):
    return f"GPU_KERNEL void {name}(GPU_GLOBAL int *out) {{ out[0] = seven(); }}"


def test_sources_are_found_by_name():
    assert "void reshape(" in gpu.library_source("reshape")


@pytest.mark.parametrize("name", ["shape", "../_library", "reshape.inc", None])
def test_an_unknown_name_lists_the_sources(name):
    with pytest.raises(InvalidValueError, match=r"use .*reshape"):
        gpu.library_source(name)


def test_combined_sources_run_with_each_preamble_once(device):
    parts = [HELPER, PREAMBLE + kernel("first"), HELPER, PREAMBLE + kernel("second")]
    source = gpu.combine_sources(device.language, *parts)
    for line in PREAMBLE.splitlines():
        assert source.count(line) == (device.language == "metal")
    program, out = device.compile(source), device.empty(1, "i32")
    assert program.kernel_names == ("first", "second")
    program.kernel("second")(out, grid=1)
    assert out.values().tolist() == [7]


def test_an_included_library_source_appears_once():
    include = '#include "reshape.inc"\n'
    source = gpu.combine_sources("opencl", include + kernel("a"), include + kernel("b"))
    assert source.count("void reshape(") == 1
    assert source.index("void reshape(") < source.index("void a(")
    assert "#include" not in source


@pytest.mark.parametrize(
    "second",
    [
        kernel("twice"),
        "kernel void twice(device int *out [[buffer(0)]]) {}",
        "__kernel __attribute__((reqd_work_group_size(1, 1, 1)))\nvoid twice()\n{}",
    ],
)
def test_duplicate_kernel_names_are_refused(second):
    with pytest.raises(InvalidValueError, match="twice is defined in both source 0 and source 2"):
        gpu.combine_sources("metal", kernel("twice"), HELPER, second)


def test_comments_and_prototypes_are_not_definitions():
    mention = f"// {kernel('once')}\n/* {kernel('once')} */\nkernel void once(global int *out);"
    assert mention in gpu.combine_sources("opencl", kernel("once"), mention)


def test_bad_arguments_are_refused():
    with pytest.raises(InvalidValueError, match="use opencl, metal"):
        gpu.combine_sources("hip", HELPER)
    with pytest.raises(InvalidTypeError, match="source 0 must be text, not list"):
        gpu.combine_sources("metal", [HELPER])


def test_both_preludes_define_the_same_macros():
    opencl, metal = (
        set(re.findall(r"#define (\w+)", gpu.combine_sources(language)))
        for language in ("opencl", "metal")
    )
    assert opencl ^ metal == {"GPU_OPENCL", "GPU_METAL", "GPU_PASTE"}  # The last is internal.
