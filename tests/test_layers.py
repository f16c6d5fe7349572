"""Imports point down the list of layers, and never to another runtime."""

import ast
from pathlib import Path

import opweave

PACKAGE = Path(opweave.__file__).parent
LAYERS = [
    {"__main__", "__init__"},
    {"cli"},
    {"compat", "coverage", "extend", "jax", "dask", "inspection"},
    {
        "model",
        "model_access",
        "model_cache",
        "model_state",
        "carry",
        "shortcut",
        "state_file",
        "entry",
        "entries",
        "entry_compiler",
        "feeds",
        "explanation",
        "pickling",
    },
    {"frontends"},
    {"runtime"},
    {"providers"},
    {"loops"},
    {"passes"},
    {"ops"},
    {"ir"},
    {"locks"},
    {"limits"},
    {"errors"},
]
PEERS = ("onnxruntime", "openvino", "torch", "tensorflow", "jax", "ai_edge_litert", "circle_schema", "onnx.reference")


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.relative_to(PACKAGE), prefix + alias.name) for alias in node.names)


def depth(name):
    return next(at for at, layer in enumerate(LAYERS) if name in layer)


def test_imports_point_down():
    own = [(path, name) for path, name in imports() if name.startswith("opweave.")]
    assert own
    assert [each for each in own if depth(each[1].split(".")[1]) < depth(each[0].parts[0].removesuffix(".py"))] == []


def test_no_peer_is_imported():
    """But `opweave.jax.jit` has JAX trace its function."""
    assert {(str(path), name.split(".")[0]) for path, name in imports() if name.startswith(PEERS)} == {
        ("jax.py", "jax")
    }
