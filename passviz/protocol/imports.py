"""Decides which framework a worker can import in advance, and so which checkpoint it can use."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from passviz.trace import Recipe

Framework = Literal["torch", "executorch"]

_HARMLESS = frozenset({"torch", "torchao", "torchvision", "executorch", "numpy"})
_LOADS_EXIR = ("executorch.exir", "executorch.backends.")


def framework_of(recipe: Recipe) -> Framework | None:
    """Return the framework that a recipe loads first.

    This is None for a script that may set environment variables first, which torch reads on import.
    """
    if not recipe.script:
        return "torch" if recipe.backend == "inductor" else "executorch"
    names = list(_leading_imports(Path(recipe.directory or "", recipe.script[0])))
    if any(name.startswith(_LOADS_EXIR) for name in names):
        return "executorch"
    return "torch" if any(name.partition(".")[0] == "torch" for name in names) else None


def _leading_imports(script: Path) -> Iterator[str]:
    """Yield the modules that a script imports before any of the user's code runs."""
    try:
        tree = ast.parse(script.read_bytes())
    except (OSError, SyntaxError, ValueError):  # a module, or an error that the run will report
        return
    for statement in tree.body[ast.get_docstring(tree) is not None :]:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names = [f"{statement.module}.{alias.name}" for alias in statement.names]
        else:
            return
        for name in names:
            top = name.partition(".")[0]
            is_beside = (script.parent / f"{top}.py").exists()
            if is_beside or top not in _HARMLESS | sys.stdlib_module_names:
                return
            yield name
