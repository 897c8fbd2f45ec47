"""Sources that are incomplete, in many files, or changed while they are read."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from conversions import load, quantize, save
from conversions.checkpoints import Checkpoint, convert, dequantize_file, diff
from tests.models import llama_weights, write_gguf, write_model

INDEX = "model.safetensors.index.json"
VALUES = np.linspace(-3, 3, 256 * 256, dtype=np.float32).reshape(256, 256)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_series(folder, count):
    """One small weight a shard, and no index. Gives what the index would hold."""
    Path(folder).mkdir()
    homes = {
        f"fc{n}.weight": f"model-{n:05}-of-{count:05}.safetensors" for n in range(1, count + 1)
    }
    for name, shard in homes.items():
        save(Path(folder, shard), {name: VALUES[:1]})
    return homes


def test_each_other_file_of_the_folder_is_copied_or_reported():
    write_model("in", llama_weights())
    save("in/mtp.safetensors", {"mtp.fc.weight": VALUES})
    copied = ["mm_projector.bin", "voices.npz", "tokenizer.bin", "tokenizer.model", "codec.pt"]
    stale = ["consolidated.00.pth", "model.onnx", "pytorch_model-00001-of-00002.bin", "q4.gguf"]
    for name in (*copied, *stale, ".token", ".gitattributes"):
        Path("in", name).write_text(name)
    report = convert("in", "out", "nvfp4")
    for name in (*copied, "mtp.safetensors"):
        assert Path("out", name).read_bytes() == Path("in", name).read_bytes()
    assert report.dropped == (".token", *stale)
    assert not any(Path("out", name).exists() for name in report.dropped)
    assert report.target_bytes == Path("out/model.safetensors").stat().st_size
    # Its tensors may be quantized as the old config says, and the new one says otherwise.
    assert convert("out", "floats", "bfloat16").dropped == ("mtp.safetensors",)


@pytest.mark.parametrize("is_there", [True, False])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_an_index_that_omits_a_shard_of_its_series_is_refused(number, is_there):
    homes = write_series("in", 3)
    omitted = homes.pop(f"fc{number}.weight")
    Path("in", INDEX).write_text(json.dumps({"weight_map": homes}))
    if not is_there:
        Path("in", omitted).unlink()
    with pytest.raises(ValueError, match=omitted):
        convert("in", "out", "mxfp4")


def test_a_comparison_of_nothing_is_refused():
    write_series("in", 2)
    with pytest.raises(ValueError, match="no tensor to compare"):
        diff("in", "in", exclude="*")
    save("empty", {})
    with pytest.raises(ValueError, match="no tensor to compare"):
        diff("empty", "empty")
    Path("in", INDEX).write_text('{"weight_map": {}}')
    with pytest.raises(ValueError, match=f"{INDEX} lists no tensor"):
        diff("in", "in")


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [
        (np.int64(2**53 + 1), np.float64(2**53), 1),
        (np.float32(-(2**62)), np.int64(-(2**62) - 3), 3),
        (np.int64(2**53 + 1), np.int64(2**53 + 2), 1),
        (np.uint64(2**64 - 1), np.float64(2**64), 1),
        (np.uint64(2**63), np.int64(2**63 - 1), 1),
        (np.int64(2**53 + 1), np.complex128(2**53), 1),
        (np.int64(2**53 + 1), np.uint64(2**53 + 1), 0),
        (np.int64(-(2**63)), np.float32(-(2**63)), 0),
    ],
)
def test_diff_compares_64_bit_integers_exactly(first, second, error):
    save("a", {"x": first})
    save("b", {"x": second})
    found = diff("a", "b")["x"]
    assert (found.is_equal, found.loss.max_error) == (not error, error)
    assert found.loss.relative_error == pytest.approx(error / abs(int(first)), rel=1e-9, abs=0)


@pytest.mark.parametrize("target", ["out", pytest.param("out.gguf", marks=pytest.mark.peers)])
def test_more_shards_than_the_process_may_have_open_files(target):
    if target == "out":
        write_series("in", 163)
    else:
        pytest.importorskip("gguf")
        Path("in").mkdir()
        for n in range(1, 164):
            write_gguf(f"in/model-{n:05}-of-00163.gguf", {f"fc{n}.weight": VALUES[:1]})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(list(Path("/dev/fd").iterdir()))
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 40, limits[1]))
    try:
        views = dict(Checkpoint("in"))
        convert("in", target, "float32")
        found = diff("in", target)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sum(each.is_equal for each in found.values()) == len(views) == 163


def test_opening_a_series_takes_work_in_proportion_to_its_length():
    def calls_to_open(count):
        write_series(folder := f"in{count}", count)
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            Checkpoint(folder)
        finally:
            sys.setprofile(None)
        return len(events)

    calls_to_open(1)  # fills the caches
    assert calls_to_open(120) < 4.2 * calls_to_open(30)


# Cuts the source before each call in turn that reads values, until a run needs no more calls.
CUT_AT_EVERY_STEP = """
import itertools, os, shutil, sys, threading
import conversions, dtypes
from conversions import checkpoints as c
from conversions.checkpoints import _row_bands
_row_bands.BAND = 1 << 15
STEPS = {"values", "largest", "piece", "dequantize", "round_to", "quantize", "assemble"}
name, reader = sys.argv[1:]
for step in itertools.count():
    shutil.copyfile(name, source := f"{step}{name}")
    calls, target = itertools.count(), f"out{source}".removesuffix(".safetensors")
    def cut(frame, event, _):
        if event == "call" and frame.f_code.co_name in STEPS and next(calls) == step:
            os.truncate(source, 0)
    opened = c.Checkpoint(source, layout=None if "gguf" in name else "modelopt")
    threading.setprofile(cut)
    sys.setprofile(cut)
    try:
        eval(reader)
    except dtypes.InvalidValueError as error:
        assert source in str(error) and "truncated" in str(error), error
        assert not os.path.exists(target)
        print(step)
    sys.setprofile(None)
    if os.path.getsize(source):
        break
"""


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("m.safetensors", "c.convert(opened, target, 'mxfp4')"),
        ("m.safetensors", "c.quantize_file(opened, target, 'mxfp4', include='a*')"),
        ("m.safetensors", "c.dequantize_file(opened, target)"),
        ("m.safetensors", "c.diff(opened, opened)"),
        ("m.safetensors", "c.inspect(opened), [opened.read(x) for x in opened]"),
        ("m.safetensors", "conversions.load(source)"),
        ("m.npy", "c.diff(opened, opened)"),
        pytest.param("m.gguf", "c.convert(opened, target, 'q4_0')", marks=pytest.mark.peers),
    ],
)
def test_a_source_that_is_cut_while_it_is_read_gives_an_error(name, reader):
    if name == "m.gguf":
        pytest.importorskip("gguf")
        q8 = quantize(VALUES, "q8_0").to_layout("gguf")["weight"]
        write_gguf(name, {"a.weight": VALUES, "b.weight": (q8, "Q8_0"), "norm.weight": VALUES[0]})
    elif name == "m.npy":
        np.save(name, VALUES)
    else:
        blocks = quantize(VALUES, "nvfp4").to_layout("modelopt", prefix="b.")
        save(name, {"a.weight": VALUES, "norm.weight": VALUES, **blocks})
    line = [sys.executable, "-c", CUT_AT_EVERY_STEP, name, reader]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout


def test_a_source_that_is_written_anew_in_place_is_refused():
    save("m", {"w": VALUES})
    os.utime("m", (0, 0))
    checkpoint = Checkpoint("m")
    Path("m").write_bytes(Path("m").read_bytes()[:-4] + bytes(4))
    for read in (checkpoint.read, checkpoint.__getitem__, checkpoint.parts):
        with pytest.raises(ValueError, match="rewritten since it was opened"):
            read("w")


@pytest.mark.parametrize("change", [os.remove, lambda path: save(path, {"w": -VALUES})])
def test_an_open_checkpoint_outlives_its_file(change):
    save("m", {"w": VALUES})
    checkpoint = Checkpoint("m")
    change("m")
    np.testing.assert_array_equal(checkpoint.read("w"), VALUES)
    np.testing.assert_array_equal(checkpoint["w"], VALUES)


@pytest.mark.parametrize("fmt", ["mxfp4", "mxfp6_e2m3", "nvfp4", "fp8_row", "fp8_tensor", "q4_1"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((999,), 0), ((70, 33), 0), ((70, 33), 1), ((5, 40, 35), 1), ((5, 4, 70), 2)],
)
def test_bands_that_are_read_from_the_file_make_up_the_tensor(monkeypatch, fmt, shape, axis):
    monkeypatch.setattr("conversions.checkpoints._row_bands.BAND", 75)
    tensor = quantize(np.random.default_rng(0).normal(size=shape), fmt, axis=axis)
    save("m", {"w": tensor})
    dequantize_file("m", "out")
    np.testing.assert_array_equal(load("out")["w"], tensor.dequantize(), strict=True)


@pytest.mark.parametrize("stored", [VALUES.astype(">f4"), np.asfortranarray(VALUES)])
def test_bands_of_a_npy_file_in_another_order(monkeypatch, stored):
    monkeypatch.setattr("conversions.checkpoints._row_bands.BAND", 5000)
    np.save("w.npy", stored)
    save("m", {"w": VALUES})
    assert diff("w.npy", "m")["w"].is_equal
