"""Values to codes and back, one element at a time."""

import numpy as np

from conversions import _forms
from conversions._forms import prepared
from conversions._inputs import as_array, at
from conversions._options import NO_RANDOMNESS, randomness
from conversions._plans import Array, Randomness
from dtypes import InvalidValueError, Spec


def _random(rounding: str, seed: int | None, offset: int, random_bits: object) -> Randomness:
    is_default = seed is None and random_bits is None and type(offset) is int and not offset
    if is_default and rounding != "stochastic":
        return NO_RANDOMNESS
    return randomness(rounding, seed, offset, random_bits)


def _as_codes(codes: object) -> Array:
    array = as_array(codes, "codes")
    if array is codes or not isinstance(codes, list | tuple | int):
        return array
    # NumPy reads an empty list, or one with both small and 64-bit integers, as something else.
    if array.size == 0:
        return array.astype(np.uint32)
    if array.dtype == object and all(type(x) is int for x in array.flat):
        try:
            return array.astype(np.uint64)
        except OverflowError:
            raise InvalidValueError("a code is negative or wider than 64 bits") from None
    if array.dtype != np.int64:
        return array
    # A list has no storage type, so its numbers are codes even where the type is Int64.
    if array.min() < 0:
        index = int(np.argmax(array < 0))
        raise InvalidValueError(f"code {array.flat[index]} {at(index, array.shape)} is negative")
    return array.astype(np.uint64 if array.max() >> 32 else np.uint32)


def encode(
    values: object,
    dtype: Spec,
    *,
    rounding: str = "nearest_even",
    saturate: bool = False,
    nan: str = "raise",
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    out: Array | None = None,
    engine: str | None = None,
) -> Array:
    """Round each value once, from its exact value, and give its code.

    Args:
        values: An array, CPU tensor, list or scalar of numbers.
        dtype: The target type. A packed one gives zero-padded uint32 words along the last axis.
        rounding: nearest_even, nearest_away, toward_zero, up, down, to_odd or stochastic.
        saturate: Take overflow and Inf to the largest finite value.
        nan: What NaN gives in a format without NaN: "raise", "zero" or "max".
        seed: Fixes stochastic rounding. Without one, each call rounds differently.
        offset: The index of the first value, when this call is a part of a larger array.
        random_bits: Unsigned integers to use instead of the seed's, one for each value.
        out: An array of the result's shape and type to write into.
        engine: "native" or "numpy". Both give the same bits.
    """
    array = as_array(values, "values")
    runner = prepared(_forms.encoder, array.dtype, dtype, rounding, saturate, nan, engine)
    return runner.run(array, None, out, _random(rounding, seed, offset, random_bits))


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
    array = _as_codes(codes)
    return prepared(_forms.decoder, array.dtype, dtype, to, engine).run(array, count, out)


def round_to(
    values: object,
    dtype: Spec,
    *,
    to: Spec = None,
    rounding: str = "nearest_even",
    saturate: bool = False,
    nan: str = "raise",
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    out: Array | None = None,
    engine: str | None = None,
) -> Array:
    """`encode` then `decode` in one pass, with their options. The result has the values' shape."""
    array = as_array(values, "values")
    runner = prepared(_forms.rounder, array.dtype, dtype, to, rounding, saturate, nan, engine)
    return runner.run(array, None, out, _random(rounding, seed, offset, random_bits))


def transcode(
    codes: object,
    source: Spec,
    target: Spec,
    *,
    count: int | None = None,
    rounding: str = "nearest_even",
    saturate: bool = False,
    nan: str = "raise",
    seed: int | None = None,
    offset: int = 0,
    random_bits: object = None,
    out: Array | None = None,
    engine: str | None = None,
) -> Array:
    """`decode` from one type then `encode` to another in one pass, with their options."""
    array = _as_codes(codes)
    runner = prepared(
        _forms.transcoder, array.dtype, source, target, rounding, saturate, nan, engine
    )
    return runner.run(array, count, out, _random(rounding, seed, offset, random_bits))


def pack(
    codes: object, dtype: Spec, *, order: str = "low_first", engine: str | None = None
) -> Array:
    """Pack one code an item into bytes along the last axis, padding each row with zero bits.

    With "low_first" the first code is in the lowest bits of the first byte. With "high_first" it is
    in the highest. A packed type stands for its lane type, and a complex type's codes are words.
    """
    array = _as_codes(codes)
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
    array = _as_codes(data)
    if array.itemsize > 1 and array.dtype.kind in "iu" and not isinstance(data, list | tuple | int):
        raise InvalidValueError(
            f"packed data must be bytes (uint8), not {array.dtype}; use .view(np.uint8) on words"
        )
    return prepared(_forms.unpacker, array.dtype, dtype, order, engine).run(array, count)
