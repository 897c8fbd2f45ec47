"""What release 1.0.0 offered still holds: its names, arguments, flags and bits.

surface.txt is that release's public_surface.txt. Never write it again.
"""

import dataclasses
import json
import pickle
import re
from pathlib import Path

import pytest

from conversions import BlockFormat
from tests.released.bits import CASES, digest
from tests.released.pickles import records
from tests.test_public_surface import surface

HERE = Path(__file__).parent
DIGESTS = json.loads((HERE / "bits.json").read_text())


def parse(line):
    """A line's name, what goes by position, and what goes by name."""
    if line.startswith("$"):
        command, arguments, flags = re.fullmatch(
            r"(\$[ a-z-]*?)((?: [A-Z_]+)*)( -.*)?", line
        ).groups("")
        return command, arguments.split(), set(re.split("[ /]", flags.strip())) - {""}
    name, members, parameters = re.fullmatch(r"([\w.]+)(?:: (.*)|\((.*)\))?", line).groups("")
    items = re.split(r", (?![^()]*\))", parameters) if parameters else []
    star = next((i for i, item in enumerate(items) if item.startswith("*")), len(items))
    return name, items[:star], {*members.split(), *items[star:]} - {"*"}


def is_kept(old, new):
    """Whether every call that fits the old line fits the new one, with the same meaning."""
    (_, old_positions, old_names), (name, positions, names) = parse(old), parse(new)
    added = {*positions[len(old_positions) :], *names} - old_names
    are_optional = name.startswith("$") or all("=" in item or "*" in item for item in added)
    return (
        positions[: len(old_positions)] == old_positions
        and old_names <= {*positions, *names}
        and are_optional
    )


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("f(a, b=1, *, c=(1, 2), d=None)", True),
        ("f(a, b=1, c=(1, 2))", True),
        ("f(a, b=2, *, c=(1, 2))", False),
        ("f(a, *, b=1, c=(1, 2))", False),
        ("f(a, b=1)", False),
        ("f(a, b=1, *, c=(1, 2), d)", False),
    ],
)
def test_a_signature_may_only_gain_optional_arguments(new, kept):
    assert is_kept("f(a, b=1, *, c=(1, 2))", new) == kept


def test_the_released_surface_is_kept():
    today = {parse(line)[0]: line for line in surface()}
    released = (HERE / "surface.txt").read_text().splitlines()
    assert [old for old in released if parse(old)[0] not in today] == []
    assert [old for old in released if not is_kept(old, today[parse(old)[0]])] == []


@pytest.mark.parametrize("name", DIGESTS)
def test_the_released_bits_are_kept(name, engine):
    assert digest(CASES[name](engine)) == DIGESTS[name]


def test_the_released_pickles_load():
    assert pickle.loads((HERE / "pickles.bin").read_bytes()) == records()


@pytest.mark.parametrize("scale", ["E8M0", "UE4M3", "Half", "Float"])
@pytest.mark.parametrize("name", ["mxfp4", "nvfp4", "fp8_1x128"])
def test_a_block_format_is_a_dataclass_of_four_fields(name, scale):
    fmt = BlockFormat.get(name)
    _, element, size, _ = dataclasses.astuple(fmt)
    assert dataclasses.replace(fmt, scale=scale) == BlockFormat(name, element, size, scale)
