"""Which format the caller asks for each tensor."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from conversions import BlockFormat
from conversions._blocks.format import find_block_format
from conversions.checkpoints._loaders.layer_names import ROUTER
from conversions.checkpoints._model import Model
from conversions.checkpoints._selection import Patterns, as_patterns, matches, select, spellings
from dtypes import DataType, InvalidValueError, NumberFormat, element_layout

Requested: TypeAlias = BlockFormat | DataType | NumberFormat
EVERY_TENSOR = "*"


class Request(NamedTuple):
    """A format, and the tensors that it is asked for.

    Attributes:
        named: Those of them that are taken even if they usually stay in floats.
    """

    pattern: str
    format: Requested
    names: list[str]
    named: set[str]


def requested_format(spec: object) -> Requested:
    """A block format, or a type: an ordinary float, or an element that needs a block."""
    return find_block_format(spec) or element_layout(spec).dtype


def requested_formats(spec: object) -> dict[str, Requested]:
    """The caller's one format or mapping, as a format for each pattern."""
    given = spec if isinstance(spec, Mapping) else {EVERY_TENSOR: spec}
    if not given:
        raise InvalidValueError("format is empty; give one, or map patterns to formats")
    return {x: requested_format(given[x]) for x in as_patterns(given, "format")}


def requests_for(
    model: Model, formats: Mapping[str, Requested], include: Patterns, exclude: Patterns
) -> list[Request]:
    """Share out the tensors that pass the filters.

    Where patterns overlap, one that lies wholly within another wins, and otherwise the first.
    """
    names, include = spellings(model.tensors), as_patterns(include, "include")
    wanted, found = select(model.path, names, include, exclude), matches(model.path, names, formats)
    owners: dict[str, str] = {}
    for pattern, matched in found.items():
        rivals = {owners[name] for name in matched if name in owners}
        losers = {None, *(rival for rival in rivals if matched < found[rival])}
        owners |= {name: pattern for name in matched if owners.get(name) in losers}
    included = matches(model.path, names, include)
    named = {x for matched in included.values() for x in matched if model.roles[x] != ROUTER}
    # A pattern such as *mlp* is meant for linear layers, though it may cover a router too.
    for pattern, matched in (included | found).items():
        if pattern != EVERY_TENSOR and all(model.roles[name] for name in matched):
            named |= matched
    requests = {pattern: Request(pattern, fmt, [], named) for pattern, fmt in formats.items()}
    for name in filter(owners.__contains__, wanted):
        requests[owners[name]].names.append(name)
    return list(requests.values())
