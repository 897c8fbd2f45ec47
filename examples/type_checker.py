"""A type checker for kernel expressions, built on the public API of `dtypes`.

It infers the type of each expression for a GPU target, and notes where a value may be lost.
"""

import ast

import dtypes
from dtypes import VariableType


class CheckError(Exception):
    """An expression that has no type."""


class Checker:
    """Types `a + b`, `a * b`, `pointer[index]`, `a @ b` and casts such as `fp32(a)`."""

    def __init__(self, target: str, declarations: dict[str, str]) -> None:
        self.target = dtypes.target(target)
        self.variables = {name: self.parse_type(text) for name, text in declarations.items()}
        self.notes: list[str] = []

    def parse_type(self, text: str) -> VariableType:
        """Any ecosystem's name for a type, with a closing `*` for a pointer."""
        value = VariableType(dtypes.lookup(text.removesuffix("*"), target=self.target))
        return value.pointer() if text.endswith("*") else value

    def check(self, source: str) -> VariableType:
        self.notes = []
        return self.infer(ast.parse(source, mode="eval").body)

    def infer(self, node: ast.expr) -> VariableType:
        match node:
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Call(ast.Name(type_name), [argument]):
                return self.convert([self.infer(argument)], self.parse_type(type_name))
            case ast.Subscript(base, index):
                pointer = self.infer(base)
                if not pointer.is_pointer:
                    raise CheckError(f"{ast.unparse(base)} is not a pointer")
                return dtypes.promote(pointer, self.infer(index)).dereferenced()
            case ast.BinOp(left, ast.MatMult(), right):
                return self.accumulator(self.infer(left), self.infer(right))
            case ast.BinOp(left, _, right):
                operands = [self.infer(left), self.infer(right)]
                result = dtypes.promote(*operands)
                return result if result.is_pointer else self.convert(operands, result)
        raise CheckError(f"cannot type {ast.unparse(node)}")

    def convert(self, operands: list[VariableType], result: VariableType) -> VariableType:
        if not all(dtypes.can_cast(operand, result) for operand in operands):
            safe = dtypes.common_type(*operands)
            self.notes.append(f"{result.data_type} may lose values that {safe} would keep")
        return result

    def accumulator(self, a: VariableType, b: VariableType) -> VariableType:
        choices = self.target.accumulators(a, b)
        if not choices:
            raise CheckError(f"{self.target} cannot multiply {a.data_type} by {b.data_type}")
        return VariableType(choices[0])


def main() -> None:
    declarations = {
        "weights": "fp8*",
        "grads": "bf8*",
        "i": "int32_t",
        "bias": "torch.bfloat16",
        "scale": "__half",
        "tiny": "e2m1",
    }
    expressions = [
        "weights + i",
        "weights[i] * scale",
        "weights[i] @ grads[i] + bias",
        "scale * bias",
        "fp32(scale) * bias",
        "tiny @ weights[i]",
        "weights[scale]",
        "scale + i",
    ]
    for target in ("gfx942:sramecc+:xnack-", "sm_100a"):
        checker = Checker(target, declarations)
        print(f"{checker.target}: weights is {checker.variables['weights']}")
        for source in expressions:
            try:
                verdict = "; ".join([str(checker.check(source)), *checker.notes])
            except (CheckError, dtypes.DTypesError) as error:
                verdict = f"error: {error}"
            print(f"  {source:30} {verdict}")


if __name__ == "__main__":
    main()
