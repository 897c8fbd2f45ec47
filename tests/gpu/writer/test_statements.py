"""Views, evaluation order, control flow, names and comments behave as Python's would."""

import numpy as np

from gpu import KernelWriter, TileInfo
from tests.gpu.writer.helpers import Bench, assert_same


def shuffle(tile):
    """Runs alike on a tile and on an array."""
    tile[...] = tile + tile[0:1]
    tile[1:] = tile[:2]
    tile[:, 1:] = tile[:, :3] * 2
    tile[2, 1] = -5
    tile[-1] += tile[0, 0]
    before = tile * 3
    row = tile[1]
    row -= 1
    tile[0] = (before - tile)[1]
    tile[1:][:, 2:] ^= 9
    return tile


def test_views_and_overlapping_assignments(device):
    bench, start = Bench(device), np.arange(1, 13).reshape(3, 4) ** 2
    out = bench.output(shuffle(bench.loaded(start, "i32")))
    zeros = [bench.output(bench.tile(TileInfo(*info))) for info in [("f32", 2, 16), ("bool",)]]
    bench.run()
    assert_same(out.values(), shuffle(start.copy()))
    assert not any(each.read().any() for each in zeros)


def test_an_expression_keeps_the_value_it_had(device):
    bench = Bench(device)
    writer, count, total = bench.writer, bench.loaded(2, "i32"), bench.tile("i32")
    tenfold = count * 10
    with writer.for_("i", count):
        total += tenfold
        count += 1
    named = writer.constant("named", count)
    count.assign(0)
    outputs = [bench.output(each) for each in (total, tenfold, named)]
    bench.run()
    assert [each.values().item() for each in outputs] == [40, 20, 4]


def test_a_reused_expression_does_not_double_the_source():
    writer = KernelWriter()
    value = writer.scalar("value", "f32")
    for _ in range(200):
        value = value * value
    assert len(writer.source("opencl")) < 50_000


def test_branches(device):
    bench = Bench(device)
    writer, out = bench.writer, device.empty(8, "i32")
    thread, result = bench.tile("i32"), bench.tile("i32")
    thread.assign(writer.global_id(0))
    was_five = thread == 5
    with writer.if_(thread == 7):
        writer.return_()
    with writer.if_(thread < 2):
        with writer.if_(thread == 0):
            result += 10
        result += 1
    with writer.elif_(sum([thread] * 20) == 40):  # Long enough to need a variable.
        result += 2
    with writer.elif_(was_five | (sum([thread] * 20) == 60)):
        result += 3
    with writer.else_():
        result += 4
    writer.store(result, bench.tensor(out), x=thread)
    bench.run(8)
    assert out.values().tolist() == [11, 1, 2, 3, 4, 3, 4, 0]


def test_loops_count_as_range_does(device):
    bench = Bench(device)
    writer = bench.writer
    ranges = [(0, 5, 1), (5, 0, -1), (3, 3, 1), (1, 10, 4), (9, -4, -3), (0, 5, -2)]
    ranges += [(2**31 - 5, 2**31 - 1, 3), (3 - 2**31, -(2**31), -2)]
    bounds = bench.loaded([*ranges, (0, 5, 0)], "i32")
    sums = bench.tile(TileInfo("i32", len(ranges) + 1, 2))
    for row, literals in enumerate([*ranges, (0, 0, 1)]):
        for column, given in enumerate([literals, [bounds[row, each] for each in range(3)]]):
            with writer.for_("i", *given) as i:
                sums[row, column] = sums[row, column] * 7 + i % 100
    stopped = bench.tile("i32")
    with writer.for_("i", 100) as i:
        with writer.if_(i == 3):
            writer.break_()
        stopped += 1
    outputs = bench.output(sums), bench.output(stopped)
    bench.run()
    expected = [
        sum(i % 100 * 7**power for power, i in enumerate(reversed(range(*each)))) for each in ranges
    ]
    assert outputs[0].values().tolist() == [[each, each] for each in [*expected, 0]]
    assert outputs[1].values().item() == 3


def test_names_and_comments_cannot_break_the_source(device):
    names = ["float", "half", "device", "kernel", "class", "NAN", "fma", "GPU_GLOBAL", "DT_FN"]
    names += ["x", "r", "row", "t1", "sizes", "add_int", "out_stride1", "out_", "a", "a_2", "main"]
    comments = ["ends \\", "ends \\  ", "??/", "*/ /*", "one\nreturn;\rreturn;", "\0\u2028é\ud800"]
    comments += ['\n#include "reshape.inc"', "kernel void main_() {", "$r $c {}", ""]
    writer = KernelWriter("main")
    out, total = writer.tensor("out", "i32"), writer.tile("total", "i32")
    tiles = [writer.constant(name, 1) for name in names]
    with writer.if_(True):
        tiles += [writer.constant("a", 100), writer.constant("total", 1000)]
        total += sum(tiles)
    for text in comments:
        writer.comment(text)
        total += 10_000
    writer.store(total, out)
    result = device.empty(1, "i32")
    writer.compile(device)(result, grid=1)
    assert result.values().item() == len(names) + 1100 + 10_000 * len(comments)


def test_the_code_is_indented_and_plain():
    writer = KernelWriter()
    tile, gain = writer.tile("tile", TileInfo("f32", 2, 4)), writer.scalar("gain", "f32")
    with writer.for_("i", 3) as i, writer.capture() as lines, writer.if_(i != 1):
        tile[1] = (tile[1] + 0.5) * gain
    assert lines == [
        "if (i_ != 1) {",
        "    for (int c = 0; c < 4; c++)",
        "        tile_[1][c] = (tile_[1][c] + 0.5f) * gain_;",
        "}",
    ]
    for language in ("opencl", "metal"):
        assert "\n".join(" " * 8 + line for line in lines) in writer.source(language)
