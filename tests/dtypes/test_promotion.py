import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtypes import DataType as T
from dtypes import (
    FloatFormat,
    InvalidTypeError,
    InvalidValueError,
    PointerType,
    VariableType,
    can_cast,
    common_type,
    element_layout,
    promote,
)
from tests.dtypes import rocroller
from tests.dtypes.values import (
    REAL_TYPES,
    SMALL_TYPES,
    as_set,
    builtin_values,
    custom_values,
    float_formats,
    tiny_formats,
)

UPSTREAM = [T(name) for name in rocroller.PROMOTIONS]
POINTER_TYPES = [PointerType[row[0]] for row in rocroller.POINTERS]
VALUES = {dtype: as_set(builtin_values(dtype)) for dtype in SMALL_TYPES}


def outcome(function, *specs, **options):
    try:
        result = function(*specs, **options)
    except InvalidValueError:
        return None
    return result.data_type if isinstance(result, VariableType) else result


def upstream_answer(lhs, rhs):
    if {lhs, rhs} == {T.FP6x16, T.BF6x16}:
        return lhs  # Upstream gives the right one, because it takes both for unsigned.
    return {"L": lhs, "R": rhs, ".": None}[rocroller.PROMOTIONS[str(lhs)][rhs]]


def test_all_1225_promotions_match_rocroller():
    pairs = list(itertools.product(UPSTREAM, repeat=2))
    answers = {pair: outcome(promote, *pair, strict=False) for pair in pairs}
    assert answers == {pair: upstream_answer(*pair) for pair in pairs}
    counts = Counter(answers.values())
    assert (len(pairs), counts[T.NONE], counts[None]) == (1225, 69, 576)


def test_todays_rocroller_promotes_its_new_scales_as_it_does_e8m0():
    """Their records copy E8M0's, so its recorded row and column answer for them."""
    twins = {T.UE4M3: T.E8M0, T.UE5M3: T.E8M0, T.UE4M3x4: T.E8M0x4, T.UE5M3x4: T.E8M0x4}
    for pair in itertools.product([*UPSTREAM, *twins], repeat=2):
        lhs, rhs = (twins.get(dtype, dtype) for dtype in pair)
        answer = upstream_answer(lhs, rhs)
        # Between two different types with one record, the right one wins by being unsigned.
        expected = pair[1] if answer is rhs else answer and pair[0]
        assert outcome(promote, *pair, strict=False, rules="rocroller_0da02382") is expected, pair
    pointer = VariableType(T.Half, PointerType.TDM)
    assert promote(pointer, T.UE4M3, rules="rocroller_0da02382") == pointer


def category(dtype):
    marks = {"Bool": "boolean", "E8M0": "scale", "Int": "integer"}
    return next((name for mark, name in marks.items() if mark in dtype.name), "float")


def lane_bits(dtype):
    _, _, _, bits, _, packing, *_ = rocroller.TYPES[dtype]
    return 1 if category(dtype) == "boolean" else int(bits) // int(packing)


def test_strict_promotion_refuses_exactly_mixed_categories_and_narrowed_lanes():
    for pair in itertools.product(UPSTREAM, repeat=2):
        expected = upstream_answer(*pair)
        if expected and not {T.Raw32, T.NONE} & set(pair):
            mixed = len(set(map(category, pair))) > 1
            if mixed or lane_bits(expected) < max(map(lane_bits, pair)):
                expected = None
        assert outcome(promote, *pair) is expected, pair


def test_strict_promotion_never_changes_an_answer():
    for pair in itertools.product(T, repeat=2):
        assert outcome(promote, *pair) in (None, outcome(promote, *pair, strict=False))


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("kind", POINTER_TYPES, ids=str)
def test_pointers(kind, strict):
    pointer = VariableType(T.Half, kind)
    for dtype in UPSTREAM:
        for pair in itertools.permutations((pointer, dtype)):
            if dtype is T.NONE:
                assert promote(*pair, strict=strict) == VariableType(T.NONE)
            elif dtype.name in rocroller.OFFSETS:
                assert promote(*pair, strict=strict) == pointer
            else:
                with pytest.raises(InvalidValueError, match="offset has to be an integer"):
                    promote(*pair, strict=strict)
    for other in POINTER_TYPES:
        with pytest.raises(InvalidValueError, match="both are pointers"):
            promote(pointer, VariableType(T.Half, other), strict=strict)


@pytest.mark.parametrize(
    ("lhs", "rhs", "expected"),
    [
        ("tf32", "fp32", T.Float),
        ("tf32", "half", T.TF32),
        ("FP8_FNUZx4", "FP8_FNUZ", T.FP8_FNUZ),
        ("FP8_FNUZ", "half", T.Half),
        ("FP8_FNUZ", "fp4", T.FP8_FNUZ),
        ("int4", "int8", T.Int8),
        ("int4", "uint4", T.UInt4),
        ("int4x8", "int32", T.Int32),
        ("ue4m3", "ue5m3", T.UE5M3),
        ("ue4m3x4", "ue4m3", T.UE4M3),
        ("ue4m3x4", "ue5m3x4", T.UE5M3x4),
    ],
)
def test_promotion_of_added_types(lhs, rhs, expected):
    assert promote(lhs, rhs) == promote(rhs, lhs) == VariableType(expected)


@pytest.mark.parametrize(
    ("lhs", "rhs", "reason"),
    [
        *(
            (ocp, fnuz, "FNUZ")
            for ocp in (T.FP8, T.BF8, T.FP8x4, T.BF8x4)
            for fnuz in (T.FP8_FNUZ, T.BF8_FNUZ, T.FP8_FNUZx4, T.BF8_FNUZx4)
        ),
        ("double", "fp6x16", "narrower lanes"),
        ("int16", "int4x8", "narrower lanes"),
        ("float", "bool32", "categories differ"),
        ("float", "ue4m3", "categories differ"),
        ("float", "complex64", "complex"),
        ("float", "binary8p4se", "custom format.*common_type"),
    ],
)
def test_refusals_say_why(lhs, rhs, reason):
    for pair in ((lhs, rhs), (rhs, lhs)):
        with pytest.raises(InvalidValueError, match=reason):
            promote(*pair)


def test_numbers_are_not_types_even_after_an_equal_member_was_cached():
    promote(T.FP8, T.Double), can_cast(T.FP8, T.Double), common_type(T.FP8, T.Double)
    for function in (promote, can_cast, common_type):
        with pytest.raises(InvalidTypeError):
            function(8, True)
    with pytest.raises(InvalidTypeError, match="at least one"):
        common_type()


def test_can_cast_by_brute_force():
    assert set(SMALL_TYPES) == {dtype for dtype in REAL_TYPES if dtype.info.element_bits <= 16}
    for source, target in itertools.product(SMALL_TYPES, repeat=2):
        assert can_cast(source, target) == (VALUES[source] <= VALUES[target]), (source, target)


def test_can_cast_by_brute_force_on_every_tiny_format():
    values = {format: as_set(custom_values(format)) for format in tiny_formats()}
    for source, target in itertools.product(values, repeat=2):
        assert can_cast(source, target) == (values[source] <= values[target]), (source, target)


@given(float_formats)
def test_can_cast_by_brute_force_on_random_formats(format):
    values = as_set(custom_values(format))
    for dtype in SMALL_TYPES:
        assert can_cast(format, dtype) == (values <= VALUES[dtype])
        assert can_cast(dtype, format) == (values >= VALUES[dtype])


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("int32", "double", True),
        ("int32", "float", False),
        ("int64", "double", False),
        ("uint32", "int64", True),
        ("uint64", "int64", False),
        ("bf16", "tf32", True),
        ("float", "tf32", False),
        ("int16", "tf32", False),
        ("fp4x8", "fp8", True),
        ("half", "fp8x4", False),
        ("bool32", "bool", True),
        ("float", "complex64", True),
        ("double", "complex64", False),
        ("complex64", "double", False),
        ("complex64", "complex128", True),
    ],
)
def test_can_cast_on_wide_and_packed_types(source, target, expected):
    assert can_cast(source, target) is expected


def test_common_type_by_brute_force():
    for lhs, rhs in itertools.combinations_with_replacement(SMALL_TYPES, 2):
        result = common_type(lhs, rhs)
        assert result is common_type(rhs, lhs)
        holders = [
            dtype for dtype, held in VALUES.items() if VALUES[lhs] <= held and VALUES[rhs] <= held
        ]
        if holders:
            assert result in holders
            assert result.info.element_bits == min(each.info.element_bits for each in holders)
        else:
            # float32 holds every value of 16 bits or fewer, and Int32 every such integer.
            integers = all(category(dtype) in ("integer", "boolean") for dtype in (lhs, rhs))
            assert result is (T.Int32 if integers else T.Float)


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        (("int8", "fp4"), T.Half),
        (("half", "bf16"), T.Float),
        (("half", "tf32"), T.TF32),
        (("int8", "uint8"), T.Int16),
        (("int32", "uint32"), T.Int64),
        (("int32", "half"), T.Double),
        (("uint8", "uint16", "bool"), T.UInt16),
        (("raw32", "uint32"), T.UInt32),
        (("bool", "uint1"), T.UInt1),
        (("bool32", "bool64"), T.Bool),
        (("fp8", "bf8", "fp4x8"), T.Half),
        (("fp6", "bf6"), T.FP8),
        (("complex64", "double"), T.ComplexDouble),
        (("complex64", "int8"), T.ComplexFloat),
        (("binary8p4se", "fp4"), T.Half),
        ((FloatFormat("Wide", 10, 2, specials="ieee"),), T.Double),
    ],
)
def test_common_type(specs, expected):
    assert {common_type(*order) for order in itertools.permutations(specs)} == {expected}


def test_the_common_type_of_one_type_is_itself_unpacked():
    for dtype in REAL_TYPES:
        assert common_type(dtype) is (
            dtype if dtype.info.is_complex else element_layout(dtype).lane_dtype
        )


@given(st.lists(st.sampled_from(REAL_TYPES), min_size=3, max_size=4))
def test_order_never_matters(specs):
    (result,) = {outcome(common_type, *order) for order in itertools.permutations(specs)}
    assert result is None or all(can_cast(spec, result) for spec in specs)


@pytest.mark.parametrize(
    "pair", [("Int64", "Half"), ("UInt64", "Int8"), ("UInt64", "Int64"), ("Int64", "ComplexFloat")]
)
def test_no_common_type_says_why(pair):
    with pytest.raises(InvalidValueError, match=f"both {pair[0]} and {pair[1]}.*precision"):
        common_type("uint8", *reversed(pair))
