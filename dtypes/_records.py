"""Frozen records, memoized functions, and the public homes of classes.

`dataclasses` and `typing` are left out of this package on purpose: importing them takes longer
than importing everything else here.
"""

from __future__ import annotations

import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, ClassVar, ParamSpec, Self, TypeVar

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")


class Record:
    """An immutable value whose fields are the annotations of its class, with any defaults."""

    if TYPE_CHECKING:
        __match_args__: ClassVar[tuple[str, ...]]
        _values: tuple[object, ...]
        _hash: int

    def __init_subclass__(cls) -> None:
        if fields := tuple(cls.__annotations__):
            cls.__match_args__ = fields  # type: ignore[misc]

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)
        values = tuple([getattr(self, name) for name in self.__match_args__])
        vars(self).update(_values=values, _hash=hash(values))

    def _fields(self) -> dict[str, object]:
        return dict(zip(self.__match_args__, self._values, strict=True))

    def _replace(self, **changes: object) -> Self:
        return type(self)(**self._fields() | changes)

    __replace__ = _replace  # For copy.replace.

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"cannot set {name}: a {type(self).__name__} never changes")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"cannot delete {name}: a {type(self).__name__} never changes")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record) or type(other) is not type(self):
            return NotImplemented
        return self._values == other._values

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._fields().items())
        return f"{type(self).__name__}({fields})"

    def __reduce__(self) -> tuple[object, ...]:
        # Built afresh on loading, because a string's hash differs between processes.
        return functools.partial(type(self), **self._fields()), ()


def memoize(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Remember recent results, keeping equal arguments of different types (8, FP8) apart.

    Errors are not remembered, so a name that is registered later starts to work.
    """
    cached: Callable[..., Result] = functools.lru_cache(maxsize=4096, typed=True)(function)

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return cached(*args, **kwargs)
        except TypeError:
            pass  # Perhaps an unhashable argument: let the function say what is wrong with it.
        return function(*args, **kwargs)

    return wrapper


def publish_classes(package: dict[str, Any]) -> None:
    """Make a package, given by its `globals()`, the module of each class in its `__all__`.

    Pickles and tracebacks then name the public path. A class that is imported only on first use
    sets its own `__module__`.
    """
    for public in map(package.get, package["__all__"]):
        if isinstance(public, type) and public is not object:  # `Spec` is `object`
            public.__module__ = package["__name__"]
