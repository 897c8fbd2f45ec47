"""Imports run one way, and cross between packages only through public names or `_internal`."""

import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["dtypes", "conversions", "gpu", "dtypes_cli"]


def imports(path):
    """Each module that a file imports, with the names that it takes from it."""
    tree = ast.parse(path.read_text())
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module, [alias.name for alias in node.names]
        elif isinstance(node, ast.Import):
            for alias in node.names:
                local = alias.asname or alias.name
                yield alias.name, [a.attr for a in attributes if ast.unparse(a.value) == local]


def is_public(module, name):
    if name in importlib.import_module(module).__all__:
        return True
    path = ROOT.joinpath(*module.split("."), name)
    return not name.startswith("_") and (path.is_dir() or path.with_suffix(".py").exists())


@pytest.mark.parametrize("folder", [*LAYERS, "examples"])
def test_only_public_names_of_lower_layers_are_imported(folder):
    allowed = LAYERS[: LAYERS.index(folder)] if folder in LAYERS else LAYERS
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    for path in paths:
        for module, names in imports(path):
            package = module.split(".")[0]
            if package in LAYERS and package != folder:
                assert package in allowed, f"{path} imports {module}"
                is_shared = module == f"{package}._internal" and folder in LAYERS
                assert is_shared or "._" not in module, f"{path} imports {module}"
                assert [name for name in names if not is_public(module, name)] == [], path
