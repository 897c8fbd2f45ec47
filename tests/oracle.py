"""A slow codec on exact fractions that shares no code with either engine.

It reads only a record's stated fields. A number is rounded by searching the sorted values for its
two neighbours, never by shifting bits.

    oracle = oracle_for("fp8")
    oracle.decode(codes)                      # float64
    oracle.encode(oracle.ties(), "up")        # uint64, for an array or a list of exact numbers
"""

import math
from bisect import bisect_right
from fractions import Fraction
from functools import cache

import numpy as np

import dtypes

ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "to_odd", "stochastic")
HALF = Fraction(1, 2)


class RefusedError(Exception):
    """The number has no code; args[0] is its index."""


class Oracle:
    def __init__(self, record, is_bool=False):
        self.record, self.is_bool, self.signed = record, is_bool, record.signed
        self.is_integer = not hasattr(record, "specials")
        self.inf = self.nan = None
        if self.is_integer:
            self.bits = record.bits
            self.top = 2 ** (self.bits - self.signed) - 1
        else:
            self.bits = record.signed + record.exponent_bits + record.mantissa_bits
            self._place_specials(record)
        self.sign = 2 ** (self.bits - 1) if self.signed else 0
        self.magnitude = cache(self._magnitude)
        self._last = (None, None)

    def _place_specials(self, record):
        """`top` is the largest finite code."""
        count = 2 ** (record.exponent_bits + record.mantissa_bits)
        binade = 2**record.mantissa_bits
        self.top, self.inf, self.nan = {
            "ieee": (count - binade - 1, count - binade, count - binade // 2),
            "fn": (count - 2, None, count - 1),
            "scale": (count - 2, None, count - 1),
            "fnuz": (count - 1, None, count),
            "none": (count - 1, None, None),
            "p3109": (count - 2, count - 1, count)
            if record.signed
            else (count - 3, count - 2, count - 1),
        }[record.specials]

    def _magnitude(self, code):
        """The value of an unsigned code, as if the format went on for ever."""
        if self.is_integer:
            return Fraction(code)
        binade, bias = 2**self.record.mantissa_bits, self.record.bias
        field, mantissa = divmod(code, binade)
        if field == 0 and self.record.specials != "scale":
            return Fraction(mantissa, binade) * Fraction(2) ** (1 - bias)
        return (1 + Fraction(mantissa, binade)) * Fraction(2) ** (field - bias)

    def value(self, code):
        """A fraction, or a float for -0, Inf and NaN."""
        negative = self.signed and code >= self.sign
        if self.is_integer:
            return Fraction(code - 2**self.bits * negative)
        unsigned, sign = code - self.sign * negative, -1 if negative else 1
        if unsigned == self.inf:
            return sign * math.inf
        if unsigned > self.top or code == self.nan:
            return math.copysign(math.nan, sign)
        return sign * self.magnitude(unsigned) or math.copysign(0.0, sign)

    def decode(self, codes):
        codes = np.asarray(codes)
        return np.array([float(self.value(c)) for c in codes.ravel().tolist()]).reshape(codes.shape)

    def all_codes(self):
        return np.arange(2**self.bits, dtype=np.min_scalar_type(2**self.bits - 1))

    def _locate(self, x):
        """The sign, the code at or below |x| (or a word), and how far |x| is toward the next."""
        negative = math.copysign(1, x) < 0 if isinstance(x, float) else x < 0
        if isinstance(x, float) and not math.isfinite(x):
            return negative, "nan" if math.isnan(x) else "inf", 0, 0
        if x == 0:
            return negative, "zero", 0, 0
        x = abs(Fraction(x))
        if self.is_integer:
            below = math.floor(x)
        elif self.bits <= 16 and x < 2**1023 and float(x) == x:
            below = bisect_right(self._grid(), float(x)) - 1
        else:
            below = bisect_right(range(self.top + 3), x, key=self.magnitude) - 1
        if below < 0 or (below > self.top + 1 and not self.is_integer):
            return negative, max(below, 0), 0, 0
        low, high = self.magnitude(below), self.magnitude(below + 1)
        part = (x - low) / (high - low)
        quarter = 0 if part == 0 else 1 if part < HALF else 2 if part == HALF else 3
        return negative, below, quarter, math.floor(part * 2**32)

    @cache  # noqa: B019
    def _grid(self):
        """Floats compare exactly, and far faster than fractions."""
        values = map(self.magnitude, range(self.top + 3))
        return [float(value) if value < 2**1024 else math.inf for value in values]

    def _rounds_up(self, rounding, negative, below, quarter, part, random):
        if rounding == "stochastic":
            return part + random >= 2**32
        if rounding == "nearest_even" and quarter == 2:
            return below % 2 == 1 or (not self.is_integer and self.record.specials == "scale")
        if rounding.startswith("nearest"):
            return quarter >= 2
        outward = {"up": not negative, "down": negative, "to_odd": below % 2 == 0}
        return quarter > 0 and outward.get(rounding, False)

    def _code(self, place, rounding, saturate, nan, random):
        negative, below = place[:2]
        if self.is_bool:
            return int(below != "zero")
        if below == "nan":
            if self.nan is not None:
                return self.nan | self.sign * negative
            return {"raise": None, "zero": 0, "max": self.top}[nan]
        if below == "zero":
            if self.is_integer or self.record.specials != "scale":
                return self.sign * (negative and not self.is_integer and self.nan != self.sign)
            return 0 if saturate else self.nan
        code = math.inf if below == "inf" else below + self._rounds_up(rounding, *place, random)
        if self.is_integer:
            number = -code if negative else code
            clamped = min(max(number, -self.sign), self.top)
            return clamped % 2**self.bits if saturate or clamped == number else None
        if negative and not self.signed:
            return self.nan or 0
        if code > self.top:
            inward = rounding in ("toward_zero", "to_odd", "up" if negative else "down")
            if saturate or self.nan is None or (inward and below != "inf"):
                code = self.top
            else:
                code = self.nan if self.inf is None else self.inf
        return code | self.sign * (negative and (code > 0 or self.nan != self.sign))

    def encode(self, values, rounding="nearest_even", saturate=False, nan="raise", random=None):
        """`random` holds 32 bits for each value. Raises RefusedError where `encode` must raise."""
        if self._last[0] is not values:  # one array is usually rounded in every mode
            numbers = values.ravel().tolist() if isinstance(values, np.ndarray) else values
            self._last = values, [self._locate(x) for x in numbers]
        places = self._last[1]
        random = [0] * len(places) if random is None else np.ravel(random).tolist()
        pairs = zip(places, random, strict=True)
        codes = [self._code(place, rounding, saturate, nan, bits) for place, bits in pairs]
        if None in codes:
            raise RefusedError(codes.index(None))
        return np.array(codes, np.uint64).reshape(np.shape(values))

    @cache  # noqa: B019
    def ties(self, float_type=np.float32):
        """Every midpoint with the float on each side, the values themselves (a sample, past 8
        bits), and the specials, in both signs. Formats past 16 bits give a sample of midpoints."""
        last = self.top + 1
        if self.bits <= 16:
            codes = range(last + 1)
        else:
            sample = np.random.default_rng(0).integers(0, last, 300, np.uint64).tolist()
            codes = sorted({*range(20), *sample, *range(last - 20, last + 1)})
        middles = [(self.magnitude(code) + self.magnitude(code + 1)) / 2 for code in codes]
        exact = [self.magnitude(code) for code in {*codes[:130], *codes[-130:], *codes[::61]}]
        limits = np.finfo(float_type)
        points = np.array([float(x) for x in middles + exact if x < float(limits.max)], float_type)
        edges = [0, limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf, np.nan]
        with np.errstate(over="ignore"):
            beside = [np.nextafter(points, float_type(side)) for side in (0, np.inf)]
        positive = np.concatenate([points, *beside, np.array(edges, float_type)])
        return np.concatenate([positive, -positive])


@cache
def oracle_for(dtype):
    layout = dtypes.element_layout(dtype)
    return Oracle(layout.format, layout.is_bool)


def pack_rows(codes, width, unit=8, high_first=False):
    """Each row as one big integer, padded to a multiple of `unit` bits, in bytes."""
    codes = np.atleast_1d(codes)
    count = codes.shape[-1]
    total = -(-count * width // unit) * unit
    rows = []
    for row in codes.reshape(math.prod(codes.shape[:-1]), count).tolist():
        places = (total - width * (i + 1) if high_first else width * i for i in range(count))
        number = sum(code << place for code, place in zip(row, places, strict=True))
        rows.append(list(number.to_bytes(total // 8, "big" if high_first else "little")))
    return np.array(rows, np.uint8).reshape(*codes.shape[:-1], total // 8)
