"""DLPack's capsules, read and written, for memory on any device."""

import ctypes
import functools
import math
import weakref
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dtypes import DataType, InvalidTypeError, InvalidValueError, from_dlpack_code

CPU, CUDA = 1, 2  # of DLDeviceType
HOST_DEVICES = (CPU, 3, 11)  # and the memory that CUDA and ROCm pin
_VERSION = (1, 1)
_READ_ONLY, _IS_COPIED, _PADDED = 1, 2, 4  # flags; a padded narrow value takes a whole byte
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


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


class _DLManagedTensor(ctypes.Structure):
    _fields_ = (("tensor", _DLTensor), ("manager", ctypes.c_void_p), ("deleter", ctypes.c_void_p))
    flags = 0  # before DLPack 1.0 there were none


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


def _python_api(name: str, result: Any, *more: Any) -> Any:
    """A C function on capsules, with a signature of our own that no other library can change."""
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *more)((name, ctypes.pythonapi))


_name = _python_api("PyCapsule_GetName", ctypes.c_char_p)
_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
_rename = _python_api("PyCapsule_SetName", ctypes.c_int, ctypes.c_char_p)
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_USED = {name: b"used_" + name for name in (b"dltensor", b"dltensor_versioned")}
_element = functools.cache(from_dlpack_code)


def _opened(capsule: object) -> _DLManagedTensor | _DLManagedTensorVersioned:
    """The struct inside a capsule."""
    if _name(capsule) == b"dltensor":
        return _DLManagedTensor.from_address(_pointer(capsule, b"dltensor"))
    managed = _DLManagedTensorVersioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if managed.version[0] != _VERSION[0]:
        raise ValueError(f"it uses DLPack {managed.version[0]}, and only {_VERSION[0]} is known")
    return managed


def _consumed(capsule: object) -> _DLManagedTensor | _DLManagedTensorVersioned:
    """Take a capsule's struct over. Its deleter is called when the last reference to it goes."""
    managed = _opened(capsule)
    _rename(capsule, _USED[_name(capsule)])
    if managed.deleter:
        address = ctypes.addressof(managed)
        weakref.finalize(managed, _Deleter(managed.deleter), address).atexit = False
    return managed


def first_line(error: Exception) -> str:
    """The gist of another library's error."""
    return str(error).strip().partition("\n")[0]


def resolved(given: Any) -> Any:
    """An array whose memory holds its values: torch keeps conjugation and negation as flags."""
    for step in ("detach", "resolve_conj", "resolve_neg"):
        given = getattr(given, step)() if hasattr(given, step) else given
    return given


def array_at(address: int, owner: object, is_read_only: bool, **layout: Any) -> NDArray[Any]:
    """NumPy's view of memory, given its `shape`, `strides` and `typestr`. It holds the owner."""
    interface = {"version": 3, "data": (address, is_read_only), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of an array in C order, in items."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Exported(NamedTuple):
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
    owner: object

    @classmethod
    def of(cls, given: Any, **request: Any) -> Self:
        """Ask an object for its memory, with keywords of `__dlpack__` such as `stream`."""
        given = resolved(given)
        try:
            try:
                managed = _consumed(given.__dlpack__(max_version=_VERSION, **request))
            except TypeError:  # A producer from before DLPack 1.0.
                managed = _consumed(given.__dlpack__(**request))
            tensor = managed.tensor
            element = _element(tensor.code, tensor.bits)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidTypeError(
                f"cannot share a {type(given).__name__}: {first_line(error)}"
            ) from None
        shape = tuple(tensor.shape[: tensor.ndim])
        if not tensor.data and 0 not in shape:
            raise InvalidValueError(f"this {type(given).__name__} has no memory of its own")
        strides = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape)
        return cls(
            address=tensor.data + tensor.byte_offset,
            shape=shape,
            strides=tuple(strides),
            element=element,
            bits=max(tensor.bits, 8) if managed.flags & _PADDED else tensor.bits,
            lanes=tensor.lanes,
            device=(tensor.device[0], tensor.device[1]),
            is_read_only=bool(managed.flags & _READ_ONLY),
            owner=managed,
        )

    @property
    def may_be_read_only(self) -> bool:
        """An unversioned capsule cannot say so, and JAX exports its immutable arrays in those."""
        return self.is_read_only or isinstance(self.owner, _DLManagedTensor)

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of the values, with an item's lanes along the last axis."""
        if not self.shape:
            return (self.lanes,) if self.lanes > 1 else ()
        return (*self.shape[:-1], self.shape[-1] * self.lanes)


def capsule(
    address: int,
    shape: tuple[int, ...],
    dtype: tuple[int, int, int],
    device: tuple[int, int],
    owner: object,
    max_version: tuple[int, int] | None,
    strides: tuple[int, ...] | None = None,
    *,
    is_read_only: bool = False,
    is_copy: bool = False,
) -> object:
    """Export memory, and keep `owner` alive until the consumer has done with it.

    `dtype` is DLPack's (code, bits, lanes), for items of whole bytes. `strides` count items.

    NumPy makes the capsule, without touching the memory, and its type and device are then put
    right. That leaves the deleter in C, where it is safe on any thread and while Python exits.
    """
    size = dtype[1] * dtype[2] // 8
    steps = strides and tuple(size * stride for stride in strides)
    typestr = "c16" if size == 16 else f"u{size}"
    array = array_at(address, owner, is_read_only, shape=shape, strides=steps, typestr=typestr)
    # A consumer takes an unversioned capsule too, whatever the latest version that it knows.
    made = array.__dlpack__(max_version=max_version) if _NUMPY_HAS_VERSIONS else array.__dlpack__()
    managed = _opened(made)
    managed.tensor.code, managed.tensor.bits, managed.tensor.lanes = dtype
    managed.tensor.device[:] = device
    managed.flags |= _IS_COPIED if is_copy else 0
    return made
