"""From `matmul`'s arguments to an engine's problem, and from its sums to the result."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

import dtypes
from conversions._arrays.chunks import boxes
from conversions._arrays.inputs import at
from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from conversions.arithmetic._matmul.choice import (
    Choice,
    choose_instruction,
    fit_unit,
    goes_into_unit,
)
from conversions.arithmetic._matmul.operands import Operand
from conversions.arithmetic._matmul.problem import (
    FLOAT,
    BlockScales,
    Engine,
    Factor,
    UnitProblem,
    total_format,
)
from conversions.arithmetic._matmul.request import Request, result_type
from conversions.arithmetic._matmul.schedule import Library, find_library, intervals
from conversions.arithmetic._matmul.steps import rounded
from dtypes import DataType, InvalidValueError, MatrixUnit, NumberFormat, Spec, number_format
from dtypes._internal import check_choice

SCALE_ORDERS = ("together", "b_first", "a_first")


@dataclass(frozen=True)
class ProductPlan:
    """A product on a unit, ready for any engine.

    Attributes:
        request: The caller's arguments.
        problem: What the engine computes.
        scales: What multiplies its sums in turn, as float64 that broadcast against them.
        addend: The c that is added after that, if the engine does not start from it.
        is_padded: Whether the last instruction has a whole step past K, which no engine runs.
        dtype: The result's type.
        tf32_rounding: How Float operands became TF32, if they did.
        rounds_before_c: Whether the sums are rounded to `dtype` before `addend` is added.
        saturates: Whether a result beyond `dtype`'s range becomes its largest value.
    """

    request: Request
    problem: UnitProblem
    scales: tuple[Array, ...]
    addend: Array | None
    is_padded: bool
    dtype: DataType | NumberFormat
    tf32_rounding: str
    rounds_before_c: bool
    saturates: bool

    @property
    def nan(self) -> str:
        """Which NaN the result has, as `nan_code` takes it."""
        return "negative" if self.problem.unit.negative_nan else "ones"

    def _finished(self, sums: Array, box: tuple[slice, ...]) -> Array:
        format = total_format(self.problem.accumulator)
        values = round_to(sums[box], format, to=DataType.Double)
        for scale in self.scales:
            values = rounded(values * np.broadcast_to(scale, sums.shape)[box], format)
        if self.addend is None:
            return values
        if self.rounds_before_c:
            values = round_to(values, self.dtype, to=DataType.Double)
        return rounded(values + round_to(self.addend[box], DataType.Double), format)

    @np.errstate(all="ignore")
    def run(self, engine: Engine) -> Array:
        """The result, with the sums from an engine."""
        problem = self.problem
        sums = engine(problem) if problem.a.values.size and problem.c.size else problem.c.copy()
        if self.is_padded:  # a product of the padding is +0, and so is its sum with -0
            sums[sums.view(f"u{sums.itemsize}") == 1 << (8 * sums.itemsize - 1)] = 0
        if self.scales or self.addend is not None:
            values = sums.view(f"f{sums.itemsize}")
            for box in boxes(sums.shape, (1,) * sums.ndim):
                values[box] = round_to(self._finished(sums, box), values.dtype)
            sums = values
        return self.request.result(sums, self.dtype, self.nan, self.saturates)


def _factor(
    operand: Operand, other: Operand, choice: Choice, library: Library, batch: tuple[int, ...]
) -> Factor:
    dtype = getattr(choice, operand.name)
    values = operand.elements(
        DataType.Double if choice.accumulator is DataType.Double else DataType.Float
    )
    if (operand.dtype, dtype) == (DataType.Float, DataType.TF32):
        if library.tf32_rounding == "toward_zero":  # by its bits, so a low NaN becomes Inf
            values = (values.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
        else:
            values = round_to(values, DataType.TF32, rounding=library.tf32_rounding)
    rows, depth = operand.shape[-2:]
    scales = operand.scales[0]
    if scales is None and (like := other.scales[0]):
        scales = BlockScales(np.ones(1, np.float32), like.block, FLOAT)
    if scales:
        spread = np.broadcast_to(scales.values, (*batch, rows, -(-depth // scales.block)))
        scales = BlockScales(spread, scales.block, scales.format)
    format = number_format(DataType.Half if choice.unit.kind == "widened" else dtype)
    return Factor(np.broadcast_to(values, (*batch, rows, depth)), format, scales)


def _held(c: Array, format: NumberFormat, storage: DataType) -> Array:
    """c in the type in which it is added, which must hold it."""
    held = round_to(c, format, to=storage, saturate=not format.has_inf, nan="zero")
    # Rounding up and down agree on the values that a format has, and on no others.
    down, up = (
        round_to(c, format, rounding=way, saturate=not format.has_inf, nan="zero")
        for way in ("down", "up")
    )
    lost = down < up if format.has_inf else held != c
    if lost.any():
        index = int(lost.argmax())
        raise InvalidValueError(
            f"c is added in {format.name}, which cannot hold {c.flat[index]} {at(index, c.shape)}; "
            f"round it first, with round_to(c, '{format.name}')"
        )
    return held


def _outer_scales(request: Request, accumulator: NumberFormat, order: object) -> tuple[Array, ...]:
    """The scales that multiply whole sums, in their order."""
    format = total_format(accumulator)
    own_a, own_b = request.a.scales[1], request.b.scales[1]
    if own_b is not None:
        own_b = own_b.swapaxes(-1, -2)

    def product(*scales: Array | None) -> list[Array]:
        given = [round_to(x, format, to=DataType.Double) for x in scales if x is not None]
        return [reduce(lambda x, y: rounded(x * y, format), given)] if given else []

    a, b = product(own_a, request.scale_a), product(own_b, request.scale_b)
    if order is None:
        is_by_row = any(side > 1 for scale in a + b for side in scale.shape[-2:])
        order = "b_first" if is_by_row else "together"
    orders = {
        "together": lambda: product(*a, *b),
        "b_first": lambda: b + a,
        "a_first": lambda: a + b,
    }
    return tuple(orders[check_choice(order, "scale_order", SCALE_ORDERS)]())


@np.errstate(all="ignore")
def plan_product(
    a: object,
    b: object,
    c: object = None,
    *,
    target: str | dtypes.Target | None = None,
    instruction: object = None,
    library: str | None = None,
    transpose_b: bool = False,
    accumulator: Spec = None,
    dtype: Spec = None,
    scale_a: object = None,
    scale_b: object = None,
    promote_every: int | None = None,
    k_slice: int | None = None,
    scale_order: str | None = None,
) -> ProductPlan:
    """Check the arguments of a `matmul` that has a target or an instruction."""
    request = Request.read(a, b, c, transpose_b, scale_a, scale_b)
    left, right, shape = request.a, request.b, request.shape
    chip = None if target is None else dtypes.target(target)
    wanted = None if accumulator is None else dtypes.lookup(accumulator)
    if isinstance(instruction, MatrixUnit):
        choice = fit_unit(left, right, instruction, wanted)
    else:
        choice = choose_instruction(left, right, chip, instruction, wanted)
    preset, format = find_library(library, chip), number_format(choice.accumulator)
    promote_every, k_slice = intervals(left, right, choice, preset, promote_every, k_slice)
    scales = _outer_scales(request, format, scale_order)

    is_integer = choice.accumulator is DataType.Int32
    storage = choice.accumulator if is_integer else dtypes.lookup(total_format(format))
    start, addend = np.zeros((), dtypes.numpy_dtype(storage)), None
    if request.c is not None and (scales or (preset.adds_c_last and not is_integer)):
        wide = total_format(format)
        addend = np.broadcast_to(_held(request.c, wide, dtypes.lookup(wide)), shape)
    elif request.c is not None:
        start = _held(request.c, format, storage)
    unit = choice.unit
    if unit.kind == "widened" and preset.widened_start:
        unit = unit._replace(start=preset.widened_start)
    has_row_blocks = left.has_row_blocks and right.has_row_blocks
    problem = UnitProblem(
        a=_factor(left, right, choice, preset, shape[:-2]),
        b=_factor(right, left, choice, preset, shape[:-2]),
        c=np.broadcast_to(start, shape),
        unit=unit,
        accumulator=format,
        promote_every=promote_every,
        k_slice=k_slice,
        scales_in_unit=goes_into_unit(left.scales[0]),
        scale_order=scale_order or (preset.row_block_order if has_row_blocks else "together"),
    )
    is_padded = not is_integer and -left.shape[-1] % choice.depth >= unit.terms
    default = DataType.Float if is_integer and scales else choice.accumulator
    result = result_type(dtype, default, chip)
    # Where rows are whole multiples of 16 bytes, cuBLAS adds any c but a bias to its stored result.
    is_bias = request.c is not None and request.c.shape == shape[-1:]
    is_16_bit = result is choice.a and result in (DataType.Half, DataType.BFloat16)
    adds_to_stored = is_16_bit and shape[-1] % 8 == 0 and not (is_bias or scales)
    return ProductPlan(
        request,
        problem,
        scales,
        addend,
        is_padded,
        result,
        preset.tf32_rounding,
        rounds_before_c=addend is not None and adds_to_stored,
        saturates=preset.saturates_fp8 and result in (DataType.FP8, DataType.BF8),
    )
