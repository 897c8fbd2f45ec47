"""Whatever is saved comes back with its type, shape and bits."""

import json
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversions import (
    BlockFormat,
    EncodedArray,
    TensorFile,
    decode,
    encode,
    engines,
    load,
    quantize,
    save,
)
from dtypes import (
    DataType,
    FloatFormat,
    IntFormat,
    InvalidTypeError,
    InvalidValueError,
    lookup,
    number_format,
)
from tests.conversions.files.helpers import assert_identical, read_raw, write_one

SHAPES = [(), (0,), (3, 0), (0, 3), (1,), (3, 3), (2, 4), (2, 3, 17)]
NUMPY_TYPES = [np.dtype(code) for code in "?bBhHiIqQefdFD"] + [
    np.dtype(getattr(ml_dtypes, name))
    for name in ml_dtypes.__all__
    if name.startswith(("bfloat", "float", "int", "uint"))
]
CUSTOM_TYPES = [
    FloatFormat("e3m8", 3, 8, specials="fn", bias=-2),
    FloatFormat("twin_of_fp8", 4, 3, specials="fn"),
    IntFormat("int3", 3),
    IntFormat("wide", 64, signed=False),
]
CUSTOM_BLOCKS = [
    BlockFormat("rows", IntFormat("int3", 3), "row", "f32"),
    BlockFormat("whole", "f16", "tensor", "e8m0"),
    BlockFormat("mxfp4", "fp4", (2, 3), FloatFormat("e3m2", 3, 2, specials="fn", signed=False)),
    BlockFormat("halves", "int4", 8, "f16"),
]


def random_array(dtype, shape):
    """Any bits, NaN payloads included."""
    top = 2 ** min(number_format(dtype).bits, 8)
    data = np.random.default_rng(0).integers(0, top, (*shape, dtype.itemsize), np.uint8)
    return data.view(dtype).reshape(shape)


def assert_survives(path, tensors):
    save(path, tensors)
    for loaded in (load(path), TensorFile(path), pickle.loads(pickle.dumps(load(path)))):
        assert loaded.keys() == tensors.keys()
        for name, wanted in tensors.items():
            assert_identical(loaded[name], wanted)


@pytest.mark.parametrize("dtype", NUMPY_TYPES, ids=str)
def test_arrays(path, dtype):
    assert_survives(path, {str(shape): random_array(dtype, shape) for shape in SHAPES})
    file = TensorFile(path)
    assert (file.dtype("(3, 3)"), file.shape("(3, 3)")) == (lookup(dtype), (3, 3))


@pytest.mark.parametrize("dtype", NUMPY_TYPES, ids=str)
def test_strided_arrays(path, dtype):
    array = random_array(dtype, (6, 4))
    repeated = np.broadcast_to(array[0, :1], (5,))
    assert_survives(path, {"a": array.T, "b": array[::-2, 1], "c": repeated})


@pytest.mark.parametrize("code", "hIqefdFD")
def test_big_endian_arrays_come_back_native(path, code):
    array = random_array(np.dtype(code), (3, 4))
    save(path, {"w": array.byteswap().view(f">{code}").T})
    assert_identical(load(path)["w"], array.T)


@pytest.mark.parametrize(
    "dtype", [*(t for t in DataType if t is not DataType.NONE), *CUSTOM_TYPES], ids=lambda t: t.name
)
def test_codes_of_every_type(path, dtype):
    tensors = {}
    for shape in SHAPES[1:]:
        codes = encode(np.random.default_rng(0).normal(0, 3, shape), dtype, saturate=True)
        tensors[str(shape)] = encoded = EncodedArray(codes, dtype, count=shape[-1])
        assert (encoded.dtype, encoded.shape) == (dtype, shape)
        assert_identical(encoded.decode(), decode(codes, dtype, count=shape[-1]))
    assert_survives(
        path, tensors | {"scalar": EncodedArray(encode(1, dtype, saturate=True), dtype)}
    )


@pytest.mark.parametrize("fmt", [*BlockFormat.names(), *CUSTOM_BLOCKS], ids=str)
def test_block_tensors(path, fmt):
    values = [np.random.default_rng(0).normal(size=shape) for shape in [*SHAPES, (130, 256)]]
    assert_survives(path, {str(index): quantize(item, fmt) for index, item in enumerate(values)})
    file = TensorFile(path)
    assert (file.dtype("5"), file.shape("5")) == (BlockFormat.get(fmt), (3, 3))


@given(
    shape=st.lists(st.integers(0, 35), min_size=1, max_size=3),
    axis=st.integers(0, 2),
    fmt=st.sampled_from([*BlockFormat.names(), *CUSTOM_BLOCKS]),
    engine=st.sampled_from(engines()),
)
def test_block_tensors_of_any_shape_and_axis(tmp_path_factory, shape, axis, fmt, engine):
    values = np.random.default_rng(0).normal(size=shape)
    tensor = quantize(values, fmt, axis=axis % len(shape), engine=engine)
    assert_survives(tmp_path_factory.getbasetemp() / "blocks", {"w": tensor})


def test_nan_scales_and_the_global_scales_direction(path):
    divided = quantize([1, 2, 3], "nvfp4", recipe="compressed_tensors")
    nan = {fmt: quantize([np.nan, 1], fmt) for fmt in ("mxfp4", "fp8_1x128")}
    assert_survives(path, nan | {"divided": divided})


def test_custom_formats_load_in_another_process(path):
    save(path, {"a": EncodedArray([7], CUSTOM_TYPES[2]), "b": quantize([3, 1], CUSTOM_BLOCKS[0])})
    script = (
        "import sys, conversions; a, b = conversions.load(sys.argv[1]).values();"
        "print(a.dtype.name, a.decode(), b.format, b.dequantize())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output == "int3 [-1] rows [3. 1.]\n"


def test_parts_make_way_for_the_callers_names(path):
    names = ["w", "w.scales", "w.scales_", "w.global_scale", "w.scales.scales", "", 'é\n\0"🙂']
    assert_survives(path, {name: quantize([index], "nvfp4") for index, name in enumerate(names)})


def test_standard_tags_are_used_where_the_library_writes_them(path):
    tensors = {
        "fp4": np.zeros((3, 4), ml_dtypes.float4_e2m1fn),
        "odd": np.zeros((3, 3), ml_dtypes.float4_e2m1fn),
        "fnuz": np.zeros(2, ml_dtypes.float8_e4m3fnuz),
        "mx": quantize(np.zeros((2, 64)), "mxfp8_e5m2"),
        "nv": quantize(np.zeros((2, 32)), "nvfp4"),
    }
    save(path, tensors)
    header, _ = read_raw(path)
    document = json.loads(header.pop("__metadata__")["gpu_dtypes"])
    assert (document["version"], list(document["tensors"])) == (1, ["mx", "nv", "odd"])
    assert {name: (item["dtype"], item["shape"]) for name, item in header.items()} == {
        "fp4": ("F4", [3, 4]),
        "odd": ("U8", [3, 2]),
        "fnuz": ("F8_E4M3FNUZ", [2]),
        "mx": ("F8_E5M2", [2, 64]),
        "mx.scales": ("F8_E8M0", [2, 2]),
        "nv": ("F4", [2, 32]),
        "nv.scales": ("U8", [2, 2]),
        "nv.global_scale": ("F32", []),
    }


@pytest.mark.parametrize(
    ("tag", "dtype", "data", "codes"),
    [
        ("F4", ml_dtypes.float4_e2m1fn, b"\x21\x43\x65", [[1, 2, 3], [4, 5, 6]]),
        ("F6_E2M3", ml_dtypes.float6_e2m3fn, b"\x81\x30\x10", [[1, 2], [3, 4]]),
        ("F6_E3M2", ml_dtypes.float6_e3m2fn, b"\x81\x30\x10", [1, 2, 3, 4]),
    ],
)
def test_tagged_rows_need_not_end_on_a_byte(path, tag, dtype, data, codes):
    write_one(path, tag, np.shape(codes), data)
    assert_identical(load(path)["w"], np.uint8(codes).view(dtype))


def test_metadata_and_tensors_pass_through_a_save_over_the_same_file(path):
    metadata = {"format": "pt", "": "é\n"}
    save(path, {"w": np.arange(5000), "q": quantize(np.ones(64), "mxfp4")}, metadata=metadata)
    before, file = read_raw(path), TensorFile(path)
    assert file.metadata == metadata
    save(path, file, metadata=file.metadata)
    assert read_raw(path) == before


def test_arrays_outlive_their_file(path):
    save(path, {"w": np.arange(5000)})
    loaded, file = load(path)["w"], TensorFile(path)
    view = file["w"][1:]
    assert loaded.flags.writeable
    assert not view.flags.writeable
    save(path, {})
    assert load(path) == {}
    assert file["w"].tolist() == loaded.tolist() == list(range(5000))
    del file
    assert view.tolist() == list(range(1, 5000))


def test_loaded_arrays_do_not_map_the_file(path):
    save(path, {"w": np.arange(5000), "q": quantize(np.ones(64), "mxfp4")})
    loaded = load(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded["w"].tolist() == list(range(5000))
    assert loaded["q"].dequantize().tolist() == [1] * 64


@pytest.mark.parametrize(
    "array",
    [np.float32(2)[...], np.zeros((0, 2)), np.arange(6, dtype=">i2").reshape(2, 3).T],
    ids=["scalar", "empty", "fortran"],
)
def test_a_npy_file_holds_one_tensor(tmp_path, array):
    np.save(tmp_path / "w.npy", array)
    file = TensorFile(tmp_path / "w.npy")
    assert (list(file), file.metadata, file.shape("w")) == (["w"], {}, array.shape)
    assert_identical(file["w"], array)
    assert_identical(load(tmp_path / "w.npy")["w"], array)


@pytest.mark.parametrize(
    ("codes", "dtype", "count", "error", "message"),
    [
        ([1, 16], "fp4", None, InvalidValueError, "16 at index 1"),
        (np.int8([-1]), "fp8", None, InvalidValueError, "-1 at index 0"),
        (np.uint8([128]), "ue4m3", None, InvalidValueError, "7 bits"),
        (np.full((1,) * 40, 16), "fp4", None, InvalidValueError, "code 16"),
        ([1.0], "fp4", None, InvalidTypeError, "float64"),
        ([1, 2], "fp4", 1, InvalidValueError, "no padding"),
        (np.uint8([1, 2, 3, 4]), "fp4x8", None, InvalidTypeError, "uint32 words"),
        (np.uint32([1]), "fp4x8", 9, InvalidValueError, "take 2"),
        (np.uint32([1, 2, 3, 4]), "fp6x16", None, InvalidValueError, "take 3"),
    ],
)
def test_codes_that_do_not_fit_their_type_are_refused(codes, dtype, count, error, message):
    with pytest.raises(error, match=message):
        EncodedArray(codes, dtype, count=count)


@pytest.mark.peers
@pytest.mark.parametrize(
    "name",
    [
        *("bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
        *("float8_e8m0fnu", "float4_e2m1fn_x2", "complex64"),
    ],
)
def test_files_go_both_ways_with_torch(path, name):
    import torch
    from safetensors.torch import load_file, save_file

    data = np.arange(256, dtype=np.uint8).reshape(4, 64)
    tensor = torch.from_numpy(data).view(getattr(torch, name))
    items = np.stack([data % 16, data // 16], -1).reshape(4, 128) if "x2" in name else data
    wanted = items.view(name.removesuffix("_x2"))
    save_file({"w": tensor}, path)
    assert_identical(load(path)["w"], wanted)
    for given_as in (wanted, tensor):
        save(path, {"w": given_as})
        back = load_file(path)["w"]
        assert back.dtype == tensor.dtype
        assert_identical(back.view(torch.uint8).numpy(), data)


@pytest.mark.peers
def test_torch_reads_every_kind_of_part(path):
    from safetensors.torch import load_file

    tensors = {fmt: quantize(np.ones((3, 33)), fmt) for fmt in BlockFormat.names()}
    save(path, tensors | {"empty": quantize(np.ones((0, 32)), "nvfp4")})
    assert load_file(path).keys() == read_raw(path)[0].keys() - {"__metadata__"}


def test_a_tensor_file_can_be_pickled_and_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = {"a": np.float32([0, np.nan]), "b": quantize(np.ones(32), "mxfp4")}
    save("w", tensors)
    file = TensorFile("w")
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(pickle.dumps(file)) == file == tensors
    for other in (np.float32([-0.0, np.nan]), tensors["a"].view("i4"), tensors["b"], None):
        assert file != tensors | {"a": other}
    assert file != {"a": tensors["a"]}
