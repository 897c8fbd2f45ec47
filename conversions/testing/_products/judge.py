"""Whether an output's error is that of sound arithmetic and, if not, what it is."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import chain

import numpy as np

from conversions._cast.codec import round_to
from conversions._cast.plan import Array
from conversions.testing._casts.causes import Cause
from conversions.testing._casts.points import precision
from conversions.testing._casts.reading import spread
from conversions.testing._products.causes import accumulator_cause, narrower_accumulators
from conversions.testing._products.envelopes import (
    TYPICAL_LIMIT,
    WORST_LIMIT,
    Envelope,
    Formula,
    any_order,
    each_output,
    envelopes,
    in_order,
    rms,
    roundoff,
)
from conversions.testing._products.given import GivenProduct, Index, OutputPatch, matrix_of
from conversions.testing._products.recognize import known_units
from conversions.testing._products.search import SHOWING, FaultSearch, PatchTrial, distinct
from conversions.testing._products.sums import Observed, Sums, measure
from conversions.testing._products.tiles import WrongTiles, find_tiles, tile_cause, unwritten
from dtypes import FloatFormat, number_format

Fault = tuple[Cause, ...]

_SCREENED = 1 << 19  # products in the patch on which every cause is tried
_PROOF = 16  # times as many outputs confirm the best of them
_ALIKE = 0.2  # the least correlation between an error and a model's; equal schedules give 1
_CONTRAST = 30  # how many times worse than the rest a tile is, if no schedule explains that


def worst(values: Array) -> Index:
    """The index of the largest."""
    return tuple(map(int, np.unravel_index(values.argmax(), values.shape)))


class Judge:
    """An output, the exact product, and the kinds of arithmetic that the options allow."""

    def __init__(self, given: GivenProduct, observed: Array) -> None:
        self.given, self.observed = given, Observed.of(observed, given.format)
        self.sums = measure(given, given.a.values, given.b.values, given.c)
        self.excess = self.observed.excess(self.sums.exact, self.sums.may_overflow)
        self.units, self.refusal = known_units(given, given.unit_accumulator)
        self.envelopes = list(envelopes(given, self.units))
        self.strictest, self.usual = self.envelopes[:2]
        self.screened = int(np.clip(_SCREENED // max(given.depth, 1), 64, 1024))

    @cached_property
    def showing(self) -> Array:
        """The outputs whose error is too large for sums that round to nearest."""
        showing: Array = np.abs(self.excess) > self.strictest.limit(self.sums)
        return showing

    @cached_property
    def worst(self) -> Index:
        """The output with the largest error for its size."""
        return worst(
            np.abs(self.excess) / (self.sums.spread + self.sums.peak + self.sums.underflow)
        )

    def _resembled(self, envelope: Envelope, expected: Array) -> Envelope | None:
        """The envelope at the size of the model whose errors are like these, if there is one."""
        assert envelope.models
        patch = self.given.patch(_PROOF * self.screened, worst(np.abs(self.excess) / expected))
        sums, weights = self.sums.on(patch), 1 / patch.of(expected)
        seen, floor = patch.of(self.excess) * weights, self.usual.expected(sums) * weights
        noise = self.strictest.limit(sums)
        showing = np.abs(patch.of(self.excess)) > noise
        luck = 1 + WORST_LIMIT**2 / max(distinct(np.abs(seen)), 1)
        levels = []
        for values in envelope.models(patch):
            errors = np.nan_to_num(values - sums.exact, posinf=0, neginf=0) * weights
            level, top = rms(errors), np.abs(errors).max()
            if rms(seen) > TYPICAL_LIMIT * luck * (level + rms(floor)):
                continue
            if (np.abs(seen) > WORST_LIMIT * (luck * top + floor)).any():
                continue
            written = round_to(values, self.given.dtype, saturate=True, nan="zero", to="f64")
            excess = Observed.of(written, self.given.format).excess(sums.exact, sums.may_overflow)
            if np.count_nonzero(np.abs(excess) > noise) > 8 * np.count_nonzero(showing) + 32:
                continue
            x, y = errors[showing], seen[showing]
            if distinct(np.abs(y)) < 64 or x @ y > _ALIKE * np.sqrt((x @ x) * (y @ y)):
                levels.append(level)
        if not levels:
            return None
        level = min(levels, key=lambda level: abs(level - rms(seen)))
        return envelope._replace(expected=partial(self._at_level, envelope, level))

    def _at_level(self, envelope: Envelope, level: float, sums: Sums) -> Array:
        expected: Array = level * envelope.expected(sums) + self.strictest.expected(sums)
        return expected

    def _is_everywhere(self, expected: Array) -> bool:
        """Whether the error shows in about as many outputs as its size says."""
        chances = np.fmin(expected / (self.observed.high - self.observed.low), 1)
        likely = chances.sum(where=expected > self.usual.limit(self.sums))
        return bool(np.count_nonzero(self.showing) >= likely / 10 - 4)

    def _is_reproduced(self, envelope: Envelope) -> bool:
        """Whether one of its models gives the worst output, and a sample of the others."""
        assert envelope.models
        patch = self.given.patch(1024, self.worst)
        own, sums = self.observed.on(patch), self.sums.on(patch)
        excesses = (own.excess(values, sums.may_overflow) for values in envelope.models(patch))
        return any(self.strictest.holds(sums, excess) for excess in excesses)

    @cached_property
    def envelope(self) -> Envelope | None:
        """The most accurate kind of arithmetic that errs like this."""
        probe = self.given.patch(1, self.worst)
        for envelope in self.envelopes:
            # Most that fail do so at the worst output, which saves a pass over the rest.
            if (np.abs(probe.of(self.excess)) > envelope.limit(self.sums.on(probe))).any():
                continue
            if not envelope.holds(self.sums, self.excess):
                continue
            if not envelope.models:
                return envelope
            expected = each_output(envelope.expected, self.sums)
            if envelope.is_everywhere:
                if self._is_everywhere(expected) or self._is_reproduced(envelope):
                    return envelope
            elif found := self._resembled(envelope, expected):
                return found
        return None

    @property
    def may_match_by_chance(self) -> bool:
        """Whether a faulty kernel could share all these bits with a sound one that is like it."""
        if not self.envelope or self.given.format.bits > 16:
            return False
        trial = PatchTrial(self.given.patch(1024, self.worst), self.sums, self.observed)
        return distinct(trial.least_misfits(trial.rivals(self.envelopes), False)) < SHOWING

    def widest_bound(self, sums: Sums) -> Array:
        """The most that any allowed arithmetic can err."""
        return reduce(np.maximum, (envelope.bound(sums) for envelope in self.envelopes))

    def exceeds(self, formula: Formula) -> bool:
        """Whether the error of the worst output, or of some others, is above a limit."""
        probe = self.given.patch(1024, self.worst)
        return bool((np.abs(probe.of(self.excess)) > formula(self.sums.on(probe))).any())

    @cached_property
    def is_far_off(self) -> bool:
        """Whether the error is several times what any allowed arithmetic gives."""
        limits = [envelope.limit for envelope in self.envelopes]
        return self.exceeds(lambda sums: 3 * reduce(np.maximum, (x(sums) for x in limits)))

    def _search(self, screen: OutputPatch, proof: OutputPatch) -> FaultSearch:
        trials = (PatchTrial(patch, self.sums, self.observed) for patch in (screen, proof))
        return FaultSearch(next(trials), next(trials), self.envelopes)

    def _search_all_over(self) -> FaultSearch:
        patches = [self.given.patch(self.screened * times, self.worst) for times in (1, _PROOF)]
        errors = np.abs(self.excess[matrix := self.worst[:-2]])
        # With sparse operands, a fault shows in so few outputs that they must be sought out.
        if np.count_nonzero(patches[0].of(self.showing)) < SHOWING:
            places = np.argwhere(self.showing[matrix] & (errors > errors.max() / 100))
            rows, columns = places[spread(len(places), 8)].T
            patches = [
                replace(x, rows=np.union1d(x.rows, rows), columns=np.union1d(x.columns, columns))
                for x in patches
            ]
        return self._search(*patches)

    def _tile_faults(self, tiles: WrongTiles) -> list[Fault]:
        """What is wrong with the tiles: a cause that acts on them alone, if one does."""
        matrix, c = self.worst[:-2], self.given.c
        values, exact = self.observed.values[matrix], self.sums.exact[matrix]
        cause = tile_cause(tiles, values, exact, None if c is None else matrix_of(c, matrix))
        if not cause.name.startswith("wrong"):
            return [(cause,)]
        box = tiles.box(tiles.corners[0])
        sides = [np.arange(size)[part] for size, part in zip(values.shape, box, strict=True)]
        patches = (
            OutputPatch(self.given, matrix, *(side[spread(len(side), count)] for side in sides))
            for count in (8, 32)
        )
        found = self._search(*patches).of_unsound()
        return [(cause, *score.causes) for score in found] or [(cause,)]

    def _tiles(self) -> Iterator[WrongTiles]:
        """Tiles of the worst matrix that stand out from each kind of arithmetic in turn."""
        matrix = self.worst[:-2]
        sums = Sums(*(matrix_of(each, matrix) for each in self.sums))
        errors, values = np.abs(self.excess[matrix]), self.observed.values[matrix]
        # Unwritten outputs are mostly all 0 or all NaN, which finds them on any unit.
        fill = self.observed.values[self.worst]
        is_fill = np.isnan(values) if np.isnan(fill) else values == fill
        masks = chain(
            [self.showing[matrix] & is_fill] * (not abs(fill) > 0),
            (errors > envelope.limit(sums) for envelope in self.envelopes),
        )
        counts = set()
        for wrong in masks:
            count = np.count_nonzero(wrong)
            if count not in counts and (tiles := find_tiles(wrong)):
                yield tiles
            counts.add(count)

    def _plainest_tiles(self) -> WrongTiles | None:
        """The fewest. Where an envelope is too strict, sound errors form many tiles by chance."""
        found = []
        for tiles in self._tiles():
            found.append(tiles)
            if len(tiles.corners) == 1:
                break
        return min(found, key=lambda tiles: len(tiles.corners), default=None)

    def _lone_tiles(self) -> WrongTiles | None:
        """Tiles that are far less accurate than the rest. Odd operands spoil whole rows instead."""
        matrix, (m, n) = self.worst[:-2], self.given.shape[-2:]
        tiles = find_tiles(self.showing[matrix])
        if not tiles or tiles.height == m or tiles.width == n or tiles.height * tiles.width < 64:
            return None
        inside = tiles.mask((m, n))
        ratios = self.excess[matrix] / matrix_of(
            each_output(self.usual.expected, self.sums), matrix
        )
        is_lone = not (inside.all(0).any() or inside.all(1).any())
        return tiles if is_lone and rms(ratios[inside]) > _CONTRAST * rms(ratios[~inside]) else None

    def _narrow_sums(self, by_size: bool) -> list[Fault]:
        """A narrow accumulator in an order of summation that no model has."""
        given, values = self.given, self.observed.values
        probe = given.patch(1024, self.worst)
        for dtype in narrower_accumulators(given.accumulator):
            fmt = number_format(dtype)
            if not isinstance(fmt, FloatFormat):
                continue
            if precision(given.format) <= precision(fmt) or given.a.grids or given.b.grids:
                is_marked = by_size  # the accumulator's type leaves no mark on the result
                how = ", to judge by the size of the error"
                expected = partial(in_order, roundoff(fmt))
            else:
                # A sum that cancels has few bits in any arithmetic, so it shows nothing.
                sample, peak = probe.of(values), probe.of(self.sums.peak)
                telling = sample[probe.of(self.showing) & (np.abs(sample) > peak / 2)]
                is_marked = np.array_equal(round_to(sample, dtype), sample, equal_nan=True)
                is_marked &= by_size or distinct(np.abs(telling)) >= 2 * SHOWING
                how = f": every result is a {dtype.name}"
                expected = partial(any_order, roundoff(fmt), 0)
            if is_marked and self._errs_like(fmt, expected, probe):
                return [(accumulator_cause(dtype, given.accumulator, how),)]
        return []

    def _errs_like(self, fmt: FloatFormat, expected: Formula, probe: OutputPatch) -> bool:
        sums, excess = self.sums.on(probe), probe.of(self.excess)
        excess = np.where(sums.size > fmt.max, np.nan_to_num(excess, posinf=0), excess)
        ratios = excess / expected(sums)
        return rms(ratios) < 1 and float(probe.of(self.showing).mean()) > 0.1

    def faults(self) -> list[Fault] | None:
        """What accounts for the error, which may be nothing known; or None if it is sound."""
        if self.envelope is self.strictest or (self.envelope and not self.given.depth):
            return None
        if self.envelope:
            if tiles := self._lone_tiles():
                return self._tile_faults(tiles)
            found = [score.causes for score in self._search_all_over().of_plausible(self.envelope)]
            return found or self._narrow_sums(by_size=False) or None
        if not self.given.depth:  # with no terms, there is nothing to imagine
            return []
        values = self.observed.values[self.worst[:-2]]
        found = [score.causes for score in self._search_all_over().of_unsound()]
        # Zeros fit any cause that loses the whole product, and say nothing for it.
        if (held := unwritten(values, None)) and not (found and values.any()):
            story = f"Nothing was written: the result holds {held}. Check the launch."
            return [(Cause(f"unwritten_tile:{'x'.join(map(str, values.shape))}", story, {}),)]
        if not found and (tiles := self._plainest_tiles()):
            return self._tile_faults(tiles)
        return found or self._narrow_sums(by_size=True)
