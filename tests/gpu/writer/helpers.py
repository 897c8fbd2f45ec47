"""What the writer's tests share."""

import numpy as np

from gpu import KernelWriter, TileInfo

NUMPY_TYPES = {
    "Bool": np.bool_,
    "UInt8": np.uint8,
    "Int8": np.int8,
    "UInt16": np.uint16,
    "Int16": np.int16,
    "UInt32": np.uint32,
    "Int32": np.int32,
    "Half": np.float16,
    "Float": np.float32,
}


class Bench:
    """One kernel with the memory for its tensors, so that many checks share a compilation."""

    def __init__(self, device):
        self.device = device
        self.writer = KernelWriter("bench")
        self.arguments = []

    def tensor(self, memory):
        self.arguments.append(memory)
        return self.writer.tensor(f"tensor{len(self.arguments)}", memory.dtype)

    def tile(self, info):
        return self.writer.tile(f"tile{len(self.writer._body.log)}", info)

    def loaded(self, values, dtype):
        """A tile whose lanes the compiler cannot know."""
        values = np.atleast_2d(values)
        tile = self.tile(TileInfo(dtype, *values.shape))
        self.writer.load(tile, self.tensor(self.device.upload(values, dtype)))
        return tile

    def output(self, tile):
        """Store a tile to a new buffer."""
        buffer = self.device.empty(tile.info.shape, tile.info.dtype)
        self.writer.store(tile, self.tensor(buffer))
        return buffer

    def run(self, grid=1):
        self.writer.compile(self.device)(*self.arguments, grid=grid)


def assert_same(actual, expected, label=""):
    """Equal values, with the sign of zero compared, and any NaN as good as another."""
    actual, expected = (np.asarray(each, np.float64) for each in (actual, expected))
    np.testing.assert_array_equal(actual, expected, err_msg=str(label), strict=True)
    signs = (np.signbit(each) & (each == 0) for each in (actual, expected))
    np.testing.assert_array_equal(*signs, err_msg=f"{label}: signs of zero")
