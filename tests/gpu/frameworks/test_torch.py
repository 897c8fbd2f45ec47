"""gpu.torch.fake_quantize on the CPU: its values, its gradients, and torch's transforms."""

import copy
import io

import numpy as np
import pytest

import conversions
import dtypes
import gpu
from conversions import BlockFormat
from dtypes import FloatFormat, IntFormat, InvalidTypeError, InvalidValueError

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

E3M1 = FloatFormat("e3m1", 3, 1, specials="ieee")
OWN_BLOCKS = BlockFormat("own", E3M1, (2, 8), "e8m0")
OWN_BOOK = BlockFormat("book", "UInt2", 8, "Float", codebook=[-1, -0.25, 0.5, 1])


@pytest.fixture(scope="module", autouse=True)
def _frameworks():
    """torch is imported only when these tests run, since the quick suite has none."""
    global torch, fake_quantize
    import torch

    fake_quantize = gpu.torch.fake_quantize


def normal(*shape, dtype="float32"):
    values = 3 * np.random.default_rng(0).normal(size=shape)
    return torch.tensor(values).to(getattr(torch, dtype))


def assert_same(found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert found.detach().double().numpy().tobytes() == wanted.detach().double().numpy().tobytes()


def by_host(x, fmt, **options):
    values = x.detach().double().numpy()
    if isinstance(fmt, BlockFormat) or fmt in BlockFormat.names():
        result = conversions.quantize(values, fmt, **options).dequantize()
    else:
        codes = conversions.encode(values, dtypes.element_layout(fmt).lane_dtype, **options)
        result = conversions.decode(codes, dtypes.element_layout(fmt).lane_dtype)
    return torch.tensor(result.astype(np.float64)).to(x.dtype)


def gradient(values, fmt, **options):
    x = torch.tensor(values, dtype=torch.float32, requires_grad=True)
    fake_quantize(x, fmt, **options).sum().backward()
    return x.grad.tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
def test_every_format_gives_the_hosts_values(dtype):
    x = normal(70, 6, dtype=dtype).T
    for fmt in [*BlockFormat.names(), OWN_BLOCKS, OWN_BOOK]:
        assert_same(fake_quantize(x, fmt), by_host(x, fmt))
    types = [each for each in dtypes.DataType if each is not dtypes.DataType.NONE]
    for fmt in [*types, E3M1, IntFormat("i3", 3), torch.float8_e5m2]:
        assert_same(
            fake_quantize(x.abs(), fmt, saturate=True), by_host(x.abs(), fmt, saturate=True)
        )


def test_odd_shapes_and_narrow_values():
    for x in (normal(), normal(0, 3), normal(4, 0), normal(8, dtype="float8_e4m3fn")):
        for fmt in ("fp4", "nvfp4"):
            assert_same(fake_quantize(x, fmt, clip_gradient=True), by_host(x, fmt))
    assert fake_quantize(torch.empty(3, device="meta"), "mxfp4").is_meta


@pytest.mark.parametrize("requires_grad", [False, True])
def test_options(requires_grad):
    x, bits = normal(2, 4, 32).requires_grad_(requires_grad), np.arange(32, dtype=np.uint8) * 8
    for fmt, options in [
        ("fp6", {"rounding": "to_odd"}),
        ("fp4", {"flush_subnormals": True}),
        ("Int2", {"wrap": True}),
        ("fp4", {"rounding": "stochastic", "seed": 2**64 - 1, "offset": np.uint64(2**63)}),
        ("fp4", {"rounding": "stochastic", "random_bits": bits}),
        ("mxfp4", {"rounding": "stochastic", "random_bits": torch.tensor(bits)}),
        ("mxfp4", {"axis": 1, "scale_rule": "rceil"}),
        ("nvfp4", {"recipe": "torchao", "global_scale": np.float32(0.1)}),
        ("nvfp4", {"global_scale": "matrix"}),
        ("nvfp4", {"global_scale": torch.tensor([0.01, 0.3])}),
        ("fp8_tensor", {"scales": 0.01}),
        ("uint4_1x128", {"scales": torch.tensor(0.5).half(), "zero_points": 3}),
    ]:
        found = fake_quantize(x, fmt, clip_gradient=True, **options)
        assert_same(found, by_host(x, fmt, **options))


def test_the_gradient_is_straight_through_unless_it_clips():
    values = [6, 6.5, -6.5, -6, 0.1, float("inf")]
    assert gradient(values, "fp4") == [1] * 6
    assert gradient(values, "fp4", clip_gradient=True) == [1, 0, 0, 1, 1, 0]
    for values, fmt, options, wanted in [
        ([-8, -8.5, 7, 7.25], "Int4", {"saturate": True}, [1, 0, 1, 0]),
        ([48, 56, -50, 1], "mxfp4", {}, [1, 0, 0, 1]),
        ([48, 56, -50, 1], "mxfp4", {"scale_rule": "ceil"}, [1, 1, 1, 1]),
        (
            [[[2688, 2700]], [[2688, 2700]]],
            "nvfp4",
            {"global_scale": [1, 1.1]},
            [[[1, 0]], [[1, 1]]],
        ),
        ([-3.5, -3, 12, 13], "uint4_1x128", {"scales": 1.0, "zero_points": 3}, [0, 1, 1, 0]),
        ([-2.5, -2, 2, 3], "nf4", {"scales": 2.0}, [0, 1, 1, 0]),
    ]:
        assert gradient(values, fmt, clip_gradient=True, **options) == wanted


def test_torch_func():
    x = torch.tensor([0.4, 2.2, 9.0])

    def cubes(values):
        return (fake_quantize(values, "fp4", clip_gradient=True) ** 3).sum()

    assert torch.func.grad(cubes)(x).tolist() == [0.75, 12, 0]
    assert torch.func.hessian(cubes)(x).diag().tolist() == [3, 12, 0]
    assert torch.vmap(torch.func.grad(torch.func.grad(cubes)))(x).tolist() == [3, 12, 0]
    assert torch.func.grad(lambda v: torch.vmap(cubes)(v).sum())(x).tolist() == [0.75, 12, 0]
    assert torch.func.jvp(lambda v: fake_quantize(v, "fp4"), (x,), (2 * x,))[1].equal(2 * x)
    compiled = torch.compile(torch.func.grad(cubes), fullgraph=True, backend="aot_eager")
    assert compiled(x).tolist() == [0.75, 12, 0]


@pytest.mark.parametrize(
    ("fmt", "options"),
    [
        ("fp4", {}),
        ("mxfp4", {"axis": 0}),
        ("nvfp4", {}),
        ("nvfp4", {"global_scale": 0.5}),
        ("fp8_tensor", {}),
        (OWN_BLOCKS, {}),
        ("mxfp4", {"rounding": "stochastic", "seed": 3, "clip_gradient": True}),
    ],
    ids=str,
)
def test_vmap_treats_each_example_alone(fmt, options):
    def rounded(values):
        return fake_quantize(values, fmt, **options)

    for x in (normal(9, 3, 40), normal(40, 3), normal(1, 3)):
        x = x * torch.tensor([1, 7.0, 0.01]).view(3, *[1] * (x.ndim - 2))
        assert_same(torch.vmap(rounded, 1)(x), torch.stack([*map(rounded, x.unbind(1))]))
    assert_same(torch.vmap(rounded)(x[0]), torch.stack([*map(rounded, x[0])]))
    assert torch.vmap(rounded)(normal(0, 32)).shape == (0, 32)


def test_vmap_over_an_option():
    x, scales = normal(40), torch.tensor([0.001, 0.3])
    found = torch.vmap(lambda scale: fake_quantize(x, "nvfp4", global_scale=scale))(scales)
    assert_same(found, torch.stack([by_host(x, "nvfp4", global_scale=each) for each in scales]))


def model(fmt, **options):
    class Model(torch.nn.Module):
        def forward(self, x):
            return fake_quantize(x * 2, fmt, **options) + fake_quantize(x, "fp8")

    return Model()


@pytest.mark.parametrize("options", [{}, {"clip_gradient": True, "axis": 0}], ids=str)
def test_export(options):
    x, file = normal(6, 40, dtype="bfloat16"), io.BytesIO()
    rounding, rows = model(OWN_BLOCKS, **options), {"x": {0: torch.export.Dim("rows")}}
    torch.export.save(torch.export.export(rounding, (x,), dynamic_shapes=rows), file)
    program = torch.export.load(file)
    assert_same(program.module()(normal(3, 40).to(x)), rounding(normal(3, 40).to(x)))


@pytest.mark.parametrize("fmt", ["fp4", "mxfp4", "nf4", OWN_BLOCKS], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_the_results_lie_as_tracing_says(fmt, dtype):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = normal(6, 40, dtype=dtype).T
    graph = make_fx(lambda values: fake_quantize(values, fmt, clip_gradient=True))(x).graph
    node = next(node for node in graph.nodes if node.name == "fake_quantize")
    assert all(result.is_contiguous() for result in node.target(x, *node.args[1:]))
    if dtype == "float32":
        torch.library.opcheck(node.target, (x.requires_grad_(), *node.args[1:]))


def test_inductor_takes_the_clips_of_a_transposed_tensor():
    def rounded(values):
        return fake_quantize(values, "fp4", clip_gradient=True)

    x = normal(6, 40).T.requires_grad_()
    compiled = torch.compile(rounded, fullgraph=True, options={"cpp.vec_isa_ok": False})
    assert_same(compiled(x), rounded(x))


@pytest.mark.parametrize("fmt", ["fp4", "mxfp4"])
def test_arguments_and_results_stay_resizable(fmt):
    x, bits = normal(2, 32).requires_grad_(), torch.ones(32, dtype=torch.uint8)
    result = fake_quantize(x, fmt, clip_gradient=True, rounding="stochastic", random_bits=bits)
    for tensor in (x, bits, result, *result.grad_fn.saved_tensors):
        assert tensor.untyped_storage().resizable()


def test_a_layer_trains_under_fsdp():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    class Layer(torch.nn.Linear):
        def forward(self, x):
            return x @ fake_quantize(self.weight, "mxfp4", clip_gradient=True).T

    plain, x = Layer(32, 8, bias=False), normal(4, 32)
    sharded = copy.deepcopy(plain)
    # torch's "fake" backend opens no connection, and one rank needs none.
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        fully_shard(sharded, mesh=init_device_mesh("cpu", (1,)), reshard_after_forward=True)
        for layer in (plain, sharded, plain, sharded):
            layer(x).square().sum().backward()
        assert_same(sharded.weight.grad.to_local(), plain.weight.grad)
    finally:
        torch.distributed.destroy_process_group()


def test_compile():
    def twice(values):
        return fake_quantize(fake_quantize(values, "mxfp8_e4m3"), E3M1)

    # Inductor would take half a minute to build any C++, so it gets a graph that needs none.
    inductor = torch.compile(twice, fullgraph=True, options={"cpp.vec_isa_ok": False})
    x, rounding = normal(6, 40).requires_grad_(), model("mxfp4", clip_gradient=True)
    traced = torch.compile(rounding, fullgraph=True, backend="aot_eager")
    for found, wanted in ((inductor(x), twice(x)), (traced(x), rounding(x))):
        assert_same(found, wanted)
        assert_same(*(torch.autograd.grad(each.sum(), x)[0] for each in (found, wanted)))


def test_a_compiled_graph_follows_its_arguments():
    torch.compiler.reset()
    x, compiled = (
        normal(6, 40),
        torch.compile(
            lambda *a, **k: fake_quantize(*a, **k),
            fullgraph=True,
            backend="aot_eager",
            dynamic=True,
        ),
    )
    for fmt, options in [
        (E3M1, {}),
        (FloatFormat("e3m1", 3, 1, specials="none", bias=5), {}),
        (dtypes.DataType.FP4, {}),
        (OWN_BLOCKS, {"axis": 0}),
        (OWN_BOOK, {"axis": 1}),
        (BlockFormat("ints", "Int4", 8, "Half", "symmetric"), {}),
        ("nvfp4", {"global_scale": 0.001}),
        ("nvfp4", {"global_scale": 0.3}),
    ]:
        assert_same(compiled(x, fmt, **options), by_host(x, fmt, **options))
    torch.compiler.reset()
    for seed in [*range(12), 2**64 - 1]:  # more than torch would compile one by one
        options = {"rounding": "stochastic", "seed": seed, "offset": 7 * (seed % 99)}
        assert_same(compiled(x, "fp4", **options), by_host(x, "fp4", **options))
    options = {"rounding": "stochastic", "random_bits": torch.arange(40, dtype=torch.uint8) * 6}
    assert_same(compiled(x, "fp4", **options), by_host(x, "fp4", **options))


def test_without_a_seed_torchs_generator_decides():
    def twice(values):
        return torch.stack([fake_quantize(values, "fp4", rounding="stochastic") for _ in "ab"])

    x = torch.full((2, 4096), 2.25)
    compiled = torch.compile(twice, fullgraph=True, backend="aot_eager")
    for call in (twice, compiled, torch.vmap(twice, out_dims=1, randomness="different")):
        torch.manual_seed(1)
        first, second = call(x), call(x)
        assert len({tuple(row) for row in torch.cat([first, second]).view(8, -1).tolist()}) == 8
        assert first.mean().item() == pytest.approx(2.25, abs=0.02)
        torch.manual_seed(1)
        assert_same(call(x), first)


def test_a_checkpoint_recomputes_the_same_noise():
    from torch.utils.checkpoint import checkpoint
    from torch.utils.flop_counter import FlopCounterMode

    def squares(values):
        return fake_quantize(values, "fp4", rounding="stochastic").square()

    # Each mode is on in the forward pass, and off when the backward pass repeats it.
    for mode in (torch.enable_grad(), torch.device("cpu"), FlopCounterMode(display=False)):
        x = torch.full((256,), 2.25, requires_grad=True)
        with mode:
            result = checkpoint(squares, x, use_reentrant=False)
        result.sum().backward()
        assert_same(x.grad, 2 * result.sqrt())


def test_a_traced_graph_draws_fresh_noise():
    from torch.fx.experimental.proxy_tensor import make_fx

    x, rounding = torch.full((256,), 1.1), model("fp4", rounding="stochastic")
    with pytest.warns(Warning):  # noqa: PT030
        scripted = torch.jit.trace(rounding, x, check_trace=False)
    graphs = [make_fx(rounding, pre_dispatch=early)(x) for early in (False, True)]
    for traced in (scripted, *graphs, torch.export.export(rounding, (x,)).module()):
        assert not traced(x).equal(traced(x))


def test_numpy_options_keep_every_bit():
    x, wide = normal(6, 40), 2**40 + 1
    for seed in (np.array(wide), np.uint64(wide), torch.tensor(wide)):
        found = fake_quantize(x, "fp4", rounding="stochastic", seed=seed, offset=seed)
        assert_same(found, by_host(x, "fp4", rounding="stochastic", seed=wide, offset=wide))
    for scale in (np.float32(0.1), np.array([0.1])):
        torch.compiler.reset()
        compiled = torch.compile(
            model("nvfp4", global_scale=scale), fullgraph=True, backend="eager"
        )
        assert_same(compiled(x), model("nvfp4", global_scale=scale)(x))


def test_refusals():
    x, bits = normal(2, 32), torch.zeros(3, dtype=torch.uint8)
    stochastic = {"rounding": "stochastic"}
    for arguments, options, error, words in [
        ((x.numpy(), "fp8"), {}, InvalidTypeError, "dense torch tensor"),
        ((x.to_sparse(), "fp8"), {}, InvalidTypeError, "dense torch tensor"),
        ((x.int(), "fp8"), {}, InvalidTypeError, "real floats, not int32"),
        ((x, "mxfp8"), {}, InvalidValueError, "ambiguous"),
        ((x, "fp8"), {"axis": 0}, InvalidTypeError, "option of block formats"),
        ((x, "fp8"), {"roundin": "up"}, InvalidTypeError, "rounding"),
        ((x, "fp8"), {"to": "float32"}, InvalidTypeError, "leave to out"),
        ((x, "fp8"), {"rounding": ["up"]}, dtypes.DTypesError, "rounding"),
        ((x, "fp8"), {"seed": -1}, InvalidValueError, "seed"),
        ((x, "fp8"), {"offset": False}, dtypes.DTypesError, "offset"),
        ((x, "fp8"), {"clip_gradient": "yes"}, dtypes.DTypesError, "clip_gradient"),
        ((x, "mxfp4"), {"axis": 2}, InvalidValueError, "axis"),
        ((x, "mxfp4"), {"wrap": True}, InvalidValueError, "are for types"),
        ((x, "fp8"), {"random_bits": bits[0]}, InvalidValueError, "needs rounding='stochastic'"),
        ((x, "fp8"), {"random_bits": bits, **stochastic}, InvalidValueError, r"shape \(3,\)"),
        ((x, "fp8"), {"random_bits": bits[0], "seed": 1, **stochastic}, InvalidValueError, "both"),
        ((x, "fp8"), {"random_bits": x.long(), **stochastic}, InvalidTypeError, "use uint8"),
        ((x / 0 * 0, "fp4"), {}, InvalidValueError, r"NaN at index \(0, 0\)"),
    ]:
        with pytest.raises(error, match=words):
            fake_quantize(*arguments, **options)
