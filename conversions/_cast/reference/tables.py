"""Look-up tables, which stand in for the exact arithmetic when a call is large enough to pay."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from conversions._arrays import Array, container
from conversions._cast.plan import CastPlan
from conversions._cast.reference.numbers import recode
from dtypes import FloatFormat

_MAX_INDEX_BITS = 21  # float32 to Half
_BUILD_CHUNK = 1 << 14


class Table(NamedTuple):
    """A plan's result for every source code, after its low bits are folded into one."""

    dropped: int
    results: Array
    marker: int | None  # the result that stands for a refusal, if there are any

    def look_up(self, codes: Array, out: Array | None) -> tuple[Array, Array | None]:
        """The results, in `out` if its type suits, and which are refused, if any are."""
        if self.dropped:
            # Round to odd: adding all ones carries into the lowest kept bit unless all were zero.
            low = (1 << self.dropped) - 1
            index = codes & low
            index += low
            index |= codes
            index >>= self.dropped
            codes = index
        if out is not None and out.dtype != self.results.dtype:
            out = None
        results = self.results.take(codes.astype(np.intp), out=out, mode="wrap")
        if self.marker is not None and results.max() == self.marker:
            return results, results == self.marker
        return results, None


def _droppable_bits(plan: CastPlan) -> int:
    """How many low bits of a source code matter only by whether any of them is set."""
    source, target = plan.source.format, plan.steps[0].format
    if not isinstance(source, FloatFormat) or source.bits <= 16 or plan.steps[0].decodes:
        return 0
    if plan.steps[0].options.wraps:  # the low bits of a large value are the result
        return 0
    if isinstance(target, FloatFormat):
        precision, lowest = target.mantissa_bits, target.min_exponent
    else:
        precision, lowest = target.bits, target.bits
    # Two bits decide a rounding, and more are needed where the source is subnormal first.
    needed = precision + 2 + max(source.min_exponent - lowest, 0)
    return max(source.mantissa_bits - needed, 0) if source.specials == "ieee" else 0


@lru_cache(maxsize=32)
def _build(plan: CastPlan, dropped: int) -> Table:
    size = 1 << (plan.source.format.bits - dropped)
    results, refused = np.empty(size, container(plan.target.format.bits)), np.zeros(size, bool)
    for start in range(0, size, _BUILD_CHUNK):
        part = slice(start, min(start + _BUILD_CHUNK, size))
        codes = np.arange(part.start, part.stop, dtype=np.uint64) << dropped
        fmt = plan.source.format
        for step in plan.steps:
            codes, step_refused = recode(codes, fmt, step)
            refused[part] |= step_refused
            fmt = step.format
        results[part] = codes
    if not refused.any():
        return Table(dropped, results, None)
    marker = 1 << plan.target.format.bits
    results = results.astype(container(plan.target.format.bits + 1))
    results[refused] = marker
    return Table(dropped, results, marker)


def table_for(plan: CastPlan, size: int) -> Table | None:
    """The plan's table, if one is possible and worth building for `size` values."""
    if not plan.steps or plan.steps[0].options.rounding == "stochastic":
        return None
    if plan.target.format.bits == 64 and not plan.steps[0].decodes:
        return None  # no room for a marker
    dropped = _droppable_bits(plan)
    index_bits = plan.source.format.bits - dropped
    if index_bits > _MAX_INDEX_BITS or 1 << index_bits > max(4 * size, 256):
        return None
    return _build(plan, dropped)
