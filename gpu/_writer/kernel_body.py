"""The text of a kernel's body: its lines, scopes and names, and what it needs defined."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from dtypes import InvalidValueError, Spec, element_layout
from dtypes._internal import check_identifier, quote
from gpu._kernels.codec_header import check_names

INDENT = "    "


@dataclass(eq=False)
class Scope:
    """The kernel's body, or that of a branch or loop."""

    is_loop: bool = False
    names: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Slot:
    """A place among the lines. An expression leaves an empty one, in case it needs a variable."""

    scope: Scope
    depth: int
    tile_writes: int
    lines: list[str] = field(default_factory=list)


def symbol(name: object) -> str:
    """Spell a user's name in source.

    It starts with a letter and ends with an underscore, unlike any keyword or generated name.
    """
    name = check_identifier(name, "a name")
    if name.startswith("_"):
        raise InvalidValueError(f"a name must start with a letter, not {quote(name)}")
    return name + "_"


def indented(lines: Sequence[str], depth: int = 1) -> list[str]:
    """Move lines to the right."""
    return [INDENT * depth + line for line in lines]


def braced(head: str, lines: Sequence[str]) -> list[str]:
    """Put lines in a block after `head`."""
    return [f"{head} {{".lstrip(), *indented(lines), "}"]


def repeated(counter: str, count: int, lines: Sequence[str]) -> list[str]:
    """Run one statement `count` times, with `counter` in place of `$counter`."""
    lines = [line.replace(f"${counter}", counter if count > 1 else "0") for line in lines]
    if count == 1:
        return lines
    return [f"for (int {counter} = 0; {counter} < {count}; {counter}++)", *indented(lines)]


class KernelBody:
    """The body of one kernel while it is written."""

    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.tile_writes = 0
        """How many statements so far may change a tile. A loop's head counts as one."""
        self.log: list[str] = []
        """Every line, in the order of writing."""
        self.functions: dict[str, str] = {}
        self.formats: list[Spec] = []
        self.start = Slot(self.scopes[0], 0, 0)
        self._slots = [self.start]
        self._symbols: set[str] = set()
        self._temporaries = 0
        self._open_if: tuple[int, int] | None = None  # The slots of a chain that `else` may join.

    @property
    def lines(self) -> list[str]:
        """The body so far."""
        return [line for slot in self._slots for line in slot.lines]

    def declare(self, name: str, scope: Scope | None = None) -> str:
        """Claim a user's name in a scope, and give a symbol that nothing else in the kernel has."""
        unique, scope = symbol(name), scope or self.scopes[-1]
        if name in scope.names:
            raise InvalidValueError(f"{name!r} is already declared in this scope; rename one")
        copy = 1
        while unique in self._symbols:
            copy += 1
            unique = f"{name}_{copy}_"
        scope.names.add(name)
        self._symbols.add(unique)
        return unique

    def temporary(self) -> str:
        """Give a new generated name."""
        self._temporaries += 1
        return f"t{self._temporaries}"

    def codec(self, dtype: Spec) -> str:
        """Include a type's codec, and give the name that its functions end with."""
        lane = element_layout(dtype).lane_dtype
        if lane not in self.formats:
            check_names(map(element_layout, [*self.formats, lane]))
            self.formats.append(lane)
        return lane.name.lower()

    def reserve(self) -> Slot:
        """Leave an empty slot at the present place."""
        self._slots.append(Slot(self.scopes[-1], len(self.scopes) - 1, self.tile_writes))
        return self._slots[-1]

    def fill(self, slot: Slot, lines: Sequence[str]) -> None:
        """Write lines into a slot."""
        slot.lines = indented(lines, slot.depth)
        self.log += slot.lines

    def emit(self, lines: Sequence[str], *, writes_tile: bool = False) -> Slot:
        """Write statements at the present place."""
        slot = self.reserve()
        self.fill(slot, lines)
        self.tile_writes += writes_tile
        self._open_if = None
        return slot

    @contextmanager
    def block(self, head: str, scope: Scope) -> Iterator[None]:
        """Write what follows between braces."""
        self.emit([f"{head} {{"], writes_tile=scope.is_loop)
        self.scopes.append(scope)
        try:
            yield
        finally:
            self.scopes.pop()
            self.emit(["}"])

    @contextmanager
    def branch(self, keyword: str, test: str | None = None) -> Iterator[None]:
        """Write a block of "if", "else if" or "else"."""
        scope, first = Scope(), len(self._slots)
        if keyword != "if":
            if self._open_if is None:
                raise InvalidValueError(
                    "elif_ and else_ must directly follow an if_ or elif_ block"
                )
            # Nothing may stand before `else`, so a condition's variables go ahead of the chain.
            # That changes nothing inside this branch, which runs only if the others did not.
            first, end = self._open_if
            between = self._slots[end:]
            self._slots[first:] = between + self._slots[first:end]
            first += len(between)
            for slot in between:
                slot.scope = scope
        with self.block(f"{keyword} ({test})" if test else keyword, scope):
            yield
        self._open_if = (first, len(self._slots)) if test else None

    def lines_since(self, mark: int) -> list[str]:
        """The lines written since the log had this length, moved to the left margin."""
        return textwrap.dedent("\n".join(self.log[mark:])).splitlines()
