"""Write one kernel in Python, and run it as OpenCL C and as Metal.

The kernel sums bags of rows from an FP4 embedding table, and stores each sum as FP8.
"""

import numpy as np

import conversions
import gpu

BAG, WIDTH = 4, 8

writer = gpu.KernelWriter("embedding_bag")
table = writer.tensor("table", "FP4x8")
bags = writer.tensor("bags", "i32", shape=(None, BAG, 1))
sums = writer.tensor("sums", "FP8x4")
scale = writer.scalar("scale", "f32")

# A multiple of 8 starts on a word of FP8x4, so the writer allows the store below.
x = writer.constant("x", writer.global_id(0) * WIDTH)
bag = writer.global_id(1)

indices = writer.tile("indices", gpu.TileInfo("i32", BAG, 1))
rows = writer.tile("rows", gpu.TileInfo("f32", BAG, WIDTH))
writer.load(indices, bags, z=bag)

writer.comment("A negative index pads its bag: that row stays zero.")
padded = gpu.TensorSampler(mode_x="masked", mode_y="skip_less_than_zero")
with writer.capture() as look_up:
    writer.load_indirect(rows, table, padded, x=x, y=indices)

total = writer.tile("total", gpu.TileInfo("f32", 1, WIDTH))
for row in rows:
    total += row
writer.store(total * scale, sums, x=x, y=bag, saturate=True)

print("load_indirect wrote:", *look_up, sep="\n    ")

weights = conversions.round_to(np.random.default_rng(0).normal(0, 2, (100, 21)), "FP4")
chosen = np.array([[3, 99, 41, 7], [12, -1, -1, -1], [5, 5, 60, -1]])[..., None]
expected = np.where(chosen < 0, 0, weights[chosen[..., 0]]).sum(axis=1) * 0.25

for device in gpu.devices():
    result = device.empty(expected.shape, "FP8x4")
    kernel = writer.compile(device)
    grid = (-(-weights.shape[1] // WIDTH), len(chosen))
    kernel(device.upload(weights, "FP4x8"), device.upload(chosen, "i32"), result, 0.25, grid=grid)
    assert np.array_equal(result.read(), conversions.encode(expected, "FP8x4", saturate=True))
    print(f"{device.name} ({device.language}): the same bits as the host")
