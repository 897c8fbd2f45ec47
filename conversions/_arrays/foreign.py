"""Other libraries' arrays as NumPy arrays. No other module of this package knows about them."""

import sys
from contextlib import suppress
from dataclasses import replace
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from conversions._arrays.bitstreams import read_stream
from conversions._arrays.dlpack import CPU, HOST_DEVICES, Exported
from conversions._cast.plan import Array, Form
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


def _obstacle(tensor: Any, torch: Any) -> str | None:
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
    return None


def _from_torch(tensor: Any) -> Array | Exported:
    """torch's own view is quicker than DLPack's, and stops `resize_` from freeing the memory."""
    torch = sys.modules["torch"]
    if obstacle := _obstacle(tensor, torch):
        raise InvalidTypeError(f"it is no dense CPU or GPU tensor of numbers, but {obstacle}")
    dtype, tensor = tensor.dtype, tensor.detach().resolve_conj().resolve_neg()
    if not dtype.is_complex:  # torch cannot export or copy every narrow type, only its bits
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    bits: Array = tensor.cpu().numpy()
    if dtype is getattr(torch, "float4_e2m1fn_x2", None):
        return replace(Exported.of(bits), element=DataType.FP4, bits=4, lanes=2)
    return bits.view(numpy_dtype(dtype))


def _on_host(given: Any) -> Exported:
    """An array's memory, or else a copy that its library makes after the work queued on it."""
    is_near = (
        not hasattr(given, "__dlpack_device__") or given.__dlpack_device__()[0] in HOST_DEVICES
    )
    array = Exported.of(given) if is_near else Exported.of(given, dl_device=(CPU, 0))
    if array.device[0] not in HOST_DEVICES:
        raise InvalidTypeError(f"this {type(given).__name__} stays on its device; copy it first")
    return array


def _view(array: Exported, shape: tuple[int, ...], steps: tuple[int, ...], item: int) -> Array:
    """Items of so many bytes, so many bytes apart. The view keeps the producer's memory alive."""
    if 0 in shape:
        return np.empty(shape, f"V{item}")
    data = array.address, array.is_read_only or not array.is_versioned  # as JAX's, which is fixed
    interface = {"version": 3, "data": data, "shape": shape, "strides": steps}
    owner = SimpleNamespace(__array_interface__=interface | {"typestr": f"V{item}"}, array=array)
    return np.asarray(owner)


def _bytes(array: Exported) -> Array | None:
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
    *lead, length = array.shape or (1,)
    shape = (*lead, length * array.lanes) if array.shape or array.lanes > 1 else ()
    if 0 in shape:
        return np.empty(shape, dtype)
    if (rows := _bytes(array)) is not None:
        rows = rows if size else _unpacked(rows.reshape(prod(lead), -1), array, shape[-1])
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
        if isinstance(array, np.ndarray):
            return array
        is_packed = packed and array.bits < 8 and array.element is element_layout(packed).lane_dtype
        rows = _bytes(array) if is_packed else None
        return _values(array) if rows is None else rows
    except (BufferError, DTypesError, RuntimeError, TypeError, ValueError) as error:
        if hasattr(given, "__array__") and not _is_torch(given):
            with suppress(RuntimeError, TypeError, ValueError):
                return np.asarray(given)  # JAX shares neither its int4 nor a sharded array
        reason = str(error).strip().partition("\n")[0]
        raise InvalidTypeError(f"cannot read the {role}: {reason}") from None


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


class TorchaoParts(NamedTuple):
    """What torchao's MXTensor and NVFP4Tensor hold, with the blocks along the last axis."""

    element: DataType
    block_size: int
    data: Array
    scales: Array
    global_scale: Array | None
    shape: tuple[int, ...]
    is_swizzled: bool
    is_transposed: bool  # whether the tensor stands for these matrices' transposes


def torchao_parts(given: Any) -> TorchaoParts | None:
    """The parts of one of torchao's block-scaled tensors, or None for anything else."""
    if not (_is_torch(given) and hasattr(given, "qdata") and hasattr(given, "is_swizzled_scales")):
        return None
    data, scales, shape = given.qdata, given.scale, tuple(given.shape)
    if is_transposed := data.ndim > 1 and data.stride(-2) < data.stride(-1):
        data, scales, shape = data.mT, scales.mT, (*shape[:-2], shape[-1], shape[-2])
    name = str(getattr(given, "elem_dtype", "fp4")).removesuffix("_x2")
    element = {"fp6_e2m3": DataType.FP6, "fp6_e3m2": DataType.BF6}.get(name, name)
    whole = getattr(given, "per_tensor_scale", None)
    return TorchaoParts(
        DataType[element_layout(element).name],
        given.block_size,
        from_foreign(data, "data", packed=element),
        from_foreign(scales, "scales"),
        None if whole is None else from_foreign(whole, "global scale"),
        shape,
        given.is_swizzled_scales,
        is_transposed,
    )
