"""Laying out a converted model's files, and running the jobs that fill them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from conversions import BlockFormat, threads
from conversions._blocks.loss import Loss
from conversions._files.schema import tensor_label
from conversions._files.tensor_parts import Part, bytes_in
from conversions._files.writer import FileSlot, lay_out
from conversions._layouts.gguf import GGUF
from conversions._layouts.stack_layout import PLAIN
from conversions.checkpoints._checkpoint import Checkpoint
from conversions.checkpoints._gguf_files import lay_out_gguf
from conversions.checkpoints._model import Model
from conversions.checkpoints._model_folder import (
    ADAPTER_STEM,
    shard_names,
    stem_of,
    write_descriptions,
)
from conversions.checkpoints._report import Progress, counter
from conversions.checkpoints._shard_jobs import ShardJob, needs_largest, parts_for, run_all
from conversions.checkpoints._tensor_plans import (
    TensorPlan,
)
from dtypes import DataType, InvalidValueError

_THREAD_JOB_BYTES = 8 << 20  # of output; small jobs keep our own two threads equally busy


@dataclass
class ModelWriter:
    """A planned conversion, which lays out the target's files and runs the jobs that fill them."""

    source: Checkpoint
    model: Model
    layout: str
    plans: dict[str, TensorPlan]
    options: dict[BlockFormat, dict[str, Any]]
    executor: Executor | None
    progress: Progress | None
    shard_size: int

    def __post_init__(self) -> None:
        self.tensors, self._stem = self.model.tensors, stem_of(self.model.files)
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
        is_one_file = self._stem == ADAPTER_STEM  # peft reads no shards
        groups = [list(self.plans)] if is_one_file else self._groups(self.plans, self.shard_size)
        self.shards = dict(zip(shard_names(self._stem, len(groups)), groups, strict=True))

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
        passes = 1 + any(map(needs_largest, self.plans.values()))
        advance = counter(self.progress, passes * sum(self.tensors[x].size for x in self.plans))
        with nullcontext(self.executor) if self.executor else self._own_threads() as executor:
            if passes > 1:
                found = run_all(ShardJob.find_largest, jobs, executor, advance)
                groups = {x: (self.model.fused_matrix(x), self.plans[x].format) for x in found}
                peaks: defaultdict[object, float] = defaultdict(float)
                for name, largest in found.items():
                    peaks[groups[name]] = max(peaks[groups[name]], largest)
                plans = dict(self.plans)
                plans |= {x: plans[x]._replace(largest=peaks[groups[x]]) for x in found}
                jobs = [replace(job, plans={x: plans[x] for x in job.plans}) for job in jobs]
            return run_all(ShardJob.write, jobs, executor, advance)

    def to_gguf(self, path: Path, main: BlockFormat | DataType) -> dict[str, Loss]:
        formats = {name: plan.format for name, plan in self.plans.items() if plan.format}
        parts, shards = self._parts_of(list(self.plans)), self.shards.values()
        old = [part for tensor in self.tensors.values() for part in tensor.stored]
        slots = lay_out_gguf(path, self.model.files.shards[0], old, parts, formats, main)
        return self._run([job for shard in shards for job in self._jobs(shard, path, slots)])

    def to_folder(
        self, folder: Path, configs: Mapping[str, Any], dtype: DataType | None
    ) -> dict[str, Loss]:
        """`configs` has what the layout puts into each file, and `dtype` the floats' new type."""
        jobs: list[ShardJob] = []
        slots = {}
        for file, shard in self.shards.items():
            # transformers 4 rejects a file whose metadata does not give this format.
            slots[file] = lay_out(folder / file, self._parts_of(shard), {"format": "pt"})
            jobs += self._jobs(shard, folder / file, slots[file])
        write_descriptions(folder, self._stem, slots, self.model.config, configs, dtype)
        return self._run(jobs)
