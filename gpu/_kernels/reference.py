"""The reference for a matrix product, with an error bound for sums in float32."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conversions import EncodedArray
from conversions.arithmetic._internal import Operand, read_stored, real_values
from conversions.testing._internal import Observed, judged
from dtypes import element_layout, number_format
from gpu._kernels.blocks import BlockBuffer
from gpu._kernels.product import matrix_sizes, product_shape
from gpu._runtime import Buffer

_FLOAT = np.finfo(np.float32)


class _ValuesAndBound(NamedTuple):
    values: NDArray[np.float64]
    bound: NDArray[np.float64]


class MatmulReference(_ValuesAndBound):
    """A product in float64, and how far from it each float32 sum may be."""

    _operands: tuple[Any, Any] | None = None  # apart from the tuple, which users unpack

    @np.errstate(all="ignore")
    def accepts(self, result: object) -> bool:
        """Whether a correct kernel could have written this array, tensor or buffer, in its type.

        Each value must be the rounding of a sum within the bound, with NaN and Inf in the same
        places, and `explain_matmul` must name no fault. The bits of a known GPU pass too.
        """
        stored, dtype = read_stored("the result", _on_host(result))
        if stored.shape != self.values.shape:
            return False
        values = np.asarray(real_values("the result", stored), np.float64)
        is_unbounded = np.isinf(self.bound)
        excess = Observed.of(values, number_format(dtype)).excess(self.values, is_unbounded)
        is_within = bool(((np.abs(excess) <= self.bound) | is_unbounded).all())
        if self._operands is None:
            return is_within
        found = judged(*self._operands, stored, {}, is_quick=True)
        if not is_within:
            return found.sound and found.options is not None
        # Errors of any pattern are within their rights here, unless a fault has that very pattern.
        return all(cause.startswith("wrong_") for cause in found.causes)


def _on_host(given: object) -> object:
    if isinstance(given, BlockBuffer):
        return given.read()
    if not isinstance(given, Buffer):
        return given
    count = given.shape[-1] if element_layout(given.dtype).is_packed else None
    return EncodedArray(given.read(), given.dtype, count=count)


def _matrix(name: str, operand: object, transpose: bool) -> tuple[NDArray[Any], Operand]:
    """The values as float64, but infinite where they are as float32; and the same in their type."""
    stored, dtype = read_stored(name, _on_host(operand))
    values = np.asarray(real_values(name, stored), np.float64)
    values = np.where(np.isinf(single := values.astype(np.float32)), single, values)
    return values.T if transpose else values, Operand(
        name, stored, dtype, -1 if (name == "a") != transpose else -2
    )


@np.errstate(all="ignore")
def matmul_reference(
    a: Any, b: Any, *, transpose_a: bool = False, transpose_b: bool = False
) -> MatmulReference:
    """Compute the product with NumPy in float64, with a bound for any float32 kernel's error.

    The operands are two buffers, or else arrays, tensors, EncodedArrays or BlockTensors.

    On its way into a result, a term is rounded at most K + 2 times: as two operands, as a product
    and in K - 1 sums. So the error is at most ((1 + u)^(K + 2) - 1) |A| |B| with u = 2^-24, in
    any order of summation. A device that flushes subnormals loses less than 2^-126 more in each
    of 2 K operations, and the terms that have a subnormal operand. The bound is infinite where a
    partial sum could overflow.
    """
    if any(isinstance(operand, Buffer | BlockBuffer) for operand in (a, b)):
        product_shape(a, b, transpose_a, transpose_b)
    x, left = _matrix("a", a, transpose_a)
    y, right = _matrix("b", b, transpose_b)
    *_, k = matrix_sizes(left.stored.shape, right.stored.shape, transpose_a, transpose_b)
    size_x, size_y = (np.where(np.isfinite(values), np.abs(values), 0) for values in (x, y))
    unit = 2.0**-24 + 2.0**-52  # float32's rounding error, and this function's own
    growth = math.expm1((k + 2) * math.log1p(unit))
    total = size_x @ size_y

    tiny = float(_FLOAT.smallest_normal)
    tiny_x, tiny_y = (np.where(size < tiny, size, 0) for size in (size_x, size_y))
    flushed = np.full(total.shape, 2 * k * tiny)
    if tiny_x.any() or tiny_y.any():
        flushed += tiny_x @ size_y + size_x @ tiny_y
    bound = growth * total + (1 + growth) * flushed
    reference = MatmulReference(x @ y, np.where(total + bound > _FLOAT.max, np.inf, bound))
    reference._operands = left, right
    return reference
