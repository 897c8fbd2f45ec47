"""A GPU's matrix product and a checkpoint's conversion, for `install.sh` to run in each install."""

import json
import tempfile
from pathlib import Path

import numpy as np

import conversions
from conversions.arithmetic import matmul
from conversions.checkpoints import Checkpoint, convert

# With 2^23 added, the exact sum is -0.875. Each chip cuts off another number of low bits.
a, b = np.float16([-8192, -0.5, -0.25, -0.125]), np.float16([1024, 1, 1, 1])
assert [matmul(a, b, 2**23, target=x) for x in (None, "sm_80", "sm_90")] == [-0.875, -0.5, -0.75]

with tempfile.TemporaryDirectory() as folder:
    source, target = Path(folder, "source"), Path(folder, "target")
    source.mkdir()
    name = "model.layers.0.mlp.down_proj.weight"
    weight = np.random.default_rng(0).standard_normal((128, 256), np.float32)
    conversions.save(source / "model.safetensors", {name: weight})
    (source / "config.json").write_text(json.dumps({"model_type": "llama"}))
    convert(source, target, "nvfp4", layout="modelopt")
    assert Checkpoint(target)[name] == conversions.quantize(weight, "nvfp4")
print("The product and the conversion are right.")
