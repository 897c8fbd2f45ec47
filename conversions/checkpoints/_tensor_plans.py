"""Deciding, from headers alone, what a conversion does with each tensor."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from conversions import BlockFormat
from conversions._arrays import Array
from conversions._blocks.format import find_block_format
from conversions._blocks.quantize_plan import plan_quantize
from conversions._files.mapped_file import all_but
from conversions._layouts.block_sizes import format_of
from conversions._layouts.deepseek import DEEPSEEK
from conversions._layouts.gguf import GGUF
from conversions._layouts.settings import Settings
from conversions._layouts.stack_layout import PLAIN, WeightStorage, Writing
from conversions._layouts.stacks import LAYOUTS, layout_name
from conversions._layouts.stored import FLOATS
from conversions.checkpoints._checkpoint import Checkpoint, tensors_of
from conversions.checkpoints._layer_names import fused_name, why_not_linear
from conversions.checkpoints._selection import FILTERED, Patterns, refuse_if_none, selected
from dtypes import DataType, InvalidValueError, NumberFormat, element_layout, spell
from dtypes._internal import Message, Remedy

WRITINGS = {name: x.writing for name, x in LAYOUTS.items() if x.writing and x.writing.whole_models}


class TensorPlan(NamedTuple):
    """What becomes of one tensor.

    Attributes:
        format: What it is written in, or None if its stored arrays are copied.
        keeps_codes: Whether it is in that block format already.
        reason: Why it does not get the format that was asked for, if it does not.
        input_scale: The scale of its layer's input by suffix, in the layout's direction.
        largest: The magnitude that decides a scale of the whole tensor, once that is known.
    """

    format: BlockFormat | DataType | None
    keeps_codes: bool = False
    reason: str | None = None
    input_scale: Mapping[str, Array] = {}
    largest: float | None = None


def requested_format(spec: object) -> BlockFormat | DataType | NumberFormat:
    """A block format, or a type: an ordinary float, or an element that needs a block."""
    return find_block_format(spec) or element_layout(spec).dtype


def layout_for(fmt: BlockFormat | DataType | NumberFormat, layout: object, in_gguf: bool) -> str:
    """The caller's layout, or else the usual one for the format."""
    if layout is None:
        is_tiled = isinstance(fmt, BlockFormat) and isinstance(fmt.block_size, tuple)
        usual = PLAIN if fmt in FLOATS else DEEPSEEK.name if is_tiled else next(iter(WRITINGS))
        return GGUF if in_gguf else usual
    name = layout_name(layout, "layout to write", [*WRITINGS, PLAIN])
    if in_gguf != (name == GGUF):
        raise InvalidValueError(
            "a GGUF file converts only to another, and nothing else does, since llama.cpp has its "
            "own names, row order and tokenizer; `dtypes dequantize` gives its tensors as they are"
        )
    return name


def _unsupported_format(
    fmt: BlockFormat | DataType | NumberFormat, layout: str
) -> InvalidValueError:
    holds = WRITINGS[layout].holds if layout in WRITINGS else "float32, float16 or bfloat16"
    others = [
        name
        for name, each in WRITINGS.items()
        if name != GGUF and _candidate_formats(fmt, each, [])
    ]
    advice: list[object] = ["`dtypes quantize` writes any format, for this library to read"]
    if layout != GGUF and (others or fmt in FLOATS):
        advice = ["use ", Remedy("layout", others[0] if others else PLAIN)]
    return InvalidValueError(
        Message(f"the {layout} layout holds {holds}, not {fmt.name}; ", *advice)
    )


def _candidate_formats(
    fmt: BlockFormat | DataType | NumberFormat, writing: Writing, present: list[BlockFormat]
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
    """Plans one conversion."""

    def __init__(
        self,
        source: Checkpoint,
        config: Settings,
        layout: str,
        include: Patterns,
        exclude: Patterns,
    ) -> None:
        self._path, self._tensors = source.path, tensors_of(source)
        self._config, self._layout = config, layout
        self._selected, self._is_named = selected(source, include, exclude), bool(include)
        sizes: Counter[Any] = Counter()
        for tensor in self._tensors.values():
            sizes[tensor.info.dtype] += 0 if tensor.is_foreign else tensor.info.nbytes
        stated = config.word("dtype") or config.word("torch_dtype")
        named = (dtype for dtype in FLOATS if stated == spell(dtype, "torch"))
        self._float_type = next(named, max(FLOATS, key=lambda dtype: sizes[dtype]))

    def _why_not_values(self, name: str) -> str | None:
        if not (tensor := self._selected.get(name)):
            return FILTERED
        return None if tensor.is_quantized else tensor.why_not_floats

    def _why_not_weight(self, name: str, is_named: bool) -> str | None:
        rank, in_gguf = len(self._tensors[name].info.shape), self._layout == GGUF
        reason = self._why_not_values(name)
        return reason or why_not_linear(name, rank, self._config, in_gguf, is_named)

    def _left_out(self, name: str, reason: str) -> TensorPlan:
        """A tensor that is not converted. A config gives one format, so any other is decoded."""
        tensor = self._tensors[name]
        is_decoded = self._layout != GGUF and (tensor.is_quantized or tensor.is_narrow)
        return TensorPlan(self._float_type if is_decoded else None, reason=reason)

    def plan_floats(self, dtype: DataType) -> dict[str, TensorPlan]:
        """Every float, but for the small tensors that llama.cpp takes only in float32."""
        if self._layout not in (PLAIN, GGUF):
            raise _unsupported_format(dtype, self._layout)
        is_all = self._layout == PLAIN or dtype is DataType.Float
        reasons = {
            name: self._why_not_values(name) if is_all else self._why_not_weight(name, True)
            for name in self._tensors
        }
        refuse_if_none(self._path, reasons, f"convert to {dtype.name}")
        self._float_type = dtype
        return {
            name: self._left_out(name, reason) if reason else TensorPlan(dtype)
            for name, reason in reasons.items()
        }

    def _unfit_weights(self, names: list[str], storage: WeightStorage) -> dict[str, str]:
        found = {
            name: _why_unfit(self._tensors[name].info.shape, storage, self._layout)
            for name in names
        }
        unfit = {fused_name(name) for name in names if found[name]}
        fused = "fused kernels join it with a weight whose shape does not fit"
        return {name: found[name] or fused for name in names if fused_name(name) in unfit}

    def plan_blocks(
        self, request: BlockFormat | DataType | NumberFormat, requantizes: bool
    ) -> tuple[BlockFormat, dict[str, TensorPlan]]:
        """The format that the request comes to, and each tensor's plan."""
        reasons = {name: self._why_not_weight(name, self._is_named) for name in self._tensors}
        names = [name for name, reason in reasons.items() if not reason]
        held = {
            name: x
            for name in names
            if isinstance(x := self._tensors[name].info.dtype, BlockFormat)
        }
        writing, present = WRITINGS.get(self._layout), list(dict.fromkeys(held.values()))
        if not writing or not (formats := _candidate_formats(request, writing, present)):
            raise _unsupported_format(request, self._layout)
        refuse_if_none(self._path, reasons, f"convert to {request.name}")
        storages = {fmt: found for fmt in (*formats, *present) if (found := writing.storage(fmt))}
        unfit = {fmt: self._unfit_weights(names, storages[fmt]) for fmt in formats}
        # Blocks that the source has lose nothing, even if a few weights must then stay in floats.
        kept = [x for name, x in held.items() if x in unfit and name not in unfit[x]]
        fmt = min(dict.fromkeys(kept) or formats, key=lambda fmt: len(unfit[fmt]))
        storage, misfits = storages[fmt], unfit[fmt]
        advice = ""
        if fmt == request and any(each.element == fmt.element for each in writing.usual):
            advice = f"; with the format {fmt.element.name.lower()}, the blocks are made to fit"
        why_unfit = {name: misfits.get(name) for name in names}
        refuse_if_none(self._path, why_unfit, f"convert to {fmt.name}", advice)
        if writing.scales_like_floats and fmt.scale in FLOATS:
            fmt = format_of(fmt.element, fmt.block_size, self._float_type, fmt.scheme.name)

        def plan(name: str) -> TensorPlan:
            if reason := reasons[name] or misfits.get(name):
                return self._left_out(name, reason)
            own = storages.get(held[name]) if name in held and not requantizes else None
            if not own or own.settings != storage.settings or not self._is_in_rows(name):
                return TensorPlan(fmt)
            return TensorPlan(None if self._layout == GGUF else held[name], keeps_codes=True)

        plans = {name: plan(name) for name in self._tensors}
        used = Counter(held[x] if plans[x].keeps_codes else fmt for x in names if x not in misfits)
        return used.most_common(1)[0][0], plans

    def _is_in_rows(self, name: str) -> bool:
        """Only this library's own files can have a matrix's blocks down its columns."""
        tensor = self._tensors[name]
        return (
            tensor.is_foreign or getattr(tensor.read(all_but(tensor.elements.span)), "axis", 1) == 1
        )
