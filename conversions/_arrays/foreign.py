"""Other libraries' arrays as NumPy arrays: torch's tensors, and whatever has `__dlpack__`."""

import sys
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from conversions._arrays.bitstreams import read_stream
from conversions._arrays.dlpack import CPU, HOST_DEVICES, Exported, array_at, first_line, resolved
from conversions._arrays.forms import Array, Form
from dtypes import (
    DataType,
    DTypesError,
    InvalidTypeError,
    NumberFormat,
    Spec,
    element_layout,
    number_format,
    numpy_dtype,
)

_BYTE = np.dtype(np.uint8)


def is_foreign(given: object) -> bool:
    """Whether this is an array that another library shares through DLPack."""
    return hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray | np.generic | type)


def _is_torch(given: object) -> bool:
    """Whoever has a torch tensor has imported torch."""
    return isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ()))


def _why_unreadable(tensor: Any, torch: Any) -> str | None:
    """Why a tensor's memory is not an array of its values, and what would make it one."""
    if tensor.is_meta:
        return "is on meta, which holds no values; make it on cpu or a GPU"
    if tensor.is_nested:
        return "is nested; use .unbind() or .to_padded_tensor(value)"
    if isinstance(tensor, torch.masked.MaskedTensor):
        return "is masked; use .to_tensor(value)"
    if tensor.layout != torch.strided:
        return f"has the layout {tensor.layout}; use .to_dense()"
    # A subclass with its own dispatch, such as torchao's, keeps its data in other tensors.
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if tensor.is_quantized or is_wrapper:
        return f"({type(tensor).__name__}, {tensor.dtype}) wraps its data; use .dequantize()"
    if tensor.numel() and not tensor.untyped_storage().data_ptr():
        return "has no memory, as when FSDP has freed it; gather it first"
    return None


def _from_torch(tensor: Any) -> Exported:
    """A tensor's memory on the host. Its `.numpy()` would forbid `resize_` for good."""
    torch = sys.modules["torch"]
    if reason := _why_unreadable(tensor, torch):
        raise InvalidTypeError(f"it is no dense CPU or GPU tensor of numbers, but {reason}")
    dtype, tensor = tensor.dtype, resolved(tensor)
    if not tensor.is_cpu:  # torch cannot copy every narrow type, only its bits
        tensor = (tensor.view(torch.uint8) if dtype.itemsize == 1 else tensor).cpu()
    lanes = 2 if dtype is getattr(torch, "float4_e2m1fn_x2", None) else 1
    return Exported(
        address=tensor.data_ptr(),
        shape=tuple(tensor.shape),
        strides=tensor.stride(),
        element=DataType.FP4 if lanes == 2 else DataType[element_layout(dtype).name],
        bits=8 * dtype.itemsize // lanes,
        lanes=lanes,
        device=(CPU, 0),
        is_read_only=False,
        owner=tensor.untyped_storage(),
    )


def safe_to_keep(array: Array) -> Array:
    """The array, or a copy if it lies in a torch tensor whose memory `resize_` could free."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    owner: Any = getattr(base, "owner", None)  # as `array_at` leaves it
    return array.copy() if hasattr(owner, "resizable") and owner.resizable() else array


def _on_host(given: Any) -> Exported:
    """An array's memory, or else a copy that its library makes after the work queued on it."""
    device = given.__dlpack_device__()[0] if hasattr(given, "__dlpack_device__") else CPU
    array = Exported.of(given) if device in HOST_DEVICES else Exported.of(given, dl_device=(CPU, 0))
    if array.device[0] not in HOST_DEVICES:
        raise InvalidTypeError(f"this {type(given).__name__} stays on its device; copy it first")
    return array


def _view(array: Exported, shape: tuple[int, ...], steps: tuple[int, ...], item: int) -> Array:
    """The array's memory as untyped items of `item` bytes, with strides in bytes."""
    if 0 in shape:
        return np.empty(shape, f"V{item}")
    layout = {"shape": shape, "strides": steps, "typestr": f"V{item}"}
    return array_at(array.address, array.owner, array.may_be_read_only, **layout)


def _row_bytes(array: Exported) -> Array | None:
    """The rows of an array with several lanes in an item, or in a byte; None if they are ragged."""
    *lead, length = array.shape or (1,)
    *steps, step = array.strides or (1,)
    bits = array.bits * array.lanes
    if bits % 8 == 0:
        size = bits // 8
        items = _view(array, (*lead, length, size), (*(size * n for n in (*steps, step)), 1), 1)
        return items.view(_BYTE).reshape(*lead, length * size)
    if step != 1 or any(bits * n % 8 for n in (length, *steps)):
        return None
    shape = (*lead, length * bits // 8)
    return _view(array, shape, (*(bits * n // 8 for n in steps), 1), 1).view(_BYTE)


def _unpacked(rows: Array, array: Exported, count: int) -> Array:
    form = Form(number_format(array.element), _BYTE, array.bits, 8)
    return read_stream(np.ascontiguousarray(rows), form, count)


def _values(array: Exported) -> Array:
    """One value an item. An item's lanes lie along the last axis."""
    dtype, size = numpy_dtype(array.element), array.bits // 8
    if size and array.lanes == 1:
        return _view(array, array.shape, tuple(size * n for n in array.strides), size).view(dtype)
    if 0 in (shape := array.value_shape):
        return np.empty(shape, dtype)
    if (rows := _row_bytes(array)) is not None:
        rows = rows if size else _unpacked(rows.reshape(prod(shape[:-1]), -1), array, shape[-1])
        return np.ascontiguousarray(rows).view(dtype).reshape(shape)
    if min(array.strides, default=0) < 0:
        raise InvalidTypeError(f"its packed {array.element} run backwards; make it contiguous")
    # The rows do not start on whole bytes, so the strides only apply once all is unpacked.
    count = array.lanes * (1 + int(np.dot(np.subtract(array.shape, 1), array.strides)))
    stream = _view(array, (1, -(-count * array.bits // 8)), (0, 1), 1).view(_BYTE)
    steps = (*(array.lanes * n for n in array.strides), 1)
    codes = _unpacked(stream, array, count)
    items = np.lib.stride_tricks.as_strided(codes, (*array.shape, array.lanes), steps)
    return items.reshape(shape).view(dtype)


def _from_buffer(buffer: Any, codes: bool) -> Array:
    """A gpu.Buffer. DLPack shows it with its padding, and as integers if it lacks the type."""
    if codes:
        return np.asarray(buffer.read())
    array = _on_host(buffer)
    if array.element not in (buffer.dtype, element_layout(buffer.dtype).lane_dtype):
        raise InvalidTypeError(f"DLPack has no array of {buffer.dtype.name}; use .values()")
    values = np.atleast_1d(_values(array))
    return values[..., : prod(buffer.shape[-1:])].reshape(buffer.shape)


def from_foreign(given: Any, role: str, *, codes: bool = False, packed: Spec = None) -> Array:
    """A foreign array's values: a view, unless they are on a GPU or share bytes.

    With `codes`, a gpu.Buffer gives its codes. An array that packs values of the type `packed` into
    bytes gives those bytes.
    """
    try:
        if isinstance(getattr(given, "dtype", None), DataType | NumberFormat):
            return _from_buffer(given, codes)
        array = _from_torch(given) if _is_torch(given) else _on_host(given)
        is_packed = packed and array.bits < 8 and array.element is element_layout(packed).lane_dtype
        rows = _row_bytes(array) if is_packed else None
        return _values(array) if rows is None else rows
    except (BufferError, DTypesError, RuntimeError, TypeError, ValueError) as error:
        if hasattr(given, "__array__") and not _is_torch(given):
            with suppress(RuntimeError, TypeError, ValueError):
                return np.asarray(given)  # JAX shares neither its int4 nor a sharded array
        raise InvalidTypeError(f"cannot read the {role}: {first_line(error)}") from None


def as_target(given: Any) -> Array:
    """A foreign array that a result is written into."""
    is_lazy = _is_torch(given) and (given.requires_grad or given.is_conj() or given.is_neg())
    if not is_lazy and given.__dlpack_device__()[0] in HOST_DEVICES:
        view = from_foreign(given, "out")
        if not view.size or view.ctypes.data == Exported.of(given).address:
            return view
    raise InvalidTypeError(
        f"cannot write into this {type(given).__name__}; out must be a plain array on the host, "
        "with no gradient and whole bytes for each value"
    )
