"""DLPack's capsules, read and written, for memory on any device."""

import ctypes
import functools
import math
import weakref
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from dtypes import DataType, InvalidTypeError, InvalidValueError, from_dlpack_code

CPU, CUDA = 1, 2  # of DLDeviceType
HOST_DEVICES = (CPU, 3, 11)  # and the memory that CUDA and ROCm pin
_VERSION = (1, 1)
_READ_ONLY, _PADDED = 1, 4  # flags; a padded type takes a whole byte for each narrow value


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_USED = {name: b"used_" + name for name in (b"dltensor", b"dltensor_versioned")}
_element = functools.cache(from_dlpack_code)


class _Lease:
    """A consumed capsule. Its producer's deleter is called when the last reference goes."""

    def __init__(self, held: object) -> None:
        name = _name(held)
        address = _pointer(held, name)
        self.is_versioned = name != b"dltensor"
        # The deleter follows the manager, which follows the version or else the tensor.
        manager = 8 if self.is_versioned else ctypes.sizeof(_DLTensor)
        deleter = (ctypes.c_void_p * 2).from_address(address + manager)[1]
        _rename(held, _USED[name])
        if deleter:
            weakref.finalize(self, _Deleter(deleter), address).atexit = False


def _opened(held: object) -> tuple[_DLTensor, int]:
    """The tensor inside a capsule, and its flags."""
    if _name(held) == b"dltensor":
        return _DLTensor.from_address(_pointer(held, b"dltensor")), 0
    managed = _DLVersioned.from_address(_pointer(held, b"dltensor_versioned"))
    if managed.version[0] != _VERSION[0]:
        raise ValueError(f"it uses DLPack {managed.version[0]}, and only {_VERSION[0]} is known")
    return managed.tensor, managed.flags


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of an array in C order, in items."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Exported:
    """Another library's array. Its memory stays valid for as long as this record lives.

    An item is `lanes` values of type `element`, each of `bits` bits with any padding.
    """

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in items
    element: DataType
    bits: int
    lanes: int
    device: tuple[int, int]
    is_read_only: bool
    is_versioned: bool  # or else it cannot say that it is read-only
    held: _Lease

    @classmethod
    def of(cls, given: Any, **request: Any) -> Self:
        """Ask an object for its memory, with keywords of `__dlpack__` such as `stream`."""
        # torch refuses a tensor with a gradient or a lazy conjugate, and drops a lazy minus sign.
        for step in ("detach", "resolve_conj", "resolve_neg"):
            given = getattr(given, step)() if hasattr(given, step) else given
        try:
            try:
                held = given.__dlpack__(max_version=_VERSION, **request)
            except TypeError:  # A producer from before DLPack 1.0.
                held = given.__dlpack__(**request)
            tensor, flags = _opened(held)
            lease = _Lease(held)
            element = _element(tensor.code, tensor.bits)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InvalidTypeError(f"cannot share a {type(given).__name__}: {reason}") from None
        shape = tuple(tensor.shape[: tensor.ndim])
        if not tensor.data and 0 not in shape:
            raise InvalidValueError(f"this {type(given).__name__} has no memory of its own")
        return cls(
            address=tensor.data + tensor.byte_offset,
            shape=shape,
            strides=tuple(tensor.strides[: tensor.ndim])
            if tensor.strides
            else dense_strides(shape),
            element=element,
            bits=max(tensor.bits, 8) if flags & _PADDED else tensor.bits,
            lanes=tensor.lanes,
            device=(tensor.device[0], tensor.device[1]),
            is_read_only=bool(flags & _READ_ONLY),
            is_versioned=lease.is_versioned,
            held=lease,
        )


def capsule(
    address: int,
    shape: tuple[int, ...],
    dtype: tuple[int, int, int],
    device: tuple[int, int],
    owner: object,
    max_version: tuple[int, int] | None,
    *,
    strides: tuple[int, ...] | None = None,
    is_read_only: bool = False,
) -> object:
    """Export memory, and keep `owner` alive until the consumer has done with it.

    `dtype` is DLPack's (code, bits, lanes), for items of whole bytes. `strides` count items.

    NumPy makes the capsule, without touching the memory, and its type and device are then put
    right. That leaves the deleter in C, where it is safe on any thread and while Python exits.
    """
    size = dtype[1] * dtype[2] // 8
    interface = {
        "version": 3,
        "data": (address, is_read_only),
        "shape": shape,
        "strides": strides and tuple(size * stride for stride in strides),
        "typestr": "c16" if size == 16 else f"u{size}",
    }
    array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    made = array.__dlpack__(max_version=max_version) if max_version else array.__dlpack__()
    tensor, _ = _opened(made)
    tensor.code, tensor.bits, tensor.lanes = dtype
    tensor.device[:] = device
    return made
