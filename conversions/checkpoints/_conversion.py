"""A whole conversion, planned and checked before any file is written."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from conversions import BlockFormat
from conversions._layouts.gguf import GGUF
from conversions._layouts.stack_layout import PLAIN
from conversions.checkpoints._activations import carry_activations, input_scale_faults
from conversions.checkpoints._loader_choice import first_fault, loaders_for, refusal, refuse_faults
from conversions.checkpoints._loaders.limits import VLLM
from conversions.checkpoints._model import Model
from conversions.checkpoints._model_config import QuantizedModel
from conversions.checkpoints._requests import Request, requested_format
from conversions.checkpoints._serving_faults import unequal_global_scales
from conversions.checkpoints._tensor_plans import (
    WRITINGS,
    Planner,
    TensorPlan,
    layout_for,
    unsupported_format,
)
from dtypes import DataType, InvalidValueError
from dtypes._internal import Message, Remedy, quote

_ALTERNATIVES = ("nvfp4", "mxfp4", "int4", "fp8")  # that a refusal may advise


class ModelConversion:
    """What is to be written. The arguments are as in `convert`.

    Attributes:
        formats: That of each tensor which gets one that was asked for.
        main_format: The one that most of them get.
        options: For `quantize`, by format.
        configs: What the layout puts into each config file.
        lost: The calibrated arrays and settings that the target has no place for.
    """

    def __init__(
        self,
        model: Model,
        requests: list[Request],
        layout: object,
        loader: object,
        options: Mapping[str, Any],
    ) -> None:
        self._model, self._requests = model, requests
        plans = self._plan(layout_for(model, requests, layout), loader, bool(options))
        is_quantized = any(
            x.keeps_codes or isinstance(x.format, BlockFormat) for x in plans.values()
        )
        if not is_quantized and self.layout not in (PLAIN, GGUF):
            if layout is not None:
                raise unsupported_format(requests[0].format, self.layout)
            plans = self._plan(PLAIN, loader, bool(options))
        self.plans, kv_cache, self.lost, self._unwanted = carry_activations(
            model, plans, self.layout
        )
        self.formats: dict[str, Any] = {
            name: plan.format or model.tensors[name].info.dtype
            for name, plan in self.plans.items()
            if not plan.reason
        }
        counts = Counter(self.formats.values())
        self.main_format: BlockFormat | DataType = counts.most_common(1)[0][0]
        self.options = self._shared_out(options)
        self.configs: dict[str, Any] = {}
        if self.layout not in (PLAIN, GGUF):
            result = QuantizedModel(model, self.plans, self.layout)
            if self.loaders or loader is None:
                self._check_source()
            refuse_faults(model, self.loaders, result.uses(), self._sound_formats)
            self.configs = result.configs(kv_cache)

    def _plan(self, layout: str, loader: object, requantizes: bool) -> dict[str, TensorPlan]:
        self.layout, self.loaders = layout, loaders_for(self._model, layout, loader)
        self._planner = Planner(self._model, layout, self.loaders, requantizes)
        return self._planner.plan(self._requests)

    def _shared_out(self, options: Mapping[str, Any]) -> dict[BlockFormat, dict[str, Any]]:
        """`recipe` and `scale_rule` each go to the formats that take them. If none does, to all."""
        chosen = {fmt for fmt in self.formats.values() if isinstance(fmt, BlockFormat)}
        if options and not chosen:
            raise InvalidValueError(f"{min(options)} does not apply to {self.main_format.name}")
        taken = {fmt.scheme.option for fmt in chosen}
        formats = {x for plan in self.plans.values() if isinstance(x := plan.format, BlockFormat)}
        return {
            fmt: {x: y for x, y in options.items() if x not in taken or x == fmt.scheme.option}
            for fmt in formats
        }

    def _check_source(self) -> None:
        """Refuse to pass on what would spoil serving, or to lose what was calibrated."""
        model = self._model
        kept = [name for name, plan in self.plans.items() if plan.keeps_codes]
        if VLLM in self.loaders or not self.loaders:
            for name, fault in unequal_global_scales(model, kept):
                anew = Message(Remedy("rounding", "nearest_even"), " to quantize it anew")
                raise refusal(model, f"{quote(name)} cannot keep its codes: {fault}", anew)
        for name, fault in input_scale_faults(model, by_config=False).items():
            problem = f"{quote(name)} is not sound, and every input scale would be lost: {fault}"
            raise refusal(model, problem)
        if self.loaders and (lost := [x for x in self.lost if x not in self._unwanted]):
            problem = (
                "its calibration for activations or the KV cache would be lost, such as "
                f"{quote(lost[0])}"
            )
            own = ["the source's own format and layout"] if self._can_write_source() else []
            raise refusal(model, problem, *own, "a float type")

    def _can_write_source(self) -> bool:
        infos = (tensor.info for tensor in self._model.tensors.values() if tensor.is_foreign)
        for fmt, layout in {(info.dtype, info.layout) for info in infos}:
            if not (layout in WRITINGS and isinstance(fmt, BlockFormat)):
                return False
            if not ((storage := WRITINGS[layout].storage(fmt)) and storage.settings):
                return False
        return True

    def _sound_formats(self) -> list[str]:
        """Those that the loaders would take in the place of the caller's one format."""
        found = []
        is_calibrated = any(plan.input_scale or plan.copied for plan in self.plans.values())
        for name in _ALTERNATIVES if len(self._requests) == 1 and not is_calibrated else ():
            with suppress(InvalidValueError):  # the layout or the shapes do not allow it
                request = self._requests[0]._replace(format=requested_format(name))
                plans = self._planner.plan([request])
                result = QuantizedModel(self._model, plans, self.layout)
                if not first_fault(self.loaders, result.uses()):
                    found.append(name)
        return found
