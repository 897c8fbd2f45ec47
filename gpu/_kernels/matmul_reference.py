"""The reference for a matrix product, with an error bound for sums in float32."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conversions.arithmetic._internal import Operand
from gpu._kernels.block_buffer import BlockBuffer, on_host
from gpu._kernels.tiled_matmul import matrix_sizes, product_shape
from gpu._runtime import Buffer

_FLOAT = np.finfo(np.float32)


class _ValuesAndBound(NamedTuple):
    values: NDArray[np.float64]
    bound: NDArray[np.float64]


class MatmulReference(_ValuesAndBound):
    """A product in float64, and how far from it each float32 sum may be."""

    _operands: tuple[Operand, Operand]  # apart from the tuple, which users unpack

    def accepts(self, result: object) -> bool:
        """Whether `explain_matmul` calls this array, tensor or buffer sound, in its own type."""
        stored = Operand.read("the result", on_host(result)).stored
        return stored.shape == self.values.shape and is_sound_result(self._operands, stored)


def is_sound_result(operands: tuple[Operand, Operand], result: object) -> bool:
    """The verdict of `explain_matmul`."""
    from conversions.testing._internal import is_sound  # `import gpu` does not load the test kit

    return is_sound(*operands, on_host(result))


def host_operands(
    a: object, b: object, transpose_a: bool, transpose_b: bool
) -> tuple[Operand, Operand]:
    """Buffers or host arrays, in their own types, each with the axis that is K."""
    return (
        Operand.read("a", on_host(a), -2 if transpose_a else -1),
        Operand.read("b", on_host(b), -1 if transpose_b else -2),
    )


def _float64_rows(operand: Operand) -> NDArray[np.float64]:
    """Its values in rows along K, and infinite where they overflow float32."""
    values = np.asarray(operand.values(), np.float64)
    return np.where(np.isinf(single := values.astype(np.float32)), single, values)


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
    left, right = host_operands(a, b, transpose_a, transpose_b)
    *_, k = matrix_sizes(left.stored.shape, right.stored.shape, transpose_a, transpose_b)
    x, y = _float64_rows(left), _float64_rows(right).T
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
