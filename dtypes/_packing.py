"""How much room values take when they are packed."""

from dtypes._built_in_types import PACKED
from dtypes._checks import check_integer
from dtypes._elements import element_layout
from dtypes._errors import InvalidValueError
from dtypes._model import DataType, Spec, lookup


def byte_count(count: int, dtype: Spec) -> int:
    """Bytes that `count` values take, packed without gaps.

    A packed type such as FP4x8 comes in whole elements, so its last one is counted in full.
    """
    count = check_integer(count, "count", 0)
    layout = element_layout(dtype)
    elements = count if layout.is_complex else -(-count // layout.lanes)
    return -(-elements * layout.lanes * layout.lane_bits // 8)


def register_count(count: int, dtype: Spec) -> int:
    """32-bit registers that `count` values take, packed as for `byte_count`."""
    return -(-byte_count(count, dtype) // 4)


def packed_type(dtype: Spec) -> DataType:
    """The type that fills whole registers with this segment type: FP4x8 for FP4 and for itself."""
    segment = segment_type(dtype)
    packed = segment.info.packed_variable_type
    if packed is None:
        choices = ", ".join(segment for segment, _ in PACKED.values())
        raise InvalidValueError(f"{segment} has no packed type; these do: {choices}")
    return packed.data_type


def segment_type(dtype: Spec) -> DataType:
    """The type that a packed type is made of: FP4 for FP4x8. Any other type gives itself."""
    return lookup(dtype).info.segment_variable_type.data_type
