"""Files, folders and shard indexes."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from conversions import EncodedArray, encode, quantize, save
from conversions.checkpoints import Checkpoint
from dtypes import InvalidTypeError, InvalidValueError
from tests.conversions.checkpoints import samples as s
from tests.conversions.checkpoints.samples import BF16, LAYER, NAME, write_json

SAMPLE = s.block_fp8((192, 100), (96, 48))  # which only its config decodes
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
INDEX = "model.safetensors.index.json"
SCALES, NORM = f"{LAYER}.weight_scale_inv", "model.norm.weight"
HOMES = {NAME: FIRST, SCALES: SECOND, NORM: SECOND}


@pytest.fixture
def folder(tmp_path):
    """A model whose weight and scales lie in different shards."""
    (folder := tmp_path / "model [v2]").mkdir()
    save(folder / FIRST, {NAME: SAMPLE.arrays["weight"]})
    save(folder / SECOND, {SCALES: SAMPLE.arrays["weight_scale_inv"], NORM: np.ones(3, BF16)})
    write_json(folder / INDEX, {"metadata": {}, "weight_map": HOMES})
    write_json(folder / "config.json", {"name": "é", "quantization_config": SAMPLE.config})
    return folder


def assert_whole(checkpoint):
    assert list(checkpoint) == [NAME, NORM]
    np.testing.assert_array_equal(checkpoint.read(NAME), SAMPLE.values, strict=True)


def test_a_folder_or_its_index(folder):
    assert_whole(Checkpoint(str(folder / INDEX)))
    assert_whole(checkpoint := Checkpoint(folder))
    assert checkpoint.files == (folder / FIRST, folder / SECOND)
    assert checkpoint.info(NAME).file == folder / FIRST
    assert checkpoint.info(NORM)[::2] == ("BFloat16", (3,), folder / SECOND)
    assert SCALES not in checkpoint
    with pytest.raises(KeyError):
        checkpoint[SCALES]


def test_a_folder_without_an_index(folder):
    (folder / INDEX).unlink()
    (folder / f"._{FIRST}").write_bytes(b"\0\5\x16\7")
    save(folder / "consolidated.safetensors", {"norm.weight": np.ones(3)})
    assert_whole(Checkpoint(folder))
    save(folder / "copy.safetensors", {NORM: np.ones(3)})
    with pytest.raises(InvalidValueError, match=f"copy.safetensors and {SECOND} both hold.*{NORM}"):
        Checkpoint(folder)
    (folder / SECOND).unlink()
    with pytest.raises(InvalidValueError, match=f"{SECOND} is missing"):
        Checkpoint(folder)


def test_a_series_that_counts_from_zero(folder):
    (folder / INDEX).unlink()
    save(folder / "model-00000-of-00002.safetensors", {"first": np.ones(1)})
    assert list(Checkpoint(folder)) == ["first", NAME, NORM]


def test_an_index_that_merging_left_behind(folder):
    save(folder / "model.safetensors", Checkpoint(folder, layout="plain"))
    (folder / FIRST).unlink()
    assert_whole(Checkpoint(folder))


def test_the_index_chooses_between_two_tensors_of_one_name(folder):
    save(folder / FIRST, {NAME: SAMPLE.arrays["weight"], NORM: np.zeros(3)})
    assert Checkpoint(folder).read(NORM).tolist() == [1, 1, 1]


def test_one_shard_alone_gives_no_raw_codes(folder):
    with pytest.raises(InvalidValueError, match=f"{FIRST}.*{SCALES}.*open the whole folder"):
        Checkpoint(folder / FIRST)[NAME]


def test_links_into_hugging_faces_cache(folder, tmp_path):
    cache = tmp_path / "models--maker--model"
    snapshot = cache / "snapshots" / "0a1b"
    for made in (snapshot, cache / "blobs", cache / "refs"):
        made.mkdir(parents=True)
    (cache / "refs" / "main").write_text("0a1b")
    for number, file in enumerate(list(folder.iterdir())):
        file.rename(cache / "blobs" / str(number))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    for path in (snapshot, snapshot / INDEX, cache):
        assert_whole(Checkpoint(path))
    (snapshot / "config.json").resolve().unlink()
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        Checkpoint(snapshot)
    (snapshot / SECOND).resolve().unlink()
    with pytest.raises(InvalidValueError, match=f"{SECOND} is missing.*{SCALES}"):
        Checkpoint(snapshot)


@pytest.mark.parametrize("entry", ["../{}", "a/../../{}", "..\\{}", "{parent}/{}", "C:{}", "a\0{}"])
def test_an_entry_outside_the_folder_is_refused(folder, entry):
    (folder / SECOND).rename(folder.parent / SECOND)
    entry = entry.format(SECOND, parent=folder.parent)
    write_json(folder / INDEX, {"weight_map": HOMES | {SCALES: entry, NORM: entry}})
    with pytest.raises(InvalidValueError, match=f"{INDEX} puts tensor '{SCALES}'.*outside"):
        Checkpoint(folder)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            INDEX,
            json.dumps({"weight_map": HOMES | {NORM: FIRST}}),
            f"{FIRST} lacks tensor '{NORM}'",
        ),
        (INDEX, '{"weight_map": {"w": 3}}', "3 for 'w'"),
        (INDEX, "{}", "nothing for 'weight_map'"),
        (INDEX, '{"weight_map": {', f"{INDEX} is not valid JSON"),
        ("config.json", '{"a": 1,\n}', "config.json is not valid JSON.*line"),
        ("config.json", "[]", "config.json holds .*not a JSON object"),
        ("config.json", '{"quantization_config": [1]}', "must be an object"),
        (SECOND, "version https://git-lfs.github.com/spec/v1\n", f"{SECOND}.*Git LFS"),
        (SECOND, "", f"{SECOND}.*truncated"),
    ],
)
def test_a_damaged_file_is_named(folder, name, content, words):
    (folder / name).write_text(content)
    with pytest.raises(InvalidValueError, match=words):
        Checkpoint(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_json_as_windows_saves_it(folder, encoding):
    config = SAMPLE.config | {"quant_method": "FP8", "weight_block_size": [96.0, 48.0]}
    write_json(folder / "config.json", {"quantization_config": config, "quantization": None})
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert_whole(Checkpoint(folder))


def test_a_folder_without_a_model(tmp_path):
    (tmp_path / "unet").mkdir()
    save(tmp_path / "unet" / "model.safetensors", {})
    with pytest.raises(InvalidValueError, match=r"has no \.safetensors.*unet"):
        Checkpoint(tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InvalidValueError, match=r"pytorch_model\.bin is a pickle"):
        Checkpoint(tmp_path)
    with pytest.raises(FileNotFoundError):
        Checkpoint(tmp_path / "absent")


def test_arguments_are_checked(folder):
    with pytest.raises(InvalidValueError, match=r"unknown layout 'onnx'.*modelopt"):
        Checkpoint(folder, layout="onnx")
    with pytest.raises(InvalidValueError, match="no GGUF file"):
        Checkpoint(folder, layout="gguf")
    with pytest.raises(InvalidTypeError, match="config must be a mapping"):
        Checkpoint(folder, config="config.json")


def test_our_own_files_need_no_convention(tmp_path):
    values = np.linspace(-3, 3, 64).reshape(2, 32)
    blocks, codes = quantize(values, "nvfp4"), EncodedArray(encode(values, "FP4x8"), "FP4x8")
    tensors = {"a.weight": blocks, "a.scale": np.float32(2), "codes": codes, "ids": np.arange(3)}
    save(path := tmp_path / "mine.safetensors", tensors | {"mask": np.ones((2, 2), bool)})
    (tmp_path / "config.json").write_text("somebody else's")
    checkpoint = Checkpoint(path)
    assert (checkpoint["a.weight"], checkpoint["codes"]) == (blocks, codes)
    assert checkpoint.info("a.weight").nbytes == blocks.nbytes
    assert [checkpoint.read(name).dtype for name in checkpoint] == [np.float32] * 5
    assert checkpoint.read("codes", to="bfloat16")[1, -1] == BF16(3)
    assert checkpoint.read("a.weight", to="float64").dtype == np.float64
    assert checkpoint.read("a.scale").flags.writeable
    np.save(tmp_path / "one.npy", values)
    assert Checkpoint(tmp_path / "one.npy").info("one").nbytes == values.nbytes


def test_a_pickle_holds_only_the_arguments(folder, monkeypatch):
    (folder / "config.json").unlink()
    monkeypatch.chdir(folder)
    data = pickle.dumps(Checkpoint(".", layout="deepseek", config=SAMPLE.config))
    monkeypatch.chdir(folder.parent)
    assert len(data) < 1000
    assert_whole(pickle.loads(data))
    assert pickle.loads(data) is pickle.loads(data)
    save(folder / SECOND, {SCALES: SAMPLE.arrays["weight_scale_inv"], NORM: np.zeros(3)})
    again = Checkpoint(folder, layout="deepseek", config=SAMPLE.config)
    assert not pickle.loads(pickle.dumps(again)).read(NORM).any()


def test_neither_torch_nor_gguf_is_imported(folder):
    program = (
        "import sys; from conversions.checkpoints import Checkpoint\n"
        f"Checkpoint({str(folder)!r}).read({NAME!r})\n"
        "sys.exit('torch' in sys.modules or 'gguf' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_gguf_file_names_the_extra_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    (tmp_path / "blob").write_bytes(b"GGUF\3\0\0\0")
    with pytest.raises(InvalidValueError, match=r"gpu-dtypes\[gguf\]"):
        Checkpoint(tmp_path / "blob")
