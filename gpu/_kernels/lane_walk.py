"""Describes arrays to the kernels as rows of lanes, which threads take in runs: see runs.inc."""

import math
from typing import NamedTuple

from dtypes import ElementLayout
from gpu._kernels.job_launcher import Job, Varying, format_fields
from gpu._runtime import Buffer, Shape, ceil_div

_WIDEST_ACCESS = 16  # bytes


class Lanes(NamedTuple):
    """How a buffer holds its lanes."""

    layout: ElementLayout
    width: int  # bits from one lane to the next
    nbytes: int
    alignment: int = _WIDEST_ACCESS

    @classmethod
    def of(cls, buffer: Buffer) -> "Lanes":
        layout, item = buffer._storage.layout, buffer._storage.code_type
        width = layout.lane_bits if layout.is_packed else 8 * item.itemsize
        # Another library's slice can start anywhere.
        alignment = math.gcd(_WIDEST_ACCESS, buffer._allocation.address)
        return cls(layout, width, buffer.nbytes, alignment)

    def fields(self, rows: int, lanes: int) -> Job:
        """A `Form` of runs.inc, for a walk over so many rows in runs of so many lanes."""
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
