"""Every operation on the hard values of every type, against NumPy and exact arithmetic."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import conversions
from gpu import Tile, TileInfo
from tests.gpu.writer.helpers import NUMPY_TYPES, Bench, assert_same

INTEGERS = [name for name in NUMPY_TYPES if "Int" in name]
FLOATS = ["Half", "Float"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
BITWISE = [operator.and_, operator.or_, operator.xor]
ARITHMETIC = [operator.add, operator.sub, operator.mul]
INTEGER_ONLY = [operator.floordiv, operator.mod, operator.lshift, operator.rshift]


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def hard_values(name):
    """Sixteen values of a type."""
    if name == "Bool":
        return np.arange(16) % 3 == 0
    if name in FLOATS:
        below_half = np.nextafter(NUMPY_TYPES[name](0.5), 0)
        numbers = [0.0, -0.0, 1, -1, 2.5, -0.5, below_half, 0.1, 255.9, -129, 2049, 65504, -3e4]
        return np.array([*numbers, np.inf, -np.inf, np.nan], NUMPY_TYPES[name])
    limits = np.iinfo(NUMPY_TYPES[name])
    numbers = [0, 1, 2, 7, -1, -7, limits.bits - 1, limits.bits, 32, 33, 100, 2**24 + 1, 65519]
    numbers += [limits.min, limits.max, limits.max - 1]
    return np.array(numbers, np.int64).astype(NUMPY_TYPES[name])


class Results:
    """Tiles of 16 lanes from 16 threads, kept in a buffer for each type."""

    def __init__(self, device):
        self.bench = Bench(device)
        self._outputs = {}
        self._checks = []

    def operands(self, name):
        """A column and a row of hard values, as tiles and as arrays. Each thread has one row."""
        values, writer = hard_values(name), self.bench.writer
        tensor = self.bench.tensor(self.bench.device.upload(values, name))
        left, right = self.bench.tile(TileInfo(name)), self.bench.tile(TileInfo(name, 1, 16))
        writer.load(left, tensor, x=writer.global_id(0))
        writer.load(right, tensor)
        return left, right, values[:, None], values[None, :]

    def expect(self, tile, expected, label):
        dtype, writer = tile.info.dtype, self.bench.writer
        assert NUMPY_TYPES[str(dtype)] == expected.dtype, label
        if dtype not in self._outputs:
            buffer = self.bench.device.empty((200, 16, 16), dtype)
            self._outputs[dtype] = buffer, self.bench.tensor(buffer)
        buffer, tensor = self._outputs[dtype]
        writer.store(tile, tensor, y=writer.global_id(0), z=len(self._checks))
        self._checks.append((buffer, np.broadcast_to(expected, (16, 16)), label))

    def check(self):
        self.bench.run(16)
        for index, (buffer, expected, label) in enumerate(self._checks):
            assert_same(buffer.values()[index], expected, label)


def test_integer_and_bool_operations(device):
    results = Results(device)
    for name in INTEGERS:
        a, b, left, right = results.operands(name)
        for function in ARITHMETIC + INTEGER_ONLY + BITWISE + COMPARISONS:
            results.expect(function(a, b), function(left, right), (name, function))
        for function in (operator.neg, operator.abs, operator.invert):
            results.expect(function(b), function(right), (name, function))
        results.expect(a.minimum(b), np.minimum(left, right), (name, "minimum"))
        results.expect(b.clamp(2, a), np.minimum(np.maximum(right, 2), left), (name, "clamp"))
        results.expect(a.fma(b, 3), left * right + 3, (name, "fma"))
        # In C, a narrow sum would keep its carry here.
        results.expect((a + b) >> 1 < ~b, (left + right) >> 1 < ~right, (name, "nested"))
        results.expect((a < b).select(a, 5 - b), np.where(left < right, left, 5 - right), name)
    a, b, left, right = results.operands("Bool")
    for function in BITWISE + COMPARISONS[:2]:
        results.expect(function(a, ~b), function(left, ~right), ("Bool", function))
    results.expect(a.select(b, True), np.where(left, right, True), "Bool select")
    results.check()


def ordered(left, right, pick):
    """fmin or fmax, with -0 below +0."""

    def one(a, b):
        numbers = [each for each in (a, b) if not math.isnan(each)]
        return pick(numbers, key=lambda each: (each, math.copysign(1, each)), default=math.nan)

    return np.vectorize(one, [left.dtype])(left, right)


def test_float_operations(device):
    results = Results(device)
    for name in FLOATS:
        a, b, left, right = results.operands(name)
        for function in [*ARITHMETIC, operator.truediv, *COMPARISONS]:
            results.expect(function(a, b), function(left, right), (name, function))
        exact = right.astype(np.float64)
        rounded = np.copysign(np.floor(abs(exact) + 0.5), exact).astype(right.dtype)
        results.expect(b.round(), rounded, (name, "round"))
        results.expect(b.floor(), np.floor(right), (name, "floor"))
        results.expect(b.sqrt(), np.sqrt(right), (name, "sqrt"))
        results.expect(-abs(b), -abs(right), (name, "negate"))
        results.expect(a.minimum(b), ordered(left, right, min), (name, "minimum"))
        results.expect(a.maximum(b), ordered(left, right, max), (name, "maximum"))
        results.expect(a * b + 0.1, left * right + 0.1, (name, "no contraction"))
        results.expect(a - (b - -1.5), left - (right - -1.5), (name, "grouping"))
        results.expect((a < b).select(a, b), np.where(left < right, left, right), (name, "select"))
    results.check()


def cast_model(values, name, saturate):
    target = NUMPY_TYPES[name]
    if name in INTEGERS and (saturate or values.dtype.kind == "f"):
        limits = np.iinfo(target)
        values = np.trunc(np.nan_to_num(values.astype(np.float64))).clip(limits.min, limits.max)
    return values.astype(target)


def test_casts_and_promotion(device):
    results = Results(device)
    operands = {name: results.operands(name) for name in NUMPY_TYPES}
    for source, (_, b, _, right) in operands.items():
        for target in NUMPY_TYPES:
            for saturate in (False, True) if target in INTEGERS else (False,):
                cast = b.cast(target, saturate=saturate)
                results.expect(
                    cast, cast_model(right, target, saturate), (source, target, saturate)
                )
    for narrow, wide in [("Int8", "Int32"), ("UInt8", "Int16"), ("UInt16", "UInt32"), FLOATS]:
        (a, _, left, _), (_, b, _, right) = operands[narrow], operands[wide]
        results.expect(a * b, left * right, (narrow, wide))
    _, b, _, right = operands["Float"]
    results.expect((b * 2**31).cast("i32"), cast_model(right * 2**31, "Int32", True), "large")
    results.expect((b * 2**32).cast("u32"), cast_model(right * 2**32, "UInt32", True), "large")
    results.expect(b.bitcast("u32"), right.view(np.uint32), "bitcast")
    results.check()


def test_math_functions_are_close(device):
    bench = Bench(device)
    points = np.concatenate([np.linspace(-6, 6, 1000), np.geomspace(1e-30, 30, 23), [np.inf]])
    points = points.astype(np.float32).reshape(64, 16)
    tile = bench.loaded(points, "f32")
    models = {Tile.exp: np.exp, Tile.log: np.log, Tile.tanh: np.tanh}
    models[Tile.erf] = np.vectorize(math.erf)
    outputs = {method: bench.output(method(tile)) for method in models}
    bench.run()
    for method, model in models.items():
        expected = model(points.astype(np.float64))
        np.testing.assert_allclose(outputs[method].values(), expected, rtol=6e-7)


def exact_product(start, lhs, rhs, name):
    total = np.array(start, np.float64)
    for row, column in np.ndindex(total.shape):
        for a, b in zip(lhs[row].tolist(), rhs[column].tolist(), strict=True):
            exact = Fraction(a) * Fraction(b) + Fraction(total[row, column])
            total[row, column] = conversions.round_to(exact, name)
    return total


def test_multiply_accumulate_rounds_once_for_each_product(device):
    bench, rng, checks = Bench(device), np.random.default_rng(0), []
    for total_type, factor_type in [("Float", "Float"), ("Float", "Half"), ("Half", "Half")]:
        start = rng.normal(size=(2, 3)).astype(NUMPY_TYPES[total_type])
        lhs, rhs = (rng.normal(size=(n, 8)).astype(NUMPY_TYPES[factor_type]) for n in (2, 3))
        total = bench.loaded(start, total_type)
        total.multiply_accumulate(bench.loaded(lhs, factor_type), bench.loaded(rhs, factor_type))
        checks.append((bench.output(total), exact_product(start, lhs, rhs, total_type)))

    # 3 * 683 is halfway between two Halves, and a float cannot hold the addend that decides.
    tie = bench.loaded([3, 3, -3, -3], "f16").fma(683, bench.loaded([6e-8, -6e-8] * 2, "f16"))
    checks.append((bench.output(tie), [[2050, 2048, -2048, -2050]]))

    square = np.array([[1, -2], [3, 4]])
    tile = bench.loaded(square, "i32")
    tile.multiply_accumulate(tile, tile)
    checks.append((bench.output(tile), square + square @ square.T))
    bench.run()
    for output, expected in checks:
        assert_same(output.values(), expected)


def test_constants_keep_their_bits(device):
    bench = Bench(device)
    constants = {
        "Float": [[0.1, -0.0, 1e-45, 3.4028235e38], [np.inf, -np.inf, np.nan, 1e-5]],
        "Half": [[0.1, 6e-8, 65504]],
        "Int32": [[-(2**31), 2**31 - 1]],
        "UInt32": [[2**32 - 1]],
        "Int8": [[-128], [127]],
        "Bool": [[True, False]],
    }
    outputs = [
        bench.output(bench.writer.constant(name, values, name))
        for name, values in constants.items()
    ]
    bench.run()
    for output, (name, values) in zip(outputs, constants.items(), strict=True):
        assert_same(output.values(), np.array(values, NUMPY_TYPES[name]), name)
