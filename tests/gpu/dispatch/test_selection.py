"""The registry and the dispatcher, on mock kernels."""

import itertools
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from dtypes import InvalidTypeError
from gpu import DeviceError, Dispatcher, KernelKey, NoKernelError, Priority, Problem, Registry
from gpu.testing import MockKernelInstance, make_test_key

PROBLEM = Problem(512, 512, 64, "fp16", "fp16")


def mock(tile_m=256, *, supports_all=True, seconds=1e-3, **fields):
    key = make_test_key(tile_m, **fields)
    return MockKernelInstance(key, f"tile{tile_m}", supports_all, seconds)


def test_the_mock_counts_runs_and_can_need_divisible_sizes():
    kernel, ragged = mock(supports_all=False), Problem(512, 512, 65, "fp16", "fp16")
    assert (kernel.supports(PROBLEM), kernel.supports(ragged)) == (True, False)
    kernel.supports_all = True
    assert kernel.supports(ragged)
    assert [kernel.run(PROBLEM), kernel.run(PROBLEM), kernel.run_count] == [1e-3, 1e-3, 2]
    assert kernel.validate(PROBLEM)


def test_only_a_higher_priority_replaces():
    registry, first, second = Registry(), mock(), mock()
    assert registry.register(first)
    assert not registry.register(second)
    assert not registry.register(second, Priority.LOW)
    assert registry.lookup(first.key) is first
    assert registry.register(second, Priority.HIGH)
    assert (registry.lookup(first.key.identifier), len(registry)) == (second, 1)


def test_look_up_merge_and_remove():
    registry, other = Registry([mock(64), mock(128)]), Registry([mock(64), mock(32)])
    other.register(urgent := mock(128), Priority.HIGH)
    assert (registry.merge(other), registry.merge(registry)) == (2, 0)
    assert next(iter(registry)) is urgent
    assert urgent.key in registry
    assert [registry.remove(urgent.key), registry.remove(urgent.key)] == [True, False]
    assert registry.lookup(urgent.key) is None


def test_filters_remove_nothing_and_may_use_the_registry():
    plain, newer, eight = mock(), mock(64, target="gfx950"), mock(32, dtype_a="fp8")
    registry = Registry([plain, newer, eight])
    assert registry.filter(target="gfx950:xnack-") == (newer,)
    assert registry.filter(dtype_a="fp16", target="gfx942") == (plain,)
    assert registry.filter(lambda k: k.key in registry and k.key.tile_shape[0] < 64) == (eight,)
    assert len(registry.filter()) == 3
    with pytest.raises(ValueError, match="a key has no arch"):
        registry.filter(arch="gfx942")


def test_json_export():
    registry = Registry([mock(64, dtype_a="mxfp4", target=None), mock()])
    data = json.loads(registry.to_json())
    assert data["total"] == 2
    assert data["statistics"]["dtype_a"] == {"Half": 1, "mxfp4": 1}
    assert data["statistics"]["target"] == {"gfx942": 1, "any": 1}
    for kernel, entry in zip(registry, data["kernels"], strict=True):
        assert (entry["name"], entry["priority"]) == (kernel.name, "normal")
        assert KernelKey.from_json(json.dumps(entry)) == kernel.key


def test_first_fit_does_not_depend_on_the_order_of_registration():
    kernels = [mock(side) for side in (32, 64, 128)]
    chosen = {Dispatcher(Registry(o)).select(PROBLEM) for o in itertools.permutations(kernels)}
    assert len(chosen) == 1


def test_priority_comes_first_then_a_preference_for_persistence():
    registry, eager = (
        Registry([mock(128)]),
        Problem(8, 8, 8, "fp16", "fp16", prefer_persistent=True),
    )
    registry.register(persistent := mock(64, persistent=True))
    dispatcher = Dispatcher(registry)
    assert (dispatcher.select(PROBLEM).name, dispatcher.select(eager)) == ("tile128", persistent)
    registry.register(urgent := mock(96), Priority.HIGH)
    assert dispatcher.select(PROBLEM) is dispatcher.select(eager) is urgent


@pytest.mark.parametrize(
    ("has", "needs", "reason"),
    [
        ({"dtype_b": "bf16"}, {}, "its dtype_b is BFloat16, not Half"),
        ({}, {"dtype_c": "fp32"}, "its dtype_c is Half, not Float"),
        ({}, {"target": "gfx950"}, "its target is gfx942, not gfx950"),
        ({}, {"layout_b": "row_major"}, "its layout_b is column_major, not row_major"),
        ({"transpose_a": True}, {"layout_a": "row_major"}, "layout_a is column_major"),
        ({"elementwise_op": "Relu"}, {}, "its elementwise_op is Relu, not PassThrough"),
        ({}, {"num_d_tensors": 1}, "its num_d_tensors is 0, not 1"),
        ({"structured_sparsity": True}, {}, "structured_sparsity"),
        ({}, {"k_batch": 2}, "less than k_batch 2"),
        ({"pad_k": False}, {}, "it does not pad k, and 65 is not a multiple of 32"),
        ({}, {"local_memory_budget": 65535}, "it needs 65,536 bytes"),
        ({"supports_all": False}, {}, r"does not divide \(512, 512, 65\)"),
    ],
)
def test_what_rules_a_kernel_out(has, needs, reason):
    dispatcher = Dispatcher(Registry([mock(**has)]))
    with pytest.raises(NoKernelError, match=reason):
        dispatcher.select(Problem(512, 512, 65, "fp16", "fp16", **needs))


def test_the_error_gives_every_candidates_reason():
    class Lax(MockKernelInstance):
        def supports(self, problem):
            return self.supports_all

    wrong_type, unwilling = Lax(make_test_key(dtype_a="fp32")), Lax(make_test_key(), "shy", False)
    with pytest.raises(NoKernelError, match="shy: its supports") as raised:
        Dispatcher(Registry([wrong_type, unwilling])).select(PROBLEM)
    assert pickle.loads(pickle.dumps(raised.value)).reasons == {
        wrong_type.key.identifier: "its dtype_a is Float, not Half",
        unwilling.key.identifier: "its supports() says no",
    }
    with pytest.raises(NoKernelError, match="the registry is empty"):
        Dispatcher(Registry()).select(PROBLEM)


def test_a_heuristic_ranks_and_first_fit_is_the_fallback():
    first, liked, unfit = mock(128), mock(64), mock(100, supports_all=False)
    registry = Registry([first, liked, unfit])
    for name in (liked, liked.key, liked.key.identifier):
        ranking = ["unknown", unfit.key, name, first]
        assert Dispatcher(registry, lambda *_, r=ranking: r).select(PROBLEM) is liked
    assert Dispatcher(registry, lambda _, fitting: fitting[::-1]).select(PROBLEM) is liked
    assert Dispatcher(registry, lambda *_: [unfit]).select(PROBLEM) is first
    with pytest.raises(TypeError, match="must give a list"):
        Dispatcher(registry, lambda *_: liked).select(PROBLEM)


def test_timing_keeps_its_winner_until_the_rivals_change():
    slow, fast = mock(128, seconds=2), mock(64, seconds=1)
    registry = Registry([slow, fast])
    registry.register(mock(16, seconds=0.1), Priority.LOW)
    dispatcher = Dispatcher(registry, "timed")
    assert dispatcher.select(PROBLEM) is fast
    runs = slow.run_count
    assert (dispatcher.run(PROBLEM), slow.run_count, fast.run_count) == (1, runs, runs + 1)
    dispatcher.select(Problem(8, 8, 8, "fp16", "fp16"))
    assert slow.run_count == 2 * runs > 0
    registry.register(faster := mock(32, seconds=0.5))
    assert dispatcher.select(PROBLEM) is faster


def test_running_a_named_kernel():
    named, unfit = mock(64), mock(100, supports_all=False)
    dispatcher = Dispatcher(Registry([mock(128), named, unfit]))
    dispatcher.run(PROBLEM, kernel=named.key)
    assert named.run_count == 1
    for kernel, message in (("unknown", "has no kernel unknown"), (unfit.key, "does not divide")):
        with pytest.raises(NoKernelError, match=message):
            dispatcher.run(PROBLEM, kernel=kernel)


def test_a_problem_can_ask_for_validation():
    kernel = mock()
    kernel.validate = lambda *_: False
    dispatcher = Dispatcher(Registry([kernel]))
    dispatcher.run(PROBLEM)
    with pytest.raises(DeviceError, match="tile256 gave a result that fails"):
        dispatcher.run(Problem(1, 1, 1, "fp16", "fp16", enable_validation=True))


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("frequent_switches")
def test_many_threads_lose_nothing():
    registry = Registry()
    dispatcher = Dispatcher(registry)

    def work(thread):
        wins = 0
        for side in range(1, 26):
            assert registry.register(mock(100 * (thread + 1) + side))
            wins += registry.register(mock(side))
            dispatcher.run(PROBLEM)
        return wins

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(work, range(8))) == 25
    assert len(registry) == 8 * 25 + 25
    assert sum(kernel.run_count for kernel in registry) == 8 * 25


@pytest.mark.usefixtures("frequent_switches")
def test_many_threads_time_a_problem_once():
    slow, fast = mock(128, seconds=2), mock(64, seconds=1)
    Dispatcher(Registry([slow, fast]), "timed").select(PROBLEM)
    once, dispatcher = slow.run_count, Dispatcher(Registry([slow, fast]), "timed")
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(dispatcher.select, [PROBLEM] * 64)) == {fast}
    assert slow.run_count == 2 * once


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Registry([None]), "only a gpu.KernelInstance"),
        (lambda: Registry().register(mock(), "high"), "unknown priority"),
        (lambda: Registry().lookup(3), "KernelKey or its identifier"),
        (lambda: Registry().merge([]), "can merge"),
        (lambda: Dispatcher([]), "expected a gpu.Registry"),
        (lambda: Dispatcher(Registry(), "best"), "unknown strategy"),
        (lambda: Dispatcher(Registry()).select((1, 1, 1)), "must be a gpu.Problem"),
        (lambda: MockKernelInstance("key"), "must be a gpu.KernelKey"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_registry_names_arguments_of_the_wrong_kind():
    with pytest.raises(InvalidTypeError, match="takes a list"):
        Registry(MockKernelInstance(make_test_key()))
    with pytest.raises(InvalidTypeError, match="must be a function"):
        Registry().filter("x")
