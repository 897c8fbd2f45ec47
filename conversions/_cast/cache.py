"""The one cache of plans, which the host and the devices share."""

from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar

from dtypes._internal import memoize

_Arguments = ParamSpec("_Arguments")
_Planned = TypeVar("_Planned")


@memoize
def _plans(planner: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
    return planner(*arguments, **keywords)


def cached_plan(planner: Callable[_Arguments, _Planned]) -> Callable[_Arguments, _Planned]:
    """Keep what a planner gives, under all of its arguments."""
    return partial(_plans, planner)
