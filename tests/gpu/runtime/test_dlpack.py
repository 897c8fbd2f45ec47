"""The capsules that a buffer exports. `make test-install` runs this on the oldest NumPy too."""

import ctypes
import struct

import numpy as np
import pytest

HOST, IS_COPIED = (1, 0), 2
name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def flags_of(capsule):
    """The flags follow the version, the manager and the deleter. Older capsules have none."""
    if name_of(capsule) != b"dltensor_versioned":
        return None
    return struct.unpack("IIPPQ", ctypes.string_at(pointer_of(capsule, name_of(capsule)), 32))[-1]


@pytest.mark.parametrize("max_version", [(1, 0), (0, 8), None])
@pytest.mark.parametrize("copy", [True, None])
def test_a_copy_for_the_host_says_that_it_is_one(opencl, max_version, copy):
    buffer = opencl.upload([[1, 2, 3]], "Half")
    capsule = buffer.__dlpack__(max_version=max_version, dl_device=HOST, copy=copy)
    has_flags = max_version == (1, 0) and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
    assert flags_of(capsule) == (IS_COPIED if has_flags else None)

    class Producer:
        def __dlpack__(self, **_):
            return capsule

    assert np.from_dlpack(Producer()).tolist() == [[1, 2, 3]]
