"""The index finds what trying every pattern in turn would."""

import itertools
import random
import re
import warnings
from fnmatch import fnmatchcase

from conversions._layouts.name_patterns import PatternIndex, exact, regex, wildcard
from conversions._layouts.settings import Settings

NAMES = ["".join(x) for n in range(5) for x in itertools.product("ab.", repeat=n)] + ["A", "a|b"]


def texts(pieces):
    draw = random.Random(0)
    return ["".join(draw.choices(pieces, k=draw.randrange(6))) for _ in range(1500)]


def is_valid(pattern):
    with warnings.catch_warnings(action="error"):
        try:
            return bool(re.compile(pattern))
        except (re.error, Warning):
            return False


def test_regular_expressions():
    pieces = [*"aabb..*+?|()[]^$\\", r"\.", ".*", "{0}", "(a|b)", "(?i)", "(?!a)", r"\w"]
    patterns = [text for text in texts(pieces) if is_valid(text)]
    compiled = [re.compile(text) for text in patterns]
    index = PatternIndex((regex(text, Settings("", {})), text) for text in patterns)
    for name in NAMES:
        assert index.matching(name) == [each.pattern for each in compiled if each.match(name)]


def test_wildcards_and_whole_names():
    patterns = texts([*"aabb.*?[]!", "[ab]"])
    wildcards, wholes = (PatternIndex((kind(x), x) for x in patterns) for kind in (wildcard, exact))
    for name in NAMES:
        assert wildcards.matching(name) == [x for x in patterns if fnmatchcase(name, x)]
        assert wholes.matching(name) == [x for x in patterns if name == x]
