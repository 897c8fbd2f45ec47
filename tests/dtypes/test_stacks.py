"""`promote(rules=...)`: chosen pairs by hand, and every pair against the stack itself."""

import itertools
import math
import types
import warnings

import numpy as np
import pytest

import dtypes
from dtypes import DataType as T
from dtypes import DTypesError, VariableType, promote
from tests.dtypes.values import types_of

NUMBERS = [True, 1, 1.5, 1j]
EDGES = [0, -1, 127, 128, 256, -129, 2**31 - 1, 2**31, 2**32, -(2**31) - 1, 2**63, 2**64]
EDGES += [-(2**63), -(2**63) - 1, 2**1024, 0.0, 1e-40, 1e300, math.inf, math.nan]
POINTER = VariableType("half").pointer()


@pytest.mark.parametrize(
    ("lhs", "rhs", "answers"),
    [
        # NumPy, torch, JAX, JAX with 64 bits, Triton
        ("bf16", "half", "Float Float Float Float Half"),
        ("int32", "half", "Double Half Half Half Half"),
        ("int8", "uint8", "Int16 Int16 Int16 Int16 UInt8"),
        ("int32", "uint32", "Int64 - Int32 Int64 UInt32"),
        ("int64", "uint64", "Double - Double Double UInt64"),
        ("fp8", "bf8", "Float - - - Half"),
        ("fp8", "int8", "FP8 - FP8 FP8 -"),
        ("bf16", "int8", "BFloat16 BFloat16 BFloat16 BFloat16 Float"),
        ("int8", 1.5, "Double Float Float Double Float"),
        ("int8", float, "Double Float Float Double Float"),
        ("int8", 300, "- Int8 Int8 Int8 -"),
        ("half", 1j, "ComplexFloat - ComplexFloat ComplexFloat -"),
        ("bool", 2**31, "Int64 Int64 - Int64 UInt32"),
        ("Halfx2", "half", "- - - - -"),
    ],
)
def test_the_stacks_disagree(lhs, rhs, answers):
    for pair in ((lhs, rhs), (rhs, lhs)):
        found = [ours(*pair, rules) for rules in ("numpy", "torch", "jax", "jax_x64", "triton")]
        assert " ".join(dtype.name if dtype else "-" for dtype in found) == answers


def test_triton_alone_adds_to_pointers():
    assert promote("int32", POINTER, rules="triton") == promote(POINTER, 4, rules="triton")
    assert promote(POINTER, 4, rules="triton") == POINTER


@pytest.mark.parametrize(
    ("lhs", "rhs", "rules", "reason"),
    [
        ("fp8", "half", "torch", "'FP8' with 'Half': torch does not promote 8-bit floats"),
        ("fp6", "half", "triton", "Triton has no FP6 type"),
        ("uint8", -1, "triton", "as UInt8, which cannot hold it"),
        ("half", 10**5000, "numpy", "an integer of 16610 bits is beyond"),
        (POINTER, "int32", "jax", "JAX has no pointers"),
        (POINTER, 1.0, "triton", "offset has to be an integer"),
        (POINTER, POINTER, "triton", "offset has to be an integer"),
        ("half", np.float64(1), "numpy", "a type is a DataType"),
        ("half", 1.0, "rocroller", "a type is a DataType"),
        ("half", "half", "tensorflow", "unknown rules.*triton"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_say_why(lhs, rhs, rules, reason):
    with pytest.raises(DTypesError, match=reason):
        promote(lhs, rhs, rules=rules)


def ours(lhs, rhs, rules):
    try:
        return promote(lhs, rhs, rules=rules).data_type
    except dtypes.InvalidValueError:
        return None


def assert_agrees(rules, own_types, make, result_type, is_judged=lambda dtype, number: True):
    """Every pair of types and kinds of number, then every type with numbers at the edges."""
    pairs = [*itertools.product([*own_types, *NUMBERS], repeat=2)]
    pairs += [pair for pair in itertools.product(own_types, EDGES) if is_judged(*pair)]
    wrong = []
    for pair in pairs:
        operands = [make(each) if isinstance(each, T) else each for each in pair]
        try:
            with warnings.catch_warnings(action="ignore"):
                theirs = dtypes.lookup(result_type(*operands))
        except (TypeError, ValueError, OverflowError, RuntimeError):
            theirs = None
        if ours(*pair, rules) is not theirs:
            wrong.append((*pair, theirs))
    assert wrong == []
    assert len(pairs) > 500


@pytest.mark.peers
def test_every_pair_against_numpy():
    def make(dtype):
        return np.zeros(1, dtypes.numpy_dtype(dtype))

    def is_judged(dtype, number):  # ml_dtypes has no one rule for an int beyond its small types.
        is_small = dtype.info.element_bits < 16 and make(dtype).dtype.kind not in "biu"
        return not (is_small and isinstance(number, int) and not 0 <= number < 128)

    assert_agrees("numpy", types_of("numpy"), make, lambda a, b: np.add(a, b).dtype, is_judged)


@pytest.mark.peers
def test_every_pair_against_torch():
    import torch

    def make(dtype):
        return torch.empty(1, dtype=dtypes.torch_dtype(dtype))

    assert_agrees("torch", types_of("torch"), make, torch.result_type)


@pytest.mark.peers
@pytest.mark.parametrize("rules", ["jax", "jax_x64"])
def test_every_pair_against_jax(rules):
    import jax

    wide = {np.dtype(name) for name in ("int64", "uint64", "float64", "complex128")}

    def result_type(*operands):
        has_wide = any(each in wide for each in operands if isinstance(each, np.dtype))
        with jax.enable_x64(rules == "jax_x64" or has_wide):
            for number in operands:
                if not isinstance(number, np.dtype):
                    jax.typeof(number)  # As an operation does first, and which checks its range.
            return jax.numpy.result_type(*operands)

    assert_agrees(rules, types_of("jax"), dtypes.numpy_dtype, result_type)


@pytest.mark.peers
def test_every_pair_against_triton():
    import triton.language as tl
    from triton.language.semantic import TritonSemantic

    class TypesOnly(TritonSemantic):
        """Triton's own checks of a binary operation, without building its IR."""

        def cast(self, value, dtype):
            return dtype

        scalar_constant = cast

        def broadcast_impl_value(self, lhs, rhs):
            return lhs, rhs

    def make(dtype):
        return types.SimpleNamespace(dtype=getattr(tl, dtypes.spell(dtype, "triton")))

    def result_type(lhs, rhs):
        return TypesOnly(None).binary_op_type_checking_impl(lhs, rhs)[0]

    assert_agrees("triton", types_of("triton"), make, result_type)
