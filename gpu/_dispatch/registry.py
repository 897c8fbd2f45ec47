"""`Registry`: kernels by key, with priorities."""

import dataclasses
import enum
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dtypes import InvalidTypeError, InvalidValueError
from dtypes._internal import check_instance
from gpu._dispatch.instance import KernelInstance
from gpu._dispatch.key import KernelKey

_COUNTED = ("dtype_a", "pipeline", "scheduler", "target")  # in the statistics of `to_json`


class Priority(enum.IntEnum):
    """A kernel of a higher priority is selected first, and replaces one with the same key."""

    LOW = 0
    NORMAL = 1
    HIGH = 2


class Entry(NamedTuple):
    instance: KernelInstance
    priority: Priority


class Registry:
    """A set of kernels that many threads may change and read at once.

    It iterates over a snapshot, by falling priority and then by identifier, so the order does not
    depend on which thread registered first.
    """

    def __init__(self, instances: Iterable[KernelInstance] = ()) -> None:
        check_instance(instances, Iterable, "a Registry takes a list")
        self._lock = threading.Lock()
        self._by_identifier: dict[str, Entry] = {}
        for instance in instances:
            self.register(instance)

    def register(self, instance: KernelInstance, priority: Priority = Priority.NORMAL) -> bool:
        """Add a kernel, unless one with its key has at least this priority. Says whether it did."""
        check_instance(instance, KernelInstance, "only a gpu.KernelInstance can be registered")
        if priority not in tuple(Priority):
            raise InvalidValueError(
                f"unknown priority {priority!r}; use gpu.Priority.LOW, NORMAL or HIGH"
            )
        identifier = instance.key.identifier
        with self._lock:
            present = self._by_identifier.get(identifier)
            if is_better := present is None or priority > present.priority:
                self._by_identifier[identifier] = Entry(instance, Priority(priority))
        return is_better

    def merge(self, other: "Registry") -> int:
        """Register another registry's kernels at their priorities. Gives how many were taken."""
        check_instance(other, Registry, "can merge a gpu.Registry")
        return sum(self.register(*entry) for entry in other._entries())

    def remove(self, key: KernelKey | str) -> bool:
        """Drop the kernel with this key or identifier. Says whether there was one."""
        with self._lock:
            return self._by_identifier.pop(_identifier_of(key), None) is not None

    def lookup(self, key: KernelKey | str) -> KernelInstance | None:
        """The kernel with this key or identifier, if there is one."""
        with self._lock:
            entry = self._by_identifier.get(_identifier_of(key))
        return entry.instance if entry else None

    def filter(
        self, predicate: Callable[[KernelInstance], object] | None = None, **fields: object
    ) -> tuple[KernelInstance, ...]:
        """The kernels whose keys have these fields and that pass the predicate.

        Fields are read as a key reads them, so `dtype_a="fp16"` finds Half. Nothing is removed,
        and the predicate may use the registry.
        """
        if predicate is not None and not callable(predicate):
            raise InvalidTypeError(f"predicate must be a function, not {type(predicate).__name__}")
        if unknown := sorted(fields.keys() - KernelKey.__dataclass_fields__):
            raise InvalidValueError(
                f"a key has no {', '.join(unknown)}; its fields are "
                f"{', '.join(KernelKey.__dataclass_fields__)}"
            )
        return tuple(
            instance
            for instance in self
            if dataclasses.replace(instance.key, **fields) == instance.key  # type: ignore[arg-type]
            and (predicate is None or predicate(instance))
        )

    def to_json(self) -> str:
        """Every kernel's name, identifier, priority and key, and counts by a few fields."""
        entries = self._entries()
        kernels = [
            {
                "name": instance.name,
                "identifier": instance.key.identifier,
                "priority": priority.name.lower(),
                **json.loads(instance.key.to_json()),
            }
            for instance, priority in entries
        ]
        values = {name: [getattr(each.key, name) for each, _ in entries] for name in _COUNTED}
        statistics = {
            name: Counter(getattr(value, "name", value or "any") for value in values[name])
            for name in _COUNTED
        }
        summary = {"total": len(kernels), "statistics": statistics, "kernels": kernels}
        return json.dumps(summary, indent=2)

    def __iter__(self) -> Iterator[KernelInstance]:
        return (entry.instance for entry in self._entries())

    def __len__(self) -> int:
        return len(self._by_identifier)

    def __contains__(self, key: KernelKey | str) -> bool:
        return self.lookup(key) is not None

    def __repr__(self) -> str:
        return f"<Registry of {len(self)} kernels>"

    def _entries(self) -> list[Entry]:
        with self._lock:
            entries = list(self._by_identifier.values())
        return sorted(entries, key=lambda entry: (-entry.priority, entry.instance.key.identifier))


def _identifier_of(key: KernelKey | str) -> str:
    check_instance(key, KernelKey | str, "expected a gpu.KernelKey or its identifier")
    return key if isinstance(key, str) else key.identifier
