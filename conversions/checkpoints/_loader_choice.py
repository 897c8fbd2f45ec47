"""Which loaders a conversion is for, and its refusal if one of them would go wrong."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from conversions._layouts.gguf import GGUF
from conversions._layouts.stack_layout import PLAIN
from conversions.checkpoints._loaders.limits import (
    DIFFUSERS,
    LLAMA_CPP,
    LOADERS,
    NO_LOADER,
    PEFT,
    TRANSFORMERS,
    VLLM,
    Loader,
    Use,
)
from conversions.checkpoints._model import Model
from conversions.checkpoints._model_folder import (
    ADAPTER_STEM,
    DIFFUSERS_STEM,
    describes_a_model,
    stem_of,
)
from dtypes import InvalidValueError
from dtypes._internal import Message, Remedy, check_choice, quote

_BY_STEM = {ADAPTER_STEM: PEFT, DIFFUSERS_STEM: DIFFUSERS}


def refusal(model: Model, problem: object, *choices: object) -> InvalidValueError:
    """An error that ends with the choices, of which the last is always to go on regardless."""
    anyway = Message(Remedy("loader", NO_LOADER), " to write it anyway")
    listed = [part for choice in choices for part in (choice, ", ")]
    advice = Message(*listed, "or ", anyway) if choices else anyway
    return InvalidValueError(Message(f"{model.path}: ", problem, "; use ", advice))


def _able_loaders(model: Model, layout: str) -> list[Loader]:
    """Those that load such a model at all, whatever its layout."""
    if layout == GGUF:
        return [LLAMA_CPP]
    if own := _BY_STEM.get(stem_of(model.files)):
        return [own]
    is_unknown = describes_a_model(model.config) and not model.known_kind and layout != PLAIN
    if is_unknown and (odd := model.odd_matrix()):
        problem = (
            f"it is not known what loaders do with a model of the kind {quote(model.model_type)}, "
            f"and {quote(odd)} is no tensor of the usual kinds"
        )
        raise refusal(model, problem)
    return [each for each in (TRANSFORMERS, VLLM) if not each.lacks & model.kind.traits]


def loaders_for(model: Model, layout: str, given: object) -> list[Loader]:
    """The caller's loader, or else all that take the model in the layout.

    Tensors without a model's config are for no loader, unless the caller names one.
    """
    if given is not None:
        spelling = given.lower() if isinstance(given, str) else given
        if (name := check_choice(spelling, "loader", [*LOADERS, NO_LOADER])) == NO_LOADER:
            return []
    able = _able_loaders(model, layout)
    usual = [loader for loader in able if layout in loader.layouts]
    if given is None and TRANSFORMERS in able and not describes_a_model(model.config):
        return []
    wanted = usual if given is None else [LOADERS[name]]
    if wanted and wanted[0] in usual:
        return wanted
    who = "no loader is" if given is None else f"{name} is not"
    choices: list[object] = [Remedy("loader", loader.name) for loader in usual]
    if able and not usual:
        own = able[0].layouts[0]
        choices.append("a float type" if own == PLAIN else Remedy("layout", own))
    raise refusal(model, f"{who} known to load this model in the {layout} layout", *choices)


def first_fault(loaders: Iterable[Loader], uses: Mapping[Use, str]) -> str | None:
    """A sentence on the first weight that one of the loaders would get wrong."""
    for loader in loaders:
        for use, name in uses.items():
            if fault := loader.fault(use):
                how = "" if use.is_stranger else f" in {use.format or 'floats'}"
                return f"{loader.name} would not load {quote(name)}{how} rightly: it {fault}"
    return None


def refuse_faults(
    model: Model,
    loaders: Sequence[Loader],
    uses: Mapping[Use, str],
    sound_formats: Callable[[], list[str]],
) -> None:
    """Refuse what a loader would get wrong, and name the loaders and formats that would do."""
    if fault := first_fault(loaders, uses):
        choices: list[object] = [
            Remedy("loader", loader.name) for loader in loaders if not first_fault([loader], uses)
        ]
        formats = " or ".join(sound_formats())
        raise refusal(model, fault, *choices, *([f"the format {formats}"] if formats else []))
