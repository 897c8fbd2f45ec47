"""Matching layers' names against a config's list of patterns, which may have one for each layer."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Generic, NamedTuple, TypeVar

from conversions._layouts.settings import Settings
from dtypes import InvalidValueError
from dtypes._internal import quote

T = TypeVar("T")

# The start of a regular expression, for as long as it has only plain characters and wildcards.
_PLAIN_START = re.compile(r"\^?((?:(?:[\w-]|\\\.|\.[*+]?)(?![*+?{]))*)")
_PLAIN_GROUP = re.compile(r"\([\w|?:]*\)")


class NamePattern(NamedTuple):
    """A test of a name, and pieces of text that every name which passes it contains."""

    matches: Callable[[str], object]
    literals: list[str]


def exact(name: str) -> NamePattern:
    return NamePattern(name.__eq__, [name])


def wildcard(pattern: str) -> NamePattern:
    literals = re.split(r"[*?]", pattern.partition("[")[0])
    return NamePattern(lambda name: fnmatchcase(name, pattern), literals)


def regex(pattern: str, settings: Settings) -> NamePattern:
    """A regular expression from these settings, which must match the start of a name."""
    try:
        matches = re.compile(pattern).match
    except re.error as error:
        raise InvalidValueError(
            f"{settings.source} has the invalid pattern {quote(pattern)}: {error}"
        ) from None
    if "|" in _PLAIN_GROUP.sub("", pattern):  # the start may belong to only one alternative
        return NamePattern(matches, [""])
    pieces = re.split(r"(?<!\\)\.[*+]?", _PLAIN_START.findall(pattern)[0])
    return NamePattern(matches, [piece.replace("\\", "") for piece in pieces])


class PatternIndex(Generic[T]):
    """Patterns with a value each. One is tried only on names that contain its rarest literal."""

    def __init__(self, entries: Iterable[tuple[NamePattern, T]]) -> None:
        self._entries = list(entries)
        counts = Counter(text for pattern, _ in self._entries for text in pattern.literals)
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        for place, (pattern, _) in enumerate(self._entries):
            rarest = min(filter(None, pattern.literals), key=counts.__getitem__, default="")
            self._places[rarest].append(place)
        self._lengths = set(map(len, self._places))

    def matching(self, name: str) -> list[T]:
        """The values of the patterns that match, in their order."""
        pieces = {name[i : i + n] for n in self._lengths for i in range(len(name) - n + 1)}
        places = sorted(at for piece in pieces & self._places.keys() for at in self._places[piece])
        candidates = (self._entries[place] for place in places)
        return [value for pattern, value in candidates if pattern.matches(name)]
