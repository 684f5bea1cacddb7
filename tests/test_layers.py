"""Imports point down the layers."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "graphcell"
# From the bottom up. Those in RE_EXPORTS only re-export, so no layer may import them.
LAYERS = [
    "log", "extras", "late", "atomic", "integers", "context", "ir", "backend", "parallel", "tensor",
    "frontend", "transforms", "nn", "exchange", "dataset", "train", "models",
]  # fmt: skip
RE_EXPORTS = ["ops", "common", "communication", "amp", "__init__", "__main__"]


def imported_parts(source, package):
    """Each part of graphcell that `source` imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            modules = [f"{base}.{alias.name}" for alias in node.names]
        else:
            continue
        for root, *path in (module.split(".") for module in modules):
            if root == "graphcell":
                yield path[0] if path else "__init__"


def upward_imports(file, source):
    parts = Path(file).with_suffix("").parts
    if parts[0] in RE_EXPORTS:
        return []
    assert parts[0] in LAYERS, f"{file} belongs to no layer: add its package to LAYERS"
    allowed = LAYERS[: LAYERS.index(parts[0]) + 1]
    imported = imported_parts(source, ".".join(["graphcell", *parts[:-1]]))
    return [part for part in imported if part not in allowed]


def test_no_module_imports_from_a_layer_above_it():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = {file: upward_imports(file, path.read_text(encoding="utf-8")) for file, path in files.items()}
    assert "ir/graph.py" in found
    assert {file: parts for file, parts in found.items() if parts} == {}


@pytest.mark.parametrize(
    ("file", "source", "expected"),
    [
        ("ir/graph.py", "import graphcell.nn.cell", ["nn"]),
        ("ir/graph.py", "def f():\n    from ..backend import cpu", ["backend"]),
        ("nn/loss/loss.py", "from graphcell import Tensor, context, ops", ["Tensor", "ops"]),
        ("parallel/__init__.py", "from graphcell.transforms.plan import plan", ["transforms"]),
    ],
)
def test_every_spelling_of_an_upward_import_is_noticed(file, source, expected):
    assert upward_imports(file, source) == expected


def test_importing_graphcell_loads_neither_the_planner_nor_llvm_nor_an_extra():
    program = "import sys, graphcell; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "graphcell.nn" in loaded.split()
    heavy = {
        "graphcell.parallel.planner",
        "graphcell.train",
        "llvmlite",
        "ml_dtypes",
        "networkx",
        "mpi4py",
        "PIL",
    }
    assert heavy & set(loaded.split()) == set()
