"""`quantize`: checks the arguments, then feeds whole blocks to an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite, lcm, prod
from typing import NoReturn

import numpy as np

from conversions._blocks import native_engine, numpy_engine
from conversions._blocks.floats import as_doubles, fits_single, narrow, scalar, scalar_value
from conversions._blocks.format import (
    BlockFormat,
    block_parts,
    chosen_recipe,
    scaling_for,
    shares_a_scale,
)
from conversions._blocks.numpy_engine import Sizes, blocks_of, bytes_of
from conversions._blocks.scaling import Scaling
from conversions._blocks.tensor import (
    BlockTensor,
    checked_global_scale,
    item_type,
    unchecked_tensor,
)
from conversions._chunks import CHUNK, Box, allocate, boxes, first_index, gathered
from conversions._inputs import as_array, as_bits, as_fractions, as_shape, at, is_exotic, value_form
from conversions._numpy.random import draw
from conversions._options import randomness, spread_bits, top_bits, wants_native
from conversions._plans import ROUNDINGS, Array, Randomness
from conversions._rows import check_width, packed_shape
from dtypes import InvalidTypeError, InvalidValueError
from dtypes._internal import check_choice

_REGION = 4 * CHUNK  # elements that are copied for the native engine at a time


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

    def finite_largest(self, fmt: BlockFormat) -> float:
        if not isfinite(largest := self.largest()):
            self.refuse(fmt)
        return largest

    def refuse(self, fmt: BlockFormat) -> NoReturn:
        shape = self.values.shape
        for box in numpy_engine.chunks(shape):
            chunk = numpy_engine.read(self.values[box], fmt.scheme, self.engine)
            if not np.isfinite(chunk).all():
                break
        position = int(np.argmin(np.isfinite(chunk)))
        kind = "NaN" if np.isnan(chunk.flat[position]) else "Inf (or a value beyond float32)"
        raise InvalidValueError(
            f"{kind} {at(first_index(box, shape) + position, shape)} would spoil the scale that "
            f"the whole {fmt} tensor shares; replace it, or use an MX format"
        )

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

    def _fill_region(self, region: Box, data: Array, parts: Sequence[Array]) -> bool:
        values, scaling = self.values[region], self.scaling
        in_single = fits_single(values) or scaling.scheme.reads_single
        usable = self.native and in_single and values.size <= 4 * _REGION
        grid = usable and native_engine.geometry(values.shape, self.sizes, scaling)
        if not grid:
            return numpy_engine.quantize(
                *(values, data, parts, self.sizes, scaling, self.rounding),
                lambda box: self._bits(region, box),
                self.engine,
            )
        if not (fits_single(values) and values.dtype.isnative):
            values = narrow(as_doubles(values, self.engine))
        dense = [np.empty(each.shape, each.dtype) for each in (data, *parts)]
        values, random = gathered(values, values.dtype), Randomness(bits=self._bits(region))
        finite = native_engine.quantize(
            values, dense[0], dense[1], grid, scaling, self.rounding, random
        )
        data[...], parts[0][...] = dense
        return finite

    def fill(self, data: Array, parts: Sequence[Array]) -> bool:
        """Write the elements and per-block parts. Gives whether all the values were finite."""
        values, sizes, scaling = self.values, self.sizes, self.scaling
        in_place = self.native and values.size and self.random.bits is None and _is_dense(values)
        if in_place and (grid := native_engine.geometry(values.shape, sizes, scaling)):
            options = scaling, self.rounding, self.random
            return native_engine.quantize(values, data, parts[0], grid, *options)
        # Regions are whole blocks and whole bytes. Tiny blocks need more memory each.
        limit = _REGION if prod(sizes) > 8 else CHUNK
        finite = True
        for region in boxes(values.shape, (*sizes[:-1], lcm(sizes[-1], 8)), limit):
            own = [part[blocks_of(region, sizes)] for part in parts]
            finite &= self._fill_region(region, data[bytes_of(region, scaling)], own)
        return finite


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


def quantize(
    values: object,
    block_format: BlockFormat | str,
    *,
    axis: int = -1,
    scale_rule: str | None = None,
    recipe: str | None = None,
    global_scale: object = None,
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
        recipe: For a format with a global scale: the library whose arithmetic to follow.
        global_scale: Use this instead of deriving it from the tensor. The recipe says whether it
            multiplies the blocks' scales or divides them.
        rounding, seed, offset, random_bits, engine: As in `encode`, for the elements.
    """
    fmt, array = BlockFormat.get(block_format), _real_values(values)
    rounding = check_choice(rounding, "rounding", ROUNDINGS)
    job = _Quantizer(
        np.atleast_1d(array),
        fmt.block_shape(array.shape, axis),
        scaling_for(fmt, chosen_recipe(fmt, scale_rule, recipe)),
        rounding,
        spread_bits(randomness(rounding, seed, offset, random_bits), array.shape),
        wants_native(engine),
    )
    job.scaling = with_global_scale(
        fmt, job.scaling, global_scale, partial(job.finite_largest, fmt)
    )

    data = allocate(packed_shape(array.shape, fmt.element), np.dtype(np.uint8))
    parts = {
        name: np.empty(shape, item_type(dtype))
        for name, (dtype, shape) in block_parts(fmt, array.shape, axis).items()
    }
    if not job.fill(data, [*parts.values()]) and shares_a_scale(fmt):
        job.refuse(fmt)
    return unchecked_tensor(
        format=fmt,
        shape=as_shape(array.shape),
        axis=int(axis) % job.values.ndim,
        data=data,
        **parts,
        global_scale=stored_global_scale(fmt, job.scaling),
        global_divides=job.scaling.recipe.global_divides,
    )
