"""Feeds mutated type names to everything that reads one, under a memory cap. Run by `make fuzz`.

A fault is any exception but our own, an answer that takes over a second, or a message that is long
or holds a control character.
"""

import random
import resource
import sys
import time
from contextlib import suppress

import conversions
import dtypes

PIECES = [
    *"0123456789xX_-.:<>=|+ \t\n\0{}%'\"\\",
    "٣",
    "²",
    "İ",
    "ß",
    "\ud800",
    "9" * 200,
    "\x1b[2J",
]
PIECES += ["torch.", "np.", "tl.", "cutlass::", "binary", "p", "se", "uf", "fnuz", "gfx", "sm_"]
PIECES += [*"[](),*?!#", "vector<", "tensor<", "!tt.ptr<", "vscale x ", " addrspace(", "<=", "->"]
SHAPED = [
    "tensor<?x128x!tt.ptr<f16, 1>, #ttg.blocked<{order = [1, 0]}>>",
    'memref<4xvector<[2]xindex>, affine_map<(d0) -> (d0)>, "x">',
    *("tensor<*xcomplex<f32>>", "!llvm.ptr<3>", "*kfp16:16", "<vscale x 4 x i24>", "e2m3x2"),
    *("[2 x [3 x half addrspace(3)*]]", "bf16[<=8,128]{1,0:T(8,128)}", "pointer<fp16>"),
]


def known_names():
    names = ["binary8p4se", "binary16p1uf", "gfx942:sramecc+:xnack-", "sm_90a", "PointerGlobal"]
    for dialect in dtypes.dialects():
        for dtype in dtypes.DataType:
            with suppress(dtypes.DTypesError):
                names.append(dtypes.spell(dtype, dialect))
    return [*names, *conversions.BlockFormat.names()]


def mutated(rng, names):
    name = rng.choice(rng.choice([names, SHAPED]))
    for _ in range(rng.randrange(5)):
        start = rng.randrange(len(name) + 1)
        piece = rng.choice([rng.choice(PIECES), rng.choice(names), chr(rng.randrange(0x3000)), ""])
        name = (
            name[:start] + piece * rng.choice([1, 1, 1, 2, 99]) + name[start + rng.randrange(3) :]
        )
    return name


def readers(rng, names):
    dialect = rng.choice([None, *dtypes.dialects()])
    target = rng.choice([None, None, "gfx942", mutated(rng, names)])
    return [
        lambda name: dtypes.lookup(name, dialect=dialect, target=target),
        lambda name: dtypes.spell(name, dialect or name),
        lambda name: dtypes.promote(name, "half"),
        lambda name: dtypes.parse_type(name, dialect=dialect, target=target),
        lambda name: dtypes.spell(dtypes.parse_type(name), dialect or "mlir"),
        lambda name: dtypes.promote(name, 1.5, rules=rng.choice(["numpy", "jax", name])),
        dtypes.number_format,
        dtypes.element_layout,
        dtypes.target,
        dtypes.DataTypeInfo.get,
        conversions.BlockFormat.get,
    ]


def main(seconds):
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    rng, names, faults, count = random.Random(0), known_names(), {}, 0
    stop = time.monotonic() + seconds
    while (start := time.monotonic()) < stop:
        name, count = mutated(rng, names), count + 1
        try:
            rng.choice(readers(rng, names))(name)
        except dtypes.DTypesError as error:
            if len(str(error)) > 1000 or not str(error).isprintable():
                faults.setdefault(f"message: {str(error)[:12]!a}", name)
        except Exception as error:
            faults.setdefault(f"{type(error).__name__}: {str(error)[:30]!a}", name)
        if time.monotonic() - start > 1:
            faults.setdefault("slow", name)
    for fault, name in faults.items():
        print(f"{fault} from {name[:200]!a}")
    print(f"{count} names in {seconds:.0f} s, {len(faults)} kinds of fault")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 180))
