"""rocRoller's own numbers for the members of its enumerations, which differ between revisions."""

from __future__ import annotations

from dtypes._checks import check_choice, check_integer
from dtypes._enums import Enumeration, LayoutType, MemoryType, PointerType
from dtypes._errors import InvalidTypeError, InvalidValueError, quote
from dtypes._model import DataType, Spec, lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    Member = TypeVar("Member", bound=Enumeration)

# What each revision has gained over the first: the member that is pushed back, then the new ones.
_GAINED: dict[str, dict[type[Enumeration], str]] = {
    "d7917613": {},
    "0da02382": {
        DataType: "NONE UE5M3 UE5M3x4 UE4M3 UE4M3x4",
        PointerType: "NONE TDM",
        MemoryType: "Literal WAVE_FROM_GLOBAL WAVE_LDS_FROM_GLOBAL WAVE_TDMToLDS",
        LayoutType: "NONE ROW_MAJOR COLUMN_MAJOR",
    },
}


def _members(enumeration: type[Member], revision: str) -> list[Member]:
    """The members that a revision has, in its order."""
    gained = _GAINED[check_choice(revision, "rocRoller revision", _GAINED)]
    last = enumeration.__members__.get("NONE", max(enumeration))
    members = [member for member in enumeration if member <= last]
    if enumeration in gained:
        place, *new = (enumeration[name] for name in gained[enumeration].split())
        members[place:place] = new
    return members


def rocroller_code(member: Spec, *, revision: str = "0da02382") -> int:
    """rocRoller's number for a type, or for a member of another of its enumerations."""
    found = member if isinstance(member, Enumeration) else lookup(member)
    members = _members(type(found), revision)
    if found not in members:
        having = [each for each in _GAINED if found in _members(type(found), each)]
        advice = f"revision {having[0]} has" if having else "nor has its other revision"
        raise InvalidValueError(f"rocRoller {revision} has no {found!r}; {advice}")
    return members.index(found)


def from_rocroller_code(
    code: int,
    enumeration: type[Member] = DataType,  # type: ignore[assignment]
    *,
    revision: str = "0da02382",
) -> Member:
    """The member of an enumeration that has this number in rocRoller."""
    if not (isinstance(enumeration, type) and enumeration in Enumeration.__subclasses__()):
        raise InvalidTypeError(
            f"enumeration must be a class such as DataType or MemoryType, not {quote(enumeration)}"
        )
    members = _members(enumeration, revision)
    what = f"a {enumeration.__name__} code of rocRoller {revision}"
    return members[check_integer(code, what, 0, len(members) - 1)]
