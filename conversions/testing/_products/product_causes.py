"""The causes of a wrong product. Each is a function that yields its variants, as for a cast.

To add one, give `ProductModel` a field for it, act on that field, and add a function to `TABLE`.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from conversions import decode, encode, round_to, swizzle, unswizzle
from conversions._arrays import Array
from conversions._blocks.swizzles import SWIZZLES
from conversions.testing._products.product_model import (
    Gather,
    Misreading,
    NarrowAccumulator,
    OperandRows,
    from_columns,
    from_rows,
)
from conversions.testing._products.stated_product import (
    ProductPatch,
    ScaledOperand,
    ScaleGrid,
    doubles,
)
from conversions.testing._verdict.cause import FNUZ_FACTS, FNUZ_TWINS, Cause
from conversions.testing._verdict.intervals import finite_or_zero
from conversions.testing._verdict.patches import Index, matrix_of
from dtypes import DataType, FloatFormat, number_format

_TILES = (32, 64, 128, 16, 8, 256, 4, 2, 1)  # along K, the likeliest first
_CHUNKS = (1, 16, 32, 64, 8, 128, 4, 256, 2, 512, 1024)  # terms between an accumulator's roundings

# For each accumulator, the types that a kernel may sum in by mistake.
NARROWER_ACCUMULATORS = {
    DataType.Double: (DataType.Float, DataType.Half, DataType.BFloat16),
    DataType.Float: (DataType.Half, DataType.BFloat16),
    DataType.Half: (DataType.BFloat16,),
    DataType.Int32: (DataType.Int16, DataType.Int8, DataType.Float, DataType.Half),
}


class Residual(NamedTuple):
    """What is left to explain on a patch: a model's sums, and the output's errors from them."""

    patch: ProductPatch
    exact: Array
    errors: Array
    weights: Array  # what makes one output's error comparable with another's; 0 if it is not finite

    @property
    def sides(self) -> tuple[ScaledOperand, ScaledOperand]:
        return self.patch.product.a, self.patch.product.b

    def weighted(self, values: Array) -> Array:
        """A value for each output, as a vector for a least-squares fit."""
        return np.ravel(np.nan_to_num(values * self.weights))


def _on_sides(name: str, text: str, misreadings: dict[str, Misreading]) -> Iterator[Cause]:
    """A misreading of each operand that is open to it, and of both. `text` has a {} for them."""
    for side, misreading in misreadings.items():
        yield Cause(f"{name}:{side}", text.format(side), {side: misreading})
    if len(misreadings) == 2:
        yield Cause(f"{name}:both", text.format("a and b"), dict(misreadings))


def _per_element(grid: ScaleGrid, scales: Array, part: OperandRows) -> Array:
    """Each element's scale."""
    height, width = grid.block
    depth = part.values.shape[1]
    rows = scales[part.rows // height]
    return np.asarray(rows if width >= depth else rows.repeat(width, 1)[:, :depth])


def _scales(part: OperandRows) -> Array:
    """The product of all of each element's scales, with 1 in place of 0."""
    total = np.ones(1)
    for grid in part.side.grids:
        total = total * _per_element(grid, matrix_of(grid.values, part.matrix), part)
    return np.where(total == 0, 1, total)


def _times(scales: Array, part: OperandRows) -> Array:
    """Each row times its scale, from a column that starts again if it is too short."""
    return np.asarray(part.values * matrix_of(scales, part.matrix).take(part.rows, 0, mode="wrap"))


def _of_elements(change: Callable[[Array], Array]) -> Misreading:
    """A misreading of elements that then get their right scales."""

    def read(part: OperandRows) -> Array:
        scales = _scales(part)
        return np.asarray(change(part.values / scales) * scales)

    return read


# Terms that are dropped or repeated


def _fitted_ranges(residual: Residual) -> Iterator[tuple[int, int, int]]:
    """The ranges of K that fit the errors best if dropped or repeated, as (start, stop, times)."""
    patch, depth = residual.patch, residual.patch.product.depth
    errors, exact = residual.weighted(residual.errors), residual.weighted(residual.exact)
    terms = finite_or_zero(patch.a.T[:, :, None] * patch.b.T[:, None, :])
    before = np.zeros((depth + 1, errors.size))
    np.cumsum((terms * residual.weights).reshape(depth, -1), 0, out=before[1:])
    cuts, ends = np.arange(depth), np.full(depth, depth)
    families = [(cuts, ends), (ends * 0, cuts + 1)]  # tails, heads, and then tiles of each size
    families += [(cuts[::tile], np.minimum(cuts[::tile] + tile, depth)) for tile in _TILES]
    # A unit that truncates shrinks all results alike, so the second fit ignores a common factor.
    along = exact / (np.linalg.norm(exact) or 1)
    best: dict[object, tuple[float, int, int, int]] = {}
    for family, (starts, stops) in enumerate(families):
        sums = before[stops] - before[starts]
        for sign in (-1, 1):
            misfit = np.einsum("ij,ij->i", sums, sums) - 2 * sign * (sums @ errors)
            common = (sign * (sums @ along) - errors @ along) ** 2
            for way, loss in enumerate((misfit, misfit - common)):
                at, key = loss.argmin(), (min(family, 2), sign, way)  # all tiles compete as one
                found = loss[at], int(starts[at]), int(stops[at]), sign + 1
                best[key] = min(best.get(key, found), found)
    yield from (found[1:] for found in best.values())


def _k_tail(residual: Residual) -> Iterator[Cause]:
    depth = residual.patch.product.depth
    tiles = [tile for tile in _TILES if tile <= depth]
    ranges = [(depth - (depth % tile or tile), depth, times) for tile in tiles for times in (0, 2)]
    # A last tile that is moved back to fit covers some terms again.
    ranges += [(depth - tile, depth - depth % tile, 2) for tile in tiles if depth % tile]
    for start, stop, times in dict.fromkeys([*ranges, *_fitted_ranges(residual)]):
        if stop - start == depth:  # to lose or repeat every term is to be off by a factor
            continue
        count, what = stop - start, "repeated" if times else "dropped"
        terms = f"{count:,} terms" if count > 1 else "term"
        place = "last" if stop == depth else "first" if start == 0 else ""
        which = f"The {place} {terms}" if place else f"The {terms} from k = {start}"
        verb = ("are " if count > 1 else "is ") + ("added twice" if times else "left out")
        text = f"{which} of {depth:,} {verb}. Check the bounds and the mask of the loop over K."
        yield Cause(f"k_tail:{what}_{count}", text, {"terms": (start, stop, times)})
    for count in dict.fromkeys(-depth % tile for tile in _TILES if 0 < -depth % tile <= depth):
        text = (
            f"The last tile along K is not masked: it reads {count} terms past the end of each "
            "row, which are the next row's first."
        )
        yield Cause(f"k_tail:overrun_{count}", text, {"overrun": count})
        text = f"The last term is added {count} more times: an index is clamped, not masked."
        yield Cause(f"k_tail:repeated_{count}", text, {"terms": (depth - 1, depth, count + 1)})


# Operands that are misread


def _shuffled(order: Array, values: Array) -> Array:
    """Columns with each whole group in this order."""
    index = np.arange(values.shape[1])
    moved = index - index % len(order) + order[index % len(order)]
    return values[:, np.where(moved < len(index), moved, index)]


def _other_row(part: OperandRows) -> Array:
    whole = matrix_of(part.side.values, part.matrix)
    rows = np.minimum(part.rows ^ 1, len(whole) - 1)
    other = part._replace(rows=rows, values=whole[rows])
    return np.asarray(other.values / _scales(other) * _scales(part))


def _nibble_order(residual: Residual) -> Iterator[Cause]:
    # Operands that come as wider numbers may have been packed for the kernel all the same.
    narrow = [side for side in residual.sides if number_format(side.operand.dtype).bits <= 4]
    halves = np.arange(32).reshape(2, 16).T.ravel()
    for name in (side.operand.name for side in narrow or residual.sides):
        swapped = f"The nibbles of each byte of {name} are read in the wrong order"
        split = f"Each 32 values of {name} are read in two halves of nibbles, as in GGUF"
        variants = [
            (f"{swapped}: neighbours along K change places.", np.array([1, 0])),
            (f"{split}, but are stored in pairs.", np.argsort(halves)),
            (f"{split}; or the reverse.", halves),
        ]
        for text, order in variants:
            yield Cause(
                f"nibble_order:{name}", text, {name: _of_elements(partial(_shuffled, order))}
            )
        text = f"{swapped}: neighbours across K change places."
        yield Cause(f"nibble_order:{name}", text, {name: _other_row})


def _as_twin(dtype: DataType, keeps_nan: bool, elements: Array) -> Array:
    values = decode(encode(elements, dtype), FNUZ_TWINS[dtype], to=DataType.Double)
    return values if keeps_nan else np.where(np.isnan(values), 0, values)


def _fnuz(residual: Residual) -> Iterator[Cause]:
    operands = (side.operand for side in residual.sides)
    twins = {x.name: x.dtype for x in operands if x.dtype in FNUZ_TWINS}
    others = " or ".join(dict.fromkeys(FNUZ_TWINS[dtype].name for dtype in twins.values()))
    for keeps_nan in (True, False):
        misreadings = {
            side: _of_elements(partial(_as_twin, dtype, keeps_nan))  # type: ignore[arg-type]
            for side, dtype in twins.items()
        }
        text = f"The codes of {{}} are read as {others}. {FNUZ_FACTS}"
        yield from _on_sides("fnuz", text, misreadings)


def _transposed(residual: Residual) -> Iterator[Cause]:
    def misread(gather: Gather, part: OperandRows) -> Array:
        whole, scale = matrix_of(part.side.own_values, part.matrix), part.side.scale
        values = gather(whole, part.rows, np.arange(whole.shape[1]))
        return values if scale is None else _times(doubles(scale), part._replace(values=values))

    def misread_elements(gather: Gather, part: OperandRows) -> Array:
        whole = matrix_of(part.side.elements, part.matrix)
        return np.asarray(gather(whole, part.rows, np.arange(whole.shape[1])) * _scales(part))

    for gather in (from_rows, from_columns):
        text = "The result is stored with its rows and columns swapped."
        yield Cause("transposed:output", text, {"stores": gather})
        text = "The kernel reads {} with rows and columns swapped. Check the strides."
        yield from _on_sides("transposed", text, dict.fromkeys("ab", partial(misread, gather)))
        scaled = [side.operand.name for side in residual.sides if side.grids]
        misreadings = dict.fromkeys(scaled, partial(misread_elements, gather))
        yield from _on_sides("transposed", text, dict(misreadings))


def _operand_precision(residual: Residual) -> Iterator[Cause]:
    def rounded(dtype: DataType, rounding: str, part: OperandRows) -> Array:
        return round_to(part.values, dtype, rounding=rounding, to=DataType.Double)

    for dtype in (DataType.BFloat16, DataType.Half, DataType.TF32, DataType.Float):
        text = f"The operands are rounded to {dtype.name} before they are multiplied."
        for rounding in ("nearest_even", "toward_zero"):
            changes = dict.fromkeys("ab", partial(rounded, dtype, rounding))
            yield Cause(f"operand_precision:{dtype.name}", text, changes)


# Scales


ScaleChange = Callable[[ScaleGrid, Index], Array]  # gives the wrong scales of a matrix


def _rescaled(grids: list[ScaleGrid], change: ScaleChange, part: OperandRows) -> Array:
    values = part.values
    for grid in grids:
        right = matrix_of(grid.values, part.matrix)
        ratios = np.where(right == 0, 0, change(grid, part.matrix) / right)
        values = values * _per_element(grid, ratios, part)
    return values


def _scale_causes(
    residual: Residual,
    name: str,
    fault: str,
    change: ScaleChange,
    applies: Callable[[ScaleGrid], object] = lambda grid: True,
) -> Iterator[Cause]:
    """A fault in each kind of scale, and in all kinds at once."""
    grids = {x.operand.name: list(filter(applies, x.grids)) for x in residual.sides}
    kinds = dict.fromkeys(grid.name for found in grids.values() for grid in found)
    singly = [[kind] for kind in kinds]
    for chosen in [*singly, list(kinds)] if len(kinds) > 1 else singly:
        misreadings: dict[str, Misreading] = {
            side: partial(_rescaled, taken, change)
            for side, found in grids.items()
            if (taken := [grid for grid in found if grid.name in chosen])
        }
        text = f"For {{}}, the kernel {fault.format(' and '.join(chosen))}."
        yield from _on_sides(name, text, misreadings)


def _of_matrix(change: Callable[[Array], Array]) -> ScaleChange:
    return lambda grid, matrix: change(matrix_of(grid.values, matrix))


def _misapplied_scale(residual: Residual) -> Iterator[Cause]:
    yield from _scale_causes(residual, "missing_scale", "ignores {}", _of_matrix(np.ones_like))
    yield from _scale_causes(residual, "inverted_scale", "divides by {}", _of_matrix(np.reciprocal))
    yield from _scale_causes(residual, "repeated_scale", "applies {} twice", _of_matrix(np.square))


def _shifted(axis: int | None, step: int, mode: Literal["wrap", "clip"], scales: Array) -> Array:
    index = np.arange(scales.size if axis is None else scales.shape[axis]) + step
    return scales.take(index, axis, mode=mode).reshape(scales.shape)


def _first_for_all(axis: int, scales: Array) -> Array:
    return np.broadcast_to(scales.take([0], axis), scales.shape)


def _varies_along(axis: int | None, grid: ScaleGrid) -> bool:
    """Whether there are several scales along an axis; for None, along both."""
    return bool((min(grid.values.shape[-2:]) if axis is None else grid.values.shape[axis]) > 1)


def _shifted_scale(residual: Residual) -> Iterator[Cause]:
    for axis, where in ((-1, "block along K"), (None, "block in memory"), (-2, "row")):
        sources = [
            (f"{which} {where}", partial(_shifted, axis, step, mode))
            for step, which in ((1, "next"), (-1, "previous"))
            for mode in ("wrap", "clip")
        ]
        if axis is not None:
            sources.append((f"first {where} for all", partial(_first_for_all, axis)))
        for source, change in sources:
            fault, varies = f"takes {{}} from the {source}", partial(_varies_along, axis)
            yield from _scale_causes(residual, "shifted_scale", fault, _of_matrix(change), varies)


def _scale_axis(residual: Residual) -> Iterator[Cause]:
    def transposed(gather: Gather, scales: Array) -> Array:
        return gather(scales, *map(np.arange, scales.shape))

    fault, is_matrix = "reads {} with rows and columns swapped", partial(_varies_along, None)
    for gather in (from_rows, from_columns):
        change = _of_matrix(partial(transposed, gather))
        yield from _scale_causes(residual, "scale_axis", fault, change, is_matrix)

    # The scales of whole rows, applied to the result's other axis.
    a, b = (
        next((x.values for x in side.grids[::-1] if x.values.shape[-2:] == (rows, 1)), np.ones(1))
        for side, rows in zip(residual.sides, residual.patch.product.shape[-2:], strict=True)
    )
    if a.size > 1 and b.size > 1 and a.shape[-2] == b.shape[-2]:
        text = "The scales of a's rows are applied to the columns, and b's to the rows."
        changes = {"a": partial(_times, b / a), "b": partial(_times, a / b)}
        yield Cause("scale_axis:both", text, changes)
    for own, other, scales in ("a", "b", a), ("b", "a", b):
        if scales.size > 1:
            text = f"The scales of {own} are applied along the wrong axis of the result."
            changes = {own: partial(_times, 1 / scales), other: partial(_times, scales)}
            yield Cause(f"scale_axis:{own}", text, changes)


def _has_byte_codes(grid: ScaleGrid) -> bool:
    return grid.codes is not None


def _swizzled(
    layout: str, reads_tiles: bool, is_padded: bool, grid: ScaleGrid, matrix: Index
) -> Array:
    """`is_padded` says whether rows of scales, stored or supposed, are as long as whole tiles."""
    assert grid.codes is not None
    codes, values = matrix_of(grid.codes, matrix), matrix_of(grid.values, matrix)
    (_, height, width), _ = SWIZZLES[layout].grid(codes.shape)
    rows, columns = codes.shape
    stride = width if is_padded else columns
    if reads_tiles:
        stored = np.pad(codes, ((0, 0), (0, stride - columns))).ravel()
        read = unswizzle(np.pad(stored, (0, height * width - stored.size)), layout, codes.shape)
    else:
        read = swizzle(codes, layout)[: rows * stride].reshape(rows, stride)[:, :columns]
    meanings = np.zeros(256)  # padding has code 0, which is 0 or next to it
    meanings[codes] = values
    return np.asarray(meanings[read])


def _scale_swizzle(residual: Residual) -> Iterator[Cause]:
    for layout, reads_tiles, is_padded in itertools.product(SWIZZLES, (False, True), (False, True)):
        tiled = f"the {layout} tile order"
        read, stored = (tiled, "row order") if reads_tiles else ("row order", tiled)
        fault = f"reads {{}} in {read}, but they are stored in {stored}"
        change = partial(_swizzled, layout, reads_tiles, is_padded)
        yield from _scale_causes(residual, "scale_swizzle", fault, change, _has_byte_codes)


# The sum and its end


def _miscounted_c(residual: Residual) -> Iterator[Cause]:
    if residual.patch.c is not None:
        yield Cause("missing_c", "c is never added.", {"c": 0}, {"c": None})
        yield Cause("repeated_c", "c is added twice, as when each slice of K adds it.", {"c": 2})


def accumulator_cause(dtype: DataType, stated: DataType, how: str = "") -> Cause:
    """The cause for a narrow accumulator, without a model of it."""
    text = f"The sums are kept in {dtype.name}, not in {stated.name}{how}."
    return Cause(f"accumulator:{dtype.name}", text, {}, {"accumulator": dtype.name})


def _accumulator(residual: Residual) -> Iterator[Cause]:
    product = residual.patch.product
    for dtype in NARROWER_ACCUMULATORS.get(product.accumulator, ()):
        whole = {"accumulator": NarrowAccumulator(dtype, max(product.depth, 1))}
        if not isinstance(number_format(dtype), FloatFormat):
            cause = accumulator_cause(dtype, product.accumulator, ", and wrap")
            yield cause._replace(changes=whole)
            continue
        text = (
            f"Each sum is rounded to {dtype.name} once, at the end. Either that is the kernel's "
            f"accumulator, or its result was widened to {product.dtype.name} afterwards."
        )
        yield Cause(f"accumulator:{dtype.name}", text, whole, {"dtype": dtype.name})
        for chunk in (chunk for chunk in _CHUNKS if chunk < product.depth):
            how = f": they are rounded after {f'every {chunk} terms' if chunk > 1 else 'each term'}"
            cause = accumulator_cause(dtype, product.accumulator, how)
            for rounds_chunks in (False, True):
                for from_c in [True] if product.c is None else [True, False]:
                    accumulator = NarrowAccumulator(dtype, chunk, rounds_chunks, from_c)
                    yield cause._replace(changes={"accumulator": accumulator})


def _truncated_output(residual: Residual) -> Iterator[Cause]:
    text = f"The result is cut to {residual.patch.product.dtype.name}, and not rounded to nearest."
    yield Cause("truncated_output", text, {"truncates": True})


def wrong_factor(residual: Residual) -> Iterator[Cause]:
    """The last resort, since several causes come to a common factor."""
    sums = residual.exact - (0 if residual.patch.c is None else residual.patch.c)
    x, errors = residual.weighted(sums), residual.weighted(residual.errors)
    if x.any() and (factor := 1 + x @ errors / (x @ x)):
        text = f"The product is {factor:.6g} times what it should be. Check its scales."
        yield Cause(f"wrong_factor:{factor:.3g}", text, {"factor": factor})


# Simplest first, which is the order of a report.
TABLE: tuple[Callable[[Residual], Iterator[Cause]], ...] = (
    _miscounted_c,
    _k_tail,
    _nibble_order,
    _fnuz,
    _misapplied_scale,
    _scale_swizzle,
    _scale_axis,
    _shifted_scale,
    _transposed,
    _truncated_output,
    _accumulator,
    _operand_precision,
)
