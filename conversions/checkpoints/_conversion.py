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
from conversions.checkpoints._tensor_plans import Planner, TensorPlan, layout_for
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
        self.layout = layout_for(model, requests, layout)
        self.loaders = loaders_for(model, self.layout, loader)
        self._planner = Planner(model, self.layout, self.loaders, requantizes=bool(options))
        plans = self._planner.plan(requests)
        self.plans, kv_cache, self.lost, self._stale = carry_activations(model, plans, self.layout)
        self.formats: dict[str, Any] = {
            name: plan.format or model.tensors[name].info.dtype
            for name, plan in self.plans.items()
            if not plan.reason
        }
        self.main_format: BlockFormat | DataType = Counter(self.formats.values()).most_common(1)[0][
            0
        ]
        self.options = self._shared_out(options)
        self.configs: dict[str, Any] = {}
        if self.layout not in (PLAIN, GGUF):
            result = QuantizedModel(model, self.plans, self.layout)
            if self.loaders or loader is None:
                self._check_source()
            refuse_faults(model, self.loaders, result.uses(), self._sound_formats)
            self.configs = result.configs(kv_cache)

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
        for name, fault in input_scale_faults(model).items():
            problem = f"{quote(name)} is not sound, and every input scale would be lost: {fault}"
            raise refusal(model, problem)
        if self.loaders and (lost := [x for x in self.lost if x not in self._stale]):
            problem = (
                "its calibration for activations or the KV cache would be lost, such as "
                f"{quote(lost[0])}"
            )
            raise refusal(model, problem, "the source's own format and layout", "a float type")

    def _sound_formats(self) -> list[str]:
        """Those that the loaders would take in the place of the caller's one format."""
        found = []
        for name in _ALTERNATIVES if len(self._requests) == 1 else ():
            with suppress(InvalidValueError):  # the layout or the shapes do not allow it
                request = self._requests[0]._replace(format=requested_format(name))
                plans: dict[str, TensorPlan] = self._planner.plan([request])
                result = QuantizedModel(self._model, plans, self.layout)
                if not first_fault(self.loaders, result.uses()):
                    found.append(name)
        return found
