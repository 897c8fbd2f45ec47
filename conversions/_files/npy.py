"""NumPy's .npy files. `np.load` maps a header unchecked, and some headers crash it."""

import mmap
import warnings
from io import BytesIO
from math import prod
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from conversions._arrays.inputs import as_shape
from conversions._cast.plan import Array
from dtypes import InvalidValueError, lookup

NPY_MAGIC = npy_format.MAGIC_PREFIX

_HEADER_LIMIT = 1 << 16
_HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
    (3, 0): npy_format.read_array_header_2_0,  # 3.0 only adds UTF-8 in the names of fields
}
_ADVICE = (
    "NumPy cannot keep an ml_dtypes type in a .npy file, and pickles are never read; store plain "
    "numbers, or use conversions.save"
)


def read_npy(content: mmap.mmap | bytes) -> Array:
    """A view of the array in a file's bytes."""
    header = BytesIO(content[:_HEADER_LIMIT])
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
    needed, held = prod(shape) * dtype.itemsize, len(content) - start
    if held != needed:
        fault = "is truncated" if held < needed else "holds more than one array"
        raise InvalidValueError(
            f"this .npy file {fault}: {dtype} of shape {shape} takes {needed} bytes, not {held}"
        )
    items = np.frombuffer(content, dtype, prod(shape), start)
    return items.reshape(shape, order="F" if is_fortran else "C")


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """What comes before an array's bytes, in C order."""
    facts = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(header := BytesIO(), facts)
    return header.getvalue()
