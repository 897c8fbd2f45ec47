"""Joining stored tensors into weights, by their names and types alone."""

from collections.abc import Mapping
from functools import cache

from conversions import BlockFormat
from conversions._layouts.stacks import SAFETENSORS_LAYOUTS
from conversions._layouts.stored import WEIGHT, StoredTensor, StoredWeight, part_names
from dtypes import DataType, IntFormat, NumberFormat, element_layout

_CONVENTIONS = [each for layout in SAFETENSORS_LAYOUTS.values() for each in layout.conventions]
_DATA = sorted({each.data for each in _CONVENTIONS}, key=lambda suffix: (-len(suffix), suffix))
_SCALES = {each.scales for each in _CONVENTIONS}
_DATA_TYPES = {(each.data, dtype) for each in _CONVENTIONS for dtype in each.data_types}


@cache
def holds_codes(dtype: DataType | NumberFormat | BlockFormat) -> bool:
    """Whether stacks keep quantized weights in arrays of this type."""
    if not isinstance(dtype, DataType) or dtype is DataType.Bool:
        return False
    fmt = element_layout(dtype).format
    return fmt.bits <= (32 if isinstance(fmt, IntFormat) else 8)


@cache
def _suffixes(data: str, dtype: DataType) -> tuple[str, ...]:
    """The parts that such elements may have.

    Codes of any type take every stack's, so that a mismatch is an error and not two tensors.
    """
    found: list[str] = []
    for layout in SAFETENSORS_LAYOUTS.values():
        for convention in layout.conventions:
            if convention.data == data and holds_codes(dtype):
                found += [*convention.suffixes, *layout.extras, *layout.refused]
            elif convention.data == data and dtype in convention.data_types:
                found += convention.suffixes
    return tuple(suffix for suffix in dict.fromkeys(found) if suffix != data)


def _weight_name(stored: str, data: str) -> str | None:
    """Undo `part_names` for the elements."""
    stem = stored.removesuffix(data)
    if stem != stored and (stem[-1:] in ("", ".") or data.startswith(WEIGHT)):
        return stem + WEIGHT
    if stem != stored and stem.endswith("_"):
        return stem[:-1]
    ending = data.removeprefix(WEIGHT)
    is_short = ending != data and stored.endswith(ending) and not ending.startswith(".")
    return stored.removesuffix(ending) if is_short else None


def _join(tensor: StoredTensor, plain: Mapping[str, StoredTensor]) -> StoredWeight:
    for data in _DATA if len(tensor.shape) > 1 or tensor.name.endswith(WEIGHT) else ():
        if (name := _weight_name(tensor.name, data)) is None:
            continue
        parts = {data: tensor}
        for suffix in _suffixes(data, tensor.dtype):
            for key in part_names(name, suffix):
                if key in plain:
                    parts.setdefault(suffix, plain[key])
        # A name such as "<layer>.qweight" speaks for itself, even if its scales are lost.
        is_surely_codes = (data, tensor.dtype) in _DATA_TYPES and holds_codes(tensor.dtype)
        is_surely_codes &= tensor.name.endswith(data) and (WEIGHT in data or "." in tensor.name)
        if is_surely_codes or parts.keys() & _SCALES:
            if name != tensor.name and name in plain:
                parts[WEIGHT] = plain[name]  # no convention has both, so reading it is refused
            return StoredWeight(name, data, parts)
    return StoredWeight.alone(tensor)


def join(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredWeight]:
    """Every weight by its name. Each stored tensor is a part of at least one."""
    plain = {name: tensor for name, tensor in tensors.items() if not tensor.is_typed}
    joined = [_join(tensor, plain) for tensor in plain.values()]
    weights: dict[str, StoredWeight] = {}
    claimed: set[str] = set()
    for weight in sorted(joined, key=lambda weight: -len(weight.parts)):
        if weight.parts[weight.data].name in claimed:
            continue
        if weight.name not in weights and (weight.name in plain or weight.name not in tensors):
            weights[weight.name] = weight
            claimed.update(part.name for part in weight.parts.values())
    left = {
        name: StoredWeight.alone(tensor) for name, tensor in tensors.items() if name not in claimed
    }
    return weights | left
