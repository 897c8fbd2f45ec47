"""Finds the units and schedules whose bits these are: tries each on a few outputs, then on all."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

import dtypes
from conversions._cast.options import wants_native
from conversions._cast.plan import Array
from conversions.arithmetic._matmul.choice import (
    Choice,
    choose_instruction,
    fit_unit,
    goes_into_unit,
)
from conversions.arithmetic._matmul.matmul import engine_named, matmul
from conversions.arithmetic._matmul.plan import SCALE_ORDERS, ProductPlan, plan_product
from conversions.arithmetic._matmul.schedule import LIBRARIES, find_library, intervals
from conversions.testing._casts.reading import spread
from conversions.testing._products.given import GivenProduct, Index, OutputPatch, doubles
from dtypes import DataType, InvalidValueError, MatrixUnit, Target

Options = dict[str, Any]

SEQUENTIAL = MatrixUnit(1, kind="exact")
_SCHEDULE = ("library", "promote_every", "k_slice", "scale_order")
_COMMON_TARGETS = ("sm_90", "sm_100", "sm_120", "sm_80", "sm_89", "gfx942", "gfx90a")
_PROMOTIONS = (128, 64, 32, 256, 512, 16, 1024, 8, 2048, 4096)
_SPLITS = (*range(2, 17), 20, 24, 32, 48, 64)
_SHORT = 2048  # up to this K, a wider search of schedules is still quick
_PROBE_COLUMNS = 16
# Products that an engine computes in a second or two. Beyond them, a sample of rows must do.
_AFFORDABLE = {True: 1 << 32, False: 1 << 26}


class KnownUnit(NamedTuple):
    """A way to multiply the operands, the options that select it, and the targets that have it."""

    choice: Choice
    options: Options
    targets: list[Target]


class Match(NamedTuple):
    """Options that give the observed bits, how many outputs showed it, and others that fit too."""

    options: Options
    compared: int
    others: list[Options]


@cache
def _instruction_names(
    target: Target, a: object, b: object, accumulator: DataType, is_scaled: bool
) -> list[str | None]:
    """The simplest way to ask for each unit that may take these types."""
    names: dict[object, str | None] = {}
    for each in target.instructions(accumulator=accumulator):
        fits = (each.a, each.b) == (a, b) or (each.a is DataType.TF32 and DataType.Float in (a, b))
        if fits and each.unit and is_scaled == bool(each.scale):
            names |= {None: None, each.family: each.family}
            names.setdefault((each.unit, each.shape[2], each.scale, each.block), each.name)
    return list(names.values())


def known_units(given: GivenProduct, accumulator: DataType) -> tuple[list[KnownUnit], str]:
    """The units that the caller's options allow; or none, and why."""
    a, b, named = given.request.a, given.request.b, given.options.get("instruction")
    try:
        is_scaled = goes_into_unit(a.scales[0]) or goes_into_unit(b.scales[0])
    except InvalidValueError as error:  # no instruction takes such blocks
        return [], str(error) if given.options.keys() & {"target", "instruction"} else ""
    if isinstance(named, MatrixUnit):
        return [KnownUnit(fit_unit(a, b, named, accumulator), {}, [])], ""
    every = dict.fromkeys([*map(dtypes.target, _COMMON_TARGETS), *dtypes.targets()])
    targets = [given.target] if given.target else list(every)
    if named is not None:
        known = (x for target in targets for x in target.instructions())
        if not any(named in (each, each.family, each.name) for each in known):
            choose_instruction(a, b, targets[0], named, accumulator)  # says what there is
    found: dict[Choice, KnownUnit] = {}
    refusal = ""
    for target in targets:
        names = _instruction_names(target, a.dtype, b.dtype, accumulator, is_scaled)
        for name in [named] if named else names or [None] * bool(given.target):
            try:
                choice = choose_instruction(a, b, target, name, accumulator)
            except InvalidValueError as error:
                refusal = refusal or str(error)
                continue
            options = {"target": target.name} | ({"instruction": name} if name else {})
            found.setdefault(choice, KnownUnit(choice, options, [])).targets.append(target)
    units = list(found.values())
    if named or given.target:
        return units, "" if units else refusal
    with suppress(InvalidValueError):
        choice = fit_unit(a, b, SEQUENTIAL, accumulator)
        units += [KnownUnit(choice, {"instruction": SEQUENTIAL}, [])] * (
            "library" not in given.options
        )
    return units, ""


def plan_on(patch: OutputPatch, options: Options) -> ProductPlan:
    """The plan for a patch, with these options on top of the caller's."""
    merged = patch.given.options | options | patch.arguments
    merged.pop("engine", None)
    return plan_product(**merged)


def run_on(patch: OutputPatch, options: Options) -> Array:
    """What `matmul` gives for a patch."""
    if not {"target", "instruction"} & (patch.given.options | options).keys():
        return patch.exact()
    return plan_on(patch, options).run(engine_named(patch.given.options.get("engine")))


def _slices(depth: int) -> list[int]:
    """Lengths of split-K slices: an equal share of K, rounded up to a tile; or a round number."""
    is_short = depth <= _SHORT
    tiles = (64, 128, 32, 256)[: 4 if is_short else 2]
    shares = [-(-depth // (parts * tile)) * tile for parts in _SPLITS for tile in tiles]
    rounds = [16 << power for power in range(12)]
    rounds += [*range(16, 257, 16), *range(256, 2049, 128)] * is_short
    return [length for length in dict.fromkeys((*shares, *rounds)) if length < depth]


def _effects(plan: ProductPlan) -> object:
    """All that tells one plan's bits from another's, on the same operands."""
    problem = plan.problem
    order = problem.a.scales and not problem.scales_in_unit and problem.scale_order
    ending = plan.addend is None, plan.is_padded, plan.rounds_before_c, plan.saturates
    arrays = (array.tobytes() for array in (problem.a.values, problem.b.values, *plan.scales))
    return problem.unit, problem.promote_every, order, ending, *arrays


class Recognizer:
    """One output, and the small patches of it that have told arithmetics apart so far."""

    def __init__(self, given: GivenProduct, observed: Array, telling: Array) -> None:
        """`telling` marks the outputs that say most about how they were summed."""
        self.given, self.observed = given, observed
        self.engine = engine_named(given.options.get("engine"))
        self.probes = [self._probe(telling)]
        self.first = self.probes[0].of(observed)
        self.telling_rows = np.argsort(-np.count_nonzero(telling[self.probes[0].matrix], -1))
        sample = given.patch(1024)
        self.sample = self._patch(self.probes[0].matrix, sample.rows, sample.columns)
        self.affordable = _AFFORDABLE[wants_native(given.options.get("engine"))]

    def _probe(self, telling: Array) -> OutputPatch:
        """The most telling outputs of one row. With scales, one row would pass for a tensor."""
        *matrix, row = np.unravel_index(np.count_nonzero(telling, -1).argmax(), telling.shape[:-1])
        rows = np.unique([row, (row + bool(self.given.a.grids)) % telling.shape[-2]])
        columns = np.argsort(~telling[*matrix, row], kind="stable")[:_PROBE_COLUMNS]
        return self._patch(tuple(map(int, matrix)), rows, columns)

    def _patch(self, matrix: Index, rows: Array, columns: Array) -> OutputPatch:
        """Whether 8 divides N decides when cuBLAS adds c, so some columns may come twice."""
        extra = (self.given.shape[-1] - len(columns)) % 8
        return OutputPatch(self.given, matrix, rows, np.resize(columns, len(columns) + extra))

    def _differences(self, computed: Array, observed: Array) -> Array:
        """Where the values or the signs of zeros differ. Any NaN is as good as another."""
        x = doubles(computed).reshape(observed.shape)
        differs: Array = x.view(np.int64) != observed.view(np.int64)
        return differs & ~(np.isnan(x) & np.isnan(observed))

    def _agrees(self, patch: OutputPatch, options: Options) -> bool:
        with suppress(InvalidValueError):  # the result's type cannot hold what this one gives
            return not self._differences(run_on(patch, options), patch.of(self.observed)).any()
        return False

    def _confirmed(self, options: Options) -> int:
        """How many outputs were compared, if all of them have these bits; or else 0."""
        given, (m, n) = self.given, self.given.shape[-2:]
        outputs: Any = ...
        try:
            if prod(given.shape) * given.depth <= self.affordable:
                computed = matmul(*given.arguments, **given.options | options)
            else:
                count = max(self.affordable // 4 // (n * given.depth), 2)
                rows = np.union1d(spread(m, count), self.telling_rows[:count])
                outputs = (*self.sample.matrix, rows)
                computed = run_on(replace(self.sample, rows=rows, columns=np.arange(n)), options)
        except InvalidValueError:
            return 0
        wrong = np.zeros(given.shape, bool)
        wrong[outputs] = self._differences(computed, self.observed[outputs])
        if wrong.any():
            self.probes.append(self._probe(wrong))
            return 0
        return computed.size

    def _variants(self, units: list[KnownUnit]) -> list[tuple[Choice, Options, ProductPlan]]:
        """Each unit with each preset and order of the scales that makes a difference."""
        stated, errors = self.given.options, []
        found: dict[object, tuple[Choice, Options, ProductPlan]] = {}
        has_scales = self.given.a.grids or self.given.b.grids
        orders = [None, *SCALE_ORDERS] if has_scales and "scale_order" not in stated else [None]
        libraries = [None] if "library" in stated else [None, *LIBRARIES]
        for order, library, unit in product(orders, libraries, units):
            if library and unit.options.get("target") not in LIBRARIES[library].targets:
                continue
            chosen = {"library": library, "scale_order": order}
            options = unit.options | {name: value for name, value in chosen.items() if value}
            options["accumulator"] = unit.choice.accumulator
            try:
                plan = plan_on(self.probes[0], options)
            except InvalidValueError as error:
                errors.append(error)
                continue
            found.setdefault(_effects(plan), (unit.choice, options, plan))
        if errors and not found and stated.keys() & _SCHEDULE:
            raise errors[0]
        return list(found.values())

    def _schedules(self, thorough: bool) -> Iterator[list[Options]]:
        """Groups of schedules, the simplest first."""
        stated, depth = self.given.options, self.given.depth
        promotions = [p for p in _PROMOTIONS if p < depth and "promote_every" not in stated]
        slices = _slices(depth) if thorough and "k_slice" not in stated else []
        yield [{}]
        # One promotion at the end differs from none in when c is added.
        last = [1 << max(depth.bit_length(), 7)] * ("promote_every" not in stated)
        yield [{"promote_every": every} for every in promotions + last * ("c" in stated)]
        yield [{"k_slice": length} for length in slices]
        yield [
            {"promote_every": every, "k_slice": length}
            for every, length in product(promotions[: 4 if depth <= _SHORT else 1], slices)
            if every < length and length % every == 0
        ]

    def _passes(self, choice: Choice, options: Options, plan: ProductPlan) -> bool:
        """Whether a schedule fits the first probe. It reuses a plan, since thousands are tried."""
        merged, request = self.given.options | options, plan.request
        library = LIBRARIES.get(merged.get("library", "")) or find_library(None, None)
        try:
            every, length = intervals(
                *(request.a, request.b, choice, library),
                *(merged.get("promote_every"), merged.get("k_slice")),
            )
            problem = replace(plan.problem, promote_every=every, k_slice=length)
            computed = replace(plan, problem=problem).run(self.engine)
        except InvalidValueError:
            return False
        return not self._differences(computed, self.first).any()

    def _fits(self, options: Options) -> bool:
        return all(self._agrees(patch, options) for patch in (*self.probes, self.sample))

    def search(self, units: list[KnownUnit], *, thorough: bool, exact: bool) -> Match | None:
        """The simplest options that give every bit. With `exact`, the exact product comes first."""
        variants = self._variants(units)
        exact = exact and not self.given.options.keys() & {"target", "instruction", *_SCHEDULE}
        for schedules in self._schedules(thorough):
            passed: list[Options] = [{}] * (exact and schedules == [{}]) + [
                options | schedule
                for schedule, (choice, options, plan) in product(schedules, variants)
                if self._passes(choice, options | schedule, plan)
            ]
            for rank, options in enumerate(passed):
                if self._fits(options) and (compared := self._confirmed(options)):
                    others = list(filter(self._fits, passed[rank + 1 : rank + 13]))
                    if compared * self.given.depth * len(others) < self.affordable // 4:
                        others = list(filter(self._confirmed, others))
                    return Match(options, compared, others)
        return None
