"""A product with a matrix unit's bits. The host plans it, and unit_matmul.inc carries that out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import conversions
from conversions._internal import ROUNDINGS
from conversions.arithmetic._internal import (
    Factor,
    Outline,
    ProductPlan,
    nan_code,
    plan_product,
    schedule_fields,
    unit_fields,
)
from dtypes import DataType, element_layout, lookup
from gpu._kernels.addition import check_result_options
from gpu._kernels.blocks import BlockBuffer, element_form
from gpu._kernels.codec import encode
from gpu._kernels.jobs import Job, Launcher, Varying, format_fields, is_large
from gpu._kernels.product import Operand, elements_of, product_shape
from gpu._kernels.runs import Lanes
from gpu._runtime import Buffer, Device, ceil_div

_PRODUCTS_PER_VALUE = 16  # that take as long as converting one value does

# Rows and panels of a group, by the length of its slab: as many as fit 32 KiB of group memory.
_GROUPS = {32: (64, 4), 64: (32, 2), 128: (16, 1)}
# The build that reads its unit at run time has one lane, which keeps it quick to compile.
_ANY_UNIT = {"SLAB": 128, "ROWS": 8, "PANELS": 8, "DT_LANES": 1}


def _tiling(terms: int, work: int) -> dict[str, int]:
    if not is_large(work):
        return _ANY_UNIT
    slab = min(length for length in _GROUPS if length >= terms)
    rows, panels = _GROUPS[slab]
    return {"SLAB": slab, "ROWS": rows, "PANELS": panels, "DT_LANES": 8}


def _on_host(given: object) -> object:
    """A buffer as `conversions` holds it. Anything else is there already."""
    if not isinstance(given, Buffer):
        return given.read() if isinstance(given, BlockBuffer) else given
    count = given.shape[-1] if element_layout(given.dtype).is_packed else None
    return conversions.EncodedArray(given.read(), given.dtype, count=count)


def _outline(name: str, operand: Operand, k_along_rows: bool) -> Outline:
    """What the plan needs of an operand: its type, its shape and its scales."""
    axis = -1 if k_along_rows else -2
    if isinstance(operand, BlockBuffer):
        return Outline.of(name, operand.read(), axis)
    rows, columns = operand.shape
    row = conversions.encode(np.ones(columns), operand.dtype, saturate=True)
    count = columns if element_layout(operand.dtype).is_packed else None
    codes = np.broadcast_to(row, (rows, *row.shape))
    return Outline.of(name, conversions.EncodedArray(codes, operand.dtype, count=count), axis)


def _grid(device: Device, values: NDArray[Any], dtype: DataType) -> tuple[Buffer, Job]:
    """Upload a matrix without the copies that broadcasting has made, and describe it."""
    values = np.atleast_2d(values)
    once = values[tuple(slice(None if stride else 1) for stride in values.strides)]
    rows, columns = once.shape
    steps = {"row_step": Varying(columns * (rows > 1)), "column_step": Varying(columns > 1)}
    return device.upload(once, dtype), steps


def _factor(
    operand: Operand, outline: Outline, factor: Factor, plan: ProductPlan
) -> tuple[tuple[Buffer, Buffer], Job]:
    data, scales = elements_of(operand), factor.scales
    form = (
        element_form(data, operand.format) if isinstance(operand, BlockBuffer) else Lanes.of(data)
    )
    uploaded, grid = _grid(data.device, scales.values if scales else np.ones(1), DataType.Float)
    return (data, uploaded), {
        "format": format_fields(form.layout),
        "width": form.width,
        "row_bytes": Varying(data.nbytes // max(operand.shape[0], 1)),
        "rows": Varying(outline.shape[0]),
        "k_along_rows": outline.axis == -1,
        "lowest": factor.format.min_exponent,
        "scale_lowest": scales.format.min_exponent if scales else 0,
        "is_tf32": outline.dtype is DataType.Float and factor.format.bits < 32,
        "tf32_rounding": ROUNDINGS.index(plan.tf32_rounding),
        "block": scales.block if scales else 1,
        "scales": grid,
    }


def unit_product(
    a: Operand,
    b: Operand,
    transposes: tuple[bool, bool],
    choices: dict[str, Any],
    options: dict[str, Any],
) -> Buffer:
    """The result of the host's `matmul` with these `choices`, encoded with these `options`."""
    m, n, k = product_shape(a, b, *transposes)
    choices = {name: _on_host(value) for name, value in choices.items()}
    left, right = _outline("a", a, not transposes[0]), _outline("b", b, transposes[1])
    plan = plan_product(left, right, **choices)
    check_result_options(elements_of(a), plan.dtype, options)
    device, problem = a.device, plan.problem
    sum_type = lookup(problem.c.dtype)
    total_type = DataType.Double if sum_type is DataType.Double else DataType.Float
    finishes = bool(plan.scales) or plan.addend is not None

    # With options, the kernel's results stay exact, and `encode` rounds them.
    dtype = (total_type if finishes else sum_type) if options else plan.dtype
    result = device.empty((m, n), dtype)
    if result.nbytes:
        (a_buffers, a_fields), (b_buffers, b_fields) = (
            _factor(a, left, problem.a, plan),
            _factor(b, right, problem.b, plan),
        )
        added = (problem.c, sum_type) if plan.addend is None else (plan.addend, total_type)
        c, c_grid = _grid(device, *added)
        scales = (np.ones(1),) * (2 - len(plan.scales)) + plan.scales
        (first, first_grid), (last, last_grid) = (_grid(device, x, total_type) for x in scales)
        work = m * n * k // _PRODUCTS_PER_VALUE
        tiling = _tiling(problem.unit.terms, work)
        across = ceil_div(n, tiling["PANELS"] * tiling["DT_LANES"])
        schedule = schedule_fields(problem)._asdict()
        job: Job = {
            "unit": unit_fields(problem)._asdict(),
            "schedule": {name: size and Varying(size) for name, size in schedule.items()},
            "a": a_fields,
            "b": b_fields,
            "k": Varying(k),
            "tiles_across": Varying(across),
            "scales_in_unit": problem.scales_in_unit,
            "is_padded": Varying(plan.is_padded),
            "finishes": finishes,
            "adds_c_last": plan.addend is not None,
            "rounds_before_c": plan.rounds_before_c,
            "early_format": format_fields(element_layout(plan.dtype)),
            "saturates": plan.saturates and not options,
            "c": c_grid,
            "first_scale": first_grid,
            "last_scale": last_grid,
            "sum_format": format_fields(element_layout(sum_type)),
            "total_format": format_fields(element_layout(total_type)),
            "result_format": format_fields(element_layout(dtype)),
            "result_width": Lanes.of(result).width,
            "nan_code": nan_code(dtype, plan.nan),
        }
        launcher = Launcher(device, "unit_matmul", job, work, **tiling)
        sums, threads = device.empty((m, n), sum_type), tiling["ROWS"] * tiling["PANELS"]
        items = ceil_div(m, tiling["ROWS"]) * across * threads
        launcher.run("unit_sums", *a_buffers, *b_buffers, c, sums, items=items, group=threads)
        launcher.run("unit_results", sums, first, last, c, result, items=m * n)
        launcher.check(lambda: (a.values(), b.values(), plan.run(lambda _: sums.values())))
    if not options:
        return result
    return encode(result, plan.dtype, **{"saturate": plan.saturates, **options})
