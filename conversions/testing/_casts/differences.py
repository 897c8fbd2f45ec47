"""Describes how observed codes differ from the expected ones, whatever the cause."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from math import gcd, prod

import numpy as np

from conversions import decode, encode, round_to
from conversions._arrays import Array
from conversions._cast.plan import FLOAT32
from conversions.testing._casts.code_reader import Positions, chunks
from conversions.testing._casts.ulps import code_distance, is_nan
from conversions.testing._verdict.report import WIDTH, Difference
from dtypes import DataType, FloatFormat, NumberFormat

_LISTED_ELEMENTS, _LISTED_SCALES, _LISTED_CLUES = 6, 3, 3
_LONGEST_NUMBER = 14  # characters; a longer float32 is shown with the digits that identify it
_ENOUGH_FOR_A_PATTERN = 4  # fewer mismatches often have something in common by chance
_ENOUGH_FOR_A_PERIOD = 8  # as many positions at random have a common step about once in 120
_REMARKS = ("overflow", "tie", "underflow", "subnormal")  # what an input's digits do not show


def _doubles(values: Array) -> Array:
    return round_to(values, DataType.Double, rounding="to_odd")


def _short(value: float) -> str:
    """The value in full if that is brief, or else the digits that tell it from other float32s."""
    if value != value:
        return "-nan" if np.signbit(value) else "nan"
    exact, narrow = repr(value), np.float32(value)
    is_long = isinstance(value, float) and len(exact) > _LONGEST_NUMBER and float(narrow) == value
    return (str(narrow) if is_long else exact).removesuffix(".0")


@dataclass
class ComparedPart:
    """The elements or another part of the output: what is at flat positions, read on demand."""

    name: str
    format: NumberFormat
    shape: tuple[int, ...]
    expected: Callable[[Positions], Array]
    observed: Callable[[Positions], Array]
    wrong: Callable[[Positions], Array]
    inputs: Callable[[Array], Array]
    is_scaled: bool = True  # whether something other than the input itself is rounded

    def __post_init__(self) -> None:
        self.size, self.count, self.unequal = prod(self.shape), 0, 0
        self._faulty: list[slice] = []
        for run in chunks(self.size):
            # A global scale can have the right bits and still act the wrong way.
            is_global = not self.shape
            unequal = int(np.count_nonzero((self.expected(run) != self.observed(run)) | is_global))
            if unequal:
                self.unequal += unequal
                self.count += (count := int(np.count_nonzero(self.wrong(run))))
                self._faulty += [run] if count else []

    @property
    def noun(self) -> str:
        return self.name if self.name == "global_scale" else self.name.replace("_", " ")

    def positions(self, most: int | None = None) -> Iterator[Array]:
        """Where the codes are wrong, a chunk at a time: in all chunks, or in a few far apart."""
        step = -(-len(self._faulty) // most) if most and self._faulty else 1
        for run in self._faulty[::step]:
            yield run.start + np.flatnonzero(self.wrong(run))

    def _are_codes(self, picks: Array) -> Array:
        return self.observed(picks) <= (1 << self.format.bits) - 1

    def _ulps(self, picks: Array) -> Array:
        return code_distance(self.expected(picks), self.observed(picks), self.format)

    def _kinds(self, picks: Array) -> dict[str, Array]:
        """What is special about the inputs at some positions, the most specific first."""
        fmt, values = self.format, _doubles(self.inputs(picks))
        kinds = {"NaN": np.isnan(values), "Inf": np.isinf(values), "zero": values == 0}
        if self.is_scaled:
            return kinds
        low, high = (
            _doubles(round_to(values, fmt, rounding=mode, saturate=True, nan="zero"))
            for mode in ("down", "up")
        )
        return {
            **kinds,
            "overflow": (values > float(fmt.max)) | (values < -float(fmt.max)),
            "tie": (low != high) & (values - low == high - values),
            "underflow": (np.abs(values) < fmt.smallest_subnormal) & isinstance(fmt, FloatFormat),
            "subnormal": (np.abs(values) < fmt.smallest_normal) & isinstance(fmt, FloatFormat),
            "negative": values < 0,
        }

    def _difference(self, position: int) -> Difference:
        pick = np.array([position])
        expected, observed, given = self.expected(pick), self.observed(pick), self.inputs(pick)
        kind = next((kind for kind, holds in self._kinds(pick).items() if holds[0]), "")
        is_code = self._are_codes(pick)[0]
        return Difference(
            part=self.name,
            index=tuple(map(int, np.unravel_index(position, self.shape))),
            input=(given if given.dtype.kind in "iu" else _doubles(given)).item(),
            expected_code=expected.item(),
            observed_code=observed.item(),
            expected_value=decode(expected, self.format).item(),
            observed_value=decode(observed, self.format).item() if is_code else None,
            ulps=self._ulps(pick).item() if is_code else None,
            remark=kind if kind in _REMARKS else "",
        )

    def differences(self) -> list[Difference]:
        """The first few."""
        most = _LISTED_ELEMENTS if self.name == "element" else _LISTED_SCALES
        return [*map(self._difference, islice(chain.from_iterable(self.positions()), most))]

    def table(self) -> list[str]:
        """The first few differences, as text."""
        digits, listed = -(-self.format.bits // 4), self.differences()
        heads = {"element": ("index", "input"), "global_scale": ("", "tensor max")}
        rows = [[*heads.get(self.name, (self.noun, "block max")), "expected", "observed", "ulps"]]
        for item in listed:
            seen = "not a code" if item.observed_value is None else _short(item.observed_value)
            rows.append(
                [
                    f"[{', '.join(map(str, item.index))}]" if item.index else "global",
                    _short(item.input) + (f" ({item.remark})" if item.remark else ""),
                    f"0x{item.expected_code:0{digits}x} ({_short(item.expected_value)})",
                    f"0x{item.observed_code:0{digits}x} ({seen})",
                    "-" if item.ulps in (None, np.inf) else f"{item.ulps:.6g}",
                ]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        if sum(widths) + 2 * len(widths) <= WIDTH:
            lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        else:
            layout = "  {0}  " + rows[0][1] + " {1}, ulps {4}\n    expected {2}\n    observed {3}"
            lines = [line for row in rows[1:] for line in layout.format(*row).split("\n")]
        rest = self.count - len(listed)
        return [*lines, f"  ... and {rest:,} more"] if rest else lines

    def _patterns(self, picks: Array) -> dict[str, object]:
        """Sentences about the mismatches, and whether each holds at these positions."""
        fmt, every = self.format, f"Every wrong {self.noun}" if self.shape else "The global scale"
        expected, observed = self.expected(picks), self.observed(picks)
        if not (valid := self._are_codes(picks)).all():
            return {f"{every} has bits set above the {fmt.bits} of a code.": not valid.any()}
        ulps, nan = self._ulps(picks), is_nan(expected, fmt)
        many = self.count >= _ENOUGH_FOR_A_PATTERN
        flipped, shift = expected ^ observed, observed.astype(np.int64) - expected.astype(np.int64)
        bit = int(flipped[0])
        is_one_bit = many and bit.bit_count() == 1 and (flipped == bit).all()
        is_sign = fmt.signed and bit == 1 << fmt.bits - 1
        which = "its sign" if is_sign else f"bit {bit.bit_length() - 1}"
        product = _doubles(decode(expected, fmt)) * decode(observed, fmt)
        return {
            "Only the signs or payloads of NaNs differ.": (nan & (ulps == 0)).all(),
            "Only the signs of zeros differ.": (~nan & (ulps == 0)).all(),
            f"{every} is the reciprocal of the right one.": (
                self.name != "element" and np.allclose(product, 1)
            ),
            f"{every} has the code {int(observed[0]):#x}.": many
            and (observed == observed[0]).all(),
            f"{every} differs only in {which}.": is_one_bit,
            f"{every} is off by {int(shift[0]):+} as a code.": (
                many and not is_one_bit and (shift == shift[0]).all()
            ),
            f"{every} is one step from the right one.": (ulps == 1).all(),
            **{
                f"{every} has the same kind of input: {kind}.": holds.all()
                for kind, holds in self._kinds(picks).items()
                if many or kind in ("NaN", "Inf")
            },
        }

    def clues(self) -> list[str]:
        """What all the mismatches have in common, for when no cause fits."""
        first = last = int(next(self.positions())[0])
        common, period = None, 0
        for positions in self.positions():
            if common != []:
                found = self._patterns(positions)
                common = [text for text in common or found if found.get(text)]
            period, last = gcd(period, int(np.gcd.reduce(positions - first))), int(positions[-1])
        clues = (common or [])[:_LISTED_CLUES]
        if _ENOUGH_FOR_A_PATTERN <= self.count == last - first + 1 < self.size:
            clues.append(f"The wrong {self.noun}s are one run, from flat index {first}.")
        elif self.count >= _ENOUGH_FOR_A_PERIOD and period > 1:
            place = f"{period}n + {first % period}"
            clues.append(f"Every wrong {self.noun} is at a flat index of {place}.")
        return clues


def global_part(expected: float, observed: float, largest: float) -> ComparedPart:
    """A wrong global scale, as a part with one code."""
    right, seen = encode([[expected], [observed]], DataType.Float)
    is_wrong, inputs = np.ones(1, bool).__getitem__, np.array([largest]).__getitem__
    return ComparedPart(
        "global_scale", FLOAT32, (), right.__getitem__, seen.__getitem__, is_wrong, inputs
    )
