import numpy as np
import pytest

import dtypes
import gpu
from dtypes import InvalidTypeError, InvalidValueError
from tests.gpu.writer.helpers import assert_same


@pytest.mark.parametrize(
    ("dtype", "result"), [("FP4x8", "Float"), ("FP6x16", "Float"), ("Int4x8", "Int8")]
)
def test_rows_are_decoded_and_negative_ones_are_zero(device, dtype, result):
    rng = np.random.default_rng(0)
    for columns, shape in [(1, (300,)), (37, (2, 3, 2, 2, 5)), (64, ()), (5, (0,)), (0, (3,))]:
        table = device.upload(rng.normal(0, 3, (11, columns)), dtype, saturate=True)
        indices = rng.integers(-3, 11, shape)
        rows = gpu.gather_rows(table, indices)
        assert rows.dtype is dtypes.lookup(result)
        assert_same(rows.values(), np.where(indices[..., None] < 0, 0, table.values()[indices]))


def test_indices_of_any_integer_type(device):
    table = device.upload([[1, 2], [3, 4]], "FP4x8")
    for indices in ([1, -(2**63)], device.upload([1, -(2**32)], "i64"), np.int8([1, -1])):
        assert gpu.gather_rows(table, indices).values().tolist() == [[3, 4], [0, 0]]
    assert gpu.gather_rows(table, []).shape == (0, 2)
    assert gpu.gather_rows(device.empty((0, 2), "FP4x8"), [-1]).values().tolist() == [[0, 0]]


def test_bad_input_is_refused(device):
    table = device.empty((4, 8), "FP4x8")
    for error, message, arguments in [
        (InvalidValueError, r"index 4 at \(1, 0\) is past the end", (table, [[3], [4]])),
        (InvalidValueError, "index 4294967296", (table, device.upload([2**32], "i64"))),
        (InvalidValueError, "past the end", (table, np.uint64(2**64 - 1))),
        (InvalidValueError, "do not form an array", (table, [[1], [1, 2]])),
        (InvalidTypeError, "not float64", (table, [1.0])),
        (InvalidTypeError, "not bool", (table, [True])),
        (InvalidTypeError, "masked", (table, np.ma.array([1], mask=[True]))),
        (InvalidTypeError, "must be a gpu.Buffer", (np.zeros((4, 8)), [0])),
        (InvalidValueError, "two axes", (device.empty(8, "fp8"), [0])),
        (InvalidTypeError, "not Double", (device.empty((1, 1), "f64"), [0])),
    ]:
        with pytest.raises(error, match=message):
            gpu.gather_rows(*arguments)
