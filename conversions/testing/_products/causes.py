"""The causes of a wrong product. Each is a function that yields its variants, as for a cast.

To add one, give `ImaginedProduct` a field for it, act on that field, and add a function to `TABLE`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from conversions._blocks.swizzles import SWIZZLES, swizzle, unswizzle
from conversions._cast.codec import decode, encode, round_to
from conversions._cast.plan import Array
from conversions.testing._casts.causes import FNUZ_FACTS, TWINS, Cause
from conversions.testing._products.given import OutputPatch, ScaleGrid, Side, doubles, matrix_of
from conversions.testing._products.kernel import (
    Misreading,
    OperandRows,
    Summing,
    from_columns,
    from_rows,
)
from dtypes import DataType, FloatFormat, number_format

_TILES = (32, 64, 128, 16, 8, 256, 4, 2, 1)  # along K, the likeliest first
_CHUNKS = (1, 16, 32, 64, 8, 128, 4, 256, 2, 512, 1024)
_NARROWER = {
    DataType.Double: (DataType.Float, DataType.Half, DataType.BFloat16),
    DataType.Float: (DataType.Half, DataType.BFloat16),
    DataType.Half: (DataType.BFloat16,),
    DataType.Int32: (DataType.Int16, DataType.Int8, DataType.Float, DataType.Half),
}


class ProductScene(NamedTuple):
    """What is known before the search: a patch, its exact sums, and their errors."""

    patch: OutputPatch
    exact: Array
    errors: Array
    weights: Array  # what makes one output's error comparable with another's; 0 if it is not finite

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.patch.given.a, self.patch.given.b


def narrower_accumulators(stated: DataType) -> tuple[DataType, ...]:
    """The types that a kernel may sum in by mistake."""
    return _NARROWER.get(stated, ())


def _on_sides(name: str, story: str, misreadings: dict[str, Misreading]) -> Iterator[Cause]:
    """A misreading of each operand that is open to it, and of both. `story` has a {} for them."""
    for side, misreading in misreadings.items():
        yield Cause(f"{name}:{side}", story.format(side), {side: misreading})
    if len(misreadings) == 2:
        yield Cause(f"{name}:both", story.format("a and b"), dict(misreadings))


def _spread_out(grid: ScaleGrid, scales: Array, given: OperandRows) -> Array:
    """Each element's scale."""
    height, width = grid.block
    depth = given.values.shape[1]
    rows = scales[given.rows // height]
    each: Array = rows if width >= depth else rows.repeat(width, 1)[:, :depth]
    return each


def _scales(given: OperandRows) -> Array:
    """The product of all of each element's scales, with 1 in place of 0."""
    total = np.ones(1)
    for grid in given.side.grids:
        total = total * _spread_out(grid, matrix_of(grid.values, given.matrix), given)
    return np.where(total == 0, 1, total)


def _times(scales: Array, given: OperandRows) -> Array:
    """Each row times its scale, from a column that starts again if it is too short."""
    values: Array = given.values * matrix_of(scales, given.matrix).take(given.rows, 0, mode="wrap")
    return values


def _of_elements(change: Callable[[Array], Array]) -> Misreading:
    """A misreading of elements that then get their right scales."""

    def read(given: OperandRows) -> Array:
        scales = _scales(given)
        values: Array = change(given.values / scales) * scales
        return values

    return read


# Terms that are dropped or repeated


def _fitted_ranges(scene: ProductScene) -> Iterator[tuple[int, int, int]]:
    """The ranges of K whose terms are most like the errors, or like their opposite."""
    patch, depth = scene.patch, scene.patch.given.depth
    errors, exact = (np.nan_to_num(x * scene.weights).ravel() for x in (scene.errors, scene.exact))
    terms = np.nan_to_num(patch.a.T[:, :, None] * patch.b.T[:, None, :], posinf=0, neginf=0)
    before = np.zeros((depth + 1, errors.size))
    np.cumsum((terms * scene.weights).reshape(depth, -1), 0, out=before[1:])
    cuts, ends = np.arange(depth), np.full(depth, depth)
    families = [(cuts, ends), (ends * 0, cuts + 1)]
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
                at, key = loss.argmin(), (min(family, 2), sign, way)
                found = loss[at], int(starts[at]), int(stops[at]), sign + 1
                best[key] = min(best.get(key, found), found)
    yield from (found[1:] for found in best.values())


def _k_tail(scene: ProductScene) -> Iterator[Cause]:
    depth = scene.patch.given.depth
    tiles = [tile for tile in _TILES if tile <= depth]
    ranges = [(depth - (depth % tile or tile), depth, times) for tile in tiles for times in (0, 2)]
    # A last tile that is moved back to fit covers some terms again.
    ranges += [(depth - tile, depth - depth % tile, 2) for tile in tiles if depth % tile]
    for start, stop, times in dict.fromkeys([*ranges, *_fitted_ranges(scene)]):
        if stop - start == depth:  # to lose or repeat every term is to be off by a factor
            continue
        count, what = stop - start, "repeated" if times else "dropped"
        terms = f"{count:,} terms" if count > 1 else "term"
        place = "last" if stop == depth else "first" if start == 0 else ""
        which = f"The {place} {terms}" if place else f"The {terms} from k = {start}"
        verb = ("are " if count > 1 else "is ") + ("added twice" if times else "left out")
        story = f"{which} of {depth:,} {verb}. Check the bounds and the mask of the loop over K."
        yield Cause(f"k_tail:{what}_{count}", story, {"terms": (start, stop, times)})
    for count in dict.fromkeys(-depth % tile for tile in _TILES if 0 < -depth % tile <= depth):
        story = (
            f"The last tile along K is not masked: it reads {count} terms past the end of each "
            "row, which are the next row's first."
        )
        yield Cause(f"k_tail:overrun_{count}", story, {"overrun": count})
        story = f"The last term is added {count} more times: an index is clamped, not masked."
        yield Cause(f"k_tail:repeated_{count}", story, {"terms": (depth - 1, depth, count + 1)})


# Operands that are misread


def _shuffled(order: Array, values: Array) -> Array:
    """Columns with each whole group in this order."""
    index = np.arange(values.shape[1])
    moved = index - index % len(order) + order[index % len(order)]
    return values[:, np.where(moved < len(index), moved, index)]


def _other_row(given: OperandRows) -> Array:
    whole = matrix_of(given.side.values, given.matrix)
    rows = np.minimum(given.rows ^ 1, len(whole) - 1)
    other = given._replace(rows=rows, values=whole[rows])
    values: Array = other.values / _scales(other) * _scales(given)
    return values


def _nibble_order(scene: ProductScene) -> Iterator[Cause]:
    # Operands that come as wider numbers may have been packed for the kernel all the same.
    narrow = [side for side in scene.sides if number_format(side.operand.dtype).bits <= 4]
    halves = np.arange(32).reshape(2, 16).T.ravel()
    for name in (side.operand.name for side in narrow or scene.sides):
        swapped = f"The nibbles of each byte of {name} are read in the wrong order"
        split = f"Each 32 values of {name} are read in two halves of nibbles, as in GGUF"
        variants = [
            (f"{swapped}: neighbours along K change places.", np.array([1, 0])),
            (f"{split}, but are stored in pairs.", np.argsort(halves)),
            (f"{split}; or the reverse.", halves),
        ]
        for story, order in variants:
            yield Cause(
                f"nibble_order:{name}", story, {name: _of_elements(partial(_shuffled, order))}
            )
        story = f"{swapped}: neighbours across K change places."
        yield Cause(f"nibble_order:{name}", story, {name: _other_row})


def _as_twin(dtype: DataType, keeps_nan: bool, elements: Array) -> Array:
    values = decode(encode(elements, dtype), TWINS[dtype], to=DataType.Double)
    return values if keeps_nan else np.where(np.isnan(values), 0, values)


def _fnuz(scene: ProductScene) -> Iterator[Cause]:
    twins = {x.operand.name: x.operand.dtype for x in scene.sides if x.operand.dtype in TWINS}
    others = " or ".join(dict.fromkeys(TWINS[dtype].name for dtype in twins.values()))
    for keeps_nan in (True, False):
        misreadings = {
            side: _of_elements(partial(_as_twin, dtype, keeps_nan))  # type: ignore[arg-type]
            for side, dtype in twins.items()
        }
        story = f"The codes of {{}} are read as {others}. {FNUZ_FACTS}"
        yield from _on_sides("fnuz", story, misreadings)


def _transposed(scene: ProductScene) -> Iterator[Cause]:
    def misread(gather: Callable[[Array, Array, Array], Array], given: OperandRows) -> Array:
        whole, scale = matrix_of(given.side.own_values, given.matrix), given.side.scale
        values = gather(whole, given.rows, np.arange(whole.shape[1]))
        return values if scale is None else _times(doubles(scale), given._replace(values=values))

    def misread_elements(gather: Callable[..., Array], given: OperandRows) -> Array:
        whole = matrix_of(given.side.elements, given.matrix)
        values: Array = gather(whole, given.rows, np.arange(whole.shape[1])) * _scales(given)
        return values

    for gather in (from_rows, from_columns):
        story = "The result is stored with its rows and columns swapped."
        yield Cause("transposed:output", story, {"stores": gather})
        story = "The kernel reads {} with rows and columns swapped. Check the strides."
        yield from _on_sides("transposed", story, dict.fromkeys("ab", partial(misread, gather)))
        scaled = [side.operand.name for side in scene.sides if side.grids]
        misreadings = dict.fromkeys(scaled, partial(misread_elements, gather))
        yield from _on_sides("transposed", story, dict(misreadings))


def _operand_precision(scene: ProductScene) -> Iterator[Cause]:
    def rounded(dtype: DataType, rounding: str, given: OperandRows) -> Array:
        return round_to(given.values, dtype, rounding=rounding, to=DataType.Double)

    for dtype in (DataType.BFloat16, DataType.Half, DataType.TF32, DataType.Float):
        story = f"The operands are rounded to {dtype.name} before they are multiplied."
        for rounding in ("nearest_even", "toward_zero"):
            changes = dict.fromkeys("ab", partial(rounded, dtype, rounding))
            yield Cause(f"operand_precision:{dtype.name}", story, changes)


# Scales


ScaleChange = Callable[[ScaleGrid, tuple[int, ...]], Array]  # gives the wrong scales of a matrix


def _rescaled(grids: list[ScaleGrid], change: ScaleChange, given: OperandRows) -> Array:
    values = given.values
    for grid in grids:
        right = matrix_of(grid.values, given.matrix)
        ratios = np.where(right == 0, 0, change(grid, given.matrix) / right)
        values = values * _spread_out(grid, ratios, given)
    return values


def _scale_causes(
    scene: ProductScene,
    name: str,
    fault: str,
    change: ScaleChange,
    applies: Callable[[ScaleGrid], object] = lambda grid: True,
) -> Iterator[Cause]:
    """A fault in each kind of scale, and in all kinds at once."""
    grids = {x.operand.name: list(filter(applies, x.grids)) for x in scene.sides}
    kinds = dict.fromkeys(grid.name for found in grids.values() for grid in found)
    for chosen in [[kind] for kind in kinds] + [list(kinds)] * (len(kinds) > 1):
        misreadings: dict[str, Misreading] = {
            side: partial(_rescaled, taken, change)
            for side, found in grids.items()
            if (taken := [grid for grid in found if grid.name in chosen])
        }
        story = f"For {{}}, the kernel {fault.format(' and '.join(chosen))}."
        yield from _on_sides(name, story, misreadings)


def _of_matrix(change: Callable[[Array], Array]) -> ScaleChange:
    return lambda grid, matrix: change(matrix_of(grid.values, matrix))


def _missing_scale(scene: ProductScene) -> Iterator[Cause]:
    yield from _scale_causes(scene, "missing_scale", "ignores {}", _of_matrix(np.ones_like))


def _inverted_scale(scene: ProductScene) -> Iterator[Cause]:
    yield from _scale_causes(scene, "inverted_scale", "divides by {}", _of_matrix(np.reciprocal))


def _repeated_scale(scene: ProductScene) -> Iterator[Cause]:
    yield from _scale_causes(scene, "repeated_scale", "applies {} twice", _of_matrix(np.square))


def _shifted(axis: int | None, step: int, mode: str, scales: Array) -> Array:
    index = np.arange(scales.size if axis is None else scales.shape[axis]) + step
    return scales.take(index, axis, mode=mode).reshape(scales.shape)  # type: ignore[call-overload, no-any-return]


def _shifted_scale(scene: ProductScene) -> Iterator[Cause]:
    def varies(axis: int | None, grid: ScaleGrid) -> bool:
        return bool((min(grid.values.shape[-2:]) if axis is None else grid.values.shape[axis]) > 1)

    for axis, where in ((-1, "block along K"), (None, "block in memory"), (-2, "row")):
        for step, which in ((1, "next"), (-1, "previous")):
            for mode in ("wrap", "clip"):
                fault = f"takes {{}} from the {which} {where}"
                change = _of_matrix(partial(_shifted, axis, step, mode))
                yield from _scale_causes(
                    scene, "shifted_scale", fault, change, partial(varies, axis)
                )
        if axis is not None:
            fault = f"takes {{}} from the first {where} for all"
            change = _of_matrix(partial(_shifted, axis, -(1 << 40), "clip"))
            yield from _scale_causes(scene, "shifted_scale", fault, change, partial(varies, axis))


def _scale_axis(scene: ProductScene) -> Iterator[Cause]:
    def turned(gather: Callable[..., Array], scales: Array) -> Array:
        return gather(scales, *map(np.arange, scales.shape))

    for gather in (from_rows, from_columns):
        yield from _scale_causes(
            *(scene, "scale_axis", "reads {} with rows and columns swapped"),
            change=_of_matrix(partial(turned, gather)),
            applies=lambda grid: min(grid.values.shape[-2:]) > 1,
        )

    # The scales of whole rows, applied to the result's other axis.
    a, b = (
        next((x.values for x in side.grids[::-1] if x.values.shape[-2:] == (rows, 1)), np.ones(1))
        for side, rows in zip(scene.sides, scene.patch.given.shape[-2:], strict=True)
    )
    if a.size > 1 and b.size > 1 and a.shape[-2] == b.shape[-2]:
        story = "The scales of a's rows are applied to the columns, and b's to the rows."
        changes = {"a": partial(_times, b / a), "b": partial(_times, a / b)}
        yield Cause("scale_axis:both", story, changes)
    for own, other, scales in ("a", "b", a), ("b", "a", b):
        if scales.size > 1:
            story = f"The scales of {own} are applied along the wrong axis of the result."
            changes = {own: partial(_times, 1 / scales), other: partial(_times, scales)}
            yield Cause(f"scale_axis:{own}", story, changes)


def _swizzled(
    layout: str, reads_tiles: bool, is_padded: bool, grid: ScaleGrid, matrix: tuple[int, ...]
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
    wrong: Array = meanings[read]
    return wrong


def _scale_swizzle(scene: ProductScene) -> Iterator[Cause]:
    for layout, reads_tiles, is_padded in product(SWIZZLES, (False, True), (False, True)):
        read, stored = ("row order", f"the {layout} tile order")[:: -1 if reads_tiles else 1]
        yield from _scale_causes(
            *(scene, "scale_swizzle", f"reads {{}} in {read}, but they are stored in {stored}"),
            change=partial(_swizzled, layout, reads_tiles, is_padded),
            applies=lambda grid: grid.codes is not None,
        )


# The sum and its end


def _c(scene: ProductScene) -> Iterator[Cause]:
    if scene.patch.c is not None:
        yield Cause("missing_c", "c is never added.", {"c": 0}, {"c": None})
        yield Cause("repeated_c", "c is added twice, as when each slice of K adds it.", {"c": 2})


def accumulator_cause(dtype: DataType, stated: DataType, how: str = "") -> Cause:
    """The cause for a narrow accumulator, without a model of it."""
    story = f"The sums are kept in {dtype.name}, not in {stated.name}{how}."
    return Cause(f"accumulator:{dtype.name}", story, {}, {"accumulator": dtype.name})


def _accumulator(scene: ProductScene) -> Iterator[Cause]:
    given = scene.patch.given
    for dtype in narrower_accumulators(given.accumulator):
        whole = {"summing": Summing(dtype, max(given.depth, 1))}
        if not isinstance(number_format(dtype), FloatFormat):
            yield accumulator_cause(dtype, given.accumulator, ", and wrap")._replace(changes=whole)
            continue
        story = (
            f"Each sum is rounded to {dtype.name} once, at the end. Either that is the kernel's "
            f"accumulator, or its result was widened to {given.dtype.name} afterwards."
        )
        yield Cause(f"accumulator:{dtype.name}", story, whole, {"dtype": dtype.name})
        for chunk in (chunk for chunk in _CHUNKS if chunk < given.depth):
            how = f": they are rounded after {f'every {chunk} terms' if chunk > 1 else 'each term'}"
            cause = accumulator_cause(dtype, given.accumulator, how)
            for rounds_chunks in (False, True):
                for from_c in (True, False)[: 1 + (given.c is not None)]:
                    summing = Summing(dtype, chunk, rounds_chunks, from_c)
                    yield cause._replace(changes={"summing": summing})


def _truncated_output(scene: ProductScene) -> Iterator[Cause]:
    story = f"The result is cut to {scene.patch.given.dtype.name}, and not rounded to nearest."
    yield Cause("truncated_output", story, {"truncates": True})


def wrong_factor(scene: ProductScene) -> Iterator[Cause]:
    """The last resort, since several causes come to a common factor."""
    sums = scene.exact - (0 if scene.patch.c is None else scene.patch.c)
    x, errors = (np.nan_to_num(each * scene.weights).ravel() for each in (sums, scene.errors))
    if x.any() and (factor := 1 + x @ errors / (x @ x)):
        story = f"The product is {factor:.6g} times what it should be. Check its scales."
        yield Cause(f"wrong_factor:{factor:.3g}", story, {"factor": factor})


# Simplest first, which is the order of a report.
TABLE: tuple[Callable[[ProductScene], Iterator[Cause]], ...] = (
    _c,
    _k_tail,
    _nibble_order,
    _fnuz,
    _missing_scale,
    _inverted_scale,
    _repeated_scale,
    _scale_swizzle,
    _scale_axis,
    _shifted_scale,
    _transposed,
    _truncated_output,
    _accumulator,
    _operand_precision,
)
