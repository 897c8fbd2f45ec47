"""NumPy's .npy files. `np.load` maps a header unchecked, and some headers crash it."""

import warnings
from io import BytesIO
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from conversions._arrays import Array, as_shape
from conversions._files.signatures import refuse_foreign
from dtypes import InvalidValueError, lookup

MAGIC = npy_format.MAGIC_PREFIX
HEADER_LIMIT = 1 << 16  # bytes

_HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
    (3, 0): npy_format.read_array_header_2_0,  # 3.0 only adds UTF-8 in the names of fields
}
_ADVICE = (
    "NumPy cannot keep an ml_dtypes type in a .npy file, and pickles are never read; store plain "
    "numbers, or use conversions.save"
)


class NpyHeader(NamedTuple):
    """What a .npy file says of its array. `size` is the header's own length in bytes."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool
    size: int

    def array_of(self, data: Array) -> Array:
        """A view of the bytes that follow the header."""
        return data.view(self.dtype).reshape(self.shape, order="F" if self.is_fortran else "C")


def parse_header(opening: bytes, file_size: int) -> NpyHeader:
    """The header in a file's first bytes, which must account for all the others."""
    header = BytesIO(opening[:HEADER_LIMIT])
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, is_fortran, dtype = _HEADER_READERS[npy_format.read_magic(header)](header)
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways
        reason = ascii(str(error)[:200])
        if "dtype descriptor" in reason:
            raise InvalidValueError(f"its type cannot be read ({reason}). {_ADVICE}") from None
        raise InvalidValueError(f"this .npy file is truncated or damaged ({reason})") from None
    try:
        lookup(dtype)
    except InvalidValueError:
        raise InvalidValueError(
            f"its items are {dtype.str}, none of our types. {_ADVICE}"
        ) from None
    shape, start = as_shape(shape), header.tell()
    needed, held = prod(shape) * dtype.itemsize, file_size - start
    if held != needed:
        fault = "is truncated" if held < needed else "holds more than one array"
        raise InvalidValueError(
            f"this .npy file {fault}: {dtype} of shape {shape} takes {needed} bytes, not {held}"
        )
    return NpyHeader(dtype, shape, is_fortran, start)


def array_in(content: bytes) -> Array | None:
    """The array in a .npy file's bytes. None for text or raw bytes; other kinds are refused."""
    if not content.startswith(MAGIC):
        refuse_foreign(content)
        return None
    header = parse_header(content, len(content))
    return header.array_of(np.frombuffer(content, np.uint8)[header.size :])


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """What comes before an array's bytes, in C order."""
    facts = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header := BytesIO(), facts)
    return header.getvalue()
