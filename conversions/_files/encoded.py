"""Codes that remember their type, for the types that no NumPy dtype stands for."""

from dataclasses import dataclass

import numpy as np

from conversions._arrays import Array, Rows, as_codes
from conversions._arrays.foreign import safe_to_keep
from conversions._cast.codec import decode
from dtypes import DataType, NumberFormat, Spec, element_layout


@dataclass(frozen=True, init=False, eq=False, repr=False)
class EncodedArray:
    """Codes with their type, so that `save` can keep a packed type or a custom format.

    Attributes:
        codes: The codes as `encode` gives them.
        dtype: Their type.
        shape: The shape of the values. It ends in `count`, if that was given.
    """

    codes: Array
    dtype: DataType | NumberFormat
    shape: tuple[int, ...]

    def __init__(self, codes: object, dtype: Spec, *, count: int | None = None) -> None:
        layout, array = element_layout(dtype), safe_to_keep(as_codes(codes))
        rows = Rows.of_codes(array, layout, count)
        vars(self).update(codes=rows.checked(array), dtype=layout.dtype, shape=rows.shape)

    def __repr__(self) -> str:
        return f"<EncodedArray {self.dtype.name} of shape {self.shape}>"

    def __eq__(self, other: object) -> bool:
        """Whether the type, shape and every code are the same."""
        if not isinstance(other, EncodedArray):
            return NotImplemented
        same_kind = (self.dtype, self.shape) == (other.dtype, other.shape)
        return same_kind and np.array_equal(self.codes, other.codes)

    def decode(self, *, to: Spec = None, engine: str | None = None) -> Array:
        """The values, as `conversions.decode` gives them, without a packed type's padding."""
        count = self.shape[-1] if element_layout(self.dtype).is_packed else None
        return decode(self.codes, self.dtype, to=to, count=count, engine=engine)
