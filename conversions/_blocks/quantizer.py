"""`quantize`: checks the arguments, then feeds whole blocks to an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import isfinite, lcm, prod
from typing import Any

import numpy as np

from conversions import _native
from conversions._arrays.chunks import CHUNK, Box, allocate, boxes, first_index, gathered
from conversions._arrays.inputs import (
    as_array,
    as_bits,
    as_fractions,
    as_shape,
    at,
    is_exotic,
    value_form,
)
from conversions._arrays.rows import check_width, packed_shape
from conversions._blocks import native_engine, numpy_engine, shortcuts
from conversions._blocks.floats import as_doubles, fits_single, narrow, scalar, scalar_value
from conversions._blocks.format import (
    BlockFormat,
    PartTypes,
    block_parts,
    check_part_names,
    chosen_recipe,
    scaling_for,
    shares_a_scale,
)
from conversions._blocks.numpy_engine import Sizes, blocks_of, bytes_of
from conversions._blocks.scaling import Scaling
from conversions._blocks.tensor import (
    BlockTensor,
    checked_global_scale,
    checked_part,
    item_type,
    stack_shape,
    unchecked_tensor,
)
from conversions._cast.codec import decode, round_to
from conversions._cast.options import randomness, spread_bits, top_bits, wants_native
from conversions._cast.plan import ROUNDINGS, Array, Randomness
from conversions._cast.reference.random import draw
from dtypes import DataType, InvalidTypeError, InvalidValueError
from dtypes._internal import check_choice

_REGION = 4 * CHUNK  # elements that are copied for the native engine at a time
PER_MATRIX = "matrix"


class _NotFinite(Exception):
    """Leaves a matrix of a stack, so that the refusal can give an index into the whole."""


def _is_dense(values: Array) -> bool:
    """Whether the native engine can read the array where it lies."""
    flags = values.flags
    return flags.c_contiguous and flags.aligned and values.dtype.isnative and fits_single(values)


@dataclass
class _Quantizer:
    """One call's input and options."""

    values: Array
    sizes: Sizes
    scaling: Scaling
    rounding: str
    random: Randomness
    native: bool
    chooses: bool  # the parts; or else the caller gave them

    @property
    def engine(self) -> str:
        return "native" if self.native else "numpy"

    def largest(self) -> float:
        """The largest magnitude in the tensor, which is not finite if any value is not."""
        values = self.values.T if self.values.flags.f_contiguous else self.values
        if self.native and values.size and fits_single(values) and values.dtype.isnative:
            if _is_dense(values):
                return native_engine.largest(values, self.scaling)
            regions = (values[box] for box in boxes(values.shape, (1,) * values.ndim, _REGION))
            dense = (gathered(region, values.dtype) for region in regions)
            return max(native_engine.largest(region, self.scaling) for region in dense)
        whole = tuple(max(extent, 1) for extent in values.shape)
        found = numpy_engine.statistics(values, whole, self.scaling.scheme, self.engine)
        return float(np.max(found, initial=0))

    def refusal(self, fmt: BlockFormat) -> InvalidValueError:
        """The error for the first NaN or Inf."""
        shape = self.values.shape
        for box in numpy_engine.chunks(shape):
            chunk = numpy_engine.read(self.values[box], fmt.scheme, self.engine)
            if not np.isfinite(chunk).all():
                break
        position = int(np.argmin(np.isfinite(chunk)))
        kind = "NaN" if np.isnan(chunk.flat[position]) else "Inf (or a value beyond float32)"
        problem = "needs the NaN scale; replace it, or leave scales out"
        if self.chooses:
            problem = (
                f"would spoil the scale that the whole {fmt} tensor shares; replace it, or use an "
                "MX format"
            )
        place = at(first_index(box, shape) + position, shape)
        return InvalidValueError(f"{kind} {place} {problem}")

    def _bits(self, region: Box, box: Box | None = None) -> Array | None:
        """The random bits of a region, or of a box within it."""
        if self.rounding != "stochastic":
            return None
        if box:
            pairs = zip(region, box, strict=True)
            region = tuple(slice(r.start + b.start, r.start + b.stop) for r, b in pairs)
        if self.random.bits is not None:
            return top_bits(np.atleast_1d(self.random.bits)[region])
        indices = np.ravel_multi_index(np.ogrid[region], self.values.shape).astype(np.uint64)
        return draw(self.random.seed, indices + np.uint64(self.random.offset))

    def _has_twin(self, parts: Sequence[Array]) -> bool:
        """Whether C can do the work. It has some recipes, and expects scales above zero."""
        is_known = self.native and self.scaling.recipe.method is not None
        return is_known and (self.chooses or bool((self.scaling.units(parts[0]) > 0).all()))

    def _dense(self, values: Array) -> Array:
        """A region as the native engine reads it."""
        if not (fits_single(values) and values.dtype.isnative):
            values = narrow(as_doubles(values, self.engine))
        return gathered(values, values.dtype)

    @np.errstate(all="ignore")
    def _fill_by_steps(self, values: Array, data: Array, parts: Sequence[Array]) -> bool:
        """Let C go over the values, and the recipe choose the parts. Gives whether they could."""
        scaling, recipe = self.scaling, self.scaling.recipe
        fits = values.size <= 4 * _REGION or _is_dense(values)
        usable = self.native and self.rounding == "nearest_even" and fits
        grid = usable and native_engine.geometry(values.shape, self.sizes, scaling)
        if not (grid and recipe.steps):
            return False
        values, chosen = self._dense(values), parts
        if self.chooses:
            found = native_engine.statistics(values, grid, scaling, parts[0].shape)
            if found is None:
                found = numpy_engine.statistics(values, self.sizes, scaling.scheme, "native", None)
            if scaling.is_spoilt(chosen := scaling.choose(found)).any():
                return False
        codes = np.empty(data.shape, data.dtype)
        native_engine.run_steps(values, codes, grid, scaling, recipe.steps(scaling, *chosen))
        for place, items in zip((data, *parts), (codes, *chosen), strict=False):
            place[...] = items
        return True

    def _fill_region(self, region: Box, data: Array, parts: Sequence[Array]) -> bool:
        values, scaling = self.values[region], self.scaling
        if self._fill_by_steps(values, data, parts):
            return True
        in_single = fits_single(values) or scaling.scheme.reads_single
        usable = self._has_twin(parts) and in_single and values.size <= 4 * _REGION
        grid = usable and native_engine.geometry(values.shape, self.sizes, scaling)
        if not grid:
            return numpy_engine.quantize(
                *(values, data, parts, self.sizes, scaling, self.rounding),
                lambda box: self._bits(region, box),
                *(self.engine, self.chooses),
            )
        codes, scales = np.empty(data.shape, data.dtype), parts[0].copy()
        values, random = self._dense(values), Randomness(bits=self._bits(region))
        finite = native_engine.quantize(
            values, codes, scales, grid, scaling, self.rounding, random, self.chooses
        )
        data[...], parts[0][...] = codes, scales
        return finite

    def fill(self, data: Array, parts: Sequence[Array]) -> bool:
        """Write the elements and per-block parts. Gives whether all the values were finite."""
        values, sizes, scaling = self.values, self.sizes, self.scaling
        in_place = values.size and self.random.bits is None and _is_dense(values)
        in_place = in_place and self._has_twin(parts)
        if in_place and (grid := native_engine.geometry(values.shape, sizes, scaling)):
            options = scaling, self.rounding, self.random, self.chooses
            return native_engine.quantize(values, data, parts[0], grid, *options)
        # Regions are whole blocks and whole bytes. Tiny blocks need more memory each.
        limit = _REGION if prod(sizes) > 8 else CHUNK
        finite = True
        for region in boxes(values.shape, (*sizes[:-1], lcm(sizes[-1], 8)), limit):
            own = [part[blocks_of(region, sizes)] for part in parts]
            finite &= self._fill_region(region, data[bytes_of(region, scaling)], own)
        return finite

    def matrix(self, place: int, stack: tuple[int, ...]) -> "tuple[Box, _Quantizer]":
        """Where one matrix of a stack lies, and its share of the job."""
        box = tuple(slice(i, i + 1) for i in np.unravel_index(place, stack))
        seed, offset, bits = self.random
        offset = (offset + place * prod(self.values.shape[-2:])) % 2**64
        random = Randomness(seed, offset, None if bits is None else bits[box])
        return box, replace(self, values=self.values[box], random=random)


def largest_magnitude(values: Array) -> float:
    """What a scale of the whole tensor goes by. It is not finite if any float32 value is not."""
    fmt = BlockFormat.get("fp8_tensor")
    scaling, native = scaling_for(fmt, chosen_recipe(fmt)), wants_native(None)
    return _Quantizer(values, (), scaling, ROUNDINGS[0], Randomness(), native, True).largest()


def refuse_complex_blocks(is_complex: bool) -> None:
    """Refuse complex values, on the host or on a device."""
    if is_complex:
        raise InvalidTypeError(
            "complex values have no block format; pass .real and .imag separately"
        )


def with_global_scale(
    fmt: BlockFormat, scaling: Scaling, given: object, largest: Callable[[], float]
) -> Scaling:
    """Add the caller's global scale, or the one that goes with the tensor's largest magnitude."""
    if given is not None:
        return scaling._replace(global_scale=scalar_value(checked_global_scale(fmt, given)))
    if fmt.has_global_scale:
        return scaling._replace(global_scale=scaling.global_scale_for(largest()))
    return scaling


def stored_global_scale(fmt: BlockFormat, scaling: Scaling) -> np.float32 | None:
    """The global scale as a tensor keeps it."""
    return scalar(scaling.global_scale) if fmt.has_global_scale else None


def _real_values(values: object) -> Array:
    array = as_array(values, "values")
    refuse_complex_blocks(array.dtype.kind == "c")
    source = value_form(array.dtype).format
    if is_exotic(array.dtype):  # refused here, where a non-number's index is still known
        rows = np.atleast_1d(array)
        for box in numpy_engine.chunks(rows.shape):
            as_fractions(rows[box], first_index(box, rows.shape), rows.shape)
    elif source.bits < 8 * array.itemsize:  # the native loops do not look for stray bits
        check_width("code", as_bits(array), source.bits, source.name)
    return array


def _given_parts(fmt: BlockFormat, given: dict[str, object], needed: PartTypes) -> dict[str, Array]:
    """Copies of the caller's parts. One number serves for every block."""
    check_part_names(fmt, given, needed)
    parts = {}
    for name, (dtype, shape) in needed.items():
        array = as_array(given[name], name)
        is_wider = array.dtype == np.float64 and dtype is DataType.Float
        if is_wider or (type(given[name]) is int and name != "zero_points"):
            singles = round_to(array, DataType.Float)
            vanishes = (as_bits(singles) << 1 == 0) & (array != 0)  # such values are refused below
            array = array if vanishes.any() else singles
        array = np.broadcast_to(array.reshape(()), shape) if array.size == 1 else array
        parts[name] = checked_part(name, array, dtype, shape).copy()
        values = decode(as_bits(parts[name]), dtype)
        if (unfit := ~np.isfinite(values) | (np.signbit(values) & fmt.has_global_scale)).any():
            index = int(unfit.argmax())
            raise InvalidValueError(
                f"{name} has {values.flat[index]} {at(index, shape)}; each must be finite"
                + ", and not negative" * fmt.has_global_scale
            )
    return parts


def _fill(
    job: _Quantizer, fmt: BlockFormat, data: Array, parts: list[Array], global_scale: object
) -> np.float32 | None:
    """Quantize under one global scale, if the format has any, and give that."""

    def largest() -> float:
        if not isfinite(found := job.largest()):
            raise _NotFinite
        return found

    job.scaling = with_global_scale(fmt, job.scaling, global_scale, largest)
    if not job.fill(data, parts) and shares_a_scale(fmt):
        raise _NotFinite
    return stored_global_scale(fmt, job.scaling)


def _fill_stack(
    job: _Quantizer, fmt: BlockFormat, data: Array, parts: list[Array], given: Array | None
) -> Any:
    """Quantize each matrix under its own global scale, and give those."""
    stack = job.values.shape[:-2]
    found = np.empty(stack, np.float32)
    for place in range(found.size):
        box, own = job.matrix(place, stack)
        scale = None if given is None else given[box]
        found[box] = _fill(own, fmt, data[box], [part[box] for part in parts], scale)
    return checked_global_scale(fmt, found, stack)


def _global_option(fmt: BlockFormat, given: object, shape: tuple[int, ...], axis: int) -> Any:
    """A number or None for the tensor; or for its matrices, an array or PER_MATRIX."""
    if given is None:
        return None
    stack = stack_shape(fmt, shape, axis)
    if not isinstance(given, str) or not fmt.has_global_scale:
        return checked_global_scale(fmt, given, stack)
    check_choice(given, "global_scale", (PER_MATRIX,))
    if stack != shape[:-2]:
        raise InvalidValueError(
            f"blocks along axis {axis} would span several matrices, which then cannot each have a "
            "global scale; use one of the last two axes"
        )
    return PER_MATRIX if stack else None


def quantize(
    values: object,
    block_format: BlockFormat | str,
    *,
    axis: int = -1,
    scale_rule: str | None = None,
    recipe: str | None = None,
    global_scale: object = None,
    scales: object = None,
    zero_points: object = None,
    offsets: object = None,
    rounding: str = "nearest_even",
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    engine: str | None = None,
) -> BlockTensor:
    """Scale each block of values into its element type's range, and round with saturation.

    Args:
        values: Anything that `encode` takes, of any shape. A last block may be short.
        block_format: A BlockFormat, or a built-in one's name.
        axis: The axis that blocks run along.
        scale_rule: For power-of-two scales, such as floor (the default) or rceil.
        recipe: For other scales: whose arithmetic to follow.
        global_scale: Use this instead of deriving it from the tensor. The recipe says whether it
            multiplies the blocks' scales or divides them. For a stack of matrices it may be an
            array with one for each, or "matrix" to derive those.
        scales, zero_points, offsets: Use these instead of choosing them: all that the scheme has,
            each as `BlockTensor` takes it or as one number.
        rounding, seed, offset, random_bits, engine: As in `encode`, for the elements.
    """
    call = (
        _native.instruction_set, block_format, axis, scale_rule, recipe, global_scale, scales,
        zero_points, offsets, rounding, seed, offset, random_bits, engine, quantize,
    )  # fmt: skip
    if (repeated := _native.recall(values, call)) is not None:
        return repeated  # type: ignore[no-any-return]
    fmt, array = BlockFormat.get(block_format), _real_values(values)
    named = {"scales": scales, "zero_points": zero_points, "offsets": offsets}
    given = {name: part for name, part in named.items() if part is not None}
    rounding = check_choice(rounding, "rounding", ROUNDINGS)
    job = _Quantizer(
        np.atleast_1d(array),
        fmt.block_shape(array.shape, axis),
        scaling_for(fmt, method := chosen_recipe(fmt, scale_rule, recipe)),
        rounding,
        spread_bits(randomness(rounding, seed, offset, random_bits), array.shape),
        wants_native(engine),
        chooses=not given,
    )
    if method.rounds_itself and rounding != "nearest_even":
        raise InvalidValueError(f"the {method.name} recipe rounds its own way; leave rounding out")
    is_plain = not given and global_scale is None and seed is None and rounding != "stochastic"
    global_scale = _global_option(fmt, global_scale, array.shape, axis)

    needed = block_parts(fmt, array.shape, axis)
    if given:
        parts = _given_parts(fmt, given, needed)
        if not isfinite(job.largest()):
            raise job.refusal(fmt)
    else:
        parts = {name: np.empty(shape, item_type(dtype)) for name, (dtype, shape) in needed.items()}
    data = allocate(packed_shape(array.shape, fmt.element), np.dtype(np.uint8))
    codes = [*map(as_bits, parts.values())]
    try:
        if isinstance(global_scale, str | np.ndarray):
            each = None if isinstance(global_scale, str) else global_scale
            global_scale = _fill_stack(job, fmt, data, codes, each)
        else:
            global_scale = _fill(job, fmt, data, codes, global_scale)
    except _NotFinite:
        raise job.refusal(fmt) from None
    tensor = unchecked_tensor(
        format=fmt,
        shape=as_shape(array.shape),
        axis=int(axis) % job.values.ndim,
        data=data,
        **parts,
        global_scale=global_scale,
        global_divides=method.global_divides,
    )
    # Narrower types are searched for stray bits, and other kinds of number could change in place.
    is_whole = array is values and value_form(array.dtype).format.bits == 8 * array.itemsize
    if (
        is_plain
        and is_whole
        and type(axis) is type(offset) is int
        and job.native
        and _is_dense(array)
    ):
        shortcuts.remember(array, call, tensor, job.scaling, rounding)
    return tensor
