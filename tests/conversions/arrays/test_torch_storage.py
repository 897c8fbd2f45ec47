"""torch may free a tensor's memory with `resize_`, as FSDP does between uses of a weight."""

import gc
import weakref

import numpy as np
import pytest

import conversions
from conversions import BlockTensor, EncodedArray, arithmetic, quantize, testing
from dtypes import InvalidTypeError

pytestmark = pytest.mark.peers

VALUES = np.random.default_rng(0).normal(size=(4, 32)).astype(np.float32)
BLOCKS, CODES = quantize(VALUES, "mxfp4"), conversions.encode(VALUES, "fp8")
FLOAT_SCALED = quantize(VALUES, "fp8_row")

# Each makes its tensors with the function that it is given.
CALLS = {
    "encode": lambda t: conversions.encode(t(VALUES), "float32"),
    "a list": lambda t: conversions.encode([t(VALUES)], "fp8"),
    "random_bits": lambda t: conversions.encode(
        VALUES, "fp8", rounding="stochastic", random_bits=t(CODES)
    ),
    "decode": lambda t: conversions.decode(t(CODES), "uint8"),
    "pack": lambda t: conversions.pack(t(CODES), "fp8"),
    "unpack": lambda t: conversions.unpack(t(CODES), "fp8"),
    "round_to": lambda t: conversions.round_to(t(VALUES), "float32"),
    "swizzle": lambda t: conversions.swizzle(t(CODES), "cublas"),
    "quantize": lambda t: quantize(t(VALUES), "fp8_row", scales=t(FLOAT_SCALED.scales)),
    "global_scale": lambda t: quantize(
        t(VALUES.reshape(2, 2, 32)), "nvfp4", global_scale=t(np.float32([1, 2]))
    ),
    "BlockTensor": lambda t: BlockTensor(t(BLOCKS.data), t(BLOCKS.scales), "mxfp4", (4, 32)),
    "FP4 pairs": lambda t: BlockTensor(
        t(BLOCKS.data, "float4_e2m1fn_x2"), BLOCKS.scales, "mxfp4", (4, 32)
    ),
    "from_layout": lambda t: BlockTensor.from_layout(
        "gpt-oss", {name: t(part) for name, part in BLOCKS.to_layout("gpt-oss").items()}, "mxfp4"
    ),
    "EncodedArray": lambda t: EncodedArray(t(CODES), "fp8"),
    "add": lambda t: arithmetic.add(t(VALUES), t(VALUES), "fp8"),
    "matmul": lambda t: arithmetic.matmul(t(VALUES), t(VALUES.T)),
    "explain": lambda t: testing.explain(t(VALUES), t(CODES ^ 1), "fp8"),
    "explain_matmul": lambda t: testing.explain_matmul(t(VALUES), t(VALUES.T), t(VALUES[:, :4])),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_tensor_stays_resizable_and_no_result_lies_in_it(call):
    import torch

    storages = []

    def tensor(array, dtype=None):
        made = torch.tensor(array)
        storages.append(made.untyped_storage())
        return made.view(getattr(torch, dtype)) if dtype else made

    result = call(tensor)
    assert all(storage.resizable() for storage in storages)
    # An array that lay in a storage would keep it alive, and be left dangling by `resize_`.
    references = [*map(weakref.ref, storages)]
    storages.clear()
    gc.collect()
    assert [alive() for alive in references] == [None] * len(references), result


def test_out_stays_resizable():
    import torch

    out = torch.zeros(2)
    conversions.round_to([1.2, 9], "fp4", out=out)
    assert (out.tolist(), out.untyped_storage().resizable()) == ([1, 6], True)


def test_memory_that_torch_cannot_free_is_shared():
    import torch

    tensor = BlockTensor(torch.from_numpy(BLOCKS.data), BLOCKS.scales, "mxfp4", (4, 32))
    assert np.shares_memory(tensor.data, BLOCKS.data)


def test_a_tensor_whose_memory_was_freed_is_refused():
    import torch

    whole = torch.ones(8)
    part = whole[4:]
    whole.untyped_storage().resize_(0)
    for freed in (whole, part):
        with pytest.raises(InvalidTypeError, match="no memory"):
            conversions.encode(freed, "fp8")
