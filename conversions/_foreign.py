"""Other libraries' arrays as NumPy arrays. No other module of this package knows about them."""

import sys
from typing import Any

import numpy as np

from conversions._plans import Array
from dtypes import InvalidTypeError, numpy_dtype

_PAIRS = "torch.float4_e2m1fn_x2"


def is_foreign(given: object) -> bool:
    """Whether this is a torch tensor. Whoever has one has imported torch."""
    return isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ()))


def holds_pairs(given: Any) -> bool:
    """Whether this is a foreign array with two FP4 values in each item."""
    return is_foreign(given) and str(given.dtype) == _PAIRS


def _obstacle(tensor: Any, torch: Any) -> str | None:
    """Why a tensor's memory is not an array of its values, and what would make it one."""
    if tensor.device.type != "cpu":
        return f"is on {tensor.device}; use .cpu()"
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


def from_foreign(tensor: Any, role: str, *, pairs: bool = False) -> Array:
    """A view of a foreign array. With `pairs`, one that holds pairs of FP4 gives its bytes."""
    torch = sys.modules["torch"]
    refusal = f"cannot read the {role}, which must be a dense CPU tensor of plain numbers"
    if obstacle := _obstacle(tensor, torch):
        raise InvalidTypeError(f"{refusal}: it {obstacle}")
    if holds_pairs(tensor) and not pairs:
        raise InvalidTypeError(
            "the tensor holds pairs of FP4; use unpack(tensor.view(torch.uint8), 'fp4') for codes"
        )
    dtype = np.dtype(np.uint8) if pairs and holds_pairs(tensor) else numpy_dtype(tensor.dtype)
    try:
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if not tensor.is_complex():  # torch cannot export its narrow floats, only their bits
            tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
        array: Array = tensor.numpy().view(dtype)
    except (RuntimeError, TypeError, ValueError) as error:  # it has no memory, as under vmap
        raise InvalidTypeError(f"{refusal}: {str(error).strip().splitlines()[0]}") from None
    return array
