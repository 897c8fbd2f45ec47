"""Lowers a few lines of MLIR for two GPUs, with the public API alone.

It parses the types, folds a constant exactly, picks a matrix instruction, promotes the operands of
a product, and counts the registers that each lane of a wave needs.
"""

import math
import re

import dtypes
from conversions import arithmetic, round_to

SOURCE = """
%a     = "tt.load"() : tensor<64x128xf8E4M3FN>
%b     = "tt.load"() : tensor<128x64xf8E4M3FN>
%one   = "arith.constant"() {value = 1.0} : bf16
%three = "arith.constant"() {value = 3.0} : bf16
%third = "arith.divf"(%one, %three) : bf16
%dot   = "tt.dot"(%a, %b) : tensor<64x64xf32>
%out   = "arith.mulf"(%dot, %third) : tensor<64x64xf32>
"""
OPERATION = re.compile(r'(%\w+) *= "([\w.]+)"\((.*)\)(?: \{value = (.*)\})? : (.*)')
FOLDS = {
    "arith.addf": arithmetic.add,
    "arith.mulf": arithmetic.multiply,
    "arith.divf": arithmetic.divide,
}


def pick_instruction(target, a, b, result):
    """The best instruction that fits in the tile, and that takes every value of both operands."""
    tile = (*result.shape, a.shape[1])
    fitting = [
        each
        for each in target.instructions(accumulator=result.element)
        if dtypes.can_cast(a.element, each.a)
        and dtypes.can_cast(b.element, each.b)
        and not any(size % step for size, step in zip(tile, each.shape, strict=True))
    ]
    best = min(fitting, key=lambda each: each.a.info.element_bits)
    return best, math.prod(tile) // (math.prod(best.shape) * best.products)


def lower(target):
    types, constants = {}, {}
    for name, operation, listed, literal, text in OPERATION.findall(SOURCE):
        result = types[name] = dtypes.parse_type(text, dialect="mlir", target=target)
        operands = listed.split(", ") if listed else []
        if literal:
            constants[name] = float(round_to(float(literal), result.element))
            step = f"constant {constants[name]}"
        elif operation in FOLDS and all(each in constants for each in operands):
            values = [constants[each] for each in operands]
            constants[name] = float(FOLDS[operation](*values, result.element))
            step = f"folded to {constants[name]}"
        elif operation in FOLDS:
            elements = [types[each].element for each in operands]
            step = f"computed in {dtypes.promote(*elements, rules='triton').data_type}"
        elif operation == "tt.dot":
            instruction, count = pick_instruction(target, *map(types.get, operands), result)
            step = f"{count} x {instruction}, on {instruction.a} operands"
        else:
            step = f"{result.byte_count} bytes loaded"
        # A tensor is spread over the lanes of one wave, and each lane has its own copy of a scalar.
        registers = math.ceil(result.register_count / (target.wave_size if result.shape else 1))
        print(f"  {name:7}{registers:4} registers  {step}")


if __name__ == "__main__":
    for gpu in ("gfx942", "sm_89"):
        print(gpu)
        lower(dtypes.target(gpu))
