"""What a conversion may replace, and what it leaves when it is killed or has a rival."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from conversions import load, save
from conversions.checkpoints import Checkpoint, convert, dequantize_file, quantize_file
from tests.models import LINEAR, llama_weights, write_gguf, write_model

WEIGHTS = llama_weights()


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("in", WEIGHTS, shards=2)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def hidden():
    return sorted(Path().glob(".*"))


def once(action):
    """A `progress` that does something in the middle of the work."""
    pending = [action]
    return lambda *_: pending and pending.pop()()


LIKE_OURS = ["model.safetensors", "model-00001-of-00007.safetensors", "hf_quant_config.json"]


@pytest.mark.parametrize(
    "name",
    ["thesis.tex", ".env", "lora.safetensors", "README.md", "quantize_config.json", *LIKE_OURS],
)
def test_force_never_deletes_a_file_that_a_conversion_would_not_write(name):
    convert("in", "out", "mxfp4")
    Path("out", name).write_text("mine")
    before = contents("out")
    with pytest.raises(ValueError, match=f"out holds.*'{name}'"):
        convert("in", "out", "nvfp4", force=True)
    assert contents("out") == before


def test_force_never_deletes_what_only_has_the_name_of_a_models_file():
    Path("project").mkdir()
    Path("project/config.json").write_text("{}")
    with pytest.raises(ValueError, match=r"'config\.json'"):
        convert("in", "project", "nvfp4", force=True)
    convert("in", "out", "mxfp4")
    Path("out/tokenizer.json").unlink()
    Path("out/tokenizer.json").symlink_to("../project/config.json")
    with pytest.raises(ValueError, match=r"'tokenizer\.json'"):
        convert("in", "out", "nvfp4", force=True)


def test_force_never_deletes_a_download_that_has_the_name_of_our_shard():
    Path("Downloads").mkdir()
    save("Downloads/model.safetensors", {"mine": np.ones(3)})
    with pytest.raises(ValueError, match=r"'model\.safetensors'"):
        convert("in", "Downloads", "nvfp4", force=True)
    assert list(load("Downloads/model.safetensors")) == ["mine"]


def test_a_file_that_arrives_during_the_work_is_not_deleted():
    convert("in", "out", "mxfp4")
    with pytest.raises(ValueError, match=r"'notes\.txt'"):
        convert("in", "out", "nvfp4", force=True, progress=once(Path("out/notes.txt").touch))
    assert Path("out/notes.txt").exists()


@pytest.mark.parametrize(
    ("fmt", "layout"), [("nvfp4", "modelopt"), ("fp8", "deepseek"), ("int4", None), ("half", None)]
)
def test_force_replaces_all_of_an_earlier_conversion(fmt, layout):
    Path("in/voices.npz").write_text("voices")
    Path("in/original").mkdir()
    convert("in", "out", fmt, layout=layout, shard_size=30_000)
    convert("in", "out", "mxfp4", force=True)
    convert("in", "fresh", "mxfp4")
    assert {x.name: data for x, data in contents("out").items()} == {
        x.name: data for x, data in contents("fresh").items()
    }


@pytest.mark.parametrize("target", [".", "../here"])
def test_the_working_directory_is_never_replaced(monkeypatch, target):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    with pytest.raises(ValueError, match="working directory"):
        convert("../in", target, "mxfp4", force=True)
    assert Path.cwd().name == "here"


@pytest.mark.parametrize("write", [convert, quantize_file])
def test_of_two_conversions_to_one_target_only_one_succeeds(monkeypatch, write):
    def sync_after_a_rival(descriptor):
        """The last step before the rename is to sync the finished files, which only reads them."""
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            monkeypatch.setattr(os, "fsync", sync)
            write("in", "out", "nvfp4")

    sync = os.fsync
    monkeypatch.setattr(os, "fsync", sync_after_a_rival)
    with pytest.raises(ValueError, match="out exists; pass force=True"):
        write("in", "out", "mxfp4")
    assert Checkpoint("out").info(LINEAR[0]).format == "nvfp4"
    assert not hidden()


def killed_while_converting(target, number):
    script = (
        "import itertools, os, dtypes_cli\n"
        "calls = itertools.count()\n"
        f"os.fsync = lambda _: next(calls) or os.kill(os.getpid(), {int(number)})\n"
        f"dtypes_cli.main(['convert', 'in', '-f', 'mxfp4', '-o', '{target}'])"
    )
    return subprocess.run([sys.executable, "-c", script], capture_output=True).returncode


def test_a_hangup_leaves_nothing_unless_it_is_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        assert killed_while_converting("out", signal.SIGHUP) == 128 + signal.SIGHUP
        assert not hidden()
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as nohup does
        assert killed_while_converting("out", signal.SIGHUP) == 0
    finally:
        signal.signal(signal.SIGHUP, before)


def test_what_a_killed_conversion_left_is_named_and_then_removed(caplog):
    assert killed_while_converting("out", signal.SIGKILL) == -signal.SIGKILL
    (leftover,) = hidden()
    convert("in", "other", "mxfp4")
    assert f"{leftover.name} is left from a write of out" in caplog.text
    assert hidden() == [leftover]
    convert("in", "out", "mxfp4")
    assert f"removed {leftover.absolute()}" in caplog.text
    assert not hidden()


def test_a_running_conversion_is_not_taken_for_a_killed_one(caplog):
    rival = once(lambda: convert("in", "out", "nvfp4"))
    convert("in", "out", "mxfp4", force=True, progress=rival)
    assert Checkpoint("out").info(LINEAR[0]).format == "mxfp4"
    assert not caplog.text


def test_an_open_checkpoint_keeps_its_files_after_a_change_of_directory(monkeypatch):
    save("one.safetensors", {"w": np.ones((2, 32))})
    quantize_file("one.safetensors", "small.safetensors", "mxfp4")
    folder, small = Checkpoint("in"), Checkpoint("small.safetensors")
    expected = convert(folder, "expected", "mxfp4")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert convert(folder, "out", "mxfp4").source_bytes == expected.source_bytes
    assert sorted(contents("out").values()) == sorted(contents("../expected").values())
    with pytest.raises(ValueError, match="holds the input"):
        convert(folder, "../in", "mxfp4", force=True)
    with pytest.raises(ValueError, match="same file as the input"):
        dequantize_file(small, "../small.safetensors", force=True)
    dequantize_file(small, "floats.safetensors")
    assert load("floats.safetensors")["w"].all()


@pytest.mark.peers
def test_a_gguf_shard_with_only_metadata_is_an_input_too():
    pytest.importorskip("gguf")
    first, second = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"
    write_gguf(first, {})
    write_gguf(second, {"fc.weight": np.ones((2, 32), np.float32)})
    with pytest.raises(ValueError, match="same file as the input"):
        convert(first, first, "q8_0", force=True)
