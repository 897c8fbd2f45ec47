"""Loads and stores: the guards and addresses round each row of a tile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dtypes import DataType, InvalidTypeError, InvalidValueError
from gpu._writer.expressions import Value, check_writable, grouped
from gpu._writer.kernel_body import braced, indented, repeated
from gpu._writer.lane_codec import check_load, decoded, encoded
from gpu._writer.parameters import WORD_BITS, TensorArgument
from gpu._writer.sampler import TensorSampler
from gpu._writer.tile_types import WIDTHS

_TEXEL = "xyzw"  # the names of its lanes
_HOW_TO_ALIGN = (
    "build x from multiples, as in global_id(0) * {0} or x // {0} * {0}, and name it with "
    "constant(): nothing is known of a tile that can be assigned"
)


@dataclass(frozen=True)
class Access:
    """One tile's worth of a tensor. Its code has the `long`s x and y in scope."""

    tile: Value
    tensor: TensorArgument
    sampler: TensorSampler
    x: Value
    y: str
    """The text of y for row `$r`."""
    z: Value
    batch: Value

    def load(self) -> None:
        """Write the code that fills the tile."""
        check_writable(self.tile, "load")
        self._check(stores=False)
        check_load(self.tensor, self.tile)
        lines = self._read_texel() if self.sampler.storage == "image" else self._read_row()
        lines = _guarded(self._row_test(), lines)
        if self.sampler.mode_y == "clamp_to_border_max_only":
            lines[-1:] = braced("} else", self._each_column([f"{self.tile.text} = 0;"]))
        self._emit(f"Load {self.tile.info} from {self.tensor.name}.", lines, stores=False)

    def store(self, rounding: str, saturate: bool) -> None:
        """Write the code that stores the tile."""
        self._check(stores=True)
        item = encoded(self.tensor, self.tile, rounding, saturate)
        if self.sampler.storage == "image":
            lines = self._write_texel(item)
        elif self.tensor.layout.is_packed:
            lines = self._write_words(item)
        else:
            lines = [self._row_pointer(""), *self._each_lane_inside(f"row[x + $c] = {item};")]
        lines = _guarded(self._row_test(), lines)
        self._emit(f"Store {self.tile.info} to {self.tensor.name}.", lines, stores=True)

    def _check(self, stores: bool) -> None:
        tensor, storage = self.tensor, self.sampler.storage
        if tensor.storage not in (None, storage):
            raise InvalidValueError(
                f"tensor {tensor.name!r} already has {tensor.storage} storage in this kernel; "
                f"declare another for the {storage}"
            )
        if self.sampler.format == "dim0_dim1xdim2_1" and self.z.number != 0:
            raise InvalidValueError("format dim0_dim1xdim2_1 has no z; add z * dim(1) to y")
        if storage != "image":
            return
        if tensor.layout.dtype not in (DataType.Float, DataType.Half):
            raise InvalidTypeError(
                f"an image holds Float or Half, but {tensor.name!r} is {tensor.layout.name}"
            )
        if self.tile.info.width != len(_TEXEL):
            raise InvalidValueError(f"an image takes tiles of width 4, not {self.tile.info}")
        if tensor.storage and tensor.is_written != stores:
            raise InvalidValueError(f"one kernel cannot both load and store image {tensor.name!r}")
        if self.x.multiple % len(_TEXEL):
            raise InvalidValueError(
                f"x must start a texel of image {tensor.name!r}, but is not known to be a "
                f"multiple of 4; {_HOW_TO_ALIGN.format(4)}"
            )

    def _emit(self, comment: str, lines: Sequence[str], stores: bool) -> None:
        height = self.tile.info.height
        lines = [f"const long x = {self.x.text}, y = {self.y};", *lines]
        lines = [line.replace("$r", "r" if height > 1 else "0") for line in lines]
        head = f"for (int r = 0; r < {height}; r++)" if height > 1 else ""
        self.tile.body.emit([f"// {comment}", *braced(head, lines)], writes_tile=not stores)
        self.tensor.storage = self.sampler.storage
        self.tensor.is_written |= stores

    def _row_test(self) -> str | None:
        if self.sampler.mode_y != "clamp_to_border_max_only":
            return "y >= 0" if self.sampler.mode_y == "skip_less_than_zero" else None
        rows = self.tensor.size("dim1")
        if self.sampler.format == "dim0_dim1xdim2_1":
            rows = f"(long){rows} * {self.tensor.size('dim2')}"
        return f"y >= 0 && y < {rows}"

    def _lane_test(self, column: str, mode: str | None) -> str | None:
        if mode is None:
            return None
        dim0 = self.tensor.size("dim0")
        if mode == "masked":
            return f"x + {column} >= 0 && x + {column} < {dim0}"
        return f"x > 0 || {column} <= ({dim0} - 1) % {self.tile.info.width}"

    def _each_column(self, lines: Sequence[str]) -> list[str]:
        return repeated("c", self.tile.info.width, lines)

    def _each_lane_inside(self, statement: str) -> list[str]:
        return self._each_column(_when(self._lane_test("$c", self.sampler.mode_x), statement))

    def _row_offset(self) -> str:
        """Strides are `long`, so no product overflows."""
        terms = [f"y * {self.tensor.size('stride1')}"]
        for coordinate, stride in ((self.z, "stride2"), (self.batch, "stride3")):
            if coordinate.number != 0:
                terms.append(f"{grouped(coordinate.text)} * {self.tensor.size(stride)}")
        return " + ".join(terms)

    def _row_pointer(self, qualifier: str) -> str:
        pointer = f"GPU_GLOBAL {qualifier}{self.tensor.item_type} *row"
        return f"{pointer} = {self.tensor.symbol} + {self._row_offset()};"

    def _read_row(self) -> list[str]:
        lane = decoded(self.tensor, self.tile, "x + $c")
        if self.sampler.mode_x == "masked":
            lane = f"{self._lane_test('$c', 'masked')} ? {lane} : 0"
            lines = self._each_column([f"{self.tile.text} = {lane};"])
        else:
            lines = self._each_lane_inside(f"{self.tile.text} = {lane};")
        return [self._row_pointer("const "), *lines]

    def _write_words(self, item: str) -> list[str]:
        """Build whole words, with zeros past the row's end, and store them without a read."""
        bits, mode = self.tensor.layout.lane_bits, self.sampler.mode_x or "masked"
        self._check_whole_words(WORD_BITS // math.gcd(WORD_BITS, bits))
        count = self.tile.info.width * bits // WORD_BITS
        insert = f"dt_set_lane_{self.tile.body.codec(self.tensor.layout.dtype)}(words, $c, {item});"
        write = f"row[x * {bits} / {WORD_BITS} + $w] = words[$w];"
        return [
            self._row_pointer(""),
            f"uint words[{count}] = {{0}};",
            *self._each_column(_when(self._lane_test("$c", mode), insert)),
            *repeated(
                "w", count, _when(self._lane_test(f"$w * {WORD_BITS} / {bits}", mode), write)
            ),
        ]

    def _check_whole_words(self, run: int) -> None:
        """Prove that the store covers whole words. `run` is the fewest lanes that fill some."""
        tensor, width = self.tensor, self.tile.info.width
        refusal = (
            f"the store to {tensor.layout.name} tensor {tensor.name!r} could share a word with "
            "another thread"
        )
        if width % run:
            widths = " or ".join(str(each) for each in WIDTHS if each % run == 0)
            advice = f"a tile of width {widths}, or " if widths else ""
            raise InvalidValueError(
                f"{refusal}: {width} lanes do not fill whole words; use {advice}"
                f"an unpacked {tensor.layout.lane_dtype.name} tensor"
            )
        if self.x.multiple % run:
            raise InvalidValueError(
                f"{refusal}: x is not known to be a multiple of {run}; {_HOW_TO_ALIGN.format(run)}"
            )
        if self.sampler.mode_x == "overlapping_min":
            tensor.check_row(tensor.fixed_dim(0) or 0, run)
            tensor.row_multiple = run

    def _if_in_image(self, statement: str) -> list[str]:
        """No language defines an access outside an image without a sampler."""
        image, dim0 = self.tensor.symbol, self.tensor.size("dim0")
        test = f"x >= 0 && x < {dim0} && line >= 0 && line < GPU_IMAGE_HEIGHT({image})"
        return [f"const long line = {self._row_offset()};", *_when(test, statement)]

    def _read_texel(self) -> list[str]:
        read = f"texel = GPU_READ_IMAGE({self.tensor.symbol}, (uint)(x / 4), (uint)line);"
        return [
            "float4 texel = GPU_VECTOR(float4)(0.0f);",
            *self._if_in_image(read),
            *(f"{self.tile.at('$r', str(at))} = texel.{name};" for at, name in enumerate(_TEXEL)),
        ]

    def _write_texel(self, item: str) -> list[str]:
        if self.tensor.layout.dtype is DataType.Half:  # Some GPUs truncate what they write.
            item = f"dt_decode_{self.tile.body.codec(DataType.Half)}({item})"
        dim0, image = self.tensor.size("dim0"), self.tensor.symbol
        return [
            "float lanes[4];",
            *self._each_column([f"lanes[$c] = x + $c < {dim0} ? {grouped(item)} : 0.0f;"]),
            "const float4 texel = GPU_VECTOR(float4)(lanes[0], lanes[1], lanes[2], lanes[3]);",
            *self._if_in_image(f"GPU_WRITE_IMAGE({image}, (uint)(x / 4), (uint)line, texel);"),
        ]


def _when(test: str | None, statement: str) -> list[str]:
    return [f"if ({test})", *indented([statement])] if test else [statement]


def _guarded(test: str | None, lines: list[str]) -> list[str]:
    return braced(f"if ({test})", lines) if test else lines
