"""`dtypes promote`."""

from collections.abc import Callable
from typing import Any

import click

import dtypes
from dtypes import DTypesError
from dtypes_cli._formats import element_only, naming_options, read_format
from dtypes_cli._options import json_option
from dtypes_cli._output import print_facts, print_json

# By JSON key: the rule's label, and the rule.
_RULES: dict[str, tuple[str, Callable[[Any, Any], dtypes.DataType]]] = {
    "strict": ("promote", lambda a, b: dtypes.promote(a, b).data_type),
    "non_strict": (
        "promote, not strict",
        lambda a, b: dtypes.promote(a, b, strict=False).data_type,
    ),
    "common_type": ("common_type", lambda a, b: dtypes.common_type(a, b)),
}


def _outcome(rule: Callable[[Any, Any], dtypes.DataType], operands: list[Any]) -> dict[str, Any]:
    try:
        result = rule(*operands)
    except DTypesError as error:
        return {"type": None, "lossless": None, "reason": str(error)}
    lossless = all(dtypes.can_cast(operand, result) for operand in operands)
    return {"type": result.name, "lossless": lossless, "reason": None}


def _in_words(outcome: dict[str, Any]) -> str:
    if outcome["reason"]:
        return f"refused: {outcome['reason']}"
    return (
        f"{outcome['type']} ({'holds every value' if outcome['lossless'] else 'can lose values'})"
    )


@click.command()
@click.argument("lhs", metavar="A")
@click.argument("rhs", metavar="B")
@json_option
@naming_options
def promote(lhs: str, rhs: str, json: bool) -> None:
    """Show the type in which A and B meet under each rule, or why the rule refuses.

    `promote` is rocRoller's rule, strict and to the letter. `common_type` is the narrowest type
    that holds every value of both.
    """
    operands = [element_only(read_format(name)).dtype for name in (lhs, rhs)]
    names = [operand.name for operand in operands]
    outcomes = {key: _outcome(rule, operands) for key, (_, rule) in _RULES.items()}
    if json:
        print_json({"operands": names, **outcomes})
    else:
        lines = {_RULES[key][0]: _in_words(outcome) for key, outcome in outcomes.items()}
        print_facts({"operands": " and ".join(names), **lines})
