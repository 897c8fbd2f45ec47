"""The set of values of a type, found without the limits that `dtypes` derives."""

import contextlib
import functools
import math

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from dtypes import DataType, FloatFormat, IntFormat, InvalidValueError, spell

T = DataType
REAL_TYPES = [dtype for dtype in T if dtype is not T.NONE]

ML_FLOATS = {
    T.Half: np.float16,
    T.BFloat16: ml_dtypes.bfloat16,
    T.FP8: ml_dtypes.float8_e4m3fn,
    T.BF8: ml_dtypes.float8_e5m2,
    T.FP8_FNUZ: ml_dtypes.float8_e4m3fnuz,
    T.BF8_FNUZ: ml_dtypes.float8_e5m2fnuz,
    T.E4M3_IEEE: ml_dtypes.float8_e4m3,
    T.E4M3B11_FNUZ: ml_dtypes.float8_e4m3b11fnuz,
    T.E3M4: ml_dtypes.float8_e3m4,
    T.E8M0: ml_dtypes.float8_e8m0fnu,
    T.UE5M3: ml_dtypes.float8_e5m3fnu,
    T.FP6: ml_dtypes.float6_e2m3fn,
    T.BF6: ml_dtypes.float6_e3m2fn,
    T.FP4: ml_dtypes.float4_e2m1fn,
}
ML_INTS = {
    T[f"{kind}{bits}"]: getattr(ml_dtypes if bits < 8 else np, f"{kind.lower()}{bits}")
    for kind in ("Int", "UInt")
    for bits in (1, 2, 4, 8, 16)
}
SMALL_TYPES = [*ML_FLOATS, *ML_INTS, T.UE4M3, T.E4M3B15, T.Bool]


def types_of(dialect):
    """The types that a dialect can spell."""
    found = []
    for dtype in REAL_TYPES:
        with contextlib.suppress(InvalidValueError):
            spell(dtype, dialect)
            found.append(dtype)
    return found


@functools.cache
def builtin_values(dtype):
    """The value of each code of a type of at most 16 bits, in the order of the codes."""
    if dtype is T.Bool:
        return [0.0, 1.0]
    if dtype is T.UE4M3:
        return builtin_values(T.FP8)[:128]
    if dtype is T.E4M3B15:  # Triton decodes it by moving its fields into a Half.
        codes = np.arange(256, dtype=np.uint16)
        return ((codes & 0x80) << 8 | (codes & 0x7F) << 7).view(np.float16).tolist()
    scalar = ML_FLOATS.get(dtype) or ML_INTS[dtype]
    bits = (ml_dtypes.finfo if dtype in ML_FLOATS else ml_dtypes.iinfo)(scalar).bits
    codes = np.arange(2**bits, dtype=f"u{np.dtype(scalar).itemsize}")
    with np.errstate(invalid="ignore"):
        return codes.view(scalar).astype(np.float64).tolist()


def custom_values(format):
    """The same for a format record, straight from the definition of its fields."""
    if isinstance(format, IntFormat):
        size = 2**format.bits
        return [code - size if format.signed and 2 * code >= size else code for code in range(size)]
    steps = 2**format.mantissa_bits
    values = [
        2.0 ** (field - format.bias) * (1 + step / steps)
        if field or format.specials == "scale"
        else 2.0 ** (1 - format.bias) * step / steps
        for field in range(2**format.exponent_bits)
        for step in range(steps)
    ]
    top = {
        "ieee": [math.inf] + [math.nan] * (steps - 1),
        "fn": [math.nan],
        "scale": [math.nan],
        "p3109": [math.inf] if format.signed else [math.inf, math.nan],
    }.get(format.specials, [])
    values[len(values) - len(top) :] = top
    negatives = [-value for value in values] if format.signed else []
    if negatives and format.specials in ("fnuz", "p3109"):
        negatives[0] = math.nan
    return values + negatives


def as_set(values):
    """Values as a set in which all NaNs are one, and -0 is 0."""
    return frozenset("nan" if math.isnan(value) else value for value in values)


def _float_format(exponent_bits, mantissa_bits, specials, bias, signed):
    if specials == "scale":
        mantissa_bits, signed = 0, False
    try:
        return FloatFormat(
            "Custom", exponent_bits, mantissa_bits, specials=specials, bias=bias, signed=signed
        )
    except InvalidValueError:
        return None


SPECIALS = ("ieee", "fn", "fnuz", "p3109", "none", "scale")
float_formats = st.builds(
    _float_format,
    st.integers(0, 4),
    st.integers(0, 4),
    st.sampled_from(SPECIALS),
    st.integers(-6, 12),
    st.booleans(),
).filter(bool)


def tiny_formats():
    """Every possible format with up to 2 exponent and 2 mantissa bits, at a few biases."""
    floats = (
        _float_format(exponent_bits, mantissa_bits, specials, bias, signed)
        for exponent_bits in range(3)
        for mantissa_bits in range(3)
        for specials in SPECIALS
        for bias in (-1, 0, 1)
        for signed in (True, False)
    )
    ints = (
        IntFormat("Custom", bits, signed=signed) for bits in range(1, 6) for signed in (True, False)
    )
    return list(dict.fromkeys([*filter(None, floats), *ints]))
