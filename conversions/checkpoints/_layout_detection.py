"""Choosing a weight's convention: by `layout=`, a marker, a config, or else by what fits."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from conversions._blocks.format import BlockFormat
from conversions._layouts.settings import Settings
from conversions._layouts.stack_layout import (
    WEIGHT,
    Convention,
    Declared,
    Decoding,
    StackLayout,
    StoredWeight,
)
from conversions._layouts.stacks import LAYOUTS
from conversions.checkpoints._weight_grouping import holds_codes
from dtypes import DTypesError, InvalidValueError
from dtypes._internal import Message, Remedy, quote

PLAIN = "plain"
_AS_STORED = Message("; ", Remedy("layout", PLAIN), " gives each array as it is stored")
_EXTRAS = {suffix for layout in LAYOUTS.values() for suffix in layout.extras}
_REFUSED = {suffix for layout in LAYOUTS.values() for suffix in layout.refused}
_SCALE_NAME = re.compile(r"_?(weight_?|w_?|q_?)?(scales?|absmax|codebooks?)(_inv|_2|_weight)?")
_WEIGHT_NAME = re.compile(r"(?i)weight|\.(w(_?q)?|kernel)$")


class Claim(NamedTuple):
    layout: StackLayout
    declared: Declared


class Chosen(NamedTuple):
    layout: str
    decoding: Decoding


def as_stored(weight: StoredWeight) -> Chosen:
    data = weight.parts[weight.data]
    return Chosen(PLAIN, Decoding(data.dtype, data.shape, data.read))


def _fit(convention: Convention, weight: StoredWeight, declared: Declared) -> Decoding:
    if missing := [suffix for suffix in convention.required if suffix not in weight.parts]:
        raise weight.lacks(missing[0])
    if unused := sorted(weight.parts.keys() - {*convention.suffixes, *_EXTRAS}):
        raise InvalidValueError(f"it has no use for {weight.parts[unused[0]].name!r}")
    weight.check(convention.data, convention.data_types)
    weight.check(convention.scales, convention.scale_types)
    return convention.fit(convention, weight, declared)


def _nearness(convention: Convention, weight: StoredWeight) -> tuple[int, ...]:
    """How close a convention comes to fitting, so that the closest one explains the misfit."""
    scales = weight.parts.get(convention.scales)
    return (
        weight.parts[weight.data].dtype in convention.data_types,
        len(weight.parts.keys() & set(convention.suffixes)),
        scales is not None and scales.dtype in convention.scale_types,
        -len(convention.required),
    )


def _meaning(convention: Convention, decoding: Decoding) -> object:
    """Equal for two fits that give the same values. Blocks may overhang by any amount."""
    fmt, shape, _ = decoding
    if not isinstance(fmt, BlockFormat):
        return convention.fit, fmt, shape
    return convention.fit, fmt.element, shape, tuple(map(min, fmt.block_shape(shape), shape))


def _attempt(weight: StoredWeight, claims: Iterable[Claim]) -> tuple[list[Chosen], Message]:
    """Each different way in which the claims fit, and what is wrong with the nearest other one."""
    fits: dict[object, Chosen] = {}
    faults: list[tuple[tuple[int, ...], Message]] = []
    for layout, declared in claims:
        who = f"{declared.source} says {layout.name}" if declared.source else f"as {layout.name}"
        stranger = f"{who}, which stores no {weight.parts[weight.data].name!r}"
        faults.append(((), Message(stranger)))
        for convention in layout.conventions:
            if convention.data != weight.data:
                continue
            try:
                decoding = _fit(convention, weight, declared)
            except DTypesError as error:
                faults.append((_nearness(convention, weight), Message(who, ": ", error)))
            else:
                fits.setdefault(_meaning(convention, decoding), Chosen(layout.name, decoding))
    return list(fits.values()), max(faults, key=lambda fault: fault[0])[1]


def _ambiguous(fits: list[Chosen]) -> InvalidValueError:
    first, second, *_ = fits
    if first.layout == second.layout:
        return InvalidValueError(
            f"its config allows both {first.decoding.format} and {second.decoding.format}, which "
            "both fit and decode differently"
        )
    return InvalidValueError(
        Message(
            f"the {first.layout} and {second.layout} layouts both fit and decode differently, and "
            "no config or marker decides; pass ",
            *(Remedy("layout", first.layout), " or ", Remedy("layout", second.layout)),
        )
    )


class Chooser:
    """Decides how each weight of one checkpoint is decoded."""

    def __init__(
        self,
        weights: Mapping[str, StoredWeight],
        sections: list[tuple[str, Settings]],
        layout: str | None,
    ) -> None:
        self._weights, self._forced = weights, LAYOUTS[layout] if layout else None
        self._layouts = [self._forced] if self._forced else list(LAYOUTS.values())
        self._sections = [
            (layout, settings)
            for method, settings in sections
            for layout in self._layouts
            if method in layout.methods
        ]
        self._foreign = [] if self._sections or layout else sections

    def _claims(self, weight: StoredWeight) -> list[Claim]:
        """What a marker or else the configs say that the weight is."""
        for layout in self._layouts:
            if marked := layout.mark(weight):
                return [Claim(layout, marked)]
        return [
            Claim(layout, declared)
            for layout, settings in self._sections
            for declared in layout.declare(settings, weight.layer)
        ]

    def _guesses(self) -> list[Claim]:
        return [Claim(layout, Declared("layout=" * bool(self._forced))) for layout in self._layouts]

    @cached_property
    def _loose_scales(self) -> dict[str, str]:
        """A tensor that is named like a scale and belongs to no weight, for each layer with one."""
        names = (name.rpartition(".") for name in self._weights)
        return {
            layer: layer + dot + leaf for layer, dot, leaf in names if _SCALE_NAME.fullmatch(leaf)
        }

    @cached_property
    def _scaled_types(self) -> set[object]:
        return {w.parts[w.data].dtype for w in self._weights.values() if len(w.parts) > 1}

    def _check_floats(self, weight: StoredWeight) -> None:
        """Floats beside a scale may be values, or codes that were cast: only a config can tell."""
        for scale in (f"{weight.name}_scale", f"{weight.name}_scale_inv"):
            if scale in self._weights and (claims := self._claims(weight)):
                raise InvalidValueError(
                    Message(
                        f"{claims[0].declared.source} says that it is quantized, and it has "
                        f"{scale!r}, but {weight.parts[weight.data]}",
                        _AS_STORED,
                    )
                )

    def _lacks_scales(self, weight: StoredWeight) -> bool:
        """Whether narrow numbers with nothing beside them are codes, rather than values."""
        dtype, claims = weight.parts[weight.data].dtype, self._claims(weight)
        if weight.data != WEIGHT or any(
            convention.data == WEIGHT and dtype in convention.data_types
            for claim in claims
            for convention in claim.layout.conventions
        ):
            return True
        # A mask or a table of indices may well lie beside a parameter that is called "scale".
        scale = self._loose_scales.get(weight.name.rpartition(".")[0])
        if scale and _WEIGHT_NAME.search(weight.name):
            raise InvalidValueError(
                Message(f"it seems to go with {scale!r}, in no known convention", _AS_STORED)
            )
        is_told = self._sections or self._forced
        return not is_told and weight.name.endswith(WEIGHT) and dtype in self._scaled_types

    def choose(self, weight: StoredWeight) -> Chosen:
        data = weight.parts[weight.data]
        is_alone = len(weight.parts) == 1
        if data.is_typed or (is_alone and len(data.shape) < 2):
            return as_stored(weight)
        if is_alone and not holds_codes(data.dtype):
            self._check_floats(weight)
            return as_stored(weight)
        if self._foreign and not self._claims(weight):
            method, settings = self._foreign[0]
            raise InvalidValueError(
                Message(
                    f"{settings.source} says that it is quantized with {quote(method)}, which "
                    "cannot be decoded here; if it follows a known layout, name that with ",
                    Remedy("layout", words="layout="),
                )
            )
        if is_alone and not self._lacks_scales(weight):
            return as_stored(weight)
        if refused := sorted(weight.parts.keys() & _REFUSED):
            name = weight.parts[refused[0]].name
            raise InvalidValueError(
                Message(f"its values depend on {name!r}, which cannot be decoded here", _AS_STORED)
            )
        return self._only_fit(weight)

    def _only_fit(self, weight: StoredWeight) -> Chosen:
        claims = self._claims(weight)
        if not claims and not self._forced:
            for layout, settings in self._sections:
                if _attempt(weight, [Claim(layout, Declared())])[0]:
                    raise InvalidValueError(
                        Message(
                            f"{settings.source} leaves this layer unquantized, but its tensors are "
                            "quantized; to go by them, pass ",
                            Remedy("layout", layout.name),
                        )
                    )
        fits, fault = _attempt(weight, claims or self._guesses())
        if len(fits) > 1:
            raise _ambiguous(fits)
        if fits:
            return fits[0]
        claimed = {claim.layout for claim in claims or self._guesses()}
        others = [Claim(other, Declared()) for other in LAYOUTS.values() if other not in claimed]
        if others and (fits := _attempt(weight, others)[0]):
            fault = Message(fault, "; the tensors fit ", Remedy("layout", fits[0].layout))
        raise InvalidValueError(fault)
