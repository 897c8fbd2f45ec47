"""Detecting a weight's convention: by `layout=`, a marker, a config, or else by what fits."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from conversions import BlockFormat
from conversions._layouts.settings import Settings
from conversions._layouts.stack_layout import PLAIN, Convention, Declared, Decoding, StackLayout
from conversions._layouts.stacks import SAFETENSORS_LAYOUTS
from conversions._layouts.stored import WEIGHT, StoredWeight
from conversions._layouts.undecoded import undecoded_format
from conversions.checkpoints._weight_grouping import holds_codes
from dtypes import DTypesError, InvalidValueError
from dtypes._internal import Message, Remedy, quote

AS_STORED = Message(Remedy("layout", PLAIN), " gives each array as it is stored")
_CANDIDATES = list(SAFETENSORS_LAYOUTS.values())
_EXTRAS = {suffix for layout in _CANDIDATES for suffix in layout.extras}
_REFUSED = {suffix for layout in _CANDIDATES for suffix in layout.refused}
_SCALE_NAME = re.compile(r"_?(weight_?|w_?|q_?)?(scales?|absmax|codebooks?)(_inv|_2|_weight)?")
_WEIGHT_NAME = re.compile(r"(?i)weight|\.(w(_?q)?|kernel)$")


class Claim(NamedTuple):
    """A stack that a weight may be from, with what is said of the weight."""

    layout: StackLayout
    declared: Declared


def _refusal(*pieces: object) -> InvalidValueError:
    return InvalidValueError(Message(*pieces))


def refuse_run_time_steps(sections: Iterable[tuple[str, Settings]], *advice: object) -> None:
    """Refuse a model whose config has it do more to a layer's input than multiply by the weight."""
    for method, settings in sections:
        for layout in _CANDIDATES:
            if method in layout.methods and (step := layout.run_time_step(settings)):
                raise _refusal(
                    f"{settings.source} has {step} as the model runs, and the weights are wrong "
                    "without it; start from the unquantized model instead",
                    *advice,
                )


def _values_key(convention: Convention, decoding: Decoding) -> object:
    """Equal for two fits that give the same values. Blocks may overhang by any amount."""
    fmt, shape = decoding.format, decoding.shape
    if not isinstance(fmt, BlockFormat):
        return convention.fit, fmt, shape
    return convention.fit, fmt.element, shape, tuple(map(min, fmt.block_shape(shape), shape))


def _try_claims(weight: StoredWeight, claims: Iterable[Claim]) -> tuple[list[Decoding], Message]:
    """Each different way in which the claims fit, and what is wrong with the nearest other one."""
    fits: dict[object, Decoding] = {}
    faults: list[tuple[tuple[int, ...], Message]] = []
    for layout, declared in claims:
        who = f"{declared.source} says {layout.name}" if declared.source else f"as {layout.name}"
        no_such_part = f"{who}, which stores no {weight.parts[weight.data].name!r}"
        faults.append(((), Message(no_such_part)))
        for convention in layout.conventions:
            if convention.data != weight.data:
                continue
            try:
                decoding = convention.decoding(weight, declared, _EXTRAS)
            except DTypesError as error:
                error.__traceback__ = None  # a cycle, which would keep callers' tensors in memory
                faults.append((convention.nearness(weight), Message(who, ": ", error)))
            else:
                fits.setdefault(
                    _values_key(convention, decoding), decoding._replace(layout=layout.name)
                )
    return list(fits.values()), max(faults, key=lambda fault: fault[0])[1]


def _ambiguous(fits: list[Decoding]) -> InvalidValueError:
    first, second, *_ = fits
    if first.layout == second.layout:
        return InvalidValueError(
            f"its config allows both {first.format} and {second.format}, which "
            "both fit and decode differently"
        )
    return _refusal(
        f"the {first.layout} and {second.layout} layouts both fit and decode differently, and "
        "no config or marker decides; pass ",
        Remedy("layout", first.layout),
        " or ",
        Remedy("layout", second.layout),
    )


class LayoutDetector:
    """Decides how each weight of one checkpoint is decoded."""

    def __init__(
        self,
        weights: Mapping[str, StoredWeight],
        sections: list[tuple[str, Settings]],
        layout: str | None,
    ) -> None:
        self._weights, self._forced = weights, SAFETENSORS_LAYOUTS[layout] if layout else None
        self._layouts = [self._forced] if self._forced else _CANDIDATES
        self._sections = [
            (layout, settings)
            for method, settings in sections
            for layout in self._layouts
            if method in layout.methods
        ]
        self._all_sections = sections
        self._stored_names = {x.name for weight in weights.values() for x in weight.parts.values()}
        self._unknown_methods = [] if self._sections or layout else sections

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
        declared = Declared("layout=" if self._forced else "")
        return [Claim(layout, declared) for layout in self._layouts]

    @cached_property
    def _loose_scales(self) -> dict[str, str]:
        """A tensor that is named like a scale and belongs to no weight, for each layer with one."""
        names = (name.rpartition(".") for name in self._weights)
        return {
            layer: layer + dot + leaf for layer, dot, leaf in names if _SCALE_NAME.fullmatch(leaf)
        }

    @cached_property
    def _scaled_types(self) -> set[object]:
        """The types in which this checkpoint keeps elements that have scales."""
        return {w.parts[w.data].dtype for w in self._weights.values() if len(w.parts) > 1}

    def _check_floats(self, weight: StoredWeight) -> None:
        """Floats beside a scale may be values, or codes that were cast: only a config can tell."""
        for scale in (f"{weight.name}_scale", f"{weight.name}_scale_inv"):
            if scale in self._weights and (claims := self._claims(weight)):
                raise _refusal(
                    f"{claims[0].declared.source} says that it is quantized, and it has "
                    f"{scale!r}, but {weight.parts[weight.data]}; ",
                    AS_STORED,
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
            raise _refusal(f"it seems to go with {scale!r}, in no known convention; ", AS_STORED)
        is_described = self._sections or self._forced
        return not is_described and weight.name.endswith(WEIGHT) and dtype in self._scaled_types

    def choose(self, weight: StoredWeight) -> Decoding:
        data = weight.parts[weight.data]
        if foreign := undecoded_format(data, self._stored_names):
            raise _refusal(
                f"by its name it holds codes of {foreign}, which cannot be decoded here; ",
                AS_STORED,
            )
        is_alone = len(weight.parts) == 1
        if data.is_typed or (is_alone and len(data.shape) < 2):
            return Decoding.as_stored(weight)
        if is_alone and not holds_codes(data.dtype):
            self._check_floats(weight)
            return Decoding.as_stored(weight)
        if self._unknown_methods and not self._claims(weight):
            method, settings = self._unknown_methods[0]
            raise _refusal(
                f"{settings.source} says that it is quantized with {quote(method)}, which "
                "cannot be decoded here; if it follows a known layout, name that with ",
                Remedy("layout", words="layout="),
            )
        if is_alone and not self._lacks_scales(weight):
            return Decoding.as_stored(weight)
        if refused := sorted(weight.parts.keys() & _REFUSED):
            name = weight.parts[refused[0]].name
            raise _refusal(
                f"its values depend on {name!r}, which cannot be decoded here; ", AS_STORED
            )
        decoding = self._only_fit(weight)
        if not self._forced:
            self._check_against_configs(weight, decoding.layout)
        return decoding

    def _check_against_configs(self, weight: StoredWeight, name: str) -> None:
        """Refuse a weight that fits the layout of that name, but whose values would mislead."""
        to_look = Remedy("layout", name)
        refuse_run_time_steps(self._all_sections, ", or only look at them with ", to_look)
        for layout, settings in self._sections:
            if layout.name == name:
                layout.check_label(settings, weight)

    def _only_fit(self, weight: StoredWeight) -> Decoding:
        claims = self._claims(weight)
        if not claims and not self._forced:
            for layout, settings in self._sections:
                if _try_claims(weight, [Claim(layout, Declared())])[0]:
                    raise _refusal(
                        f"{settings.source} leaves this layer unquantized, but its tensors are "
                        "quantized; to go by them, pass ",
                        Remedy("layout", layout.name),
                    )
        fits, fault = _try_claims(weight, claims or self._guesses())
        if len(fits) > 1:
            raise _ambiguous(fits)
        if fits:
            return fits[0]
        claimed = {claim.layout for claim in claims or self._guesses()}
        others = [Claim(other, Declared()) for other in _CANDIDATES if other not in claimed]
        if others and (fits := _try_claims(weight, others)[0]):
            fault = Message(fault, "; the tensors fit ", Remedy("layout", fits[0].layout))
        raise InvalidValueError(fault)
