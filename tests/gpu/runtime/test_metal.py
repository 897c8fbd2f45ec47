"""The Metal backend's host code, on the stand-in module, and the stand-in against PyObjC."""

import re
import subprocess
import sys
import zipfile
from unittest import mock

import numpy as np
import pytest

import gpu
from tests.gpu.runtime import metal_stand_in, objc_stand_in
from tests.gpu.runtime.metal_stand_in import MTLCompileOptions, MTLDevice, NSError

SHUFFLED = """
kernel void shuffled(constant float &factor [[buffer(7)]], device float *out,
                     device const float *in [[buffer(0)]], uint i [[thread_position_in_grid]]) {
    out[i] = factor * in[i];
}
"""

# Plain methods and properties of concrete classes. PyObjC reads their types from the running
# system, so its metadata has no entry for them.
INTROSPECTED = {
    "languageVersion",
    "localizedDescription",
    "new",
    "respondsToSelector:",
    "setArrayLength:",
    "setLanguageVersion:",
    "setMathFloatingPointFunctions:",
    "setMathMode:",
    "setStorageMode:",
    "setTextureType:",
    "setUsage:",
}


@pytest.fixture
def fresh(emulator):
    """A device with nothing in its build cache."""
    return metal_stand_in.load_backend(emulator).find_devices()[0]


def test_arguments_are_bound_to_their_indices(stand_in):
    out, source = stand_in.empty(2, "f32"), stand_in.upload([1, 2], "f32")
    kernel = stand_in.compile(SHUFFLED).kernel("shuffled")
    encoder = metal_stand_in.MTLComputeCommandEncoder
    end = encoder.endEncoding
    with mock.patch.object(encoder, "endEncoding", autospec=True, side_effect=end) as ended:
        kernel(source, out, np.float32(3), grid=2)
    bound = ended.call_args.args[0].buffers
    assert bound.keys() == {0, 1, 7}
    assert (bound[0], bound[1]) == (source._handle, out._handle)
    assert out.values().tolist() == [3, 6]


def test_fast_math_is_off_before_macos_15_too(fresh, monkeypatch):
    monkeypatch.setattr(MTLCompileOptions, "has_math_mode", False)
    assert fresh.compile(SHUFFLED).kernel_names == ("shuffled",)


@pytest.mark.parametrize(
    ("has_math_mode", "default", "names"),
    [
        (False, 0x10002, ("v230",)),
        (True, 0x10002, ("has_bfloat", "v310")),
        (True, 0x40000, ("has_bfloat", "v400")),
    ],
)
def test_signatures_are_read_as_metal_compiles(fresh, monkeypatch, has_math_mode, default, names):
    monkeypatch.setattr(MTLCompileOptions, "has_math_mode", has_math_mode)
    monkeypatch.setattr(MTLCompileOptions, "language", default)
    source = """
    #define PASTE(a, b) a##b
    #define NAME(version) PASTE(v, version)
    kernel void NAME(__METAL_VERSION__)(device int *x) {}
    #if defined(__HAVE_BFLOAT__)
    kernel void has_bfloat(device int *x) {}
    #endif"""
    assert fresh.compile(source).kernel_names == names


@pytest.mark.parametrize("header", [metal_stand_in.APPLE_HEADER, "simd/vector_types.h"])
def test_apples_headers_need_not_be_found(fresh, header):
    assert fresh.compile(f"#include <{header}>\n{SHUFFLED}").kernel_names == ("shuffled",)


def test_kernels_go_by_their_host_names(stand_in):
    source = """
    [[host_name("renamed")]] kernel void plain(device float *out, constant float &x) { *out = x; }

    template <typename T, int N, typename U = T>
    [[kernel]] void times(device T *out [[buffer(0)]], constant U &x [[buffer(1)]]) {
        *out = N * x;
    }
    template [[host_name("twice_" "float")]] [[kernel]]
    void times<float, 2>(device float *, constant float &);
    template [[host_name("thrice_int")]] [[kernel]] decltype(times<int, 3>) times<int, 3>;
    typedef decltype(times<half, 4>) times_t;
    template [[host_name("half")]] kernel times_t times<half, 4>;
    """
    cases = {
        "half": (np.float16, 20),
        "renamed": (np.float32, 5),
        "thrice_int": (np.int32, 15),
        "twice_float": (np.float32, 10),
    }
    program = stand_in.compile(source)
    assert program.kernel_names == tuple(cases)
    for name, (kind, expected) in cases.items():
        out = stand_in.empty(1, kind)
        program.kernel(name)(out, kind(5), grid=1)
        assert out.values().tolist() == [expected]
    with pytest.raises(TypeError, match=r"is a int, so it must be a numpy\.int32"):
        program.kernel("thrice_int")(stand_in.empty(1, "i32"), np.float32(5), grid=1)


def test_a_failed_command_buffer_raises_with_its_reason(stand_in):
    kernel = stand_in.compile(SHUFFLED).kernel("shuffled")
    with pytest.raises(gpu.DeviceError, match=r"failed to run kernel shuffled: .*outside"):
        kernel(stand_in.empty(4, "f32"), stand_in.empty(2, "f32"), np.float32(3), grid=4)


def test_a_failed_pipeline_raises_with_its_reason(fresh, monkeypatch):
    failure = (None, NSError("too many registers"))
    monkeypatch.setattr(MTLDevice, "newComputePipelineStateWithFunction_error_", lambda *_: failure)
    with pytest.raises(gpu.CompileError, match="too many registers"):
        fresh.compile(SHUFFLED).kernel("shuffled")


def test_too_much_group_memory_is_refused(fresh, monkeypatch):
    pipeline = metal_stand_in.MTLComputePipelineState
    monkeypatch.setattr(pipeline, "staticThreadgroupMemoryLength", lambda _: 40000)
    with pytest.raises(gpu.CompileError, match="40,000 bytes of group memory"):
        fresh.compile(SHUFFLED).kernel("shuffled")


def test_a_failed_allocation_raises(stand_in, monkeypatch):
    monkeypatch.setattr(MTLDevice, "newBufferWithLength_options_", lambda *_: None)
    with pytest.raises(gpu.DeviceError, match="a buffer of 400 bytes"):
        stand_in.empty(100, "f32")


def test_a_mac_without_a_gpu_has_no_metal_device(emulator):
    backend = metal_stand_in.load_backend(emulator)
    backend.Metal.MTLCreateSystemDefaultDevice = lambda: None
    assert backend.find_devices() == []


def test_reshape_runs_through_the_backend(stand_in):
    values = np.arange(120).reshape(2, 3, 4, 5)
    texture = stand_in.upload_texture(values, "f16", transpose=(0, 2, 3, 1))
    np.testing.assert_array_equal(gpu.flatten(texture).values(), values.reshape(2, 60))


def test_the_stand_in_is_strict(emulator):
    device = MTLDevice(emulator)
    with pytest.raises(AttributeError):
        device.newBufferWithSize_(4)
    with pytest.raises(AssertionError, match="no pool"):
        device.newCommandQueue()
    with objc_stand_in.autorelease_pool():
        for arguments in [(4,), (4.0, 0), (np.int64(4), 0), (0, 0)]:
            with pytest.raises(AssertionError):
                device.newBufferWithLength_options_(*arguments)
        with pytest.raises(AssertionError, match="fast math"):
            device.newLibraryWithSource_options_error_("", MTLCompileOptions.new(), None)


@pytest.fixture(scope="module")
def pyobjc(tmp_path_factory):
    """What the metadata module in PyObjC's macOS wheel registers."""
    folder = tmp_path_factory.mktemp("pyobjc")
    download = "pip download --quiet --no-deps --only-binary :all: --python-version 3.11"
    wheel = "--platform macosx_11_0_universal2 pyobjc-framework-Metal==13.1"
    subprocess.run(
        [sys.executable, "-m", *download.split(), *wheel.split()], cwd=folder, check=True
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        text = archive.read("Metal/_metadata.py")
    objc, names = mock.MagicMock(arch="arm64"), {}
    objc.createStructType = lambda name, encoding, fields: (encoding.decode(), tuple(fields))
    with mock.patch.dict(sys.modules, objc=objc):
        exec(text, names)
    registered = (call.args for call in objc.registerMetaDataForSelector.call_args_list)
    names["selectors"] = {(owner.decode(), name.decode()): info for owner, name, info in registered}
    return names


@pytest.mark.peers
@pytest.mark.parametrize("name", sorted(objc_stand_in.SELECTORS))
def test_selectors_agree_with_pyobjc(pyobjc, name):
    owner, result, encodings = objc_stand_in.SELECTORS[name]
    assert len(encodings) == name.count(":")
    # PyObjC registers the methods of protocols on NSObject.
    is_protocol = owner in pyobjc["formal_protocols"]
    info = pyobjc["selectors"].get(("NSObject" if is_protocol else owner, name))
    if name in INTROSPECTED:
        assert info is None
        return
    declared = {index - 2: item["type"] for index, item in info.get("arguments", {}).items()}
    assert declared == {index: encodings[index].encode() for index in declared}
    if is_protocol:
        assert len(declared) == len(encodings)
        assert info["retval"]["type"] == result.encode()


@pytest.mark.peers
def test_constants_and_structs_agree_with_pyobjc(pyobjc):
    enums = {name: int(value) for name, value in re.findall(r"(\w+)@(\d+)\$", pyobjc["enums"])}
    assert {name: enums[name] for name in metal_stand_in.CONSTANTS} == metal_stand_in.CONSTANTS
    assert pyobjc["misc"]["MTLSize"] == (objc_stand_in.SIZE, objc_stand_in.MTLSize._fields)
    assert pyobjc["misc"]["MTLOrigin"] == (objc_stand_in.ORIGIN, objc_stand_in.MTLOrigin._fields)
    assert pyobjc["functions"]["MTLCreateSystemDefaultDevice"][0] == b"@"
