"""The options of a cast, as one checked record."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dtypes import InvalidValueError
from dtypes._internal import check_choice, check_flag, memoize

# In the order of the enums in dt_codec.h.
ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "to_odd", "stochastic")
NAN_POLICIES = ("raise", "zero", "max")

_FLUSHES = {"inputs": (True, False), "results": (False, True), "both": (True, True)}


@dataclass(frozen=True)
class CastOptions:
    """All that a cast's plan depends on beside its types, on the host and on devices."""

    rounding: str = "nearest_even"
    saturate: bool = False
    nan: str = "raise"
    flushes_inputs: bool = False  # a subnormal of the source's format counts as zero
    flushes_results: bool = False  # what rounds to a subnormal gives zero
    wraps: bool = False  # an integer out of range keeps its low bits

    @classmethod
    @memoize
    def checked(
        cls,
        *,
        rounding: object = "nearest_even",
        saturate: object = False,
        nan: object = "raise",
        flush_subnormals: object = False,
        wrap: object = False,
    ) -> Self:
        """The record for the keywords of `encode`."""
        if isinstance(flush_subnormals, bool | np.bool_):
            inputs = results = bool(flush_subnormals)
        else:
            what = "flush_subnormals, unless it is a bool,"
            inputs, results = _FLUSHES[check_choice(flush_subnormals, what, _FLUSHES)]
        options = cls(
            rounding=check_choice(rounding, "rounding", ROUNDINGS),
            saturate=check_flag(saturate, "saturate"),
            nan=check_choice(nan, "nan", NAN_POLICIES),
            flushes_inputs=inputs,
            flushes_results=results,
            wraps=check_flag(wrap, "wrap"),
        )
        if options.wraps and options.saturate:
            raise InvalidValueError("give wrap or saturate, not both")
        return options

    @property
    def c_rounding(self) -> int:
        """The rounding mode as the header numbers it."""
        return ROUNDINGS.index(self.rounding)

    @property
    def c_fields(self) -> dict[str, int]:
        """The header's `dt_options`, field for field."""
        return {
            "saturate": self.saturate,
            "on_nan": NAN_POLICIES.index(self.nan),
            "flushes_inputs": self.flushes_inputs,
            "flushes_results": self.flushes_results,
            "wraps": self.wraps,
        }
