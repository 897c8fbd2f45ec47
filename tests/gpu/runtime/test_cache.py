"""Builds that are kept on disk."""

import os
from unittest import mock

import pytest

from gpu._runtime import build_cache
from gpu._runtime.emulator import emulated_device, find_devices


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "gpu-dtypes" / "builds"


def get(key, binary):
    return build_cache.cached_build(key, lambda: binary)


def test_a_key_is_built_once():
    assert get(["ab", "c"], b"first") == get(["ab", "c"], b"second") == b"first"
    assert get(["a", "bc"], b"third") == b"third"


@pytest.mark.parametrize("kept", [0, 32, -1])
def test_an_entry_that_is_half_written_is_built_again(folder, kept):
    get(["key"], b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:kept])
    assert get(["key"], b"second") == get(["key"], b"third") == b"second"


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.parent.write_text("a file")
    assert get(["key"], b"first") == b"first"


def test_the_oldest_entry_makes_room(folder, monkeypatch):
    monkeypatch.setattr(build_cache, "_MAX_ENTRIES", 2)
    get(["a"], b"old")
    os.utime(next(folder.iterdir()), (0, 0))
    assert [get([key], b"old") for key in "bc"] == [b"old", b"old"]
    assert [get([key], b"new") for key in "bca"] == [b"old", b"old", b"new"]


def test_the_emulator_builds_again_only_for_other_source_or_another_compiler(emulator, monkeypatch):
    def builds(value):
        device = find_devices()[0]
        with mock.patch.object(
            emulated_device, "run_compiler", wraps=emulated_device.run_compiler
        ) as compiler:
            program = device.compile(f"kernel void k(device int *x) {{ *x = {value} + EXTRA; }}")
        out = device.empty(1, "i32")
        program.kernel("k")(out, grid=1)
        return sum("-o" in call.args[0] for call in compiler.call_args_list), out.values()[0]

    compiler = " ".join(emulated_device.find_compiler())
    monkeypatch.setenv("CXX", f"{compiler} -DEXTRA=0")
    assert [builds(1), builds(1), builds(2)] == [(1, 1), (0, 1), (1, 2)]
    monkeypatch.setenv("CXX", f"{compiler} -DEXTRA=0 -g")
    assert builds(2) == (1, 2)
