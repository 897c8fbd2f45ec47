"""The table of causes. Each is a function that yields its variants, as changes to a kernel.

To add one, give `ImaginedKernel` a field for it, act on that field, and add a function to `TABLE`.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from conversions._blocks.floats import single
from conversions._blocks.format import BlockFormat
from conversions._blocks.quantize_plan import plan_quantize
from conversions._blocks.swizzles import SWIZZLES
from conversions._cast.options import ROUNDINGS, CastOptions
from conversions.testing._casts.arranged import Inputs
from conversions.testing._casts.kernel import TIES_TOWARD_ZERO, Flush, ImaginedKernel
from conversions.testing._casts.output import Output
from conversions.testing._verdict.cause import FNUZ_FACTS, FNUZ_TWINS, Cause
from conversions.testing._verdict.intervals import precision
from dtypes import (
    DataType,
    FloatFormat,
    NumberFormat,
    can_cast,
    element_layout,
    number_format,
    registered_formats,
)

_ROUNDS = {
    "nearest_even": "to nearest with ties to even",
    "nearest_away": "to nearest with ties away from zero",
    "toward_zero": "toward zero (truncation)",
    "up": "up, toward +Inf",
    "down": "down, toward -Inf",
    "to_odd": "to the odd neighbour",
    "stochastic": "stochastically",
    TIES_TOWARD_ZERO: "to nearest with ties toward zero",
}
_FLUSHES = {
    False: "Subnormals are kept, not flushed.",
    "results": "Subnormal results become zero.",
    "inputs": "Inputs that are subnormal in their own type are read as zero (fast math).",
    "both": "Subnormal inputs are read as zero, and subnormal results become zero.",
}


class Scene(NamedTuple):
    """What is known before the search."""

    expected: ImaginedKernel
    inputs: Inputs
    output: Output
    width: int  # bits from one code to the next
    has_subnormals: bool  # whether any of the right codes is one


def _nibble_order(scene: Scene) -> Iterator[Cause]:
    if scene.width < 8:
        is_low = scene.expected.order == "low_first"
        order, ends = (
            ("high_first", "high bits, not the low")
            if is_low
            else ("low_first", "low bits, not the high")
        )
        swapped = (
            "The nibbles of each byte are swapped"
            if scene.width == 4
            else "Bytes are filled from the wrong end"
        )
        story = f"{swapped}: the first value is in the {ends}."
        yield Cause("nibble_order", story, {"order": order}, {"order": order})
    if scene.width in (6, 8):
        yield Cause(
            "nibble_order", "The nibbles of each byte are swapped.", {"swaps_nibbles": True}
        )
    if scene.width == 8 and scene.expected.format.bits == 4:
        story = "Each pair of values is swapped, as when bytes are unpacked from the wrong nibble."
        yield Cause("nibble_order", story, {"reverses": (1, 2)})
    for group in (32, 16, 64, 128) * (scene.width == 4):
        story = (
            f"In each {group} values, the low nibbles hold the first half and the high nibbles "
            "the second, as in GGUF."
        )
        yield Cause("nibble_order", story, {"halved": group})


def _byte_order(scene: Scene) -> Iterator[Cause]:
    for group in (4, 2, 8):
        if (scene.width, scene.expected.format.bits, group) != (8, 4, 2):  # that is nibble_order
            story = f"The bytes of each {8 * group}-bit word are in reverse order (big-endian)."
            yield Cause("byte_order", story, {"reverses": (1, group)})
    yield Cause("byte_order", "The halves of each 32-bit word are swapped.", {"reverses": (2, 4)})


def _with_lane(scene: Scene, name: str, story: str, lane: DataType | NumberFormat) -> Cause:
    """A cause that puts another type in the place of the expected element's."""
    if old := scene.expected.block:
        label = f"{old.name}_{lane.name}"[:64].lower()
        block = BlockFormat(label, lane, old.block_size, old.scale, old.scheme.name)
        return Cause(name, story, {"lane": lane, "block": block}, {"dtype": block})
    layout, named = scene.output.layout, lane.name
    if layout.is_packed and f"{named}x{layout.lanes}" in DataType.__members__:
        named = f"{named}x{layout.lanes}"
    return Cause(name, story, {"lane": lane}, {"dtype": named})


def _fnuz(scene: Scene) -> Iterator[Cause]:
    if twin := FNUZ_TWINS.get(scene.expected.lane):
        story = f"The codes are {twin.name}, not {scene.expected.lane.name}. {FNUZ_FACTS}"
        yield _with_lane(scene, "fnuz", story, twin)


def _other_block_formats(scene: Scene, own: BlockFormat) -> Iterator[Cause]:
    for block in map(BlockFormat.get, BlockFormat.names()):
        facts = ("element", "block_size", "scale", "scheme", "codebook")
        is_same = all(getattr(block, fact) == getattr(own, fact) for fact in facts)
        has_the_parts = {x.name for x in block.scheme.parts if x.per_block} == {*scene.output.parts}
        is_as_wide = number_format(block.element).bits == scene.expected.format.bits
        if is_as_wide and has_the_parts and not (is_same or scene.expected.given_parts):
            changes: dict[str, Any] = {"block": block, "lane": block.element}
            if block.scale != own.scale or block.scheme is not own.scheme:
                changes["recipe"] = plan_quantize(block).recipe
            story = f"The output is {block}, not {own}."
            yield Cause(f"format:{block}", story, changes, {"dtype": block.name})


def _format(scene: Scene) -> Iterator[Cause]:
    expected = scene.expected
    if expected.block:
        yield from _other_block_formats(scene, expected.block)
        return
    seen = [expected.lane, FNUZ_TWINS.get(expected.lane), DataType.Raw32, DataType.Bool]
    for spec in (
        *(dtype for dtype in DataType if dtype is not DataType.NONE),
        *registered_formats(),
    ):
        lane = element_layout(spec).lane_dtype
        if lane not in seen and number_format(lane).bits == expected.format.bits:
            seen.append(lane)
            story = f"The codes are {_described(lane)}, not {_described(expected.lane)}."
            yield _with_lane(scene, f"format:{lane.name}", story, lane)


def _described(lane: DataType | NumberFormat) -> str:
    fmt = number_format(lane)
    if not isinstance(fmt, FloatFormat):
        return lane.name
    return f"{lane.name} (E{fmt.exponent_bits}M{fmt.mantissa_bits}, largest {fmt.max:g})"


def _saturation(scene: Scene) -> Iterator[Cause]:
    expected, fmt = scene.expected, scene.expected.format
    overflow = "become Inf" if fmt.has_inf else "become NaN" if fmt.has_nan else "wrap around"
    if not expected.saturate:
        story = f"Values that are too large are clamped to the largest one; they should {overflow}."
        options = {"saturate": True} | ({"wrap": False} if expected.wraps else {})
        yield Cause("saturation", story, {"saturate": True}, options)
        return
    story = f"Values that are too large {overflow}; they should be clamped to the largest one."
    if isinstance(fmt, FloatFormat) or expected.lane is DataType.Bool:
        is_option = fmt.has_nan and not expected.block
        yield Cause(
            "saturation", story, {"saturate": False}, {"saturate": False} if is_option else None
        )
        return
    wrapping = None if expected.block else {"saturate": False, "wrap": True}
    yield Cause("saturation", story, {"saturate": False, "wraps": "exactly"}, wrapping)
    if fmt.bits < 64:
        yield Cause("saturation", story, {"saturate": False, "wraps": "from 64 bits"})


def _rounding(scene: Scene) -> Iterator[Cause]:
    expected = scene.expected.rounding
    for mode in ROUNDINGS:
        if mode != expected and (mode != "stochastic" or scene.inputs.given.bits is not None):
            story = f"The kernel rounds {_ROUNDS[mode]}; it should round {_ROUNDS[expected]}."
            yield Cause(f"rounding:{mode}", story, {"rounding": mode}, {"rounding": mode})
    if scene.expected.format.bits <= 32:
        story = (
            f"The kernel rounds {_ROUNDS[TIES_TOWARD_ZERO]}; it should round {_ROUNDS[expected]}."
        )
        yield Cause(f"rounding:{TIES_TOWARD_ZERO}", story, {"rounding": TIES_TOWARD_ZERO})


def _input_format(scene: Scene) -> NumberFormat | None:
    dtype = scene.inputs.given.values.dtype
    return None if dtype.kind == "O" or dtype.itemsize > 8 else number_format(dtype)


def _flush_subnormals(scene: Scene) -> Iterator[Cause]:
    fmt, given, flushes = scene.expected.format, _input_format(scene), []
    expected_stages = CastOptions.checked(flush_subnormals=scene.expected.flush_subnormals)
    for option, story in _FLUSHES.items():
        if (
            not scene.expected.block
            and CastOptions.checked(flush_subnormals=option) != expected_stages
        ):
            change = {"flush_subnormals": option}
            yield Cause("flush_subnormals", story, change, change)
    if isinstance(fmt, FloatFormat) and fmt.has_zero and fmt.mantissa_bits:
        below = f"below the smallest normal {fmt.name}"
        flushes += [
            (Flush("results", "signed"), "Subnormal results become zero."),
            (Flush("values", "signed"), f"Values {below} become zero before they are rounded."),
        ]
        # Without a subnormal to flush, the rest would only be a wrong name for a lost sign of zero.
        flushes += scene.has_subnormals * [
            (Flush("values", "positive"), f"Values {below} become +0 before they are rounded."),
            (Flush("results", "positive"), "Subnormal results and -0 become +0."),
            (Flush("results", "positive, but -0 stays"), "Subnormal results become +0."),
        ]
    for source in dict.fromkeys([given, number_format(DataType.Float)]):
        if isinstance(source, FloatFormat):
            story = f"Inputs that are subnormal in {source.name} are read as zero (fast math)."
            flushes.append((Flush("values", "signed", source.smallest_normal), story))
    for flush, story in flushes:
        yield Cause("flush_subnormals", story, {"flush": flush})


def _double_rounding(scene: Scene) -> Iterator[Cause]:
    fmt, given = scene.expected.format, _input_format(scene)
    names = {DataType.Float: "float32", DataType.Half: "float16", DataType.BFloat16: "bfloat16"}
    for middle, name in names.items():
        if isinstance(fmt, FloatFormat) and precision(number_format(middle)) <= precision(fmt):
            continue
        stages = [] if given and can_cast(given, middle) else ["inputs"]
        for stage in [*stages, "scaled"] if scene.expected.block else stages:
            what = "Inputs" if stage == "inputs" else "Scaled values"
            story = f"{what} are rounded twice: to {name} first, and then to {fmt.name}."
            yield Cause("double_rounding", story, {"through": (middle, stage)})


def _transposed(scene: Scene) -> Iterator[Cause]:
    shape, expected = scene.inputs.shape, scene.expected
    if len(shape) < 2:
        return
    stories = {
        "last two axes": "Rows and columns are swapped: this is the output for the transpose.",
        "input": "The values are read in column-major order.",
    }
    if len(shape) > 2:
        stories["all axes"] = "The output is that of the values with all their axes reversed."
    if scene.width < 8 * scene.output.data.item:
        stories["items"] = "Rows are packed correctly, but the packed array is stored transposed."
    for transpose, story in stories.items():
        yield Cause("transposed", story, {"transpose": transpose})
    if not expected.block:
        return
    axis = -2 if expected.axis % len(shape) == len(shape) - 1 else -1
    story = "Blocks are right, but elements and scales are stored with rows and columns swapped."
    yield Cause("transposed", story, {"transpose": "last two axes", "axis": axis})
    yield Cause("transposed", "Blocks run along the wrong axis.", {"axis": axis}, {"axis": axis})
    story = "The scales are stored with rows and columns swapped."
    yield Cause("transposed", story, {"scale_layout": "transposed"})
    if "items" in stories:
        story = "The packed data and the scales are both stored transposed."
        yield Cause("transposed", story, {"transpose": "items", "scale_layout": "transposed"})


def _recipe(scene: Scene) -> Iterator[Cause]:
    expected, largest = scene.expected, scene.inputs.largest(scene.expected)
    if not (expected.block and expected.recipe):
        return
    option = expected.block.scheme.option
    for recipe in expected.block.scheme.recipes:
        cannot_round = recipe.rounds_itself and expected.rounding != ROUNDINGS[0]
        if recipe is expected.recipe or cannot_round:
            continue
        name, options = f"{option}:{recipe.name}", {option: recipe.name}
        story = (
            f"Scales follow the {option.removeprefix('scale_')} {recipe.name!r}, not "
            f"{expected.recipe.name!r}. It {recipe.summary}."
        )
        plainer = recipe.variant_of and f"{option}:{recipe.variant_of}"
        yield Cause(name, story, {"recipe": recipe}, options, plainer)
        if expected.global_scale is None and largest:
            # Libraries differ in the last bit of the quotient that is their global scale.
            own = expected._replace(recipe=recipe).own_scaling(largest)
            quotient = single(own.ideal_global_scale(single(largest)[0]))
            scale = scene.output.global_scale or float(quotient[0])
            if scale != own.global_scale and np.isclose(scale, own.global_scale, 2.0**-22, atol=0):
                fixed = {"global_scale": scale}
                yield Cause(name, story, {"recipe": recipe, **fixed}, options | fixed)


def _maximum_without_abs(scene: Scene) -> Iterator[Cause]:
    expected = scene.expected
    if not (expected.recipe and expected.recipe.measures == (np.abs,)):
        return
    story = "A maximum is taken without abs, so negative values do not count toward the scales."
    for start in (0.0, -np.inf):
        yield Cause("maximum_without_abs", story, {"signed_maximum": start})
        if expected.block and expected.block.has_global_scale and expected.global_scale is None:
            right = expected.own_scaling(scene.inputs.largest(expected)).global_scale
            changes = {"signed_maximum": start, "global_scale": right}
            yield Cause("maximum_without_abs", story, changes)


def _scale_swizzle(scene: Scene) -> Iterator[Cause]:
    block, expected = scene.expected.block, scene.expected.scale_layout
    for layout in (*SWIZZLES, None):
        if block and number_format(block.scale).bits <= 8 and layout != expected:
            now, wanted = (f"the {x} tile order" if x else "row order" for x in (layout, expected))
            change = {"scale_layout": layout}
            story = f"The scales are stored in {now}, not in {wanted}."
            yield Cause(f"scale_swizzle:{layout or 'none'}", story, change, change)


def _inverted_global_scale(scene: Scene) -> Iterator[Cause]:
    if scene.expected.block and scene.expected.block.has_global_scale:
        stories = {
            "stored": "The global scale is stored the other way up: one side multiplies by it, "
            "and the other divides.",
            "used": "Blocks are scaled with the reciprocal of the global scale: the kernel "
            "multiplies where it should divide, or the reverse.",
        }
        for inverts, story in stories.items():
            yield Cause("inverted_global_scale", story, {"inverts": inverts})


def _unwritten_tail(scene: Scene) -> Iterator[Cause]:
    advice = "Check the grid size and the loop bounds."
    yield Cause("unwritten_tail", f"The end was never written. {advice}", {"tail": "buffer"})
    if len(scene.inputs.shape) > 1:
        story = f"The end of each row was never written. {advice}"
        yield Cause("unwritten_tail", story, {"tail": "rows"})


# Simplest first, which is the order of a report.
TABLE: tuple[Callable[[Scene], Iterator[Cause]], ...] = (
    _nibble_order,
    _byte_order,
    _fnuz,
    _saturation,
    _rounding,
    _inverted_global_scale,
    _recipe,
    _maximum_without_abs,
    _scale_swizzle,
    _flush_subnormals,
    _format,
    _double_rounding,
    _transposed,
    _unwritten_tail,
)
