import copy
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest

import dtypes
from dtypes import DataType as T
from dtypes import (
    DataTypeInfo,
    InvalidTypeError,
    InvalidValueError,
    PointerType,
    RegisterType,
    VariableType,
)
from tests.dtypes import rocroller
from tests.dtypes.values import REAL_TYPES

SIGNED_AFTER_ALL = ("FP4x8", "FP6x16", "BF6x16")


def as_row(info):
    flags = zip("cis", (info.is_complex, info.is_integral, info.is_signed), strict=True)
    sizes = (
        info.element_bytes,
        info.element_bits,
        info.register_count,
        info.packing,
        info.alignment,
    )
    packed = info.packed_variable_type
    return [
        info.name,
        info.abbrev,
        *map(str, sizes),
        "".join(letter if flag else "-" for letter, flag in flags),
        DataTypeInfo.get(info.segment_variable_type).name,
        packed.data_type.name if packed else "-",
    ]


@pytest.mark.parametrize(("index", "row"), list(enumerate(rocroller.TYPES)))
def test_type_table_matches_rocroller(index, row):
    if row[0] in SIGNED_AFTER_ALL:
        row = [*row[:7], "--s", *row[8:]]
    dtype = T[row[0]]
    assert dtype == index
    assert as_row(dtype.info) == row
    for key in (index, np.int32(index), dtype, VariableType(dtype), row[0]):
        assert DataTypeInfo.get(key) is dtype.info
    assert dtype.info.variable_type == VariableType(dtype)
    assert VariableType(dtype).element_size == int(row[2])
    assert VariableType(dtype).arithmetic_type is dtype


@pytest.mark.parametrize("row", rocroller.POINTERS)
def test_pointers_of_one_kind_share_a_record(row):
    kind = PointerType[row[0]]
    info = DataTypeInfo.get(row[0])
    assert as_row(info) == row
    assert info.variable_type == VariableType(T.NONE, kind)
    assert all(DataTypeInfo.get(VariableType(dtype, kind)) is info for dtype in T)
    assert VariableType(T.Half, kind).abbrev == row[1]


@pytest.mark.parametrize(
    "row",
    [
        "FP8_FNUZ FP8_FNUZ 1 8 1 1 1 --s FP8_FNUZ FP8_FNUZx4",
        "BF8_FNUZx4 4xBF8_FNUZ 4 32 1 4 4 --s BF8_FNUZ -",
        "Int4 Int4 1 4 1 1 1 -is Int4 Int4x8",
        "UInt4x8 8xUInt4 4 32 1 8 4 -i- UInt4 -",
        "UE4M3 UE4M3 1 8 1 1 1 --- UE4M3 UE4M3x4",
        "UE4M3x4 4xUE4M3 4 32 1 4 1 --- UE4M3 -",
        "UE5M3x4 4xUE5M3 4 32 1 4 1 --- UE5M3 -",
        "TF32 TF32 4 32 1 1 4 --s TF32 -",
    ],
)
def test_added_types(row):
    dtype = T[row.split()[0]]
    assert dtype >= 64
    assert as_row(dtype.info) == row.split()


def test_none_has_a_name_but_no_size():
    assert (T.NONE.value, str(T.NONE), T.NONE.abbrev) == (34, "None", "NA")
    assert VariableType(T.NONE).arithmetic_type is T.NONE
    for ask in (
        lambda: T.NONE.info,
        lambda: VariableType(T.NONE).element_size,
        lambda: dtypes.number_format("None"),
    ):
        with pytest.raises(InvalidValueError, match="not known yet"):
            ask()


@pytest.mark.parametrize("index", [-1, 34, 35, 63, 1000])
def test_info_refuses_numbers_without_a_type(index):
    with pytest.raises(InvalidValueError):
        DataTypeInfo.get(index)


@pytest.mark.parametrize("key", [True, 1.0, None, [1], PointerType.Buffer])
def test_info_refuses_what_only_equals_a_number(key):
    DataTypeInfo.get(1), DataTypeInfo.get(3)
    with pytest.raises(InvalidTypeError):
        DataTypeInfo.get(key)


@pytest.mark.parametrize(
    ("enum", "spellings"),
    [
        (dtypes.DataDirection, "read_only write_only read_write"),
        (dtypes.PointerType, "Value PointerLocal PointerGlobal Buffer Invalid TDM"),
        (
            dtypes.MemoryType,
            "Global LDS AGPR VGPR WAVE WAVE_LDS WAVE_SPLIT WAVE_Direct2LDS WAVE_SWIZZLE "
            "Literal None WAVE_FROM_GLOBAL WAVE_LDS_FROM_GLOBAL WAVE_TDMToLDS",
        ),
        (
            dtypes.LayoutType,
            "SCRATCH MATRIX_A MATRIX_B MATRIX_ACCUMULATOR None ROW_MAJOR COLUMN_MAJOR",
        ),
        (dtypes.NaryArgument, "DEST LHS RHS LHS_SCALE RHS_SCALE Invalid"),
        (
            dtypes.RegisterType,
            "Literal SGPR VGPR ACCVGPR LDS Label NullLiteral SCC M0 VCC VCC_LO VCC_HI EXEC EXEC_LO "
            "EXEC_HI TTMP7 TTMP9 Constant",
        ),
    ],
)
def test_enums_print_and_parse_as_upstream(enum, spellings):
    assert [(member.value, f"{member}") for member in enum] == list(enumerate(spellings.split()))
    assert [enum(spelling) for spelling in spellings.split()] == list(enum)
    assert all(enum)
    with pytest.raises(InvalidValueError, match="choose from"):
        enum("Count")


@pytest.mark.parametrize(
    "name", [*rocroller.LATER, "NaryArgument", "DataDirection", "RegisterType"]
)
def test_upstreams_numbers_at_both_revisions(name):
    enum = getattr(dtypes, name)
    read = (lambda text: dtypes.lookup(f"rocRoller::DataType::{text}")) if enum is T else enum
    later = [read(text) for text in rocroller.LATER.get(name, "").split()] or list(enum)
    first = [member for member in enum if member <= getattr(enum, "NONE", 99)]
    for revision, members in {"d7917613": first, "0da02382": later}.items():
        for code, member in enumerate(members):
            assert dtypes.rocroller_code(member, revision=revision) == code
            assert dtypes.from_rocroller_code(code, enum, revision=revision) is member


def test_layouts_abbreviate_as_upstream():
    layouts = map(dtypes.LayoutType, rocroller.LATER["LayoutType"].split())
    assert " ".join(layout.abbrev for layout in layouts) == "SCR A B ACC ROW COL N/A"


def test_members_format_as_text_unless_a_number_is_asked_for():
    assert f"{T.FP8:>4}|{T.FP8:02d}|{T.FP8!r}" == " FP8|08|DataType.FP8"


def test_variable_types():
    assert str(VariableType()) == "Value: Float"
    assert str(VariableType(PointerType.PointerGlobal)) == "PointerGlobal: Float"
    assert str(VariableType(T.NONE, PointerType.Buffer)) == "Buffer: None"
    pointer = VariableType("fp16").pointer()
    assert pointer == VariableType(T.Half, PointerType.PointerGlobal)
    assert pointer.dereferenced() == pointer.dereferenced().dereferenced() == VariableType(T.Half)
    kinds = [VariableType(T.Half, kind) for kind in PointerType]
    assert [each.is_pointer for each in kinds] == [False, True, True, True, True, True]
    assert [each.is_global_pointer for each in kinds] == [False, False, True, False, False, False]
    assert [each.arithmetic_type for each in kinds[:3]] == [T.Half, T.UInt32, T.UInt64]


@pytest.mark.parametrize(
    ("ask", "reason"),
    [
        (lambda: VariableType().pointer().pointer(), "pointer already"),
        (lambda: VariableType(T.Half, PointerType.Buffer).arithmetic_type, "descriptor"),
        (lambda: VariableType(T.Half, PointerType.TDM).arithmetic_type, "descriptor"),
        (lambda: dtypes.rocroller_code("ue4m3", revision="d7917613"), "revision 0da02382 has"),
        (lambda: dtypes.rocroller_code("tf32"), "nor has its other revision"),
        (lambda: dtypes.rocroller_code("fp8", revision="develop"), "use d7917613, 0da02382"),
        (lambda: dtypes.from_rocroller_code(35, revision="d7917613"), "from 0 to 34"),
        (lambda: dtypes.from_rocroller_code(-1), "from 0 to 38"),
        (lambda: dtypes.from_rocroller_code(1, "d7917613"), "a class such as DataType"),
        (lambda: VariableType(T.Half, PointerType.NONE).element_size, "no size"),
        (lambda: VariableType(T.Half, 2), "must be a PointerType"),
        (lambda: VariableType(VariableType().pointer()), "dereferenced"),
        (lambda: DataTypeInfo.get("Buffer").format, "is a pointer"),
        (lambda: VariableType().register_alignment(2, 2), "must be a RegisterType"),
        (lambda: VariableType().register_alignment(RegisterType.Vector, -1), "at least 0"),
        (lambda: dtypes.integer_type(True, 3), "1, 2, 4 or 8 bytes"),
        (lambda: dtypes.integer_type(4, True), "True or False"),
        (lambda: dtypes.byte_count(-1, "fp4"), "at least 0"),
        (lambda: dtypes.byte_count("fp4", 8), "count must be an integer"),
        (lambda: dtypes.packed_type("fp32"), "no packed type"),
    ],
)
def test_questions_without_an_answer(ask, reason):
    with pytest.raises(dtypes.DTypesError, match=reason):
        ask()


def test_variable_types_sort_by_data_type_then_pointer_type():
    ordered = [VariableType(*pair) for pair in itertools.product(T, PointerType)]
    assert sorted(set(ordered)) == ordered
    assert ordered[1] >= ordered[0]


def test_register_alignment():
    for kind, file, count in itertools.product(PointerType, RegisterType, range(5)):
        paired = count > 1 and file.name in ("Scalar", "Vector")
        expected = 4 if kind is PointerType.Buffer else 2 if paired else 1
        assert VariableType(T.Double, kind).register_alignment(file, count) == expected


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_integer_type(size):
    assert dtypes.integer_type(True, size) is dtypes.lookup(np.dtype(f"i{size}"))
    assert dtypes.integer_type(False, size) is dtypes.lookup(np.dtype(f"u{size}"))


@pytest.mark.parametrize(
    ("dtype", "lane", "lanes", "lane_bits"),
    [
        (T.FP4, T.FP4, 1, 4),
        (T.FP6x16, T.FP6, 16, 6),
        (T.Bool64, T.Bool, 64, 1),
        (T.ComplexDouble, T.Double, 2, 64),
        (T.UE4M3, T.UE4M3, 1, 8),
        (T.TF32, T.TF32, 1, 32),
    ],
)
def test_element_layout(dtype, lane, lanes, lane_bits):
    layout = dtypes.element_layout(dtype.name)
    assert (layout.dtype, layout.lane_dtype, layout.name) == (dtype, lane, dtype.name)
    assert (layout.lanes, layout.lane_bits, layout.is_packed) == (lanes, lane_bits, lanes > 1)
    assert (layout.is_bool, layout.is_complex) == (dtype is T.Bool64, dtype is T.ComplexDouble)
    assert layout.format == lane.info.format == dtype.info.format
    assert dtypes.element_layout(layout.format).dtype is lane


@pytest.mark.parametrize(
    ("count", "dtype", "size", "registers"),
    [
        (0, "fp6x16", 0, 0),
        (9, "fp4", 5, 2),
        (9, "fp4x8", 8, 2),
        (5, "fp6", 4, 1),
        (17, "fp6x16", 24, 6),
        (32, "fp6", 24, 6),
        (33, "bool", 5, 2),
        (33, "bool32", 8, 2),
        (3, "complex64", 24, 6),
        (3, "ue4m3", 3, 1),
        (3, "tf32", 12, 3),
        (3, "binary5p2se", 2, 1),
        (2**70 + 1, "fp4", 2**69 + 1, 2**67 + 1),
    ],
)
def test_room_for_values(count, dtype, size, registers):
    assert (dtypes.byte_count(count, dtype), dtypes.register_count(count, dtype)) == (
        size,
        registers,
    )


def test_packed_and_segment_types_invert_each_other():
    for packed in (dtype for dtype in REAL_TYPES if dtype.info.packing > 1):
        segment = dtypes.segment_type(packed)
        assert packed.name == f"{segment}x{packed.info.packing}"
        assert dtypes.packed_type(segment) is dtypes.packed_type(packed) is packed
        assert dtypes.segment_type(segment) is segment


STRUCT = dtypes.Struct(
    "P", {"a": dtypes.Array(dtypes.Vector("f32", 3), 2), "p": dtypes.Pointer("fp8")}
)
RECORDS = [
    VariableType(T.Half, PointerType.Buffer),
    T.FP4x8.info,
    dtypes.number_format("binary8p4se"),
    dtypes.number_format("int4"),
    dtypes.element_layout("fp6x16"),
    dtypes.target("gfx950"),
    STRUCT,
    STRUCT.layout("c"),
]


@pytest.mark.parametrize(
    "value", [*RECORDS, T.FP4x8, PointerType.NONE], ids=lambda value: type(value).__name__
)
def test_everything_pickles_hashes_and_prints_as_its_source(value):
    for twin in (
        pickle.loads(pickle.dumps(value)),
        copy.deepcopy(value),
        eval(repr(value), {name: getattr(dtypes, name) for name in dtypes.__all__}),
    ):
        assert twin == value
        assert hash(twin) == hash(value)


@pytest.mark.parametrize("record", RECORDS, ids=lambda value: type(value).__name__)
def test_records_never_change(record):
    field = record.__match_args__[0]
    with pytest.raises(AttributeError, match="never changes"):
        setattr(record, field, None)
    with pytest.raises(AttributeError, match="never changes"):
        delattr(record, field)


def test_errors_are_the_standard_kinds_and_pickle():
    for error, kind in ((InvalidValueError, ValueError), (InvalidTypeError, TypeError)):
        twin = pickle.loads(pickle.dumps(error("why")))
        assert isinstance(twin, kind)
        assert isinstance(twin, dtypes.DTypesError)


def test_using_the_package_imports_nothing_slow():
    script = """
import sys
sys.path.append(sys.argv[1])
before = set(sys.modules)
from dtypes import *
promote(lookup("fp8", target="gfx942"), "half"), number_format("binary8p4se"), spell("H", "hip")
spell(parse_type("<4 x half>"), "mlir"), promote("half", 1.0, rules="jax")
print(*set(sys.modules) - before)
"""
    # Without -S, an editable install's own hook would have imported some of them already.
    command = [sys.executable, "-S", "-c", script, f"{dtypes.__path__[0]}/.."]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(result.stdout.split())
    assert "dtypes" in imported
    assert not imported & {"numpy", "ml_dtypes", "torch", "typing", "dataclasses", "re"}


def test_the_table_of_contents_is_complete():
    assert {name for name in dir(dtypes) if not name.startswith("_")} == set(dtypes.__all__)
    assert not hasattr(dtypes, "Structure")
