"""Values to codes and back, one element at a time."""

from typing import Any

import numpy as np

from conversions import _native
from conversions._arrays.inputs import as_array, as_codes
from conversions._cast import planning as _forms
from conversions._cast.options import randomness
from conversions._cast.plan import ROUNDINGS, Array
from conversions._cast.planning import prepared
from conversions._cast.run import Conversion
from conversions._native import recall
from dtypes import InvalidValueError, Spec


def run_call(array: Array, call: tuple[Any, ...], rounding: str = ROUNDINGS[0]) -> Array:
    """Make a call by its shortcut, or else the whole way.

    `call` has every argument but the array, which the public functions first try as it was given.
    """
    if (result := recall(array, call)) is not None:
        return result  # type: ignore[no-any-return]
    _, count, out, seed, offset, random_bits, build, *arguments = call
    runner: _forms.Runner = prepared(build, array.dtype, *arguments)
    is_default = seed is None and random_bits is None and type(offset) is int and not offset
    if not is_default or rounding == "stochastic":
        return runner.run(array, count, out, randomness(rounding, seed, offset, random_bits))
    if isinstance(runner, Conversion):
        return runner.run(array, count, out, call=call)
    return runner.run(array, count, out)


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
) -> Array:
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
    call = (
        _native.instruction_set, None, out, seed, offset, random_bits,
        _forms.encoder, dtype, engine, rounding, saturate, nan, flush_subnormals, wrap,
    )  # fmt: skip
    result = recall(values, call)
    return run_call(as_array(values, "values"), call, rounding) if result is None else result


def decode(
    codes: object,
    dtype: Spec,
    *,
    to: Spec = None,
    count: int | None = None,
    out: Array | None = None,
    engine: str | None = None,
) -> Array:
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
    call = _native.instruction_set, count, out, None, 0, None, _forms.decoder, dtype, to, engine
    result = recall(codes, call)
    return run_call(as_codes(codes), call) if result is None else result


def round_to(
    values: object,
    dtype: Spec,
    *,
    to: Spec = None,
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
    """The public `round_to` for types alone, which the block formats are built on."""
    call = (
        _native.instruction_set, None, out, seed, offset, random_bits,
        _forms.rounder, dtype, to, engine, rounding, saturate, nan, flush_subnormals, wrap,
    )  # fmt: skip
    result = recall(values, call)
    return run_call(as_array(values, "values"), call, rounding) if result is None else result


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
    call = (
        _native.instruction_set, count, out, seed, offset, random_bits,
        _forms.transcoder, source, target, engine, rounding, saturate, nan, flush_subnormals, wrap,
    )  # fmt: skip
    result = recall(codes, call)
    return run_call(as_codes(codes), call, rounding) if result is None else result


def pack(
    codes: object, dtype: Spec, *, order: str = "low_first", engine: str | None = None
) -> Array:
    """Pack one code an item into bytes along the last axis, padding each row with zero bits.

    With "low_first" the first code is in the lowest bits of the first byte. With "high_first" it is
    in the highest. A packed type stands for its lane type, and a complex type's codes are words.
    """
    array = as_codes(codes)
    return prepared(_forms.packer, array.dtype, dtype, order, engine).run(array)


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
    return prepared(_forms.unpacker, array.dtype, dtype, order, engine).run(array, count)
