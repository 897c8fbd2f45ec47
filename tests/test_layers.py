"""Imports run one way, and cross between packages only through public names or `_internal`."""

import ast
import graphlib
import importlib
from collections import defaultdict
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
                is_shared = module.endswith("._internal") and folder in LAYERS
                if not is_shared:
                    assert "._" not in module, f"{path} imports {module}"
                    assert [name for name in names if not is_public(module, name)] == [], path


def source_modules():
    paths = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }


@pytest.mark.parametrize("package", LAYERS)
def test_no_import_circle(package):
    """Imports inside functions and under TYPE_CHECKING count too."""
    modules = source_modules()
    needs = defaultdict(set)
    for importer, path in modules.items():
        if importer.split(".")[0] == package:
            for module, names in imports(path):
                for child in [f"{module}.{name}" for name in names] or [module]:
                    needs[importer].add(child if child in modules else module)
            needs[importer].discard(importer)  # A package that imports its C extension.
    assert needs
    graphlib.TopologicalSorter(needs).prepare()  # Raises CycleError, with the circle.


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, path in source_modules().items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    shared = {name: modules for name, modules in homes.items() if len(modules) > 1}
    assert not shared, str(shared)
