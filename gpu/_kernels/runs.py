"""Describes arrays to the kernels as rows of lanes, which threads take in runs: see runs.inc."""

import math
from typing import NamedTuple

from conversions._internal import Shape, code_form
from dtypes import ElementLayout, InvalidTypeError, InvalidValueError, element_layout
from gpu._kernels.foreign import as_buffer
from gpu._kernels.jobs import Job, Varying, format_fields
from gpu._runtime import Allocation, Buffer, ceil_div

_WIDEST_ACCESS = 16  # bytes


def alignment_of(buffer: Buffer) -> int:
    """The widest access that suits a buffer's start. Another library's slice can start anywhere."""
    return math.gcd(_WIDEST_ACCESS, _shared(buffer).address)


def _shared(buffer: Buffer) -> Allocation:
    return buffer._handle if isinstance(buffer._handle, Allocation) else Allocation(0)


def _overlap(first: Buffer, second: Buffer) -> bool:
    apart = _shared(second).address - _shared(first).address
    return first is second or (
        _shared(first).address != 0 and -second.nbytes < apart < first.nbytes
    )


class Lanes(NamedTuple):
    """How a buffer holds its lanes."""

    layout: ElementLayout
    width: int  # bits from one lane to the next
    nbytes: int
    alignment: int = _WIDEST_ACCESS

    @classmethod
    def of(cls, buffer: Buffer) -> "Lanes":
        layout = element_layout(buffer.dtype)
        width = layout.lane_bits if layout.is_complex else code_form(layout).width
        return cls(layout, width, buffer.nbytes, alignment_of(buffer))

    def fields(self, rows: int, lanes: int) -> Job:
        row_bytes = self.nbytes // rows
        return {
            "format": format_fields(self.layout),
            "width": self.width,
            "unit": math.gcd(self.alignment, lanes * self.width // 8, row_bytes),
            "row_bytes": Varying(row_bytes),
        }


class Walk(NamedTuple):
    """The division of an array into runs of `lanes`."""

    rows: int
    columns: int
    lanes: int

    @classmethod
    def over(cls, shape: Shape, *forms: Lanes, lanes: int = 0, may_join: bool = True) -> "Walk":
        """Walk arrays of one shape together, as one long row if none of them pads its rows.

        The last form is the one written. By default a thread writes at most one vector, which
        keeps neighbouring threads on neighbouring addresses, and every run fills whole bytes.
        """
        *lead, columns = shape or (1,)
        rows = math.prod(lead)
        lanes = lanes or (8 if forms[-1].width <= 16 or any(f.width % 2 for f in forms) else 4)
        if may_join and all(8 * form.nbytes == rows * columns * form.width for form in forms):
            return cls(1, rows * columns, lanes)
        return cls(rows, columns, lanes)

    @property
    def size(self) -> int:
        return self.rows * self.columns

    @property
    def row_runs(self) -> int:
        return ceil_div(self.columns, self.lanes)

    @property
    def runs(self) -> int:
        return self.rows * self.row_runs

    def job(self, **forms: Lanes) -> Job:
        """The fields that describe this walk, and each form under its name."""
        walk = {
            "columns": Varying(self.columns),
            "lanes": self.lanes,
            "row_runs": Varying(self.row_runs),
            "runs": Varying(self.runs),
            "one_row": self.rows == 1,
            "ragged": self.row_runs * self.lanes != self.columns,
        }
        return {
            "walk": walk,
            **{name: x.fields(self.rows, self.lanes) for name, x in forms.items()},
        }


def checked_buffer(given: object, role: str) -> Buffer:
    """The argument, which must be a Buffer."""
    if not isinstance(given, Buffer):
        kind = type(given).__name__
        remedies = {"BlockBuffer": "gpu.decode makes one", "BlockTensor": "use BlockBuffer.upload"}
        remedy = remedies.get(kind, "Device.upload makes one")
        raise InvalidTypeError(f"{role} must be a gpu.Buffer, not {kind}; {remedy}")
    return given


def check_beside(buffer: Buffer, role: str, other: Buffer) -> None:
    """Refuse a buffer that is not on the same device as another."""
    if buffer.device is not other.device:
        raise InvalidValueError(
            f"{role} is on {buffer.device!r}, but the other data is on {other.device!r}; "
            "upload both to one device"
        )


def result_buffer(out: object, shape: Shape, layout: ElementLayout, *inputs: Buffer) -> Buffer:
    """A new buffer beside the inputs, or else the caller's, which must be just such a one."""
    if out is None:
        return inputs[0].device.empty(shape, layout.dtype)
    result = checked_buffer(as_buffer(out, may_copy=False), "out")
    check_beside(result, "out", inputs[0])
    if result.shape != shape or element_layout(result.dtype) != layout:
        raise InvalidValueError(
            f"out is {result!r}; this call gives {layout.name} of shape {shape}"
        )
    if any(_overlap(result, each) for each in inputs):
        raise InvalidValueError("out is also an input; pass a separate buffer")
    if _shared(result).is_read_only:
        raise InvalidValueError("out is read-only; pass an array that can be written")
    return result
