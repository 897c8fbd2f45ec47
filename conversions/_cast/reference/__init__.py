"""The NumPy engine: complete, and the specification that the C header is held to."""

import numpy as np

from conversions._arrays import Array
from conversions._arrays.bitstreams import read_stream, write_stream
from conversions._cast.plan import CastPlan
from conversions._cast.randomness import Randomness
from conversions._cast.reference.numbers import recode, recode_fractions
from conversions._cast.reference.tables import Table


def _compute(plan: CastPlan, codes: Array, randomness: Randomness) -> tuple[Array, Array]:
    first, shape = plan.steps[0], codes.shape
    codes, random = codes.reshape(-1), None
    if first.options.rounding == "stochastic":
        bits = randomness.bits
        random = randomness.at(np.arange(codes.size)) if bits is None else bits.reshape(-1)
    if codes.dtype == object:
        codes, refused = recode_fractions(codes.tolist(), first, random)
    else:
        codes, refused = recode(codes, plan.source.format, first, random)
    for step in plan.steps[1:]:
        codes = recode(codes, first.format, step)[0]
    return codes.reshape(shape), refused


def convert(
    plan: CastPlan,
    table: Table | None,
    source: Array,
    target: Array,
    count: int,
    randomness: Randomness,
) -> int:
    """Convert `count` codes in each row of a chunk. Gives the first one refused, or -1."""
    codes = read_stream(source, plan.source, count) if plan.source.unit else source[:, :count]
    bits = plan.source.format.bits
    if bits < plan.source.width and codes.max() >> bits:
        return int(np.argmax(codes >> bits != 0))
    refused = None
    if table:
        codes, refused = table.look_up(codes, None if plan.target.unit else target)
    elif plan.steps:
        codes, refused = _compute(plan, codes, randomness)
    if refused is not None and refused.any():
        return int(refused.argmax())
    if plan.target.unit:
        write_stream(codes, plan.target, target)
    elif codes is not target:
        target[...] = codes
    return -1
