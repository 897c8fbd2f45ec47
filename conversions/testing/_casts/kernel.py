"""An imagined kernel: the one that the user expects, or that one with faults put in."""

from typing import NamedTuple

import numpy as np

from conversions._blocks.floats import as_doubles, single
from conversions._blocks.format import BlockFormat
from conversions._blocks.quantize_plan import plan_quantize
from conversions._blocks.scaling import Recipe, Scaling
from conversions._cast.codec import encode, round_to
from conversions._cast.engines import engines
from conversions._cast.plan import Array, container
from dtypes import DataType, IntFormat, NumberFormat, number_format

TIES_TOWARD_ZERO = "ties_toward_zero"  # a rounding that only a faulty kernel has


class Flush(NamedTuple):
    """What is taken for zero: "results" after rounding, or "values" below a limit before it."""

    stage: str
    zero: str  # "signed"; "positive"; or "positive, but -0 stays"
    limit: float | None = None  # the element's smallest normal value, if not given


class ImaginedKernel(NamedTuple):
    """Each field is one thing that a cause can change."""

    # Where the bits go
    block: BlockFormat | None = None
    axis: int = -1
    transpose: str | None = None
    order: str = "low_first"
    swaps_nibbles: bool = False
    reverses: tuple[int, int] | None = None  # units of so many bytes, in groups of so many
    halved: int = 0  # in groups of so many values, low nibbles hold the first half
    scale_layout: str | None = None
    tail: str | None = None  # what was left unfinished: the "buffer", or all "rows"

    # What the bits are
    lane: DataType | NumberFormat = DataType.Float
    rounding: str = "nearest_even"
    saturate: bool = False
    wraps: str | None = None  # an integer keeps low bits: "exactly", or clamped "from 64 bits"
    nan: str = "raise"
    flush_subnormals: bool | str = False  # as `encode` does
    flush: Flush | None = None  # in some other way
    through: tuple[DataType, str] | None = None  # rounds the "inputs" or "scaled" values to a type
    recipe: Recipe | None = None
    given_parts: tuple[Array, ...] = ()  # the flat codes of scales that it is handed
    signed_maximum: float | None = None  # where a maximum starts that is taken without `abs`
    global_scale: float | None = None
    inverts: str | None = None  # the global scale that is "stored", or the one that is "used"

    @property
    def placement(self) -> tuple[object, ...]:
        """The fields that decide how the output is read."""
        return self[: self._fields.index("lane")]

    @property
    def format(self) -> NumberFormat:
        return number_format(self.lane)

    def own_scaling(self, largest: float) -> Scaling:
        """The block arithmetic for a tensor with this largest magnitude, before any inversion."""
        assert self.block
        assert self.recipe
        scaling = plan_quantize(self.block).scaling._replace(recipe=self.recipe)
        scale = self.global_scale
        if not self.block.has_global_scale:
            return scaling
        if scale is None:
            scale = scaling.global_scale_for(float(self.load(np.array([largest]))[0]))
        return scaling._replace(global_scale=scale)

    def _altered(self, values: Array, stage: str) -> Array:
        """Values after the faults that act on "inputs", or on values that have been "scaled"."""
        if self.through and self.through[1] == stage:
            values = round_to(values, self.through[0], to=DataType.Double)
        flush = self.flush
        if flush and flush.stage == "values" and (flush.limit is None) == (stage == "scaled"):
            values = round_to(values, DataType.Double, rounding="to_odd")
            zero = np.copysign(0.0, values) if flush.zero == "signed" else 0.0
            tiny = np.abs(values) < (flush.limit or self.format.smallest_normal)
            values = np.where(tiny, zero, values)
        return values

    def load(self, values: Array) -> Array:
        """The inputs as the kernel sees them. Blocks are scaled in float64."""
        values = self._altered(values, "inputs")
        if not self.block:
            return values
        doubles = as_doubles(values, engines()[0])
        return single(doubles) if self.block.scheme.reads_single else doubles

    def finished_maximum(self, greatest: Array) -> Array:
        """What the kernel takes for a magnitude, given the greatest of what it compared."""
        start = self.signed_maximum
        return greatest if start is None else np.abs(np.maximum(greatest, start))

    def scaling(self, largest: float) -> Scaling:
        """The block arithmetic that the kernel uses."""
        own = self.own_scaling(largest)
        if self.inverts == "used":
            return own._replace(global_scale=float(single(1 / own.global_scale)[0]))
        return own

    def codes(self, values: Array, random_bits: Array | None) -> Array:
        """One code for each value, which has been loaded and scaled."""
        fmt, values = self.format, self._altered(values, "scaled")
        rounding, clamps_first = self.rounding, self.wraps == "from 64 bits"
        if rounding == TIES_TOWARD_ZERO:  # a hair nearer to zero, a tie is one no longer
            values, rounding = round_to(values, DataType.Double, rounding="to_odd"), "nearest_away"
            values = np.where(np.isfinite(values), np.nextafter(values, values * 0), values)
        codes = encode(
            values,
            DataType.Int64 if clamps_first else self.lane,
            rounding=rounding,
            saturate=self.saturate or clamps_first,
            flush_subnormals=self.flush_subnormals,
            wrap=self.wraps == "exactly" and not self.saturate,
            nan=self.nan,
            random_bits=random_bits if rounding == "stochastic" else None,
        )
        if clamps_first:
            return (codes & (1 << fmt.bits) - 1).astype(container(fmt.bits))
        if self.flush and self.flush.stage == "results" and not isinstance(fmt, IntFormat):
            sign = codes & fmt.signed << fmt.bits - 1
            least = int(self.flush.zero == "positive, but -0 stays" or not fmt.has_negative_zero)
            tiny = (codes ^ sign >= least) & (codes ^ sign < 1 << fmt.mantissa_bits)
            keeps_sign = self.flush.zero == "signed" and fmt.has_negative_zero
            return np.where(tiny, sign if keeps_sign else 0, codes)
        return codes
