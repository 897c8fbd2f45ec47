"""The matrix product: exact, or as a GPU computes it."""

import numpy as np

from conversions._cast.options import wants_native
from conversions._cast.plan import Array
from conversions.arithmetic._matmul import native_engine, numpy_engine
from conversions.arithmetic._matmul.choice import default_accumulator
from conversions.arithmetic._matmul.exact import exact_product
from conversions.arithmetic._matmul.plan import plan_product
from conversions.arithmetic._matmul.problem import Engine
from conversions.arithmetic._matmul.request import Request, result_type
from conversions.arithmetic._matmul.specials import Sum
from dtypes import (
    DataType,
    InvalidValueError,
    MatrixInstruction,
    MatrixUnit,
    Spec,
    Target,
    number_format,
)


def engine_named(name: str | None) -> Engine:
    """The "native" or the "numpy" engine; by default the first, if it is built."""
    return native_engine.run if wants_native(name) else numpy_engine.run


def _exact_matmul(request: Request, accumulator: Spec, dtype: Spec) -> Array:
    *batch, m, n = request.shape
    is_scaled = request.scale_a is not None or request.scale_b is not None
    default = DataType.Float if is_scaled else default_accumulator(request.a, request.b)
    result = result_type(dtype, result_type(accumulator, default))

    a, b = request.a.values(), request.b.values()
    c = None if request.c is None else np.broadcast_to(request.c, request.shape)
    if a.shape[-1] == 0:  # as if padded with zeros
        a = b = np.zeros((1, 1))
    a, b = (np.broadcast_to(x, (*batch, rows, x.shape[-1])) for x, rows in ((a, m), (b, n)))
    terms = Sum(a, b, c)
    if is_scaled:
        rows, columns = (1 if x is None else x for x in (request.scale_a, request.scale_b))
        terms = terms._replace(
            scale_a=np.broadcast_to(rows, (*batch, m, 1)),
            scale_b=np.broadcast_to(columns, (*batch, 1, n)).swapaxes(-1, -2),
        )
    return request.result(exact_product(terms, number_format(result)), result)


def matmul(
    a: object,
    b: object,
    c: object = None,
    *,
    target: str | Target | None = None,
    instruction: str | MatrixInstruction | MatrixUnit | None = None,
    library: str | None = None,
    transpose_b: bool = False,
    accumulator: Spec = None,
    dtype: Spec = None,
    scale_a: object = None,
    scale_b: object = None,
    promote_every: int | None = None,
    k_slice: int | None = None,
    scale_order: str | None = None,
    engine: str | None = None,
) -> Array:
    """scale_a * scale_b * (a @ b) + c: exact and rounded once, or with the bits that a GPU gives.

    Args:
        a, b: NumPy, ml_dtypes or torch arrays, EncodedArrays or BlockTensors, of shapes (M, K) and
            (K, N). Leading axes and vectors work as in NumPy.
        c: What is added. It broadcasts to the result.
        target: The GPU, such as "sm_90". Without it or an `instruction`, the product is exact.
        instruction: A family ("mma", "wgmma", "tcgen05", "mfma"), a name, a record from
            `Target.instructions`, or a MatrixUnit. By default, the first that takes the operands.
        library: "torch", "torch_fast" or "triton": the schedule of that library's kernels.
        transpose_b: Whether b is (N, K).
        accumulator: The type of the sums: by default Float, or Int32 for integers.
        dtype: The result's type; by default the accumulator's.
        scale_a, scale_b: A scalar each, or of shapes (M, 1) and (1, N).
        promote_every: Start from zero after so many elements of K, and add the sums in Float.
        k_slice: Split K into slices of this length, and add their results in Float.
        scale_order: How scales meet a sum p: "together" is (scale_a * scale_b) * p, the default
            for scalars; "b_first" is (p * scale_b) * scale_a, the default otherwise; or "a_first".
        engine: "native" or "numpy". Both give the same bits.
    """
    run = engine_named(engine)
    if target is None and instruction is None:
        schedule = (library, promote_every, k_slice, scale_order)
        if any(option is not None for option in schedule):
            raise InvalidValueError(
                "library, promote_every, k_slice and scale_order need a target, such as 'sm_90'; "
                "without one the product is exact"
            )
        request = Request.read(a, b, c, transpose_b, scale_a, scale_b)
        return _exact_matmul(request, accumulator, dtype)
    plan = plan_product(
        a,
        b,
        c,
        target=target,
        instruction=instruction,
        library=library,
        transpose_b=transpose_b,
        accumulator=accumulator,
        dtype=dtype,
        scale_a=scale_a,
        scale_b=scale_b,
        promote_every=promote_every,
        k_slice=k_slice,
        scale_order=scale_order,
    )
    return plan.run(run)
