"""`matmul_inputs`: operands whose product is the same on every unit, or differs on each."""

from itertools import product
from typing import Any, TypeAlias

import numpy as np

import dtypes
from conversions._blocks.format import BlockFormat, block_parts
from conversions._blocks.quantizer import quantize
from conversions._blocks.tensor import BlockTensor
from conversions._cast.codec import encode
from conversions._cast.plan import Array
from conversions._files.encoded import EncodedArray
from conversions.arithmetic._matmul.operands import Stored, real_values
from conversions.testing._casts.points import block_or_layout
from conversions.testing._products.given import doubles
from dtypes import DataType, ElementLayout, IntFormat, InvalidValueError, Spec, number_format
from dtypes._internal import check_choice, check_integer

Kind: TypeAlias = BlockFormat | ElementLayout

_SCALES = (1.0, 2.0)
_FLOAT_EXACT = 1 << 24  # Float holds every whole number up to this
# Half holds those up to 2048. A sum of terms with random signs, whose squares add up to no more
# than this, gets that far with a chance below 2 exp(-2048^2 / (2 * 32768)), or 1e-27 (Hoeffding).
_HALF_SQUARES = 1 << 15
_MOST_VALUES = 1 << 30


def _stored(values: Array, kind: Kind, scales: Array | None = None) -> Stored:
    """Values rounded to an operand's type. With `scales`, they are its elements."""
    if isinstance(kind, ElementLayout):
        codes = encode(values, kind.dtype, saturate=True)
        try:
            if not kind.is_packed:
                return codes.view(dtypes.numpy_dtype(kind.dtype))
        except InvalidValueError:  # NumPy has no such type
            return EncodedArray(codes, kind.dtype)
        return EncodedArray(codes, kind.dtype, count=values.shape[-1])
    if scales is None:
        return quantize(values, kind)
    height, width = kind.block_shape(values.shape, -1)
    rows, columns = (np.arange(size) for size in values.shape)
    middle = min(4, 2 ** (number_format(kind.element).bits - 1))
    parts: dict[str, Any] = {"scales": scales, "zero_points": middle, "offsets": -middle * scales}
    parts = {name: parts[name] for name in block_parts(kind, values.shape, -1)}
    scaled = values * np.atleast_2d(scales)[rows // height][:, columns // width]
    return quantize(scaled, kind, global_scale=1.0 if kind.has_global_scale else None, **parts)


def _scales(kind: Kind, shape: tuple[int, int], choices: Any, rng: Any) -> Array | None:
    return rng.choice(choices, kind.scales_shape(shape)) if isinstance(kind, BlockFormat) else None


def _whole_numbers(kind: Kind) -> Array:
    """Those from -3 to 3 that the type holds, without 0. With both signs, as many of each."""
    wanted = np.array([[1.0, -1, 2, -2, 3, -3]])
    ones = _scales(kind, (1, 6), [1.0], np.random.default_rng(0))
    held: Array = wanted[doubles(real_values("operand", _stored(wanted, kind, ones))) == wanted]
    if 1 not in held:
        raise InvalidValueError(f"{kind.name} cannot hold 1, so it has no exact operands")
    return held[np.isin(-held, held)] if -1 in held else held


def _may_sum_in_half(kinds: list[Kind]) -> bool:
    """Whether some unit sums all K of their elements in Half."""
    elements = []
    for kind in kinds:
        if isinstance(kind, BlockFormat) and not isinstance(kind.block_size, str):
            return False
        elements.append(kind.element if isinstance(kind, BlockFormat) else kind.lane_dtype)
    return any(
        [each.a, each.b, each.accumulator] == [*elements, DataType.Half]
        for target in dtypes.targets()
        for each in target.instructions()
    )


def _exact(kinds: list[Kind], shapes: list[tuple[int, int]], rng: Any) -> list[Stored]:
    k = shapes[0][1]
    scale = np.prod([max(_SCALES) for kind in kinds if isinstance(kind, BlockFormat)])
    longest = _HALF_SQUARES if _may_sum_in_half(kinds) else int(_FLOAT_EXACT // scale)
    if k > longest:
        names = " by ".join(kind.name for kind in kinds)
        raise InvalidValueError(
            f"K = {k:,} is too long for {names}: beyond {longest:,}, some unit's sums are not "
            "exact, even of ones; use a shorter K, or normal values and explain_matmul"
        )
    top = next(top for top in (3, 2, 1) if k * top**4 <= _HALF_SQUARES or top == 1)
    operands = []
    for kind, shape in zip(kinds, shapes, strict=True):
        numbers = _whole_numbers(kind)
        elements = rng.choice(numbers[np.abs(numbers) <= top], shape)
        operands.append(_stored(elements, kind, _scales(kind, shape, _SCALES, rng)))
    return operands


def _hard(kind: Kind, shape: tuple[int, int], rng: Any) -> Stored:
    """Rows take turns: the widest range, a narrower one, and one sign, whose sums grow."""
    rows, k = shape
    if isinstance(kind, BlockFormat):
        low, high = -14, 7
    elif isinstance(fmt := kind.format, IntFormat):
        return _stored(rng.uniform(max(fmt.min, -128), min(fmt.max, 255), shape), kind)
    else:
        low = int(max(np.log2(fmt.smallest_subnormal), min(-14, fmt.max_exponent - 21)))
        high = min(fmt.max_exponent, low + 21)
    turn = np.arange(rows)[:, None] % 3
    span = (high - low) * np.choose(turn, [1, 0.6, 0.15])
    # Half of the range is between runs of 16, so that blocks get scales of all sizes too.
    runs = rng.random((rows, -(-k // 16))).repeat(16, 1)[:, :k]
    depths = np.where(rng.random(shape) < 0.5, runs, np.maximum(runs, rng.random(shape)))
    tops = high - (high - low) // 4 * (turn > 0)
    sizes = rng.uniform(1, 2, shape) * 2.0 ** np.rint(tops - span * depths)
    is_signed = isinstance(kind, BlockFormat) or kind.format.signed
    return _stored(np.where((turn < 2) & is_signed, rng.choice([-1, 1], shape), 1) * sizes, kind)


def matmul_inputs(
    m: int, n: int, k: int, a: Spec, b: Spec = None, *, kind: str = "exact", seed: int = 0
) -> tuple[Array | EncodedArray | BlockTensor, Array | EncodedArray | BlockTensor]:
    """Operands of shapes (m, k) and (n, k), for a product with `transpose_b=True`.

    Args:
        a, b: Their types or block formats; by default b's is a's. Each operand is an array, an
            EncodedArray if NumPy lacks its type, or a BlockTensor.
        kind: "exact" gives small whole numbers, none of them 0. Every known unit and schedule sums
            them without error, and every k shows in every output, so the tolerance is zero. "hard"
            gives values of all sizes, on which units and schedules differ.
        seed: The same one gives the same operands.
    """
    m, n, k = (check_integer(size, name, 0) for name, size in {"m": m, "n": n, "k": k}.items())
    is_exact = check_choice(kind, "kind", ("exact", "hard")) == "exact"
    rng = np.random.default_rng(check_integer(seed, "seed", 0))
    kinds, shapes = [block_or_layout(x) for x in (a, a if b is None else b)], [(m, k), (n, k)]
    for each, (rows, _) in product(kinds, shapes):
        if isinstance(each, ElementLayout) and (each.is_complex or each.is_bool):
            raise InvalidValueError(f"an operand cannot be {each.name}; use a real number's type")
        if rows * k > _MOST_VALUES:
            raise InvalidValueError(
                f"K = {k:,} is too long for {rows:,} rows; the most is 2^30 values"
            )
    if is_exact:
        left, right = _exact(kinds, shapes, rng)
    else:
        left, right = (_hard(*pair, rng) for pair in zip(kinds, shapes, strict=True))
    return left, right
