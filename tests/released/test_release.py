"""The bits that release 1.0.0 gave are still given."""

import json
from pathlib import Path

import pytest

from tests.released.bits import CASES, digest

DIGESTS = json.loads(Path(__file__).with_name("bits.json").read_text())


@pytest.mark.parametrize("name", DIGESTS)
def test_the_released_bits_are_kept(name, engine):
    assert digest(CASES[name](engine)) == DIGESTS[name]
