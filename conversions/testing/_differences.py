"""Describes how observed codes differ from the expected ones, whatever the cause."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conversions._codec import decode, encode, round_to
from conversions._plans import Array
from conversions.testing._report import Difference
from conversions.testing._ulps import is_nan, steps
from dtypes import DataType, FloatFormat, NumberFormat

_LISTED = {"element": 6, "scale": 3, "global_scale": 1}
_STUDIED = 1 << 16  # a pattern is looked for among this many mismatches before all of them
_TABLE_WIDTH = 76


def _doubles(values: Array) -> Array:
    return round_to(values, DataType.Double, rounding="to_odd")


def _short(value: float) -> str:
    """The fewest digits that give the value back, as a float32 if it is one."""
    with np.errstate(over="ignore"):
        narrow = np.float32(value)
    if value != value:
        return "-nan" if np.signbit(value) else "nan"
    exact = repr(value)
    return (str(narrow) if len(exact) > 12 and float(narrow) == value else exact).removesuffix(".0")


@dataclass
class Part:
    """The elements, the scales or the global scale: flat codes, and where they differ."""

    name: str
    format: NumberFormat
    shape: tuple[int, ...]
    expected: Array
    observed: Array
    wrong: Array
    inputs: Callable[[Array], Array]  # the inputs at some positions
    is_scaled: bool = True  # whether something other than the input itself is rounded

    @cached_property
    def positions(self) -> Array:
        return np.flatnonzero(self.wrong)

    def _are_codes(self, picks: Array) -> Array:
        return self.observed[picks] <= (1 << self.format.bits) - 1

    def _ulps(self, picks: Array) -> Array:
        return steps(self.expected[picks], self.observed[picks], self.format)

    def _kinds(self, picks: Array) -> dict[str, Array]:
        """What is special about the inputs at some positions, most telling first."""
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
            "subnormal": (np.abs(values) < fmt.smallest_normal) & isinstance(fmt, FloatFormat),
            "negative": values < 0,
        }

    def differences(self) -> list[Difference]:
        """The first few."""
        picks = self.positions[: _LISTED[self.name]]
        kinds, valid, ulps = self._kinds(picks), self._are_codes(picks), self._ulps(picks)
        remarks = [kind for kind in ("tie", "overflow", "subnormal") if kind in kinds]
        inputs = self.inputs(picks)
        inputs = inputs if inputs.dtype.kind in "iu" else _doubles(inputs)
        expected, observed = self.expected[picks], self.observed[picks]
        wanted, seen = decode(expected, self.format), decode(observed * valid, self.format)
        return [
            Difference(
                self.name,
                tuple(map(int, np.unravel_index(position, self.shape))),
                *(inputs[i].item(), int(expected[i]), int(observed[i]), wanted[i].item()),
                *((seen[i].item(), float(ulps[i])) if valid[i] else (None, None)),
                next(
                    (k for k in remarks if kinds[k][i] and np.isfinite(inputs[i]) and inputs[i]), ""
                ),
            )
            for i, position in enumerate(picks)
        ]

    def table(self) -> list[str]:
        """The first few differences, as text."""
        digits, listed = -(-self.format.bits // 4), self.differences()
        heads = {"element": ("index", "input"), "scale": ("scale", "block max")}
        rows = [[*heads.get(self.name, ("", "tensor max")), "expected", "observed", "ulps"]]
        for item in listed:
            seen = "not a code" if item.observed_value is None else _short(item.observed_value)
            rows.append(
                [
                    f"[{', '.join(map(str, item.index))}]" if item.index else "global",
                    _short(item.input) + (f" ({item.remark})" if item.remark else ""),
                    f"0x{item.expected_code:0{digits}x} ({_short(item.expected_value)})",
                    f"0x{item.observed_code:0{digits}x} ({seen})",
                    "-" if item.ulps in (None, np.inf) else f"{item.ulps:.0f}",
                ]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        if sum(widths) + 2 * len(widths) <= _TABLE_WIDTH:
            lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        else:
            layout = "  {}  " + rows[0][1] + " {}\n      expected {}\n      observed {}, ulps: {}"
            lines = [line for row in rows[1:] for line in layout.format(*row).split("\n")]
        rest = self.positions.size - len(listed)
        return lines + [f"  ... and {rest:,} more"] * bool(rest)

    def _patterns(self, picks: Array) -> dict[str, bool]:
        """Sentences about the mismatches, and whether each holds at these positions."""
        fmt, noun, kinds = self.format, self.name.replace("_", " "), self._kinds(picks)
        expected, observed = self.expected[picks], self.observed[picks]
        ulps, flipped = self._ulps(picks), expected ^ observed
        valid, nan, many = self._are_codes(picks).all(), is_nan(expected, fmt), picks.size > 3
        bit, shift = int(flipped[0]), observed.astype(np.int64) - expected.astype(np.int64)
        is_sign = fmt.signed and bit == 1 << fmt.bits - 1
        one_bit = "the sign bit" if is_sign else f"bit {bit.bit_length() - 1}"
        return {
            f"Every wrong {noun} has bits set above the {fmt.bits} of a code.": (
                not self._are_codes(picks).any()
            ),
            "Only the signs or payloads of NaNs differ.": (nan & is_nan(observed, fmt)).all(),
            "Only the signs of zeros differ.": valid and ((ulps == 0) & ~nan).all(),
            f"Every wrong {noun} differs in {one_bit} alone.": (
                many and bit.bit_count() == 1 and (flipped == bit).all()
            ),
            f"Every wrong {noun} is off by {int(shift[0]):+} as a code.": (
                many and (shift == shift[0]).all()
            ),
            f"Every wrong {noun} is one step from the right one.": valid and (ulps == 1).all(),
            f"Every wrong {noun} has the code {int(observed[0]):#x}.": (
                many and (observed == observed[0]).all()
            ),
            **{
                f"Every wrong {noun} has an input of one kind: {kind}.": mask.all()
                for kind, mask in kinds.items()
                if many or kind in ("NaN", "Inf")
            },
        }

    def clues(self) -> list[str]:
        """What all the mismatches have in common, for when no cause fits."""
        positions, common = self.positions, None
        for start in range(0, positions.size, _STUDIED):
            found = self._patterns(positions[start : start + _STUDIED])
            common = [text for text in (found if common is None else common) if found.get(text)]
            if not common:
                break
        clues = (common or [])[:3]
        if 3 < positions.size == positions[-1] - positions[0] + 1 < self.wrong.size:
            clues.append(f"The wrong {self.name}s are one run, from flat index {positions[0]}.")
        elif positions.size > 7 and (period := int(np.gcd.reduce(np.diff(positions)))) > 1:
            place = f"{period}n + {positions[0] % period}"
            clues.append(f"Every wrong {self.name} is at a flat index of {place}.")
        return clues


def global_part(expected: float, observed: float, largest: float, wrong: bool) -> Part:
    """The global scale as a part with one code."""
    codes = encode([[expected], [observed]], DataType.Float)
    fmt = DataType.Float.info.format
    return Part("global_scale", fmt, (), *codes, np.array([wrong]), np.array([largest]).__getitem__)
