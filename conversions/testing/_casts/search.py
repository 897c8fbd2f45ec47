"""Finds the causes that reproduce an output: screens each on a sample, then proves it on all."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations

import numpy as np

from conversions._cast.plan import Array
from conversions.testing._casts.arranged import GivenValues
from conversions.testing._casts.kernel import ImaginedKernel
from conversions.testing._casts.output import Output
from conversions.testing._casts.reading import runs
from conversions.testing._casts.trial import Trial
from conversions.testing._verdict.cause import Cause, Fault, changes_of, go_together
from conversions.testing._verdict.patches import evenly_spread
from dtypes import InvalidValueError

_SAMPLE = 512
_WITNESSES = 32  # mismatches that join the sample whenever a proof fails
_TELLING = 16  # fewer mismatches than this could be halved by chance


def _with_remarks(fault: Fault, remarks: tuple[str, ...]) -> Fault:
    """The description of an unwritten tail goes on to say where it is and what it holds."""
    return tuple(
        x._replace(description=" ".join([x.description, *remarks])) if "tail" in x.changes else x
        for x in fault
    )


class Search:
    """One output, and the sample of its positions that have told kernels apart so far."""

    def __init__(
        self, given: GivenValues, output: Output, expected: ImaginedKernel, exact_nan: bool
    ) -> None:
        self.given, self.values, self.output = given, given.values, output
        self.expected, self.exact_nan = expected, exact_nan
        self.could_read = False  # whether any kernel lays out an output of this size
        self.sample = evenly_spread(self.values.size, _SAMPLE)

    def trial(self, kernel: ImaginedKernel) -> Trial:
        return Trial(self.given, self.output, kernel, self.exact_nan)

    def add_witnesses(self, positions: Array) -> None:
        if self.values.size > _SAMPLE:
            self.sample = np.append(
                self.sample, positions[:: -(-positions.size // _WITNESSES) or 1]
            )

    @np.errstate(all="ignore")
    def reproduces(self, trial: Trial, kernel: ImaginedKernel) -> bool:
        """Whether the kernel would write exactly the observed bits."""
        if trial.data.dirt or not trial.has_global_scale_of(kernel, self.expected):
            return False
        if trial.wrong(kernel, self.sample).any():
            return False
        for run in runs(self.values.size if self.values.size > _SAMPLE else 0):
            if (wrong := trial.wrong(kernel, run)).any():
                self.add_witnesses(run.start + np.flatnonzero(wrong))
                return False
        return True

    def _fits(self, groups: Iterable[Fault]) -> list[Fault]:
        """The groups that reproduce the output, in their order, with one variant of each."""
        by_placement = defaultdict(list)
        for rank, group in enumerate(groups):
            kernel = self.expected._replace(**changes_of(group))
            by_placement[kernel.placement].append((rank, group, kernel))
        found: dict[tuple[str, ...], tuple[int, Fault]] = {}
        for candidates in by_placement.values():
            try:
                trial = self.trial(candidates[0][2])
            except InvalidValueError:  # the output has the wrong size for this placement
                continue
            self.could_read = True
            readings = trial.data, *(seen for _, seen in trial.parts.values())
            remarks = tuple(each.tail for each in readings if each.tail)
            for rank, group, kernel in candidates:
                names = tuple(cause.name for cause in group)
                if (
                    names not in found
                    and tuple(cause.yields_to or cause.name for cause in group) not in found
                    and (remarks or not kernel.tail)
                    and self._holds(trial, kernel)
                ):
                    found[names] = rank, _with_remarks(group, remarks)
            del trial, readings  # it may hold a copy of the output, and so may the next
        return [fit for _, fit in sorted(found.values(), key=lambda item: item[0])]

    def _holds(self, trial: Trial, kernel: ImaginedKernel) -> bool:
        try:
            return self.reproduces(trial, kernel)
        except InvalidValueError:  # the kernel has no code for one of the values
            return False

    def run(self, causes: list[Cause]) -> list[Fault]:
        """The fits of the simplest kind that has any.

        A tail would fit whatever the right bits were, so it counts for less than a cause that
        computes them: overflow that saturates at the end of a sorted array is not a tail.
        """
        pairs = [pair for pair in combinations(causes, 2) if go_together(*pair)]
        for groups in ([(cause,) for cause in causes], pairs):
            for with_tail in (False, True):
                kind = (g for g in groups if any("tail" in c.changes for c in g) == with_tail)
                if fits := self._fits(kind):
                    return fits
        return []

    def closest(self, causes: list[Cause]) -> Cause | None:
        """The cause that leaves the fewest mismatches in an even sample, if that is under half."""
        sample = evenly_spread(self.values.size, _SAMPLE)
        trial = self.trial(self.expected)
        before, placement = trial.wrong(self.expected, sample).sum(), self.expected.placement
        best, fewest = None, before / 2
        for cause in causes if before >= _TELLING else []:
            kernel = self.expected._replace(**cause.changes)
            if kernel.tail:  # it would hide mismatches without accounting for them
                continue
            with suppress(InvalidValueError):  # such a kernel could not have written this output
                if kernel.placement != placement:
                    trial, placement = self.trial(kernel), kernel.placement
                if (left := trial.wrong(kernel, sample).sum()) < fewest:
                    best, fewest = cause, left
        return best
