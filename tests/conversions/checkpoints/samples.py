"""One weight in each convention, packed here with Python integers, and the values it stands for."""

import json
from typing import NamedTuple

import ml_dtypes
import numpy as np

from conversions import save

E4M3, E5M2, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu
BF16 = ml_dtypes.bfloat16
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
LAYER = "model.layers.0.mlp.up_proj"
NAME = f"{LAYER}.weight"


class Sample(NamedTuple):
    arrays: dict
    values: np.ndarray
    config: dict | None = None

    def write(self, folder, config=True, layer=LAYER, metadata=None):
        folder.mkdir(exist_ok=True)
        arrays = {f"{layer}.{suffix}": array for suffix, array in self.arrays.items()}
        save(folder / "model.safetensors", arrays, metadata=metadata)
        if config and self.config:
            write_json(folder / "config.json", {"quantization_config": self.config})
        return folder

    def changed(self, **arrays):
        kept = {key: array for key, array in (self.arrays | arrays).items() if array is not None}
        return self._replace(arrays=kept)

    def saying(self, **settings):
        return self._replace(config=self.config | settings)


def write_json(path, content):
    path.write_text(json.dumps(content, indent=2))


def marker(**content):
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


def codes(shape, high, low=0):
    return np.random.default_rng([*shape, high]).integers(low, high, shape)


def floats(shape, dtype=np.float32):
    return np.asarray(np.random.default_rng([7, *shape]).uniform(0.01, 2, shape)).astype(dtype)


def stream(rows, bits, dtype):
    """Each row as one little-endian integer with its first code lowest, cut into items."""
    size = np.dtype(dtype).itemsize
    length = -(-rows.shape[-1] * bits // (8 * size)) * size
    numbers = (
        sum(code << bits * place for place, code in enumerate(row))
        for row in rows.reshape(-1, rows.shape[-1]).tolist()
    )
    data = b"".join(number.to_bytes(length, "little") for number in numbers)
    return np.frombuffer(data, dtype).reshape(*rows.shape[:-1], -1)


def spread(grid, block, shape):
    rows, columns = block
    return (
        grid.astype(np.float32).repeat(rows, -2).repeat(columns, -1)[..., : shape[-2], : shape[-1]]
    )


def grid(shape, block):
    return (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))


def ct_config(packing, **weights):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": None}
    facts = {"format": packing, "config_groups": {"group_0": group}, "ignore": ["lm_head"]}
    return {"quant_method": "compressed-tensors", **facts}


def modelopt_config(algorithm, **more):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **more}


def quark_config(dtype="fp4", qscheme="per_group", **more):
    mx = {"group_size": 32, "ch_axis": -1, "scale_format": "e8m0"} if qscheme == "per_group" else {}
    weight = {"dtype": dtype, "qscheme": qscheme, **mx, **more}
    return {"quant_method": "quark", "global_quant_config": {"weight": weight}, "exclude": []}


def tiled(scales):
    """Scale codes at the offsets that cuBLAS documents."""
    rows, columns = -(-scales.shape[0] // 128) * 128, -(-scales.shape[1] // 4) * 4
    r, c = np.indices(scales.shape)
    flat = np.zeros(rows * columns, np.uint8)
    flat[r // 128 * 128 * columns + c // 4 * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4] = scales
    return flat.reshape(rows, columns)


def nvfp4(stack, shape=(6, 64)):
    q, s = codes(shape, 16), codes(grid(shape, (1, 16)), 0x7F, 1).astype(np.uint8)
    g, steps = floats(shape[:-2]), spread(s.view(E4M3), (1, 16), shape)
    data, each = stream(q, 4, np.uint8), g[..., None, None]
    if stack == "compressed-tensors":
        arrays = {"weight_packed": data, "weight_scale": s.view(E4M3)}
        arrays |= {"weight_global_scale": g.reshape(-1), "input_global_scale": floats((1,))}
        config = ct_config("nvfp4-pack-quantized", type="float", num_bits=4, group_size=16)
        return Sample(arrays, E2M1[q] * (steps / each), config)
    if stack == "mlx":
        arrays = {"weight": stream(q, 4, np.uint32), "scales": s}
        return Sample(arrays, E2M1[q] * steps, {"mode": "nvfp4", "bits": 4, "group_size": 16})
    arrays = {"weight": data, "weight_scale": s.view(E4M3), "weight_scale_2": g}
    sample = Sample(arrays | {"input_scale": floats(())}, E2M1[q] * (steps * each))
    if stack == "modelopt":
        return sample._replace(config=modelopt_config("NVFP4", group_size=16))
    return sample.changed(
        weight=(16 * q[:, 0::2] + q[:, 1::2]).astype(np.uint8),
        weight_scale=tiled(s).view(E4M3),
        comfy_quant=marker(format="nvfp4"),
    )


def mxfp4(stack, shape=(6, 64)):
    q, s = codes(shape, 16), codes(grid(shape, (1, 32)), 140, 110).astype(np.uint8)
    data = stream(q, 4, np.uint8)
    arrays, config = {
        "compressed-tensors": (
            {"weight_packed": data, "weight_scale": s},
            ct_config("mxfp4-pack-quantized", type="float", num_bits=4, group_size=32),
        ),
        "modelopt": ({"weight": data, "weight_scale": s}, modelopt_config("W4A8_MXFP4_FP8")),
        "quark": ({"weight": data, "weight_scale": s}, quark_config()),
        "deepseek": (
            {"weight": data.view(np.int8), "scale": s.view(E8M0)},
            {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]},
        ),
        "gpt-oss": ({"blocks": data.reshape(*s.shape, 16), "scales": s}, {"quant_method": "mxfp4"}),
        "mlx": (
            {"weight": stream(q, 4, np.uint32), "scales": s},
            {"mode": "mxfp4", "bits": 4, "group_size": 32},
        ),
    }[stack]
    return Sample(arrays, E2M1[q] * spread(s.view(E8M0), (1, 32), shape), config)


def scaled(
    config, shape, block, element=E4M3, scale=np.float32, suffix="weight_scale", stored=None
):
    """A byte an element. `stored` is the shape in which the stack keeps the grid of scales."""
    data = (codes(shape, 0x78) + 128 * codes(shape, 2)).astype(np.uint8).view(element)
    scales = floats(grid(shape, block), E8M0 if scale is np.uint8 else scale)
    values = data.astype(np.float32) * spread(scales, block, shape)
    kept = scales.view(scale).reshape(scales.shape if stored is None else stored)
    return Sample({"weight": data, suffix: kept}, values, config)


def block_fp8(shape=(200, 300), block=(128, 128), suffix="weight_scale_inv", scale=np.float32):
    config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": list(block)}
    return scaled(config, shape, block, scale=scale, suffix=suffix)


def ct_bytes(kind, strategy, block, shape=(6, 64), **more):
    facts = {"group_size": block[1]} if strategy == "group" else {}
    facts |= {"block_structure": list(block)} if strategy == "block" else {}
    config = ct_config(f"{kind}-quantized", type=kind, num_bits=8, strategy=strategy, **facts)
    return scaled(config, shape, block, np.int8 if kind == "int" else E4M3, **more)


def ct_asymmetric_bytes():
    sample = ct_bytes("int", "channel", (1, 64))
    zeros = codes((6, 1), 128, -128).astype(np.int8)
    values = (sample.arrays["weight"].astype(np.float32) - zeros) * sample.arrays["weight_scale"]
    config = ct_config("int-quantized", strategy="channel", symmetric=False)
    return Sample(sample.arrays | {"weight_zero_point": zeros}, values, config)


def _integers(bits, shape, group, scale, reordered=False):
    """Unsigned codes, scales, zero points, and each column's group."""
    blocks = grid(shape, (1, group))
    order = np.arange(shape[-1]) // group
    order = np.random.default_rng(0).permutation(order) if reordered else order
    return codes(shape, 2**bits), floats(blocks, scale), codes(blocks, 2**bits), order


def _values(q, s, z, order):
    return (q - z[..., order]).astype(np.float32) * s.astype(np.float32)[..., order]


def ct_packed(bits, symmetric=True, shape=(11, 96), group=32, reordered=False):
    q, s, z, order = _integers(bits, shape, group, BF16, reordered)
    arrays = {"weight_packed": stream(q, bits, np.int32), "weight_scale": s}
    arrays |= {"weight_shape": np.array(shape)}
    arrays |= {"weight_g_idx": order.astype(np.int32)} if reordered else {}
    if symmetric:
        z[...] = 2 ** (bits - 1)
    else:
        arrays["weight_zero_point"] = stream(z.swapaxes(-1, -2), bits, np.int32).swapaxes(-1, -2)
    strategy = {"strategy": "group", "group_size": group}
    strategy = {"strategy": "channel"} if group == shape[-1] else strategy
    config = ct_config("pack-quantized", type="int", num_bits=bits, symmetric=symmetric, **strategy)
    return Sample(arrays, _values(q, s, z, order), config)


def gptq(bits, version="gptq", group=32, reordered=False, shape=(32, 96)):
    q, s, z, order = _integers(bits, shape, group, np.float16, reordered)
    arrays = {"qweight": stream(q, bits, np.int32).T, "qzeros": stream(z.T, bits, np.int32)}
    arrays |= {"scales": s.T, "g_idx": order.astype(np.int32)}
    config = {"quant_method": "gptq", "bits": bits, "checkpoint_format": version}
    config |= {"group_size": -1 if group == shape[1] else group, "desc_act": reordered}
    return Sample(arrays, _values(q, s, (z + (version == "gptq")) % 2**bits, order), config)


def awq(version="gemm"):
    q, s, z, order = _integers(4, (16, 256), 128, np.float16)

    def words(matrix):
        eights = matrix.T.reshape(-1, 2, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return stream(eights.reshape(-1, 16), 4, np.int32)

    arrays = {"qweight": words(q), "qzeros": words(z), "scales": s.T}
    if version == "gemv":
        arrays = {"qweight": stream(q, 4, np.int32), "qzeros": stream(z, 4, np.int32)}
        arrays["scales"] = np.pad(s, [(0, 0), (0, 6)])
    config = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": version.upper()}
    return Sample(arrays, _values(q, s, z, order), config)


def mlx_affine(bits, group=64, shape=(6, 128)):
    q, s, _, order = _integers(bits, shape, group, np.float16)
    biases = -floats(s.shape[::-1], np.float16).T
    values = q.astype(np.float32) * s.astype(np.float32)[..., order] + biases[..., order]
    arrays = {"weight": stream(q, bits, np.uint32), "scales": s, "biases": biases}
    return Sample(arrays, values, {"bits": bits, "group_size": group})


def bitsandbytes_fp4(shape=(6, 128), nested=False):
    magnitudes = np.float32([0, 0.0625, 8, 12, 4, 6, 2, 3]) / np.float32(12)
    table, q = np.concatenate([magnitudes, -magnitudes]) + 0, codes(shape, 16).ravel()
    q[q == 8] = 0
    blocks = -(-q.size // 64)
    scales = floats((blocks,))
    state = {"quant_type": "fp4", "blocksize": 64, "dtype": "float16", "shape": shape}
    arrays = {"weight": (16 * q[0::2] + q[1::2]).astype(np.uint8)[:, None]}
    arrays |= {"weight.absmax": scales, "weight.quant_map": table}
    if nested:
        inner, book, outer = codes((blocks,), 256), floats((256,)), floats((-(-blocks // 4),))
        scales = book[inner] * outer.repeat(4)[:blocks] + np.float32(0.1)
        state |= {"nested_blocksize": 4, "nested_offset": 0.1}
        arrays |= {"weight.absmax": inner.astype(np.uint8), "weight.nested_absmax": outer}
        arrays |= {"weight.nested_quant_map": book}
    arrays["weight.quant_state.bitsandbytes__fp4"] = marker(**state)
    values = (table[q] * scales.repeat(64)[: q.size]).reshape(shape)
    return Sample(arrays, values, {"quant_method": "bitsandbytes", "load_in_4bit": True})


def bitsandbytes_int8():
    data, largest = codes((6, 64), 128, -127).astype(np.int8), floats((6,))
    arrays = {"weight": data, "SCB": largest, "weight_format": np.zeros((), np.uint8)}
    values = data * largest[:, None] * np.float32(1 / 127)
    return Sample(arrays, values, {"quant_method": "bitsandbytes", "load_in_8bit": True})


def comfy_mxfp8(shape=(40, 96)):
    sample = scaled(None, shape, (1, 32), scale=np.uint8)
    scales = tiled(sample.arrays["weight_scale"]).view(E8M0)
    return sample.changed(weight_scale=scales, comfy_quant=marker(format="mxfp8"))


def mlx_mxfp8():
    config = {"mode": "mxfp8", "bits": 8, "group_size": 32}
    sample = scaled(config, (6, 64), (1, 32), scale=np.uint8, suffix="scales")
    return sample.changed(weight=sample.arrays["weight"].view(np.uint32))


def modelopt_q8_0():
    q, s = codes((6, 2, 32), 128, -127).astype(np.int8), floats((6, 2, 1), np.float16)
    records = np.concatenate([s.view(np.uint8), q.view(np.uint8)], axis=-1)
    values = (q * s.astype(np.float32)).reshape(6, 64)
    return Sample({"weight": records}, values, modelopt_config("Q8_0", group_size=32))


def modelopt_turned_experts():
    sample = nvfp4("modelopt", (3, 6, 64))
    turned = {key: sample.arrays[key].swapaxes(1, 2) for key in ("weight", "weight_scale")}
    return sample.changed(**turned)._replace(values=sample.values.swapaxes(1, 2))
