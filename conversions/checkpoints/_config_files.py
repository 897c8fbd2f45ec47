"""Where a model's config files say how it is quantized."""

from collections.abc import Mapping

from conversions._layouts.settings import Settings

MODELOPT_CONFIG = "hf_quant_config.json"
# The files that may say how a model is quantized, and the method of one that names none.
CONFIG_FILES = {
    MODELOPT_CONFIG: "modelopt",
    "config.json": "",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}
# The keys of such a section, and of the inner configs that may have one.
SECTIONS = ("quantization", "quantization_config", "compression_config")
LEVELS = ("text_config", "llm_config")
# Where a section names no method, a key that only one stack writes there does.
_METHOD_OF_KEY = {"quant_algo": "modelopt", "config_groups": "compressed-tensors", "bits": "mlx"}


def _sections(config: Settings, is_own_file: bool) -> list[Settings]:
    found = [
        level.child(key)
        for level in (config, *map(config.child, LEVELS))
        for key in SECTIONS
        if not isinstance(level.values.get(key), str | bool)  # some models' own switch
    ]
    found = [section for section in found if section.values]
    return found or ([config] if is_own_file or "quant_method" in config.values else [])


def quantization_sections(configs: Mapping[str, Settings]) -> list[tuple[str, Settings]]:
    """What config files, given by name, say about quantization: each method with its settings."""
    found = []
    for name, config in configs.items():
        for section in _sections(config, is_own_file=bool(CONFIG_FILES[name])):
            implied = (method for key, method in _METHOD_OF_KEY.items() if key in section.values)
            method = section.word("quant_method") or CONFIG_FILES[name] or next(implied, "")
            if method:
                found.append((method.replace("_", "-"), section))
    return found
