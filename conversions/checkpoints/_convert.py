"""`convert`: from any checkpoint to one that another stack loads."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from conversions import BlockFormat, round_to, threads
from conversions._arrays import narrow, widen
from conversions._blocks.format import shares_a_scale
from conversions._blocks.loss import Loss
from conversions._files.atomic_output import OutputFile
from conversions._files.reader import as_path
from conversions._files.schema import tensor_label
from conversions._files.tensor_parts import Part, bytes_in
from conversions._files.writer import FileSlot, lay_out
from conversions._layouts.gguf import GGUF
from conversions._layouts.settings import Settings
from conversions._layouts.stack_layout import PLAIN
from conversions._layouts.stored import FLOATS, part_names
from conversions.checkpoints import _model_folder
from conversions.checkpoints._checkpoint import Checkpoint, Source, files_of, opened, tensors_of
from conversions.checkpoints._gguf_files import lay_out_gguf
from conversions.checkpoints._layer_names import fused_name, loaded_names
from conversions.checkpoints._report import ConversionReport, Progress, counter
from conversions.checkpoints._selection import Patterns
from conversions.checkpoints._shard_jobs import ShardJob, parts_for, run_all, storage_of
from conversions.checkpoints._tensor_plans import (
    WRITINGS,
    Planner,
    TensorPlan,
    layout_for,
    requested_format,
)
from dtypes import DataType, DTypesError, InvalidTypeError, InvalidValueError
from dtypes._internal import Message, Remedy, check_flag, check_integer, quote

_INPUT_SCALES = tuple(writing.inputs.suffix for writing in WRITINGS.values() if writing.inputs)
_THREAD_JOB_BYTES = 8 << 20  # of output; small jobs keep our own two threads equally busy
_OPTIONS = ("recipe", "scale_rule", "rounding", "seed")


def _advising_source_layout(part: object) -> object:
    """Errors of reading advise the option `layout`, which `convert` calls `source_layout`."""
    if isinstance(part, DTypesError) and len(part.args) == 1:
        part = part.args[0]
    if isinstance(part, Message):
        return Message(*map(_advising_source_layout, part.parts))
    if isinstance(part, Remedy) and part.option == "layout":
        return Remedy("source_layout", part.value)
    return part


def _with_input_scales(
    source: Checkpoint, plans: dict[str, TensorPlan], layout: str
) -> dict[str, TensorPlan]:
    """Add the calibrated scales of NVFP4 layers' inputs. A config has them for all or for none."""
    formats = {x: plan.format for x, plan in plans.items() if isinstance(plan.format, BlockFormat)}
    wanted = WRITINGS[layout].inputs
    if not wanted or not all(fmt.has_global_scale for fmt in formats.values()):
        return plans
    found = {}
    for name in formats:
        info, stored = source.info(name), {x.name: x for x in tensors_of(source)[name].stored}
        given = WRITINGS[info.layout].inputs if info.layout in WRITINGS else None
        part = given and info.format == "nvfp4" and stored.get(part_names(name, given.suffix)[0])
        if given and part and prod(part.shape) == 1:
            scale = widen(round_to(part.read(), DataType.Float).ravel())
            found[name] = narrow(scale if given.divides == wanted.divides else 1 / scale)
        elif wanted.is_required:
            found[name] = np.ones(1, np.float32)
        else:
            return plans
    return plans | {
        name: plans[name]._replace(input_scale={wanted.suffix: scale.reshape(wanted.shape)})
        for name, scale in found.items()
    }


@dataclass
class _ModelWriter:
    """A planned conversion, which lays out the target's files and runs the jobs that fill them."""

    source: Checkpoint
    layout: str
    format: BlockFormat | DataType
    plans: dict[str, TensorPlan]
    options: dict[str, Any]
    executor: Executor | None
    progress: Progress | None
    shard_size: int

    def __post_init__(self) -> None:
        self.tensors = tensors_of(self.source)
        self.parts: dict[str, dict[str, Part]] = {}
        owners: dict[str, str] = {}
        for name, plan in self.plans.items():
            self.parts[name] = parts_for(self.tensors[name], plan, self.layout)
            for key, part in self.parts[name].items():
                if part != part.in_header():
                    raise InvalidValueError(
                        f"{self.source.path}: {tensor_label(key)} is {part}, which only this "
                        "library's own files hold; use `dtypes quantize`"
                    )
                if owners.setdefault(key, name) != name:
                    raise InvalidValueError(
                        f"{self.source.path}: {tensor_label(owners[key])} and {tensor_label(name)} "
                        f"would both be stored under {key!r}; remove or rename one"
                    )
        groups = self._groups(self.plans, self.shard_size)
        self.shards = dict(zip(_model_folder.shard_names(len(groups)), groups, strict=True))

    def _groups(self, names: Iterable[str], limit: int) -> list[list[str]]:
        """The tensors of each of the source's files, cut again where their bytes pass a limit."""
        groups: list[list[str]] = []
        source_file, room = None, 0
        for file, name in sorted((self.source.info(name).file, name) for name in names):
            size = sum(map(bytes_in, self.parts[name].values()))
            if file != source_file or size > room:
                source_file, room = file, limit
                groups.append([])
            groups[-1].append(name)
            room -= size
        return groups

    def _parts_of(self, names: list[str]) -> dict[str, Part]:
        return {key: part for name in names for key, part in self.parts[name].items()}

    def _jobs(
        self, shard: list[str], path: Path, slots: Mapping[str, FileSlot]
    ) -> Iterator[ShardJob]:
        for names in [shard] if self.executor else self._groups(shard, _THREAD_JOB_BYTES):
            plans = {name: self.plans[name] for name in names}
            own_slots = {key: slots[key] for key in self._parts_of(names)}
            yield ShardJob(self.source, self.layout, self.options, plans, path, own_slots)

    def _own_threads(self) -> Executor:
        """Two, so that one computes while the other is in Python or waits for the disk.

        Another stack's weight may have to be repacked whole, and two of those need too much memory.
        """
        in_bands = all(self.source.info(name).layout in (PLAIN, GGUF) for name in self.plans)
        return ThreadPoolExecutor(min(threads(), 1 + in_bands))

    def _run(self, jobs: list[ShardJob]) -> dict[str, Loss]:
        fmt = self.format
        needs_largest = isinstance(fmt, BlockFormat) and shares_a_scale(fmt)
        total = sum(tensor.size for tensor in self.tensors.values())
        advance = counter(self.progress, 2 * total if needs_largest else total)
        with nullcontext(self.executor) if self.executor else self._own_threads() as executor:
            if isinstance(fmt, BlockFormat) and needs_largest:
                group = fused_name if fmt.has_global_scale else str
                found = run_all(ShardJob.find_largest, jobs, executor, advance)
                peaks: defaultdict[str, float] = defaultdict(float)
                for name, largest in found.items():
                    peaks[group(name)] = max(peaks[group(name)], largest)
                plans = dict(self.plans)
                plans |= {x: plans[x]._replace(largest=peaks[group(x)]) for x in found}
                jobs = [replace(job, plans={x: plans[x] for x in job.plans}) for job in jobs]
            return run_all(ShardJob.write, jobs, executor, advance)

    def to_gguf(self, path: Path) -> dict[str, Loss]:
        formats = {name: plan.format for name, plan in self.plans.items() if plan.format}
        parts, shards = self._parts_of(list(self.plans)), self.shards.values()
        first_file = files_of(self.source).shards[0]
        old = [part for tensor in self.tensors.values() for part in tensor.stored]
        slots = lay_out_gguf(path, first_file, old, parts, formats, self.format)
        return self._run([job for shard in shards for job in self._jobs(shard, path, slots)])

    def to_folder(self, folder: Path, config: Settings) -> dict[str, Loss]:
        jobs: list[ShardJob] = []
        slots = {}
        for file, shard in self.shards.items():
            # transformers 4 rejects a file whose metadata does not give this format.
            slots[file] = lay_out(folder / file, self._parts_of(shard), {"format": "pt"})
            jobs += self._jobs(shard, folder / file, slots[file])
        additions, dtype = {}, None
        if isinstance(self.format, BlockFormat):
            settings = storage_of(self.layout, self.format).settings
            has_inputs = any(plan.input_scale for plan in self.plans.values())
            additions = WRITINGS[self.layout].configs(settings, self._ignored(config), has_inputs)
        else:
            dtype = self.format
        _model_folder.write_descriptions(folder, slots, config, additions, dtype)
        return self._run(jobs)

    def _ignored(self, config: Settings) -> list[str]:
        """The layers that a loader must leave in floats. A tied output layer is in no file."""
        reasons = {
            layer: plan.reason
            for name, plan in self.plans.items()
            if name.endswith(".weight") and len(self.source.info(name).shape) == 2
            for layer in loaded_names(name.removesuffix(".weight"), config)
        }
        left = [layer for layer, reason in reasons.items() if reason]
        return left if "lm_head" in reasons else [*left, "lm_head"]

    def dropped(self) -> list[str]:
        """The calibrated scales beside converted weights that the target has no place for."""
        return [
            stored.name
            for name, plan in self.plans.items()
            if plan.format
            for stored in self.tensors[name].calibrated_scales
            if not (plan.input_scale and stored.name.endswith(_INPUT_SCALES))
        ]


def convert(
    source: Source,
    target: str | os.PathLike[str],
    format: object,
    *,
    layout: str | None = None,
    executor: Executor | None = None,
    include: Patterns = (),
    exclude: Patterns = (),
    source_layout: str | None = None,
    shard_size: int = 4 << 30,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> ConversionReport:
    """Write a model in another format, as a folder or a GGUF file that its stack loads.

    The target appears whole or not at all. Tensors are read and written in bands of rows.

    Args:
        source: A Checkpoint, or the path of one.
        target: The folder to write, or for a GGUF source the file.
        format: A block format; or fp8, int4 or int8, for the layout's usual blocks; or float32,
            float16 or bfloat16.
        layout: compressed-tensors, modelopt, deepseek, plain or gguf. By default, the usual one.
        executor: Runs a job for each shard. Its workers must see the source's and target's paths.
        include, exclude: Patterns for whole names. By default, linear layers' weights are taken.
        source_layout: The source's `layout`, where `Checkpoint` cannot tell.
        shard_size: The most bytes in a shard, unless one weight has more.
        force: Replace an earlier conversion of this model, if the target holds nothing else.
        progress: Called now and then with the work that is done and the work in all.
        options: recipe, scale_rule, rounding and seed, as in `quantize`. With any of them, weights
            that are in the format already are quantized anew.
    """
    path, request, force = as_path(target), requested_format(format), check_flag(force, "force")
    if unknown := options.keys() - _OPTIONS:
        raise InvalidTypeError(f"convert has no option {min(unknown)!r}; see help(convert)")
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidTypeError(f"executor must be a concurrent.futures one, not {quote(executor)}")
    options = {key: value for key, value in options.items() if value is not None}
    shard_size = check_integer(shard_size, "shard_size", 1)
    try:
        checkpoint = opened(source, source_layout)
        for name in checkpoint:
            checkpoint.info(name)
    except InvalidValueError as error:
        raise InvalidValueError(_advising_source_layout(error)) from None
    files = files_of(checkpoint)
    layout, config = layout_for(request, layout, files.is_gguf), _model_folder.config_of(files)
    planner = Planner(checkpoint, config, layout, include, exclude)
    fmt: BlockFormat | DataType
    if isinstance(request, DataType) and request in FLOATS:
        if options:
            raise InvalidValueError(f"{min(options)} does not apply to {request.name}")
        fmt, plans = request, planner.plan_floats(request)
    else:
        fmt, plans = planner.plan_blocks(request, requantizes=bool(options))
        plans = _with_input_scales(checkpoint, plans, layout)
        if recipe := storage_of(layout, fmt).recipe:
            options = {fmt.scheme.option: recipe} | options
    writer = _ModelWriter(checkpoint, layout, fmt, plans, options, executor, progress, shard_size)
    was_quantized = any(tensor.is_quantized for tensor in writer.tensors.values())
    copied, left_behind = _model_folder.companions_of(files, was_quantized)
    if files.is_gguf:
        with OutputFile(path, *files.shards, force=force, suffixes=(".gguf",)).writing() as new:
            losses, written = writer.to_gguf(new), new.stat().st_size
    else:
        with _model_folder.output_folder(path, files, copied, force).writing() as new:
            new.mkdir()
            for file in copied:
                shutil.copyfile(file, new / file.name)
            losses = writer.to_folder(new, config)
            written = sum((new / name).stat().st_size for name in writer.shards)
    return ConversionReport(
        target=path,
        format=fmt,
        layout=layout,
        converted={name: losses[name] for name, plan in plans.items() if not plan.reason},
        kept_codes=tuple(name for name, plan in plans.items() if plan.keeps_codes),
        left={name: plan.reason for name, plan in plans.items() if plan.reason},
        dropped=(*left_behind, *writer.dropped()),
        source_bytes=files.nbytes,
        target_bytes=written,
    )
