"""Deciding, from headers alone, what a conversion does with each tensor."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from conversions import BlockFormat
from conversions._arrays import Array
from conversions._blocks.quantize_plan import plan_quantize
from conversions._files.mapped_file import all_but
from conversions._layouts.block_sizes import format_of
from conversions._layouts.deepseek import DEEPSEEK
from conversions._layouts.gguf import GGUF, GLOBAL_SCALE
from conversions._layouts.stack_layout import PLAIN, WeightStorage, Writing
from conversions._layouts.stacks import LAYOUTS, layout_name
from conversions._layouts.stored import FLOATS
from conversions.checkpoints._loaders.layer_names import STACKED_EXPERTS
from conversions.checkpoints._loaders.limits import Loader, Use
from conversions.checkpoints._model import Model
from conversions.checkpoints._requests import EVERY_TENSOR, Request, Requested
from conversions.checkpoints._selection import FILTERED, refuse_if_none
from dtypes import DataType, InvalidValueError, lookup
from dtypes._internal import Message, Remedy

WRITINGS = {name: layout.writing for name, layout in LAYOUTS.items() if layout.writing}
_QUANTIZING = {name: x for name, x in WRITINGS.items() if name != GGUF and not x.only_keeps}
_IN_FLOAT32 = "a tensor that a 16-bit model keeps in float32"


class TensorPlan(NamedTuple):
    """What becomes of one tensor.

    Attributes:
        format: What it is written in, or None if its stored arrays are copied.
        keeps_codes: Whether it is quantized already, and stays so.
        reason: Why it does not get a format that was asked for, if it does not.
        has_global_scale: False where a loader reads none, so that the format's must be 1.
        activations: What the config says of its layer's activations, unless that is the usual.
        input_scale: The scale of its layer's input by suffix, in the layout's direction.
        copied: The names of the arrays beside it that are carried over as they are.
        largest: The magnitude that decides a scale of the whole tensor, once that is known.
    """

    format: BlockFormat | DataType | None
    keeps_codes: bool = False
    reason: str | None = None
    has_global_scale: bool = True
    activations: Mapping[str, Any] = {}
    input_scale: Mapping[str, Array] = {}
    copied: tuple[str, ...] = ()
    largest: float | None = None


def storage_of(layout: str, fmt: BlockFormat) -> WeightStorage:
    storage = WRITINGS[layout].storage(fmt)
    assert storage is not None
    return storage


def _usual_layout(model: Model, requests: Sequence[Request]) -> str:
    blocks = [each.format for each in requests if each.format not in FLOATS]
    chosen = {name for each in requests if each.format in FLOATS for name in each.names}
    held = [x.info for name, x in model.tensors.items() if x.is_foreign and name not in chosen]
    formats = {*blocks, *(info.dtype for info in held)}
    # Experts that only their own layout can hold stay in it, if no other format is asked for.
    for own in {info.layout for info in held} & WRITINGS.keys():
        if len(formats) == 1 and (WRITINGS[own].only_keeps or not blocks):
            return own
    if not formats:
        return PLAIN
    is_tiled = any(isinstance(x, BlockFormat) and isinstance(x.block_size, tuple) for x in blocks)
    return DEEPSEEK.name if is_tiled and len(set(blocks)) == 1 else next(iter(WRITINGS))


def layout_for(model: Model, requests: Sequence[Request], layout: object) -> str:
    """The caller's layout, or else the usual one for the formats."""
    if layout is None:
        return GGUF if model.files.is_gguf else _usual_layout(model, requests)
    name = layout_name(layout, "layout to write", [*WRITINGS, PLAIN])
    if model.files.is_gguf != (name == GGUF):
        raise InvalidValueError(
            "a GGUF file converts only to another, and nothing else does, since llama.cpp has its "
            "own names, row order and tokenizer; `dtypes dequantize` gives its tensors as they are"
        )
    return name


def unsupported_format(fmt: Requested, layout: str) -> InvalidValueError:
    holds = WRITINGS[layout].holds if layout in WRITINGS else "float32, float16 or bfloat16"
    others = [name for name, each in _QUANTIZING.items() if _candidate_formats(fmt, each, [])]
    advice: list[object] = ["`dtypes quantize` writes any format, for this library to read"]
    if layout != GGUF and (others or fmt in FLOATS):
        advice = ["use ", Remedy("layout", others[0] if others else PLAIN)]
    return InvalidValueError(
        Message(f"the {layout} layout holds {holds}, not {fmt.name}; ", *advice)
    )


def _candidate_formats(
    fmt: Requested, writing: Writing, present: Iterable[BlockFormat]
) -> list[BlockFormat]:
    """What a request may mean in a layout, best first. An element alone keeps the blocks it has."""
    formats = [fmt] if isinstance(fmt, BlockFormat) else [x for x in present if x.element == fmt]
    formats += [each for each in writing.usual if each.element == fmt]
    # A format such as q4_0 names its recipe too, so it cannot follow the layout's instead.
    is_fixed = (
        isinstance(fmt, BlockFormat) and plan_quantize(fmt).recipe is not fmt.scheme.recipes[0]
    )
    storages = {x: found for x in formats if (found := writing.storage(x)) and found.settings}
    return [x for x, storage in storages.items() if not (is_fixed and storage.recipe)]


def _why_unfit(shape: tuple[int, ...], storage: WeightStorage, layout: str) -> str | None:
    for extent, multiple, axis in zip(
        shape[-2:], storage.multiple, ("rows", "columns"), strict=True
    ):
        if extent % multiple or not extent:
            return f"{extent} {axis}, where the {layout} layout needs a multiple of {multiple}"
    return None


class Planner:
    """Plans one conversion. With `requantizes`, no weight that is chosen keeps its codes."""

    def __init__(
        self, model: Model, layout: str, loaders: Sequence[Loader], requantizes: bool
    ) -> None:
        self._model, self._tensors, self._layout = model, model.tensors, layout
        self._loaders, self._requantizes = loaders, requantizes
        self._writing = WRITINGS.get(layout)
        self._held = {
            name: tensor.info.dtype
            for name, tensor in self._tensors.items()
            if isinstance(tensor.info.dtype, BlockFormat)
        }

    def plan(self, requests: Sequence[Request]) -> dict[str, TensorPlan]:
        """Each tensor's plan, in the model's order."""
        plans: dict[str, TensorPlan] = {}
        for request in requests:
            is_float = isinstance(request.format, DataType) and request.format in FLOATS
            plans |= self._plan_floats(request) if is_float else self._plan_blocks(request)
        plans = {name: plans.get(name, TensorPlan(None, reason=FILTERED)) for name in self._tensors}
        used = Counter(plan.format for plan in plans.values() if plan.format)
        main = used.most_common(1)[0][0] if self._layout == PLAIN else self._model.float_type
        left = [name for name, plan in plans.items() if plan.reason]
        kept = self._kept_formats(left, used)
        return plans | {x: self._left_out(x, plans[x], kept.get(x), main) for x in left}

    def _kept_formats(self, left: list[str], used: Iterable[object]) -> dict[str, BlockFormat]:
        """Which of the weights that are not chosen can keep their codes in the layout."""
        if not (writing := self._writing):
            return {}
        kept: dict[str, BlockFormat] = {}
        roles = (None, *self._model.optional_roles)
        names = [x for x in left if x in self._held and self._model.roles[x] in roles]
        blocks = [fmt for fmt in used if isinstance(fmt, BlockFormat)]
        for fmt, _ in Counter(self._held[name] for name in names).most_common():
            storage = writing.storage(fmt)
            if not (storage and storage.settings):
                continue
            if writing.mixes or all(writing.storage(x) == storage for x in blocks):
                own = [name for name in names if self._held[name] == fmt and self._is_in_rows(name)]
                kept |= dict.fromkeys(set(own) - self._unfit_weights(own, fmt).keys(), fmt)
                blocks.append(fmt)
        return kept

    def _left_out(
        self, name: str, plan: TensorPlan, kept: BlockFormat | None, float_type: Any
    ) -> TensorPlan:
        """A tensor that is not converted. It is decoded only if the layout cannot hold it."""
        tensor = self._tensors[name]
        is_stacked = self._model.roles[name] == STACKED_EXPERTS and self._layout != PLAIN
        if self._layout == GGUF or (is_stacked and tensor.is_foreign):
            return plan._replace(keeps_codes=tensor.is_foreign)
        if kept:
            return plan._replace(format=kept, keeps_codes=True)
        return plan._replace(format=float_type if tensor.is_quantized or tensor.is_narrow else None)

    def _why_not_values(self, name: str) -> str | None:
        tensor = self._tensors[name]
        return None if tensor.is_quantized else tensor.why_not_floats

    def _why_not_weight(self, name: str, is_named: bool) -> str | None:
        role = self._model.roles[name]
        is_taken = is_named and role in self._model.optional_roles
        return self._why_not_values(name) or (None if is_taken else role)

    def _refuse_if_none(
        self, request: Request, reasons: Mapping[str, str | None], fmt: Requested, advice: str = ""
    ) -> None:
        under = "" if request.pattern == EVERY_TENSOR else f" under {request.pattern!r}"
        work = f"convert to {fmt.name}{under}"
        if self._tensors and not reasons:
            reasons = {request.pattern: FILTERED}
        refuse_if_none(self._model.path, reasons, work, advice)

    def _plan_floats(self, request: Request) -> dict[str, TensorPlan]:
        """Every float, but for those that must not be narrowed from float32."""

        def reason(name: str) -> str | None:
            if request.format is DataType.Float:
                return self._why_not_values(name)
            if self._layout == GGUF:
                return self._why_not_weight(name, is_named=True)
            return _IN_FLOAT32 if self._model.stays_float32(name) else self._why_not_values(name)

        reasons, fmt = {name: reason(name) for name in request.names}, lookup(request.format)
        self._refuse_if_none(request, reasons, fmt)
        return {name: TensorPlan(None if why else fmt, reason=why) for name, why in reasons.items()}

    def _unfit_weights(self, names: list[str], fmt: BlockFormat) -> dict[str, str]:
        storage, group = storage_of(self._layout, fmt), self._model.fused_group
        found = {x: _why_unfit(self._tensors[x].info.shape, storage, self._layout) for x in names}
        unfit = {group(name) for name in names if found[name]}
        fused = "fused kernels join it with a weight whose shape does not fit"
        return {x: found[x] or fused for x in names if unfit and group(x) in unfit}

    def _best_format(
        self, request: Request, names: list[str], formats: list[BlockFormat]
    ) -> BlockFormat:
        """The one that the source has, or else that the loaders take, and then that fits most."""
        unfit = {fmt: self._unfit_weights(names, fmt) for fmt in formats}
        # Blocks that the source has lose nothing, even if a few weights must then stay in floats.
        kept = {
            x for name in names if (x := self._held.get(name)) in unfit and name not in unfit[x]
        }

        def rank(fmt: BlockFormat) -> tuple[object, ...]:
            is_refused = any(loader.fault(Use(self._layout, fmt)) for loader in self._loaders)
            return fmt not in kept, len(unfit[fmt]) == len(names), is_refused, len(unfit[fmt])

        return min(formats, key=rank)

    def _plan_blocks(self, request: Request) -> dict[str, TensorPlan]:
        writing, asked = self._writing, request.format
        if writing and writing.only_keeps:
            return self._plan_kept_experts(request)
        reasons = {
            name: self._why_not_weight(name, name in request.named) for name in request.names
        }
        names = [name for name, reason in reasons.items() if not reason]
        present = dict.fromkeys(self._held[name] for name in names if name in self._held)
        if not writing or not (formats := _candidate_formats(asked, writing, present)):
            raise unsupported_format(asked, self._layout)
        self._refuse_if_none(request, reasons, asked)
        fmt = self._best_format(request, names, formats)
        misfits, advice = self._unfit_weights(names, fmt), ""
        if fmt == asked and any(each.element == fmt.element for each in writing.usual):
            advice = f"; with the format {fmt.element.name.lower()}, the blocks are made to fit"
        self._refuse_if_none(request, {name: misfits.get(name) for name in names}, fmt, advice)
        settings = storage_of(self._layout, fmt).settings
        alike = [x for x in present if (own := writing.storage(x)) and own.settings == settings]
        if writing.scales_like_floats and fmt.scale in FLOATS:
            fmt = format_of(fmt.element, fmt.block_size, self._model.float_type, fmt.scheme.name)
        # Weights under one global scale keep their codes together, or are all quantized anew.
        group = self._model.fused_matrix if fmt.has_global_scale else str
        anew = {group(name) for name in names if not self._can_keep(name, alike)} if alike else None

        def plan(name: str) -> TensorPlan:
            if reason := reasons[name] or misfits.get(name):
                return TensorPlan(None, reason=reason)
            if anew is None or group(name) in anew:
                has_scale = not fmt.has_global_scale or self._model.takes_global_scale(name)
                return TensorPlan(fmt, has_global_scale=has_scale)
            return TensorPlan(None if self._layout == GGUF else self._held[name], keeps_codes=True)

        return {name: plan(name) for name in request.names}

    def _plan_kept_experts(self, request: Request) -> dict[str, TensorPlan]:
        """In a layout that holds nothing else, and for which nothing is quantized."""
        if self._requantizes or request.format not in self._held.values():
            raise unsupported_format(request.format, self._layout)
        other = f"the {self._layout} layout holds only the experts that the source has in it"
        others = (x for x in request.names if self._tensors[x].info.layout != self._layout)
        reasons = dict.fromkeys(request.names) | {x: self._model.roles[x] or other for x in others}
        self._refuse_if_none(request, reasons, request.format)
        return {name: TensorPlan(None, not reason, reason) for name, reason in reasons.items()}

    def _can_keep(self, name: str, formats: list[BlockFormat]) -> bool:
        has_scale = GLOBAL_SCALE in self._tensors[name].weight.parts
        if self._requantizes or (has_scale and not self._model.takes_global_scale(name)):
            return False
        return self._held.get(name) in formats and self._is_in_rows(name)

    def _is_in_rows(self, name: str) -> bool:
        """Only this library's own files can have a matrix's blocks down its columns."""
        tensor = self._tensors[name]
        return (
            tensor.is_foreign or getattr(tensor.read(all_but(tensor.elements.span)), "axis", 1) == 1
        )
