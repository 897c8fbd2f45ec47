"""Finds the kind of sound arithmetic that errs as an output does, and gives the error's figures."""

from functools import cached_property, reduce
from typing import Any

import numpy as np

from conversions import round_to
from conversions._arrays import Array
from conversions.testing._verdict.envelopes import RMS_LIMIT, WORST_LIMIT, Envelope, Sums, rms
from conversions.testing._verdict.intervals import Intervals, finite_or_zero, rounding_error
from conversions.testing._verdict.patches import SAMPLE, Index, OutputPatch, index_of_largest
from conversions.testing._verdict.report import paragraph

_NO_ERROR = 2.0**-40  # a relative error below this may be float64's own
_ALIKE = 0.2  # the least correlation between an error and a model's; equal schedules give 1
_ENOUGH_TO_CORRELATE = 64  # errors; among fewer, a correlation of _ALIKE is often missed by chance
_MODEL_OUTLIERS = 8  # a model with this many times the output's outliers errs in another pattern
_MODEL_OUTLIERS_SLACK = 32  # more that it may have, since small counts vary widely
_FEWER_OUTLIERS = 10  # times fewer than predicted are let pass: the prediction is an upper estimate
_OUTLIERS_SLACK = 4  # fewer still, so that a small output need not have any
_FAR_OFF = 3  # times the widest limit: an error that no order of summation gives
_UNIFORM_RMS = 0.58  # 1 / sqrt(3): a rounding's typical error, as a share of its largest


def count_distinct(errors: Array) -> int:
    """How many relative errors are not zero. Equal ones count once, since they tell the same."""
    return int(np.unique(errors[errors > _NO_ERROR]).size)


class Judge:
    """An output of shape (*batch, rows, columns), its exact values, and the allowed arithmetic.

    Attributes:
        envelopes: The most accurate first. The `strictest` rounds to nearest, and the `usual` one
            after it sums in any order.
        modelled: On how many outputs their models can be run.
        excess: Each output's error beyond its own rounding.
    """

    def __init__(
        self, observed: Intervals, sums: Sums, envelopes: list[Envelope], modelled: int
    ) -> None:
        self.observed, self.sums, self.modelled = observed, sums, modelled
        self.envelopes, (self.strictest, self.usual) = envelopes, envelopes[:2]
        self.excess = observed.excess(sums.exact, sums.may_overflow)

    @cached_property
    def outliers(self) -> Array:
        """Which outputs err too much for the strictest arithmetic."""
        return np.asarray(np.abs(self.excess) > self.strictest.limit(self.sums))

    @cached_property
    def worst(self) -> Index:
        """The output with the largest error for its size."""
        return index_of_largest(np.abs(self.excess) / self.sums.scale)

    def patch(self, outputs: int = SAMPLE) -> OutputPatch:
        """About so many outputs, with the worst among them."""
        return OutputPatch.spread_over(self.excess.shape, outputs, self.worst)

    def _exceeds(self, patch: OutputPatch, limits: Array) -> bool:
        return bool((np.abs(patch.of(self.excess)) > limits).any())

    def _fitted_to_a_model(self, envelope: Envelope, expected: Array) -> Envelope | None:
        """The envelope at the size of the model whose errors are like these, if there is one."""
        assert envelope.models
        worst = index_of_largest(np.abs(self.excess) / expected)
        patch = OutputPatch.spread_over(self.excess.shape, self.modelled, worst)
        sums, weights, fmt = self.sums.on(patch), 1 / patch.of(expected), self.observed.format
        seen, usual = patch.of(self.excess) * weights, self.usual.expected(sums) * weights
        limit, outliers = self.strictest.limit(sums), patch.of(self.outliers)
        most_outliers = _MODEL_OUTLIERS * np.count_nonzero(outliers) + _MODEL_OUTLIERS_SLACK
        # The fewer errors there are, the more two samples of them differ in size.
        margin = 1 + WORST_LIMIT**2 / max(count_distinct(np.abs(seen)), 1)
        sizes = []
        for values in envelope.models(patch):
            errors = finite_or_zero(values - sums.exact) * weights
            if rms(seen) > RMS_LIMIT * margin * (rms(errors) + rms(usual)):
                continue
            if (np.abs(seen) > WORST_LIMIT * (margin * np.abs(errors).max() + usual)).any():
                continue
            written = Intervals.of(round_to(values, fmt, saturate=True, nan="zero", to="f64"), fmt)
            excess = written.excess(sums.exact, sums.may_overflow)
            if np.count_nonzero(np.abs(excess) > limit) > most_outliers:
                continue
            x, y = errors[outliers], seen[outliers]
            is_alike = x @ y > _ALIKE * np.sqrt((x @ x) * (y @ y))
            if is_alike or count_distinct(np.abs(y)) < _ENOUGH_TO_CORRELATE:
                sizes.append(rms(errors))
        if not sizes:
            return None
        size = min(sizes, key=lambda size: abs(size - rms(seen)))
        return envelope._replace(
            expected=lambda sums: size * envelope.expected(sums) + self.strictest.expected(sums)
        )

    def _is_everywhere(self, expected: Array) -> bool:
        """Whether the error shows in about as many outputs as its size predicts."""
        chances = np.fmin(expected / (self.observed.high - self.observed.low), 1)
        predicted = chances.sum(where=expected > self.usual.limit(self.sums))
        fewest = predicted / _FEWER_OUTLIERS - _OUTLIERS_SLACK
        return bool(np.count_nonzero(self.outliers) >= fewest)

    def _is_reproduced(self, envelope: Envelope) -> bool:
        """Whether one of its models gives the worst output, and a sample of the others."""
        assert envelope.models
        patch = self.patch()
        own, sums = self.observed.on(patch), self.sums.on(patch)
        excesses = (own.excess(values, sums.may_overflow) for values in envelope.models(patch))
        return any(self.strictest.holds(sums, excess) for excess in excesses)

    @cached_property
    def envelope(self) -> Envelope | None:
        """The most accurate kind of arithmetic that errs like this."""
        worst = self.patch(1)
        for envelope in self.envelopes:
            # Most that fail do so at the worst output, which saves a pass over the rest.
            if self._exceeds(worst, envelope.limit(self.sums.on(worst))):
                continue
            if not envelope.holds(self.sums, self.excess):
                continue
            if not envelope.models:
                return envelope
            expected = self.sums.evaluate(envelope.expected)
            if envelope.is_everywhere:
                if self._is_everywhere(expected) or self._is_reproduced(envelope):
                    return envelope
            elif fitted := self._fitted_to_a_model(envelope, expected):
                return fitted
        return None

    def _widest_bound(self, sums: Sums) -> Array:
        return reduce(np.maximum, (envelope.bound(sums) for envelope in self.envelopes))

    @property
    def breaks_every_bound(self) -> bool:
        """Whether a sample of the outputs errs more than any allowed arithmetic can."""
        return self._exceeds(patch := self.patch(), self._widest_bound(self.sums.on(patch)))

    @property
    def is_far_off(self) -> bool:
        """Whether that sample errs several times as much as any allowed arithmetic does."""
        sums = self.sums.on(patch := self.patch())
        widest = reduce(np.maximum, (envelope.limit(sums) for envelope in self.envelopes))
        return self._exceeds(patch, _FAR_OFF * widest)

    def _envelope_to_report(self, is_sound: bool) -> Envelope:
        """The one that fits; for an unsound output, one against which its fault stands out."""
        if is_sound and self.envelope:
            return self.envelope
        patch = OutputPatch.spread_over(self.excess.shape, SAMPLE)
        sums, errors = self.sums.on(patch), np.abs(patch.of(self.excess))
        fit_most = (x for x in self.envelopes if np.median(errors / x.expected(sums)) <= 1)
        envelope = self.strictest if self.envelope else next(fit_most, self.strictest)
        return envelope if is_sound else envelope._replace(bound=self._widest_bound)

    def figures(self, is_sound: bool, shape: Index) -> dict[str, Any]:
        """The fields of a report that measure the error. `shape` is the output's, for the user."""
        envelope, fmt = self._envelope_to_report(is_sound), self.observed.format
        sums, values = self.sums, self.observed.values
        expected = sums.evaluate(
            lambda x: envelope.expected(x) + _UNIFORM_RMS * rounding_error(x.exact, fmt)
        )
        bounds = sums.evaluate(lambda x: envelope.bound(x) + rounding_error(x.exact, fmt))
        errors = np.abs(values - sums.exact)
        measured, ratios = [sums.exact, errors, expected, bounds], errors / expected
        if not (is_finite := np.isfinite(errors)).all():
            measured = [each[is_finite] for each in measured]
            ratios = np.where(is_finite, ratios, np.abs(self.excess) / expected)
        norm, *sizes = map(rms, measured)
        error, expected_error, bound = (size / (norm or 1) for size in sizes)
        ratios = ratios.astype(np.float32).reshape(shape)
        at = index_of_largest(ratios)
        seen, exact = values.reshape(shape)[at], sums.exact.reshape(shape)[at]
        rows = {
            "error": f"{error:.1e} (root mean square, relative to the product's)",
            "expected error": f"{expected_error:.1e} for {envelope.description}",
            "rigorous bound": f"{bound:.1e}",
            "worst output": f"{seen:.9g} for {exact:.9g} at {at}: {ratios[at]:.3g} times its "
            "expected error",
        }
        table = (paragraph(text, f"  {label:16}", " " * 18) for label, text in rows.items())
        return {
            "error": error,
            "expected_error": expected_error,
            "bound": bound,
            "ratios": ratios,
            "_table": tuple(line for lines in table for line in lines),
        }
