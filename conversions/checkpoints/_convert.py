"""`convert`: from any checkpoint to one that another stack loads."""

import os
import shutil
from concurrent.futures import Executor
from typing import Any

from conversions._files.atomic_output import OutputFile
from conversions._files.reader import as_path
from conversions._layouts.stack_layout import PLAIN
from conversions.checkpoints import _model_folder
from conversions.checkpoints._checkpoint import Checkpoint, Source, files_of, opened, tensors_of
from conversions.checkpoints._conversion import ModelConversion
from conversions.checkpoints._layout_detection import refuse_run_time_steps
from conversions.checkpoints._model import Model
from conversions.checkpoints._model_writer import ModelWriter
from conversions.checkpoints._report import ConversionReport, Progress
from conversions.checkpoints._requests import requested_formats, requests_for
from conversions.checkpoints._selection import Patterns
from dtypes import DataType, DTypesError, InvalidTypeError, InvalidValueError
from dtypes._internal import Message, Remedy, check_flag, check_integer, quote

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


def _readable(source: Source, layout: str | None) -> Checkpoint:
    """The source, if all its headers fit together and its weights alone make the model."""
    try:
        checkpoint = opened(source, layout)
        configs = _model_folder.model_configs(files_of(checkpoint))
        refuse_run_time_steps(_model_folder.quantization_sections(configs))
        for name in checkpoint:
            checkpoint.info(name)
    except InvalidValueError as error:
        raise InvalidValueError(_advising_source_layout(error)) from None
    return checkpoint


def convert(
    source: Source,
    target: str | os.PathLike[str],
    format: object,
    *,
    loader: str | None = None,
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
            float16 or bfloat16. Or a mapping from patterns to those.
        loader: What the target is for, such as transformers or vllm. By default it is for every
            loader of the layout, and refused if one would go wrong. With "none" it is not checked.
        layout: compressed-tensors, modelopt, deepseek, gpt-oss, plain or gguf. By default, the
            usual one.
        executor: Runs a job for each shard. Its workers must see the source's and target's paths.
        include, exclude: Patterns for whole names. By default, linear layers' weights are taken.
        source_layout: The source's `layout`, where `Checkpoint` cannot tell.
        shard_size: The most bytes in a shard, unless one weight has more.
        force: Replace an earlier conversion of this model, if the target holds nothing else.
        progress: Called now and then with the work that is done and the work in all.
        options: recipe, scale_rule, rounding and seed, as in `quantize`. With any of them, weights
            that are in the format already are quantized anew.
    """
    path, formats, force = as_path(target), requested_formats(format), check_flag(force, "force")
    if unknown := options.keys() - _OPTIONS:
        raise InvalidTypeError(f"convert has no option {min(unknown)!r}; see help(convert)")
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidTypeError(f"executor must be a concurrent.futures one, not {quote(executor)}")
    options = {key: value for key, value in options.items() if value is not None}
    shard_size = check_integer(shard_size, "shard_size", 1)
    checkpoint = _readable(source, source_layout)
    model = Model(checkpoint, tensors_of(checkpoint))
    requests = requests_for(model, formats, include, exclude)
    job = ModelConversion(model, requests, layout, loader, options)
    files, plans, main = model.files, job.plans, job.main_format
    writer = ModelWriter(
        checkpoint, model, job.layout, plans, job.options, executor, progress, shard_size
    )
    was_quantized = any(tensor.is_quantized for tensor in model.tensors.values())
    copied, left_behind = _model_folder.companions_of(files, was_quantized)
    if files.is_gguf:
        with OutputFile(path, *files.shards, force=force, suffixes=(".gguf",)).writing() as new:
            losses, written = writer.to_gguf(new, main), new.stat().st_size
    else:
        with _model_folder.output_folder(path, files, copied, force).writing() as new:
            new.mkdir()
            for file in copied:
                shutil.copyfile(file, new / file.name)
            dtype = main if job.layout == PLAIN and isinstance(main, DataType) else None
            losses = writer.to_folder(new, job.configs, dtype)
            written = sum((new / name).stat().st_size for name in writer.shards)
    return ConversionReport(
        target=path,
        format=main,
        layout=job.layout,
        converted={name: losses[name] for name in job.formats},
        kept_codes=tuple(name for name, plan in plans.items() if plan.keeps_codes),
        left={name: plan.reason for name, plan in plans.items() if plan.reason},
        dropped=(*left_behind, *job.lost),
        source_bytes=files.nbytes,
        target_bytes=written,
        formats=job.formats,
        loaders=tuple(each.name for each in job.loaders),
    )
