"""`Dispatcher`: picks a registry's kernel for a problem, and runs it."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from dtypes import InvalidTypeError, InvalidValueError
from dtypes._internal import check_choice, check_instance
from gpu._dispatch.instance import KernelInstance, checked_problem, shared_refusal
from gpu._dispatch.key import KernelKey
from gpu._dispatch.problem import Problem
from gpu._dispatch.registry import Entry, Registry
from gpu._runtime import DeviceError

Choice: TypeAlias = KernelInstance | KernelKey | str
Heuristic: TypeAlias = Callable[[Problem, Sequence[KernelInstance]], Iterable[Choice]]

_STRATEGIES = ("first_fit", "timed")
_TIMED_RUNS = 3  # the first may pay for a cold cache
_CACHED_WINNERS = 4096  # beyond so many problems, the oldest is timed again


class NoKernelError(InvalidValueError):
    """No kernel serves a problem. `reasons` maps each candidate's identifier to why not."""

    def __init__(self, message: str, reasons: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = reasons or {}


class Dispatcher:
    """Selects among the kernels that fit a problem's types, layouts, target and sizes.

    `strategy` is one of:

    - "first_fit": the first in the registry's order, so one of the highest priority
    - "timed": the fastest of those of the highest priority, measured once for each problem
    - a heuristic: a function of the problem and the kernels that fit, which gives kernels, keys or
      identifiers, best first. Any that do not fit are passed over, and first fit is the fallback.
    """

    def __init__(self, registry: Registry, strategy: str | Heuristic = "first_fit") -> None:
        check_instance(registry, Registry, "expected a gpu.Registry")
        if not callable(strategy):
            check_choice(strategy, "strategy", _STRATEGIES)
        self.registry, self.strategy = registry, strategy
        self._timing = threading.RLock()
        self._winners: dict[object, tuple[KernelInstance, Sequence[KernelInstance]]] = {}

    def select(self, problem: Problem, *operands: Any) -> KernelInstance:
        """The kernel for a problem. Timing runs the candidates on the operands, so it writes c."""
        entries = self._fitting(checked_problem(problem), self.registry._entries())
        fitting = [entry.instance for entry in entries]
        if callable(self.strategy):
            return _first_named(self.strategy(problem, tuple(fitting)), fitting)
        if self.strategy == "first_fit":
            return fitting[0]
        rivals = [entry.instance for entry in entries if entry.priority == entries[0].priority]
        return self._fastest(problem, rivals, operands)

    def run(self, problem: Problem, *operands: Any, kernel: KernelKey | str | None = None) -> float:
        """Run the selected kernel, or the one named, and give the time on the device in seconds."""
        instance = (
            self.select(problem, *operands) if kernel is None else self._named(kernel, problem)
        )
        seconds = instance.run(problem, *operands)
        if problem.enable_validation and not instance.validate(problem, *operands):
            raise DeviceError(f"kernel {instance.name} gave a result that fails its validation")
        return seconds

    def _named(self, kernel: KernelKey | str, problem: Problem) -> KernelInstance:
        instance = self.registry.lookup(kernel)
        if instance is None:
            raise NoKernelError(
                f"the registry has no kernel {getattr(kernel, 'identifier', kernel)}"
            )
        if reason := _refusal(instance, problem):
            raise _none_fits(problem, [(instance, reason)])
        return instance

    @staticmethod
    def _fitting(problem: Problem, entries: list[Entry]) -> list[Entry]:
        refusals = [(entry, _refusal(entry.instance, problem)) for entry in entries]
        fitting = [entry for entry, reason in refusals if reason is None]
        if not fitting:
            raise _none_fits(problem, [(entry.instance, str(why)) for entry, why in refusals])
        if problem.prefer_persistent:
            fitting.sort(key=lambda entry: (-entry.priority, not entry.instance.key.persistent))
        return fitting

    def _fastest(
        self, problem: Problem, rivals: list[KernelInstance], operands: tuple[Any, ...]
    ) -> KernelInstance:
        """The rivals are timed once for each problem and device."""

        def seconds(instance: KernelInstance) -> float:
            return min(instance.run(problem, *operands) for _ in range(_TIMED_RUNS))

        device = getattr(operands[0], "device", None) if operands else None
        cache_key = (problem, device, *map(id, rivals))
        with self._timing:
            if cache_key not in self._winners:
                if len(self._winners) == _CACHED_WINNERS:
                    del self._winners[next(iter(self._winners))]
                # The rivals are kept alive so that no later kernel gets one of their ids.
                self._winners[cache_key] = min(rivals, key=seconds), rivals
            return self._winners[cache_key][0]


def _refusal(instance: KernelInstance, problem: Problem) -> str | None:
    if reason := shared_refusal(instance, problem):
        return reason
    if instance.supports(problem):
        return None
    return instance.refusal(problem) or "its supports() says no"


def _first_named(ranked: Iterable[Choice], fitting: list[KernelInstance]) -> KernelInstance:
    if isinstance(ranked, str) or not isinstance(ranked, Iterable):
        raise InvalidTypeError(
            f"the heuristic gave {ranked!r}; it must give a list of kernels, keys or identifiers"
        )
    for choice in ranked:
        for instance in fitting:
            if choice in (instance, instance.key, instance.key.identifier):
                return instance
    return fitting[0]


def _none_fits(problem: Problem, refusals: list[tuple[KernelInstance, str]]) -> NoKernelError:
    sizes = f"{problem.m} x {problem.n} x {problem.k}"
    lines = "".join(f"\n  {instance.name}: {reason}" for instance, reason in refusals)
    return NoKernelError(
        f"no kernel serves {sizes} of {problem.dtype_a.name} and {problem.dtype_b.name}:"
        f"{lines or ' the registry is empty'}",
        {instance.key.identifier: reason for instance, reason in refusals},
    )
