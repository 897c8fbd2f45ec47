"""Reads and writes the safetensors container without the code under test."""

import json
from pathlib import Path

import numpy as np

FIXTURE = Path(__file__).with_name("version_1.safetensors")


def read_raw(path):
    """The header and the bytes after it."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def write_raw(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_one(path, tag, shape, data):
    """A file as another program would write it, with one tensor, "w"."""
    write_raw(path, {"w": {"dtype": tag, "shape": shape, "data_offsets": [0, len(data)]}}, data)


def assert_identical(found, wanted):
    """Same class, type, shape and bits."""
    assert type(found) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert found.tobytes() == wanted.tobytes()
    else:
        assert found == wanted
