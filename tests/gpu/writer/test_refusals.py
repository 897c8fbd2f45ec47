"""What the writer refuses, at the call that is wrong."""

from types import SimpleNamespace

import numpy as np
import pytest

from dtypes import FloatFormat, InvalidTypeError, InvalidValueError
from gpu import KernelWriter, TensorSampler, TileInfo

IMAGE = TensorSampler("image")


@pytest.fixture
def k():
    """A kernel with some of everything declared."""
    w = KernelWriter()
    tiles = {"f": ("f32", 2, 4), "h": ("f16", 2, 4), "i": ("i32",), "u": ("u32",), "b": ("bool",)}
    tiles |= {"f8": ("f32", 1, 8), "f16": ("f32", 1, 16), "rows": ("i32", 3, 1)}
    tensors = {"floats": "f32", "bytes": "Int8", "fp4": "FP4x8", "fp6": "FP6x16", "mask": "Bool32"}
    return SimpleNamespace(
        w=w,
        id=w.global_id(0),
        pair=w.constant("pair", [1, 2]),
        **{name: w.tile(name, TileInfo(*info)) for name, info in tiles.items()},
        **{name: w.tensor(name, dtype) for name, dtype in tensors.items()},
    )


def enter(block):
    with block:
        pass


TYPE_ERRORS = [
    ("cannot promote 'Float' with 'Int32'", lambda k: k.f + k.i),
    ("cannot promote", lambda k: k.b + k.i),
    ("no negative values", lambda k: k.i < k.u),
    ("Half cannot hold every Float", lambda k: k.h.assign(k.f)),
    ("0.5 is not a value of Int32", lambda k: k.i * 0.5),
    ("True is not a value of Float", lambda k: k.f + True),
    ("expected a tile or a number", lambda k: k.f + "1"),
    ("expected a tile or a number", lambda k: np.ones(4) * k.f),
    ("divide with //", lambda k: k.i / 2),
    ("modulo does not apply to Float", lambda k: k.f % 2),
    ("shift_left does not apply", lambda k: k.f << 1),
    ("exp does not apply to Int32", lambda k: k.i.exp()),
    ("needs a Bool condition", lambda k: k.i.select(1, 2)),
    ("bitcast is between", lambda k: k.h.bitcast("i32")),
    ("no truth value", lambda k: 0 < k.i < 4),
    ("read-only", lambda k: (k.i + 1).assign(0)),
    ("read-only", lambda k: k.pair[0, 1].assign(0)),
    ("read-only", lambda k: k.w.load(k.id, k.bytes)),
    ("must be an integer", lambda k: k.f[k.i]),
    ("Half cannot hold", lambda k: k.h[:, :2].multiply_accumulate(k.f, k.f)),
    ("stay in tensors", lambda k: TileInfo("fp8")),
    ("up to 32 bits, not Double", lambda k: k.w.tensor("d", "f64")),
    ("Bool scalar", lambda k: enter(k.w.if_(k.f > 0))),
    ("Bool scalar", lambda k: enter(k.w.if_(k.i))),
    ("integer scalars", lambda k: enter(k.w.for_("n", 2.5))),
    ("tiles that can: Float", lambda k: k.w.load(k.h, k.floats)),
    ("tiles that can: Half, Float", lambda k: k.w.load(k.i, k.fp4)),
    ("x must be a 1x1 integer tile", lambda k: k.w.load(k.f, k.floats, x=1.0)),
    ("y must be a 1x1 integer tile", lambda k: k.w.load(k.f, k.floats, y=k.rows)),
    ("y must be a 2x1 integer tile", lambda k: k.w.load_indirect(k.f, k.floats, y=k.rows)),
    ("expected a Tensor", lambda k: k.w.load(k.f, k.f)),
    ("must be a tile", lambda k: k.w.store(k.floats, k.f)),
    (r"\.cast\(\) it first", lambda k: k.w.store(k.i, k.floats)),
    ("pass saturate=True", lambda k: k.w.store(k.i, k.bytes)),
    ("pass saturate=True", lambda k: k.w.store(k.f, k.bytes)),
    ("True or False", lambda k: k.w.store(k.f, k.floats, saturate="no")),
    ("image holds Float or Half", lambda k: k.w.load(k.f, k.fp4, IMAGE)),
    ("must be text", lambda k: k.w.comment(3)),
    ("takes a gpu.Device", lambda k: k.w.compile("opencl")),
]

VALUE_ERRORS = [
    ("width is one of", lambda k: TileInfo("f32", 1, 5)),
    ("height must be from 1", lambda k: TileInfo("f32", 0, 4)),
    ("do not match", lambda k: k.f + k.f8),
    ("larger than the target", lambda k: k.f[0].assign(k.f)),
    ("-1 does not fit UInt32", lambda k: k.u + -1),
    ("does not fit Half", lambda k: k.h * 1e6),
    ("row 2 is outside", lambda k: k.f[2]),
    ("column 9 is outside", lambda k: k.f[0, :9]),
    ("no step", lambda k: k.f[:, ::2]),
    ("casts to integers", lambda k: k.i.cast("f32", saturate=True)),
    ("transpose of NxK", lambda k: k.f.multiply_accumulate(k.f, k.f)),
    ("already declared", lambda k: k.w.tile("floats", "f32")),
    *[
        ("a name must", lambda k, name=name: k.w.tile(name, "f32"))
        for name in ["0", "", "a b", "a;", "a\n", "é", "__FILE_", "a" * 65]
    ],
    ("axis must be from 0 to 2", lambda k: k.w.global_id(3)),
    ("must be from 0 to 3", lambda k: k.floats.dim(4)),
    ("must not be zero", lambda k: enter(k.w.for_("n", 0, 4, 0))),
    ("directly follow", lambda k: enter(k.w.else_())),
    ("inside a for_", lambda k: k.w.break_()),
    ("another KernelWriter", lambda k: k.i + KernelWriter().global_id()),
    ("another KernelWriter", lambda k: KernelWriter().load(k.f, k.floats)),
    ("another KernelWriter", lambda k: k.w.load(k.f, KernelWriter().tensor("t", "f32"))),
    ("mode_y is one of", lambda k: TensorSampler(mode_y="OverlappingMin")),
    ("mode_x is one of", lambda k: TensorSampler(mode_x="SkipLessThanZero")),
    ("is for buffers", lambda k: TensorSampler("image", mode_x="OverlappingMin")),
    ("tiles of width 4", lambda k: k.w.load(k.f8, k.floats, IMAGE)),
    ("must start a texel", lambda k: k.w.load(k.f, k.floats, IMAGE, x=k.id * 2)),
    ("no z", lambda k: k.w.load(k.f, k.floats, TensorSampler(format="dim0_dim1xdim2_1"), z=1)),
    ("unknown rounding for a store", lambda k: k.w.store(k.f, k.floats, rounding="stochastic")),
    ("share a word.*width 8 or 16", lambda k: k.w.store(k.f, k.fp4)),
    ("share a word.*width 16", lambda k: k.w.store(k.f8, k.fp6)),
    ("share a word.*use an unpacked Bool", lambda k: k.w.store(k.b, k.mask)),
    ("share a word.*multiple of 16", lambda k: k.w.store(k.f16, k.fp6, x=k.id * 8)),
    ("use opencl, metal", lambda k: k.w.source("hip")),
]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [(InvalidTypeError, *each) for each in TYPE_ERRORS]
    + [(InvalidValueError, *each) for each in VALUE_ERRORS],
)
def test_a_wrong_call_is_refused_and_writes_nothing(k, error, message, call):
    with k.w.capture() as lines, pytest.raises(error, match=message):
        call(k)
    assert lines == []


ALIGNED = [
    lambda k: 16,
    lambda k: k.i * 24 - 8,
    lambda k: k.i << 3,
    lambda k: k.i & -8,
    lambda k: k.i // 8 * 8,
    lambda k: (k.id * 2) * (k.i * 4),
    lambda k: (k.i * 8).maximum(0).cast("u16"),
    lambda k: k.b.select(k.i * 16, 8),
    lambda k: k.w.constant("x", k.i * 8),
    lambda k: k.w.constant("x", [0, 8, 32])[0, 1],
    lambda k: k.w.scalar("x", "i32", multiple_of=24),
]
UNALIGNED = [
    lambda k: 4,
    lambda k: k.id,
    lambda k: k.i,
    lambda k: k.id * 8 + 4,
    lambda k: k.id * 12,
    lambda k: k.id * 8 >> 1,
    lambda k: k.id * 8 // 2,
    lambda k: k.id * 8 | k.i,
    lambda k: k.id * 8 % 12,
    lambda k: ~(k.id * 8),
    lambda k: 4 << k.i,
    lambda k: (k.id * 8).minimum(k.fp4.dim(0)),
    lambda k: (k.id * 8).cast("Int8", saturate=True),
    lambda k: (k.id * 8).cast("f16").cast("i32"),
    lambda k: k.b.select(k.i * 16, 4),
    lambda k: k.w.constant("x", [0, 8, 3])[0, 2],
]


@pytest.mark.parametrize("x", ALIGNED)
def test_a_packed_store_takes_what_is_sure_to_be_aligned(k, x):
    with k.w.capture() as lines:
        k.w.store(k.f8, k.fp4, x=x(k))
    assert any("= words[0];" in line for line in lines)


@pytest.mark.parametrize("x", UNALIGNED)
def test_a_packed_store_refuses_the_rest(k, x):
    with pytest.raises(InvalidValueError, match="share a word with another thread"):
        k.w.store(k.f8, k.fp4, x=x(k))


def test_a_counter_is_aligned_as_its_start_and_step_are(k):
    with k.w.for_("x", 8, k.i, 16) as x:
        k.w.store(k.f8, k.fp4, x=x)
    for start, step in [(4, 8), (0, 4)]:
        with k.w.for_("x", start, 64, step) as x, pytest.raises(InvalidValueError, match="share"):
            k.w.store(k.f8, k.fp4, x=x)


def test_an_overlapping_store_needs_rows_of_whole_words(k):
    ragged = k.w.tensor("ragged", "FP4x8", (None, 20))
    with pytest.raises(InvalidValueError, match=r"rows of 20 values.*share a word"):
        k.w.store(k.f16, ragged, TensorSampler(mode_x="overlapping_min"))


def test_values_do_not_outlive_their_block(k):
    with k.w.for_("n", 4) as counter:
        inner, result = k.w.tile("inner", TileInfo("i32", 2, 1)), k.i + 1
        escaped = [counter, inner, inner[0], result]
        with pytest.raises(InvalidValueError, match="block is open"):
            k.w.source("metal")
    for tile in escaped:
        with k.w.if_(k.b), pytest.raises(InvalidValueError, match="outside the block"):
            k.i.assign(tile)


def test_else_must_follow_its_if_directly(k):
    enter(k.w.if_(k.b))
    k.i.assign(1)
    with pytest.raises(InvalidValueError, match="directly follow"):
        enter(k.w.elif_(k.b))
    enter(k.w.if_(k.b))
    enter(k.w.else_())
    with pytest.raises(InvalidValueError, match="directly follow"):
        enter(k.w.else_())


def test_a_tensor_has_one_storage_and_an_image_one_direction(k):
    k.w.load(k.f, k.floats, IMAGE)
    with pytest.raises(InvalidValueError, match="already has image storage"):
        k.w.load(k.f, k.floats)
    with pytest.raises(InvalidValueError, match="both load and store"):
        k.w.store(k.f, k.floats, IMAGE)


def test_two_formats_cannot_share_a_name(k):
    first, second = (FloatFormat("mine", bits, 2, specials="fn") for bits in (2, 3))
    k.w.load(k.f, k.w.tensor("first", first))
    with pytest.raises(InvalidValueError, match="mine"):
        k.w.load(k.f, k.w.tensor("second", second))


def test_arguments_stop_at_metals_limit():
    writer = KernelWriter()
    for index in range(30):
        writer.scalar(f"a{index}", "i32")
    with pytest.raises(InvalidValueError, match="at most 30"):
        writer.tensor("more", "f32")
