"""A save replaces a file whole, or leaves it alone."""

import errno
import os
import resource
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

from conversions import TensorFile, load, save
from conversions._files import reader
from dtypes import InvalidTypeError, InvalidValueError

OLD, NEW = {"old": np.arange(3)}, {"new": np.arange(100_000)}


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    save(path, OLD)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name) as caught:
            save(path, NEW)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert list(load(path)) == ["old"]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("trap", "death"),
    [
        (
            "signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
            "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
            "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))",
            signal.SIGXFSZ,
        ),
        ("os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)", signal.SIGKILL),
    ],
    ids=["while writing", "while syncing"],
)
def test_a_killed_save_leaves_the_old_file(path, trap, death):
    save(path, OLD)
    script = (
        f"import os, resource, signal, sys, numpy, conversions; {trap};"
        "conversions.save(sys.argv[1], {'new': numpy.arange(100_000)})"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -death
    assert load(path)["old"].tolist() == [0, 1, 2]


def test_a_reader_never_mixes_two_files(path, monkeypatch):
    save(path, OLD)
    real_open = reader.safe_open

    def replace_then_open(*arguments):
        monkeypatch.undo()
        save(path, NEW)
        return real_open(*arguments)

    monkeypatch.setattr(reader, "safe_open", replace_then_open)
    assert TensorFile(path)["new"].tolist() == NEW["new"].tolist()


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(path):
    previous = os.umask(0o027)
    try:
        save(path, OLD)
    finally:
        os.umask(previous)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o604)
    save(path, NEW)
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


def test_a_file_that_may_not_be_written_is_not_replaced(path, monkeypatch):
    save(path, OLD)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write any real file
    with pytest.raises(PermissionError, match=path.name):
        save(path, NEW)
    assert list(load(path)) == ["old"]


def test_a_symbolic_link_is_followed(path):
    link = path.with_name("link")
    link.symlink_to(path.name)
    for tensors in (OLD, NEW):
        save(link, tensors)
        assert link.is_symlink()
        assert load(path).keys() == tensors.keys()


def test_the_longest_file_name_works(tmp_path):
    save(str(tmp_path / ("n" * 255)), OLD)
    assert list(load(tmp_path / ("n" * 255))) == ["old"]


def test_only_regular_files_are_read_or_replaced(path):
    os.mkfifo(path)
    for target in (path, path.parent):
        with pytest.raises(InvalidValueError, match="not a regular file"):
            save(target, OLD)
        with pytest.raises(InvalidValueError, match="not a regular file"):
            load(target)


def test_missing_files_and_folders_are_named(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        load(path)
    with pytest.raises(FileNotFoundError, match="inner"):
        save(path / "inner", OLD)


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "message"),
    [
        (np.ones(2), None, InvalidTypeError, "mapping"),
        ({1: np.ones(2)}, None, InvalidTypeError, "name must be a string"),
        ({"\ud800": np.ones(2)}, None, InvalidValueError, "UTF-8"),
        ({"__metadata__": np.ones(2)}, None, InvalidValueError, "reserves"),
        ({"w": np.array(["a"])}, None, InvalidTypeError, "tensor 'w'.*U1"),
        ({"w": None}, None, InvalidTypeError, "tensor 'w'.*object"),
        ({"w": np.zeros(1, "f4,f4")}, None, InvalidTypeError, "tensor 'w'"),
        ({"w": np.ma.array([1])}, None, InvalidTypeError, "tensor 'w'.*masked"),
        (OLD, {"step": 1}, InvalidTypeError, "'step' must be a string"),
        (OLD, "note", InvalidTypeError, "metadata must map"),
        (OLD, {"gpu_dtypes": "{}"}, InvalidValueError, "reserved"),
    ],
)
def test_bad_contents_are_refused_before_anything_is_written(
    path, tensors, metadata, error, message
):
    with pytest.raises(error, match=f"{path.name}: .*{message}"):
        save(path, tensors, metadata=metadata)
    assert not list(path.parent.iterdir())


def test_swapped_arguments_are_refused(path):
    with pytest.raises(InvalidTypeError, match="path must be"):
        save(OLD, path)


def test_a_header_that_safetensors_would_not_open_is_refused(path):
    with pytest.raises(InvalidValueError, match="safetensors allows 100,000,000"):
        save(path, OLD, metadata={"note": "x" * 100_000_000})
    assert not list(path.parent.iterdir())


def test_equal_tensors_and_metadata_give_equal_bytes(path):
    notes = {key: key for key in "abcdefgh"}
    save(path, OLD | NEW, metadata=notes)
    first = path.read_bytes()
    save(path, NEW | OLD, metadata=dict(reversed(notes.items())))
    assert path.read_bytes() == first
