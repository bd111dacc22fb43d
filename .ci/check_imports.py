"""Checks the import rules of docs/architecture.md. Exits 1 and lists each breach."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

PARTS = ("parc", "worker", "manager", "loaders")
FRONT = ("__init__", "__main__", "api", "cli", "demo")  # may import anything
MAY_IMPORT = {
    "parc": {"parc"},
    "worker": {"worker", "parc", "shared"},
    "manager": {"manager", "worker", "parc", "shared"},
    "loaders": {"loaders", "shared"},
    "shared": {"shared"},
    "front": {*PARTS, "shared", "front"},
}
TASKVINE_MODULE = Path("manager/engines/vine_process.py")
TRAINING_PACKAGES = ("torch", "datasets", "tokenizers")
NOT_ON_WORKERS = ("pandas", "pydantic", "duckdb", "yaml", "rich")


def layer_of(name: str) -> str:
    """The layer of `flowdc.NAME`."""
    return name if name in PARTS else "front" if name in FRONT else "shared"


def imported_names(path: Path) -> Iterator[tuple[int, list[str]]]:
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = (node.module or "").split(".")
            yield from ((node.lineno, [*module, alias.name]) for alias in node.names)


def objection(path: Path, name: list[str]) -> str | None:
    top = path.with_suffix("").parts
    layer = layer_of(top[1] if top[0] == "flowdc" else top[0])
    package = name[0]
    if package == "flowdc":
        is_allowed = len(name) == 1 or layer_of(name[1]) in MAY_IMPORT[layer]
        return None if is_allowed else f"{layer} may not import {layer_of(name[1])}"
    if package in PARTS:
        return f"write flowdc.{package}"
    if layer == "parc" and package not in sys.stdlib_module_names:
        return "parc uses only the standard library"
    if package == "ndcctools" and path != TASKVINE_MODULE:
        return f"only {TASKVINE_MODULE} imports ndcctools"
    if package in TRAINING_PACKAGES and layer != "loaders":
        return f"only the loaders import {package}"
    if package in NOT_ON_WORKERS and layer == "worker":
        return f"workers do not have {package}"
    return None


def breaches(root: Path) -> list[str]:
    paths = [
        path.relative_to(root) for top in (*PARTS, "flowdc") for path in (root / top).rglob("*.py")
    ]
    return [
        f"{path}:{line}: {reason}"
        for path in paths
        if not (path.parts[0] == "flowdc" and path.parts[1] in PARTS)  # links to the four folders
        for line, name in imported_names(root / path)
        if (reason := objection(path, name))
    ]


if __name__ == "__main__":
    found = breaches(Path.cwd())
    print("\n".join(found) or "The import rules hold.")
    sys.exit(bool(found))
