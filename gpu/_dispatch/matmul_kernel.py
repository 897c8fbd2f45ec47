"""The library's matrix product as kernel instances, and `matmul`, which can select among others."""

from typing import Any

from dtypes import DataType, InvalidValueError, MatrixInstruction, MatrixUnit, Spec, Target
from dtypes._internal import check_instance
from gpu._dispatch import field_checks
from gpu._dispatch.dispatcher import Dispatcher, NoKernelError
from gpu._dispatch.instance import KernelInstance, checked_problem, plain_operands
from gpu._dispatch.key import KernelKey
from gpu._dispatch.problem import Problem
from gpu._kernels.block_buffer import Operand, elements_of
from gpu._kernels.cuda_arrays import as_buffer
from gpu._kernels.encode_decode import as_result, check_result_options
from gpu._kernels.tiled_matmul import TILINGS, multiply, product_shape, tiling_for
from gpu._kernels.unit_matmul import unit_product
from gpu._runtime import Buffer


class MatmulKernel(KernelInstance):
    """The library's tiled product for a problem's types and layouts, at one tile shape.

    It runs on any device, at any size. In its key a wave is one thread: `wave_shape` counts the
    threads of a group, and `warp_tile_shape` the results of each.
    """

    TILE_SHAPES = tuple(TILINGS)

    def __init__(self, problem: Problem, tile_shape: tuple[int, int, int]) -> None:
        tile_shape = field_checks.three_sides(tile_shape, "tile_shape")  # type: ignore[assignment]
        if tile_shape not in TILINGS:
            raise InvalidValueError(
                f"no kernel has the tile shape {tile_shape}; use one of {self.TILE_SHAPES}"
            )
        self._tiling = tiling = TILINGS[tile_shape]
        layout_a, layout_b = (
            "column_major" if layout == "column_major" else "row_major"
            for layout in (checked_problem(problem).layout_a, problem.layout_b)
        )
        key = KernelKey(
            dtype_a=problem.dtype_a,
            dtype_b=problem.dtype_b,
            layout_a=layout_a,
            layout_b=layout_b,
            tile_shape=tile_shape,
            wave_shape=(tiling.tile_m // tiling.thread_m, tiling.tile_n // tiling.thread_n, 1),
            warp_tile_shape=(tiling.thread_m, tiling.thread_n, 1),
            block_size=tiling.threads,
        )
        super().__init__(key, f"matmul_{'x'.join(map(str, tile_shape))}")

    @classmethod
    def variants(cls, problem: Problem) -> tuple["MatmulKernel", ...]:
        """A kernel of each tile shape."""
        return tuple(cls(problem, tile_shape) for tile_shape in cls.TILE_SHAPES)

    @property
    def local_memory_bytes(self) -> int:
        """Group memory in use: tiles are decoded to float32."""
        return self._tiling.local_memory_bytes

    def run(self, problem: Problem, *operands: Any) -> float:
        """Write A B into c, and give the time on the device in seconds."""
        if reason := self.refusal(problem):
            raise NoKernelError(
                f"{self.name} cannot serve the problem: {reason}", {self.key.identifier: reason}
            )
        a, b, c, transposes = plain_operands(self.key, problem, operands)
        return multiply(a, b, c, tiling=self._tiling, **transposes)


def matmul(
    a: Operand,
    b: Operand,
    dtype: Spec = DataType.Float,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    dispatcher: Dispatcher | None = None,
    target: str | Target | None = None,
    instruction: str | MatrixInstruction | MatrixUnit | None = None,
    library: str | None = None,
    c: object = None,
    accumulator: Spec = None,
    scale_a: object = None,
    scale_b: object = None,
    promote_every: int | None = None,
    k_slice: int | None = None,
    scale_order: str | None = None,
    **options: Any,
) -> Buffer:
    """Multiply two matrices of any real types, plain, packed or block-scaled, on their device.

    Operands are decoded as they are read, and summed in float32. The product is encoded as `dtype`,
    with the options of `encode`. `transpose_b` takes b as N x K, the way weights are stored, and
    `transpose_a` takes a as K x M. A `dispatcher` selects the kernel in place of the library's.

    With a `target` or an `instruction`, the result has that GPU's bits, on any device. These and
    the keywords after them are those of `conversions.arithmetic.matmul`; `c` and the scales may
    also be buffers. Another library's CUDA array can stand for any buffer.
    """
    check_instance(dispatcher, Dispatcher | None, "expected a gpu.Dispatcher")
    a, b, c, scale_a, scale_b = map(as_buffer, (a, b, c, scale_a, scale_b))
    choices = {
        "target": target,
        "instruction": instruction,
        "library": library,
        "c": c,
        "accumulator": accumulator,
        "scale_a": scale_a,
        "scale_b": scale_b,
        "promote_every": promote_every,
        "k_slice": k_slice,
        "scale_order": scale_order,
    }
    if given := [name for name, value in choices.items() if value is not None]:
        if target is None and instruction is None:
            raise InvalidValueError(
                f"{given[0]} needs a target, such as 'sm_90'; without one the sums are float32"
            )
        if dispatcher is not None:
            raise InvalidValueError(
                f"a dispatcher's kernels do not give the bits of another GPU; leave out either "
                f"dispatcher or {given[0]}"
            )
        return unit_product(a, b, (transpose_a, transpose_b), choices | {"dtype": dtype}, options)
    m, n, k = product_shape(a, b, transpose_a, transpose_b)
    check_result_options(elements_of(a), dtype, options)
    sums = a.device.empty((m, n), DataType.Float)
    if m and n and k:
        if dispatcher is None:
            multiply(a, b, sums, transpose_a, transpose_b, tiling_for(m, n))
        else:
            problem = Problem.of(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
            dispatcher.run(problem, a, b, sums)
    return as_result(sums, dtype, options)
