"""A struct's layout, declaration and bytes."""

from collections.abc import Iterable, Mapping

from dtypes._checks import check_choice, check_identifier, check_instance
from dtypes._errors import DTypesError, InvalidTypeError, InvalidValueError, quote
from dtypes._model import Spec
from dtypes._records import Record, memoize
from dtypes._structs._fields import LANGUAGES, Field, Storage, as_field, storage
from dtypes._structs._reserved import is_reserved
from dtypes._structs._values import field_bytes


class StructLayout(Record):
    """Where a struct's fields are, in bytes."""

    __module__ = "dtypes"
    size: int
    alignment: int
    _offsets: tuple[tuple[str, int], ...]

    @property
    def offsets(self) -> dict[str, int]:
        """The offset of each field, by name."""
        return dict(self._offsets)


class Struct(Record):
    """A block of kernel arguments, for the languages "c", "opencl" and "metal".

    `fields` maps each name, in order, to a spec, a `Vector`, an `Array` or a `Pointer`.
    """

    __module__ = "dtypes"
    name: str
    fields: tuple[tuple[str, Field], ...]

    def __init__(self, name: str, fields: Mapping[str, Spec] | Iterable[tuple[str, Spec]]) -> None:
        name = check_identifier(name, "a struct's name")
        try:
            items = fields.items() if isinstance(fields, Mapping) else fields
            pairs = [(key, spec) for key, spec in items]
        except (TypeError, ValueError):
            raise InvalidTypeError(
                f"the fields of {name} must map names to types, not be {quote(fields)}"
            ) from None
        resolved: dict[str, Field] = {}
        for key, spec in pairs:
            if check_identifier(key, f"a field name of {name}") in resolved:
                raise InvalidValueError(f"{name} has two fields called {key}")
            try:
                resolved[key] = as_field(spec)
            except DTypesError as error:
                raise type(error)(f"{name}.{key}: {error}") from None
        if not resolved:
            raise InvalidValueError(f"{name} needs at least one field")
        super().__init__(name=name, fields=tuple(resolved.items()))

    def _storage(self, language: str) -> dict[str, Storage]:
        rules = LANGUAGES[check_choice(language, "language", LANGUAGES)]
        members = {}
        for name, field in self.fields:
            try:
                members[name] = storage(field, rules)
            except InvalidValueError as error:
                raise InvalidValueError(f"{self.name}.{name}: {error}") from None
        return members

    @memoize
    def layout(self, language: str) -> StructLayout:
        """The offsets, size and alignment that the language's compiler gives `declaration`."""
        offsets, end, alignment = [], 0, 1
        for name, member in self._storage(language).items():
            end += -end % member.alignment
            offsets.append((name, end))
            end += member.size
            alignment = max(alignment, member.alignment)
        size = end + -end % alignment
        return StructLayout(size=size, alignment=alignment, _offsets=tuple(offsets))

    def declaration(self, language: str) -> str:
        """Source text that defines the struct under its name."""
        members = self._storage(language)
        for name in (self.name, *members):
            if is_reserved(name, language):
                raise InvalidValueError(
                    f"{name!r} is reserved in {language}; rename it in {self.name}"
                )
        lines = []
        for name, member in members.items():
            alignas = f"alignas({member.alignment}) " if member.needs_alignas else ""
            declarator = f"{member.type_name} {name}".replace("* ", "*")
            lines.append(f"    {alignas}{declarator}{''.join(f'[{n}]' for n in member.shape)};\n")
        preamble = LANGUAGES[language].preamble
        return f"{preamble}typedef struct {self.name} {{\n{''.join(lines)}}} {self.name};\n"

    def pack(self, values: Mapping[str, object], language: str) -> bytes:
        """The struct's little-endian bytes, with zeros as padding. Every field needs a value."""
        layout = self.layout(language)
        check_instance(values, Mapping, "values must map field names to values")
        offsets = layout.offsets
        problems = [f"no value for {name}" for name in offsets if name not in values]
        problems += [f"no field {quote(name)}" for name in values if name not in offsets]
        if problems:
            raise InvalidValueError(
                f"{self.name} has {', '.join(problems)}; its fields are {', '.join(offsets)}"
            )
        data = b""
        for name, field in self.fields:
            data = data.ljust(offsets[name], b"\0")
            data += field_bytes(values[name], field, f"{self.name}.{name}")
        return data.ljust(layout.size, b"\0")
