"""What a conversion does, in terms that both engines take."""

from typing import NamedTuple

from conversions._arrays import Form
from conversions._cast.options import CastOptions
from dtypes import DataType, FloatFormat, NumberFormat, number_format

FLOAT32 = number_format(DataType.Float)
FLOAT64 = number_format(DataType.Double)

ORDERS = ("low_first", "high_first")


def keeps_payload(fmt: NumberFormat) -> bool:
    """Whether a NaN of this format keeps its payload when decoded, as NumPy's floats do."""
    return isinstance(fmt, FloatFormat) and fmt.specials == "ieee" and fmt.bits >= 16


class Step(NamedTuple):
    """One change of format."""

    format: NumberFormat
    options: CastOptions = CastOptions()
    is_bool: bool = False  # anything but zero gives 1
    decodes: bool = False  # the format is float32 or float64 and holds every value of the source


class CastPlan(NamedTuple):
    """Codes are read from `source`, go through up to two steps, and are written to `target`."""

    source: Form
    steps: tuple[Step, ...]
    target: Form
