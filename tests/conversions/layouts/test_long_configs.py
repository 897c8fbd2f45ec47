"""A config that names its layers one by one costs the same for each layer, however many it has."""

import sys

import numpy as np
import pytest

from conversions import save
from conversions.checkpoints import Checkpoint
from tests.conversions.checkpoints import samples as s

FP8, INT4 = s.ct_bytes("float", "channel", (1, 64)), s.gptq(4)
GROUP = FP8.config["config_groups"]["group_0"]
MODELOPT = s.modelopt_config("FP8_PER_CHANNEL_PER_TOKEN")


def escaped(name):
    return name.replace(".", r"\.")


CONFIGS = {
    "names": (FP8, lambda names: FP8.config | {"ignore": names}),
    "regexes": (FP8, lambda names: FP8.config | {"ignore": [f"re:{x}$" for x in names]}),
    "targets": (
        FP8,
        lambda names: FP8.config | {"config_groups": {"a": GROUP | {"targets": names}}},
    ),
    "groups": (
        FP8,
        lambda names: FP8.config | {"config_groups": {x: GROUP | {"targets": [x]} for x in names}},
    ),
    "wildcards": (FP8, lambda names: MODELOPT | {"exclude_modules": [f"*{x}*" for x in names]}),
    "dynamic": (
        INT4,
        lambda names: INT4.config | {"dynamic": {f"-:.*{escaped(x)}.(q|k)": {} for x in names}},
    ),
}


def calls_to_list(folder, sample, config_of, count):
    """How many functions run to describe a model with that many layers, and as many named."""
    layers = [f"model.layers.{number}.mlp" for number in range(count)]
    save(
        folder / "m", {f"{x}.{key}": array for x in layers for key, array in sample.arrays.items()}
    )
    config = config_of([f"model.layers.{number}.attn" for number in range(count)])
    checkpoint, calls = Checkpoint(folder / "m", config={"quantization_config": config}), []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        shapes = {checkpoint.info(name).shape for name in checkpoint}
    finally:
        sys.setprofile(None)
    assert shapes == {sample.values.shape}
    np.testing.assert_array_equal(checkpoint.read(f"{layers[-1]}.weight"), sample.values)
    return len(calls)


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_work_grows_as_the_model_does(tmp_path, kind):
    small, large = (calls_to_list(tmp_path, *CONFIGS[kind], count) for count in (40, 240))
    assert large < 1.25 * 6 * small
