"""A damaged file is refused by name, with one of our errors."""

import io
import json
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conversions import TensorFile, load, quantize, save
from dtypes import InvalidValueError
from tests.conversions.files.helpers import FIXTURE, read_raw, write_one, write_raw


def assert_refused(path, message):
    with pytest.raises(InvalidValueError, match=f"{path.name}: .*{message}"):
        load(path)


def write_with_text(path, text):
    header, data = read_raw(FIXTURE)
    write_raw(path, header | {"__metadata__": {"gpu_dtypes": text}}, data)


def fixture_document():
    return json.loads(read_raw(FIXTURE)[0]["__metadata__"]["gpu_dtypes"])


def test_a_file_of_any_other_length(path):
    save(path, {"w": quantize(np.ones(32), "nvfp4")})
    content = path.read_bytes()
    for length in {*range(len(content) + 2)} - {len(content)}:
        path.write_bytes((content + b"\0")[:length])
        assert_refused(path, "truncated")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 3, "anything": []}', "version 3, newer.*upgrade"),
        ('{"version": true, "tensors": {}}', "version"),
        ('{"version": 0, "tensors": {}}', "version"),
        ('{"version": 1, "tensors": []}', "tensors"),
        ('{"version": 1}', "fields version, tensors"),
        ("[]", "version"),
        ("{", "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        pytest.param("9" * 5000, "not valid JSON", id="long number"),
    ],
)
def test_bad_metadata(path, text, message):
    write_with_text(path, text)
    assert_refused(path, message)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mxfp4", {"shape": [1, 6]}, "contradicts"),
        ("mxfp4", {"shape": [2**40, 2**40]}, "too large"),
        ("mxfp4", {"shape": [1, -4]}, "-4"),
        ("mxfp4", {"dtype": "mxfp8_e4m3"}, "contradicts"),
        ("mxfp4", {"dtype": "nvfp4"}, "do not fit nvfp4"),
        ("mxfp4", {"dtype": "mxfp3"}, "mxfp3"),
        ("mxfp4", {"axis": 0}, "contradicts"),
        ("mxfp4", {"axis": 2}, "axis"),
        ("mxfp4", {"scales": "gone"}, "'gone', which the file lacks"),
        ("mxfp4", {"global_divides": True}, "do not fit"),
        ("mxfp4", {"extra": 1}, "fields"),
        ("mxfp6", {"scales": "mxfp4.scales_"}, "another part claims"),
        ("nvfp4", {"global_divides": "no"}, "do not fit"),
        ("fp4_odd", {"shape": [3, 2]}, "contradicts"),
        ("fp4_odd", {"dtype": "FP5"}, "unknown type 'FP5'"),
        ("fp4_odd", {"dtype": "NONE"}, "NONE"),
        ("fp4_odd", {"kind": "pickle"}, "unknown kind"),
        ("tf32", {"kind": "array"}, "numpy has no type"),
        ("words", {"shape": []}, "no axis"),
        ("custom_int", {"dtype": {"name": "a;b", "bits": 12, "signed": True}}, "name"),
    ],
)
def test_an_entry_that_contradicts_the_data(path, name, changes, message):
    document = fixture_document()
    document["tensors"][name] |= changes
    write_with_text(path, json.dumps(document))
    assert_refused(path, f"tensor '{name}'.*{message}")


@pytest.mark.parametrize(
    ("name", "part", "message"),
    [
        ("nvfp4", "nvfp4.scales", "does not fit"),
        ("nvfp4", "nvfp4.global_scale", "positive"),
        ("tf32", "tf32", "does not fit"),
    ],
)
def test_bits_that_the_type_does_not_have(path, name, part, message):
    header, data = read_raw(FIXTURE)
    start, end = header[part]["data_offsets"]
    write_raw(path, header, data[:start] + b"\xff" * (end - start) + data[end:])
    assert TensorFile(path)["bool"].tolist() == [True, False, True]
    assert_refused(path, f"tensor '{name}'.*{message}")


@pytest.mark.parametrize(
    ("tag", "shape", "data", "message"),
    [
        ("F32", [2], bytes(4), "damaged"),
        ("F4", [3], bytes(2), "damaged"),
        ("F128", [1], bytes(16), "damaged"),
        ("F32", [0, 2**62, 2**62], b"", "too large"),
        ("U8", [1] * 65, bytes(1), "too large"),
    ],
)
def test_a_bad_header(path, tag, shape, data, message):
    write_one(path, tag, shape, data)
    assert_refused(path, message)


class Trap:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.save(tmp_path / "w.npy", np.array([trap]))
    (tmp_path / "w.pt").write_bytes(pickle.dumps(trap))
    assert_refused(tmp_path / "w.npy", "pickles are never read")
    assert_refused(tmp_path / "w.pt", "not a safetensors")
    assert not trap.path.exists()


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_a_npy_file_that_lost_its_type(tmp_path, dtype):
    np.save(tmp_path / "w.npy", np.zeros(3, dtype))
    assert_refused(tmp_path / "w.npy", "cannot keep an ml_dtypes type")


def test_a_truncated_npy_file(tmp_path):
    path = tmp_path / "w.npy"
    np.save(path, np.arange(3))
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        assert_refused(path, "truncated")


@pytest.mark.parametrize(
    ("descr", "shape", "message"),
    [
        ("(0,)f4", (-1,), "none of our types"),  # np.load dies of a division by zero
        ("<f4", (-1,), "-1"),
        ("<f4", (2**50,), "truncated"),
        ("<f4", (1,), "more than one array"),
    ],
)
def test_a_bad_npy_header(path, descr, shape, message):
    with path.open("wb") as file:
        header = {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(8))
    assert_refused(path, message)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["FP4", "row", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("bits"), inner),
    max_leaves=4,
)


@settings(max_examples=200)
@given(st.data())
def test_any_value_anywhere_in_the_metadata_is_read_or_refused(tmp_path_factory, data):
    document = fixture_document()
    holder, key = document, "tensors"
    for _ in range(data.draw(st.integers(1, 4))):
        if isinstance(holder[key], dict):
            holder = holder[key]
            key = data.draw(st.sampled_from(list(holder)))
    holder[key] = data.draw(JSON)
    path = tmp_path_factory.getbasetemp() / "mutant"
    write_with_text(path, json.dumps(document))
    try:
        outcome = load(path).keys() == load(FIXTURE).keys() or holder is document
    except InvalidValueError as error:
        outcome = str(error).startswith(str(path))
    assert outcome


def zipped(member):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(member, "")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped("arr_0.npy"), r"NumPy arrays \(.npz\)"),
        (zipped("model/data.pkl"), "PyTorch"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),  # torch.save before 1.6
        (zipped("xl/workbook.xml"), "zip archive"),
        (b"GGUF\3\0\0\0" + bytes(16), "GGUF"),
        (b'{\n "metadata": {"total_size": 8},\n "weight_map": {"w": "a.safetensors"}}', "shard"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 12\n", "git lfs pull"),
    ],
    ids=["npz", "pt", "old pt", "zip", "gguf", "index", "pointer"],
)
def test_another_kind_of_file_is_named(path, content, message):
    path.write_bytes(content)
    assert_refused(path, f"it is an? [^,]*{message}")
