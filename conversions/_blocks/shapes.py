"""Shapes and arrays that come from a caller or a file, checked before they are used."""

from conversions._codec import as_unpaired
from conversions._inputs import as_shape as checked_shape
from conversions._rows import check_width, packed_shape

__all__ = ["as_unpaired", "check_width", "checked_shape", "packed_shape"]
