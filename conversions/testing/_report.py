"""The result of `explain`, and its text."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from textwrap import wrap
from typing import Any

from conversions._blocks.format import BlockFormat, arguments
from dtypes._internal import Remedy, worded

_WIDTH = 76  # pytest puts four characters before each line
_FEW = 8  # with fewer values than this, a cause may fit by chance
_SHOWN_DIAGNOSES = 5


@dataclass(frozen=True)
class Difference:
    """One code that is not the expected one.

    Attributes:
        part: "element", "scale", "zero_point", "offset" or "global_scale".
        index: Where it is among the values, or among the scales.
        input: The value; for a scale, the largest magnitude under it.
        expected_code, observed_code: The bits.
        expected_value, observed_value: What they stand for, without any scale. The observed value
            is None if the code has too many bits to be one.
        ulps: The distance between the two, as `ulp_distance` gives it.
        remark: What is special about the input, such as "tie"; or else empty.
    """

    part: str
    index: tuple[int, ...]
    input: float
    expected_code: int
    observed_code: int
    expected_value: float
    observed_value: float | None
    ulps: float | None
    remark: str


@dataclass(frozen=True)
class Diagnosis:
    """One cause, or two together, that reproduce every observed bit.

    Attributes:
        causes: Their names.
        descriptions: What the kernel does, for each of them.
        options: The arguments of `explain` that would expect those causes. If `complete`, the
            output matches under them; otherwise some cause has no such argument.
    """

    causes: tuple[str, ...]
    descriptions: tuple[str, ...]
    options: dict[str, Any]
    complete: bool


def _paragraph(text: str, indent: str = "", hanging: str | None = None) -> list[str]:
    later = indent if hanging is None else hanging
    return wrap(
        text, _WIDTH, initial_indent=indent, subsequent_indent=later, break_on_hyphens=False
    )


def _remedy(option: str, value: object) -> Remedy:
    if not isinstance(value, BlockFormat):
        return Remedy(option, value)
    fields: tuple[object, ...] = value.name, value.element.name, value.block_size, value.scale.name
    fields += tuple(arguments(value).values())[len(fields) :]
    return Remedy(option, value, words=f"{option}=BlockFormat{fields}")


def _described(diagnosis: Diagnosis, spell: Callable[[Remedy], str]) -> list[str]:
    lines = [f"  {' + '.join(diagnosis.causes)}"]
    for description in diagnosis.descriptions:
        lines += _paragraph(description, "    ")
    if diagnosis.options:
        listed = ", ".join(spell(_remedy(*option)) for option in diagnosis.options.items())
        lead = "It would match with" if diagnosis.complete else "That aside, it would match with"
        lines += _paragraph(f"{lead} {listed}.", "    ")
    return lines


def _jsonable(item: object) -> object:
    if isinstance(item, dict):
        return {key: _jsonable(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_jsonable(value) for value in item]
    is_plain = isinstance(item, int | None) or (isinstance(item, float) and item - item == 0)
    return item if is_plain else str(item)


@dataclass(frozen=True, repr=False)
class Explanation:
    """Whether a kernel's bits are right and, if not, why. `str` gives the report.

    Attributes:
        dtype: The name of the type or block format.
        matches: Whether the bits are right.
        count: How many values there are. A complex one counts as two.
        mismatches: How many of them have a wrong code; None if the output has the wrong shape.
        summary: The report's first sentence, which counts wrong scales too.
        differences: The first few.
        diagnoses: Each way to reproduce the observed bits, simplest first.
        notes: Patterns in the differences, and how the output was read.
    """

    dtype: str
    matches: bool
    count: int
    mismatches: int | None
    summary: str
    differences: tuple[Difference, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    notes: tuple[str, ...] = ()
    _table: tuple[str, ...] = field(default=(), compare=False)

    @property
    def causes(self) -> list[str]:
        """The causes in all diagnoses, simplest first. Empty if the bits are right or none fits."""
        return list(dict.fromkeys(cause for found in self.diagnoses for cause in found.causes))

    def to_dict(self) -> dict[str, Any]:
        """Everything as strict JSON data, in which Inf and NaN are the strings "inf" and "nan"."""
        public = {name: value for name, value in asdict(self).items() if not name.startswith("_")}
        for entry, diagnosis in zip(public["diagnoses"], self.diagnoses, strict=True):
            entry["options"] = diagnosis.options
        return {name: _jsonable(value) for name, value in {**public, "causes": self.causes}.items()}

    def _verdict(self, spell: Callable[[Remedy], str]) -> list[list[str]]:
        found = self.diagnoses
        if not found:
            return [_paragraph("No known cause, alone or with another, reproduces these bits.")]
        if len(found) > 1:
            lead = "Each of these reproduces the observed bits exactly:"
        elif len(found[0].causes) > 1:
            lead = "Two causes together reproduce the observed bits exactly:"
        else:
            lead = "One cause reproduces the observed bits exactly:"
        sections = [[lead], *(_described(each, spell) for each in found[:_SHOWN_DIAGNOSES])]
        if rest := found[_SHOWN_DIAGNOSES:]:
            others = ", ".join(" + ".join(diagnosis.causes) for diagnosis in rest)
            sections.append(_paragraph(f"So do: {others}.", "  "))
        edges = spell(Remedy("edge_values", words="edge_values()"))
        if len(found) > 1:
            sections.append(_paragraph(f"These inputs cannot tell them apart; try {edges}."))
        elif self.count < _FEW:
            sections.append(_paragraph(f"So few values may fit by chance; try {edges}."))
        return sections

    def _text(self, spell: Callable[[Remedy], str] = str) -> str:
        """The report, with each option that it suggests as `spell` writes it."""
        sections = [_paragraph(self.summary), list(self._table)]
        if not self.matches:
            sections += self._verdict(spell)
        notes = (worded(note, spell) for note in self.notes)
        sections.append([line for note in notes for line in _paragraph(note, "- ", "  ")])
        return "\n\n".join("\n".join(section) for section in sections if section)

    __str__ = __repr__ = _text
