"""Finds the causes that account for a product's error, on a patch and then on a larger one."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from conversions._cast.plan import Array
from conversions.testing._casts.causes import Cause, go_together
from conversions.testing._products.causes import TABLE, ProductScene, wrong_factor
from conversions.testing._products.envelopes import Envelope
from conversions.testing._products.given import OutputPatch
from conversions.testing._products.kernel import ImaginedProduct
from conversions.testing._products.sums import Observed, Sums, measure

_FINALISTS = 8
_AS_GOOD = 1.3  # a cause whose misfit is within this factor of the best one's is named too
_CLOSE = 1000  # a cause that cuts the error by this factor has given the outputs themselves
SHOWING = 12  # outputs that must show an error, lest a cause fit them by chance


class Score(NamedTuple):
    """Some causes, and how much of the error they leave."""

    misfit: float
    causes: tuple[Cause, ...]

    @property
    def kernel(self) -> ImaginedProduct:
        return ImaginedProduct(**{k: v for cause in self.causes for k, v in cause.changes.items()})


class PatchTrial:
    """Imagined kernels, held against one patch of an output."""

    def __init__(self, patch: OutputPatch, sums: Sums, observed: Observed) -> None:
        self.patch, self.sums, self.observed = patch, sums.on(patch), observed
        self.own = observed.on(patch)
        self.scale = self.sums.spread + self.sums.peak + self.sums.underflow

    def scene(self, kernel: ImaginedProduct) -> ProductScene:
        """What is left to explain if the kernel is this one."""
        exact = kernel.sums(self.patch)
        errors = kernel.outputs(self.observed, self.patch).values - exact
        is_usable = np.isfinite(errors) & (self.sums.size > 0)
        return ProductScene(self.patch, exact, errors, np.where(is_usable, 1 / self.scale, 0))

    def misfits(self, kernel: ImaginedProduct, any_factor: bool = False) -> Array:
        """Each output's excess over this kernel's sum, as a share of its size, and at most 1."""
        outputs = kernel.outputs(self.observed, self.patch)
        return self.misfits_of(kernel.sums(self.patch), outputs, any_factor)

    def misfits_of(self, sums: Array, outputs: Observed, any_factor: bool) -> Array:
        """The same for any sums. With `any_factor`, they may first all shrink alike."""
        scale = self.scale + np.nan_to_num(np.abs(outputs.values), posinf=0)
        if any_factor:
            sums = sums * np.clip(_best_factor(outputs, sums, scale), 0.5, 1.05)
        excess = outputs.excess(sums, self.sums.may_overflow)
        misfits: Array = np.minimum(np.abs(excess) / scale, 1)
        return misfits

    def rivals(self, envelopes: list[Envelope]) -> list[Array]:
        """The exact sums, and those of some sound kernels of these kinds."""
        models = (x.models(self.patch) for x in envelopes if x.models)
        return [self.sums.exact, *chain.from_iterable(models)]

    def least_misfits(self, rivals: list[Array], any_factor: bool) -> Array:
        """Those of the sums that fit best."""
        return min((self.misfits_of(sums, self.own, any_factor) for sums in rivals), key=np.mean)

    def ranked(self, groups: Iterable[tuple[Cause, ...]], any_factor: bool) -> list[Score]:
        """The groups, best first, and otherwise in their own order."""
        scores = (Score(0, group) for group in groups)
        # Below this, misfits differ by float64's own error.
        scored = [
            score._replace(misfit=self.misfits(score.kernel, any_factor).mean() + 2.0**-50)
            for score in scores
        ]
        return sorted(scored, key=lambda score: score.misfit)

    def is_sound_as(self, kernel: ImaginedProduct, envelopes: list[Envelope]) -> bool:
        """Whether the output would be sound, were this kernel's the right result."""
        sums = measure(self.patch.given, *kernel.operands(self.patch))
        excess = kernel.outputs(self.observed, self.patch).excess(sums.exact, sums.may_overflow)
        return any(envelope.holds(sums, excess) for envelope in envelopes)


def _best_factor(outputs: Observed, sums: Array, scale: Array) -> float:
    """The factor that brings the sums nearest to the outputs: a weighted median."""
    ends = np.stack([outputs.low, outputs.high]) / sums
    usable = np.isfinite(ends)
    ends, weights = ends[usable], np.broadcast_to(np.abs(sums) / scale, usable.shape)[usable]
    order = ends.argsort()
    below = weights[order].cumsum()
    return float(ends[order[below.searchsorted(below[-1] / 2)]]) if ends.size else 1.0


class FaultSearch:
    """The search on a small patch, and the proof on a larger one."""

    def __init__(self, screen: PatchTrial, proof: PatchTrial, envelopes: list[Envelope]) -> None:
        self.screen, self.proof, self.envelopes = screen, proof, envelopes
        self.scene = screen.scene(ImaginedProduct())
        self.causes = [cause for variants in TABLE for cause in variants(self.scene)]

    def _finalists(self, groups: Iterable[tuple[Cause, ...]], any_factor: bool) -> list[Score]:
        ranked = self.screen.ranked(groups, any_factor)
        right = self.screen.misfits(ImaginedProduct(), any_factor).mean()
        hopeful = [score for score in ranked if score.misfit < 0.95 * right]
        # Of causes that fit equally well, each name gets a turn before any gets a second.
        firsts = {tuple(c.name for c in score.causes): score for score in reversed(hopeful)}
        chosen = hopeful[:_FINALISTS] + sorted(firsts.values(), key=hopeful.index)[:_FINALISTS]
        return self.proof.ranked({id(x): x.causes for x in chosen}.values(), any_factor)

    def _accounts(self, score: Score, right: float) -> bool:
        if score.kernel.summing:  # a rounding that falls the other way leaves some of the error
            return score.misfit < right / 3
        return score.misfit < right / 2 and (
            score.misfit < right / _CLOSE or self.proof.is_sound_as(score.kernel, self.envelopes)
        )

    def of_unsound(self) -> list[Score]:
        """The causes that leave no more than sound arithmetic's error; failing those, pairs."""
        right = self.proof.misfits(ImaginedProduct()).mean()
        # Accumulators are slow to imagine, and cannot do better than a cause that leaves nothing.
        slow = [(cause,) for cause in self.causes if "summing" in cause.changes]
        singles = self._finalists(((x,) for x in self.causes if "summing" not in x.changes), False)
        if not (singles and singles[0].misfit < right / _CLOSE):
            singles = sorted(singles + self._finalists(slow, False), key=lambda score: score.misfit)
        if found := [score for score in singles if self._accounts(score, right)]:
            return _best(found)
        last_resort = self._finalists(((cause,) for cause in wrong_factor(self.scene)), False)
        if found := [score for score in last_resort if self._accounts(score, right)]:
            return found
        if not singles:
            return []
        (first,), rest = singles[0].causes, self.screen.scene(singles[0].kernel)
        seconds = (cause for variants in TABLE for cause in variants(rest))
        pairs = self._finalists(((first, x) for x in seconds if go_together(first, x)), False)
        return _best([score for score in pairs if self._accounts(score, singles[0].misfit)])

    def of_plausible(self, envelope: Envelope) -> list[Score]:
        """The causes of an error that is small enough for a kind of sound arithmetic.

        A unit that truncates shrinks all sums alike, and so does the loss of a few like terms. So a
        cause must tell how the error differs from one output to the next, far better than that
        arithmetic does; or else give every output closely.
        """
        proof, own = self.proof, self.proof.own
        # Sound kinds of arithmetic round their operands too.
        singles = [(x,) for x in self.causes if not x.name.startswith("operand_precision")]
        rivals = proof.rivals([envelope, *(x for x in self.envelopes if x.is_everywhere)])
        misfits = proof.least_misfits(rivals, True)
        if (count := distinct(misfits)) >= SHOWING:
            needed = misfits.mean() / (3 + 100 / count)
            if found := [
                score
                for score in self._finalists(singles, True)
                if score.misfit < needed
                and (score.kernel.summing or proof.is_sound_as(score.kernel, self.envelopes))
            ]:
                return _best(found)
        left = proof.least_misfits(rivals, False)
        # A truncated output is much like a common factor, but it tells every output exactly.
        cut = next(Score(0, (x,)) for x in self.causes if "truncates" in x.changes)
        is_cut = distinct(left) >= SHOWING and proof.misfits(cut.kernel).mean() < left.mean() / 100
        if is_cut and proof.is_sound_as(cut.kernel, self.envelopes[:1]):
            return [cut]
        blur = np.nan_to_num((own.high - own.low) / proof.scale, posinf=1).mean()
        close = left.mean() / _CLOSE
        # Among thousands of ranges of K, one comes close to a few outputs by chance.
        is_telling = blur < close and own.values.size >= SHOWING
        scores = self._finalists(singles, False) if is_telling else []
        return _best([score for score in scores if score.misfit < close])


def distinct(misfits: Array) -> int:
    """How many outputs show an error. Equal ones count once, since they tell the same."""
    return int(np.unique(misfits[misfits > 2.0**-40]).size)


def _best(scores: list[Score]) -> list[Score]:
    """One variant of each cause that fits about as well as any."""
    found: dict[tuple[str, ...], Score] = {}
    for score in scores:
        if score.misfit <= _AS_GOOD * scores[0].misfit:
            found.setdefault(tuple(cause.name for cause in score.causes), score)
    return list(found.values())
