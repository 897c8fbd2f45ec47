"""Values to codes and back, one element at a time."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from conversions import _native
from conversions._arrays import Array, as_array, as_codes
from conversions._cast.options import CastOptions
from conversions._cast.planning import (
    Runner,
    plan_decode,
    plan_encode,
    plan_pack,
    plan_transcode,
    plan_unpack,
)
from conversions._cast.randomness import NO_RANDOMNESS, Randomness
from conversions._cast.run import Conversion
from conversions._native import recall
from dtypes import InvalidValueError, Spec

_Arguments = ParamSpec("_Arguments")


class _PlannedCall(NamedTuple):
    """A conversion, and the arguments of its `run`."""

    runner: Runner
    source: Array
    row_length: object  # the `count` of `decode`
    out: object
    randomness: Randomness


def _run_or_repeat(
    read: Callable[[object], Array],
) -> Callable[[Callable[_Arguments, _PlannedCall]], Callable[_Arguments, Array]]:
    """Make a function run the call that it plans, and repeat that in C when it comes again.

    `read` gives its first argument as a NumPy array, which is all that C knows.
    """

    def decorate(plan_call: Callable[_Arguments, _PlannedCall]) -> Callable[_Arguments, Array]:
        @wraps(plan_call)
        def run(*arguments: Any, **keywords: Any) -> Array:
            result: Array | None = recall(plan_call, _native.instruction_set, arguments, keywords)
            if result is not None:
                return result
            if arguments and type(arguments[0]) is not np.ndarray:
                return run(read(arguments[0]), *arguments[1:], **keywords)
            runner, source, count, out, randomness = plan_call(*arguments, **keywords)
            result = runner.run(source, count, out, randomness)
            # An array among the options could change before the next call, and keep its identity.
            is_fixed = out is None and randomness is NO_RANDOMNESS and isinstance(count, int | None)
            if is_fixed and isinstance(runner, Conversion):
                shortcut = runner.shortcut(source, count, result)
                _native.remember(plan_call, arguments, keywords, shortcut)
            return result

        run.__annotations__["return"] = Array  # what `help` shows
        return run

    return decorate


@_run_or_repeat(partial(as_array, role="values"))
def encode(
    values: object,
    dtype: Spec,
    *,
    rounding: str = "nearest_even",
    saturate: bool = False,
    nan: str = "raise",
    flush_subnormals: bool | str = False,
    wrap: bool = False,
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    out: Array | None = None,
    engine: str | None = None,
) -> _PlannedCall:
    """Round each value once, from its exact value, and give its code.

    Args:
        values: An array or tensor of any library, or a list or scalar of numbers.
        dtype: The target type. A packed one gives zero-padded uint32 words along the last axis.
        rounding: nearest_even, nearest_away, toward_zero, up, down, to_odd or stochastic.
        saturate: Take overflow and Inf to the largest finite value.
        nan: What NaN gives in a format without NaN: "raise", "zero" or "max".
        flush_subnormals: Which subnormals become zeros: "inputs", "results", or "both" (True).
        wrap: An integer out of range keeps its low bits.
        seed: Fixes stochastic rounding. Without one, each call rounds differently.
        offset: The index of the first value, when this call is a part of a larger array.
        random_bits: Unsigned integers to use instead of the seed's, one for each value.
        out: An array of the result's shape and type to write into.
        engine: "native" or "numpy". Both give the same bits.
    """
    options = CastOptions.checked(
        rounding=rounding, saturate=saturate, nan=nan, flush_subnormals=flush_subnormals, wrap=wrap
    )
    array = as_array(values, "values")
    runner = plan_encode(array.dtype, dtype, options, engine)
    randomness = Randomness.checked(rounding, seed, offset, random_bits)
    return _PlannedCall(runner, array, None, out, randomness)


@_run_or_repeat(as_codes)
def decode(
    codes: object,
    dtype: Spec,
    *,
    to: Spec = None,
    count: int | None = None,
    out: Array | None = None,
    engine: str | None = None,
) -> _PlannedCall:
    """The exact value of each code.

    Args:
        codes: Integers as `encode` gives them, or an array of the type itself.
        dtype: The type of the codes.
        to: The result's type, which must hold every value. By default float32 where that does,
            else float64; integers, booleans and complex types give their NumPy kind.
        count: How many values to keep along the last axis, to drop a packed type's padding.
        out: An array of the result's shape and type to write into.
        engine: "native" or "numpy".
    """
    array = as_codes(codes)
    runner = plan_decode(array.dtype, dtype, to, engine)
    return _PlannedCall(runner, array, count, out, NO_RANDOMNESS)


def transcode(
    codes: object,
    source: Spec,
    target: Spec,
    *,
    count: int | None = None,
    rounding: str = "nearest_even",
    saturate: bool = False,
    nan: str = "raise",
    flush_subnormals: bool | str = False,
    wrap: bool = False,
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    out: Array | None = None,
    engine: str | None = None,
) -> Array:
    """`decode` from one type then `encode` to another in one pass, with their options."""
    options = CastOptions.checked(
        rounding=rounding, saturate=saturate, nan=nan, flush_subnormals=flush_subnormals, wrap=wrap
    )
    array = as_codes(codes)
    runner = plan_transcode(array.dtype, source, target, options, engine)
    return runner.run(array, count, out, Randomness.checked(rounding, seed, offset, random_bits))


def pack(
    codes: object, dtype: Spec, *, order: str = "low_first", engine: str | None = None
) -> Array:
    """Pack one code an item into bytes along the last axis, padding each row with zero bits.

    With "low_first" the first code is in the lowest bits of the first byte. With "high_first" it is
    in the highest. A packed type stands for its lane type, and a complex type's codes are words.
    """
    array = as_codes(codes)
    return plan_pack(array.dtype, dtype, order, engine).run(array)


def unpack(
    data: object,
    dtype: Spec,
    *,
    count: int | None = None,
    order: str = "low_first",
    engine: str | None = None,
) -> Array:
    """Undo `pack`. Without `count`, a row gives as many codes as its bytes hold."""
    if isinstance(data, bytes | bytearray):
        data = np.frombuffer(data, np.uint8)
    array = as_codes(data, dtype)
    if array.itemsize > 1 and array.dtype.kind in "iu" and not isinstance(data, list | tuple | int):
        raise InvalidValueError(
            f"packed data must be bytes (uint8), not {array.dtype}; use .view(np.uint8) on words"
        )
    return plan_unpack(array.dtype, dtype, order, engine).run(array, count)
