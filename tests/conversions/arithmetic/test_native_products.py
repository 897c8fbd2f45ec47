"""The native engine gives the NumPy engine's bits, with each instruction set of this processor."""

import subprocess
import sys

import numpy as np
import pytest

import conversions
from conversions import BlockFormat
from conversions.arithmetic import matmul
from dtypes import MatrixUnit
from tests.unit_cases import KNOWN, OWN, REGIMES, assert_same_bits, operand

# Each regime meets itself, and the extremes meet each other and ordinary values.
LEFT = (*REGIMES, "tiny", "huge", "tiny", "near", "zeros")
RIGHT = (*REGIMES, "huge", "near", "near", "specials", "specials")
ADDED = (*REGIMES, "near", "huge", "zeros", "near", "tiny")


@pytest.fixture
def assert_engines_agree(every_engine):
    def check(*operands, **options):
        *native, expected = (matmul(*operands, **options, engine=name) for name in every_engine())
        assert native
        for result in native:
            assert_same_bits(result, expected)

    return check


@pytest.mark.native
@pytest.mark.parametrize("case", KNOWN + OWN, ids=str)
def test_every_unit(case, assert_engines_agree):
    rng, k = np.random.default_rng(0), 2 * case.unit.terms + 5
    a, b = operand(case.a, (1, 4, k), LEFT, rng), operand(case.b, (1, 17, k), RIGHT, rng)
    c = operand(case.accumulator, (1, 4, 17), ADDED, rng)
    assert_engines_agree(a, b, c, transpose_b=True, **case.options)


@pytest.mark.parametrize("steps", [(2, None), (None, 3), (2, 3), (5, 2), (99, 99)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "unit", "accumulator"),
    [
        ("FP8", MatrixUnit(32, 13, result_bits=13), "Float"),
        ("Half", MatrixUnit(8, 24, rounding="nearest_even"), "Half"),
        ("Double", MatrixUnit(1, kind="exact"), "Double"),
    ],
)
def test_every_schedule(dtype, unit, accumulator, steps, assert_engines_agree):
    rng, k = np.random.default_rng(1), 7 * unit.terms + 1
    a, b = operand(dtype, (1, 3, k), LEFT, rng), operand(dtype, (1, k, 5), RIGHT, rng)
    c = operand(accumulator, (1, 3, 5), ADDED, rng)
    promote_every, k_slice = (count and count * unit.terms for count in steps)
    options = {"promote_every": promote_every, "k_slice": k_slice, "accumulator": accumulator}
    assert_engines_agree(a, b, c, instruction=unit, **options)


@pytest.mark.parametrize("options", [{}, {"promote_every": 32, "k_slice": 96}], ids=str)
@pytest.mark.parametrize("order", ["together", "a_first", "b_first"])
@pytest.mark.parametrize("m", [3, 40])  # with 40, the engine swaps the operands
def test_float_scales_along_k(m, order, options, assert_engines_agree):
    rng = np.random.default_rng(2)
    a = operand(BlockFormat("rows", "FP8", 64, "Float"), (1, m, 300), LEFT, rng)
    b = operand(BlockFormat("tiles", "FP8", (4, 128), "Float"), (1, 9, 300), RIGHT, rng)
    assert_engines_agree(a, b, transpose_b=True, target="sm_90", scale_order=order, **options)


@pytest.mark.native
@pytest.mark.parametrize(("m", "n"), [(259, 131), (200, 1), (1, 200)])
@pytest.mark.parametrize("threads", [1, 3])
def test_many_tiles_with_any_strides_and_one_nan(m, n, threads, assert_engines_agree, monkeypatch):
    monkeypatch.setenv("GPU_DTYPES_THREADS", str(threads))
    rng = np.random.default_rng(3)
    a = rng.standard_normal((2, 1, 80, m), np.float32)[:, :, ::-2].swapaxes(2, 3)
    b = rng.standard_normal((2, 40, n), np.float32)
    a[0, 0, 0, 5] = b[1, 7, -1] = np.nan
    assert_engines_agree(a, b, instruction=MatrixUnit(40, 25))


def run_script(text):
    prelude = "import numpy as np, conversions, dtypes\nfrom conversions.arithmetic import matmul\n"
    command = [sys.executable, "-c", prelude + text]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout


def test_ctrl_c_stops_a_product_that_would_take_hours():
    assert "native" in conversions.engines()
    script = """
import os, signal, threading
from conversions import _native

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

def multiply(*arguments, real=_native._loops.multiply):
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    real(*arguments)

_native._loops.multiply = multiply
a = np.broadcast_to(np.float32(1), (64, 1 << 30))
try:
    matmul(a, a.T, instruction=dtypes.MatrixUnit(4, kind="exact"))
except KeyboardInterrupt:
    print("stopped")
"""
    assert run_script(script) == "stopped\n"


def test_on_a_small_stack_and_at_exit():
    script = """
import atexit, threading

def work():
    a = np.ones((256, 128), np.float32)
    for kind, bits in ("aligned", 25), ("staged", 24), ("exact", None):
        for x in a[:4], a:
            print(matmul(x, x.T, instruction=dtypes.MatrixUnit(128, bits, kind=kind)).min())

conversions.set_threads(1024)
threading.stack_size(64 << 10)
threading.Thread(target=work).start()
atexit.register(work)
"""
    assert run_script(script) == "128.0\n" * 12
