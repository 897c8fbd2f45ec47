"""Whether transformers gets our values from a converted model. No code is `--verify`'s."""

import inspect
import json
import re
import warnings
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from conversions.checkpoints import Checkpoint

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
USUAL_FORMATS = ("nvfp4", "mxfp4", "fp8", "int4")
_FIRST_BLOCK = re.compile(r"(?<!experts)\.0\.(?!.*experts\.\d)")
_LINEAR_LAYERS = tuple(f"{x}.weight" for x in ("o_proj", "out_proj", "dense", "fc2", ".o", ".wo"))


def conversions_of(source):
    """The formats and options to try on a model, by name."""
    model = Checkpoint(source)
    matrices = [x for x in model if len(model.info(x).shape) == 2 and x.endswith(".weight")]
    first = [name for name in matrices if _FIRST_BLOCK.search(name)]  # splits no fused group
    linear = [name for name in first if name.endswith(_LINEAR_LAYERS)]
    return {fmt: (fmt, {}) for fmt in USUAL_FORMATS} | {
        "tiles": ("fp8_128x128", {}),
        "modelopt": ("nvfp4", {"layout": "modelopt"}),
        "excluded": ("fp8", {"exclude": first}),
        "mixed": ({"*": "int4", **dict.fromkeys(linear, "fp8")}, {}),
        "everything": ("fp8", {"include": "*"}),
    }


def write_decoded(folder, target):
    """A copy of a converted model with our values in floats, and no quantization in its config."""
    config, model = json.loads(Path(folder, "config.json").read_text()), Checkpoint(folder)
    config.pop("quantization_config", None)
    tensors = {}
    for name in model:
        info = model.info(name)
        if info.layout == "plain" and info.format not in ("BFloat16", "Half"):
            tensors[name] = torch.from_numpy(model[name].copy())
        else:
            values = torch.from_numpy(model.read(name)).to(getattr(torch, config["dtype"]))
            tensors[name] = values.mT.contiguous() if info.layout == "gpt-oss" else values
    Path(target).mkdir(exist_ok=True)
    save_file(tensors, Path(target, "model.safetensors"), {"format": "pt"})
    Path(target, "config.json").write_text(json.dumps(config))
    return target


def _logits(model):
    config, main = model.config, model.main_input_name
    tokens, given = torch.arange(3, 15)[None], {}
    if main == "pixel_values":
        image = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        side = getattr(image, "image_size", 64)
        shape = (getattr(config, "num_channels", 3), *([side] * 2 if type(side) is int else side))
    elif main == "input_features":
        shape = (config.num_mel_bins, 2 * config.max_source_positions)
    else:
        shape = (4000,)
    if main != "input_ids":
        given[main] = torch.ones(1, *shape, dtype=model.dtype)
    if config.is_encoder_decoder:
        given["decoder_input_ids"] = tokens
    takes_text = "input_ids" in inspect.signature(model.forward).parameters
    if main == "input_ids" or (takes_text and not config.is_encoder_decoder):
        given["input_ids"] = tokens
    torch.manual_seed(0)
    with torch.no_grad():
        return model(**given)[0].double()


def run(folder):
    """A model's logits, and its weights once that call has decoded them."""
    config = json.loads(Path(folder, "config.json").read_text())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {}
        if config.get("quantization_config", {}).get("quant_method") == "mxfp4":
            options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)  # no kernels
        torch.manual_seed(0)  # for what no file has
        model = getattr(transformers, config["architectures"][0]).from_pretrained(folder, **options)
        for module in model.modules():
            if scheme := getattr(module, "quantization_scheme", None):
                module.quantization_scheme = scheme.model_copy(update={"input_activations": None})
        return _logits(model), model.state_dict()


def transformers_fault(folder, decoded):
    """What goes wrong in transformers, or None. `decoded` is from `write_decoded`."""
    expected, ours = run(decoded)
    try:
        logits, theirs = run(folder)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"
    for name, values in ours.items():
        found = theirs.get(name)
        if found is None or found.shape != values.shape:
            return f"{name} is missing"
        if not found.float().allclose(values.float(), rtol=2**-7, atol=0):
            return f"{name} has other values"
    error = float((logits - expected).norm() / expected.norm())
    return None if logits.equal(expected) or error < 0.02 else f"the logits are {error:.1%} off"
