"""How an array holds codes."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dtypes import InvalidValueError, NumberFormat

Array: TypeAlias = NDArray[Any]


def container(bits: int) -> np.dtype[Any]:
    """The smallest unsigned integer type with this many bits."""
    return np.min_scalar_type((1 << bits) - 1)


class Form(NamedTuple):
    """How an array holds codes: one an item, or as a stream of bits along the last axis."""

    format: NumberFormat
    item: np.dtype[Any]
    width: int  # bits from one code to the next
    unit: int = 0  # a packed row is padded to a multiple of this many bits; 0 if not packed
    high_first: bool = False

    @classmethod
    def plain(cls, fmt: NumberFormat) -> "Form":
        item = container(fmt.bits)
        return cls(fmt, item, 8 * item.itemsize)

    def length(self, count: int) -> int:
        """Items in a row of `count` codes."""
        if not self.unit:
            return count
        return -(-count * self.width // self.unit) * self.unit // (8 * self.item.itemsize)

    def capacity(self, length: int) -> int:
        """Codes in a row of `length` items."""
        return length * 8 * self.item.itemsize // self.width

    def check_whole(self, length: int) -> None:
        """Refuse a row of words that ends inside an element."""
        if self.unit > 8 and length % (words := self.length(1)):
            raise InvalidValueError(
                f"a row has {length} words, which are not whole groups of {words}: elements of "
                f"packed {self.format.name} take {words} words each"
            )
