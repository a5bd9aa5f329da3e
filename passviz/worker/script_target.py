"""The target that is a user's script or module, run as Python would run it."""

from __future__ import annotations

import ast
import builtins
import os
import random
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from passviz.capture.patches import Patches, with_constant
from passviz.trace import Recipe
from passviz.worker.target import Target

_SLOT = "the target goes here"


class ScriptTarget(Target):
    """A script that runs exactly as it would under `python`, as `passviz run` needs."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        self._command = list(recipe.script)
        self._directory = recipe.directory or os.getcwd()
        self._path = os.path.normpath(os.path.join(self._directory, self._command[0]))

    def execute(self) -> None:
        _seed_generators(self._recipe.seed)
        command = self._command
        if command[0] == "-m":
            sys.argv = command[1:]
            sys.path.insert(0, self._directory)
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
            return
        sys.argv = command
        path = self._path
        if not path.lower().endswith(".py"):
            runpy.run_path(command[0], run_name="__main__")
            return
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        module = sys.modules["__main__"] = ModuleType("__main__")
        loader = SourceFileLoader("__main__", path)
        vars(module).update(
            __file__=self._file_attribute(),
            __builtins__=builtins,
            __loader__=loader,
            __cached__=None,
        )
        code = compile(
            _with_searches(Path(path).read_bytes(), path), path, "exec", dont_inherit=True
        )
        exec(with_constant(code, _SLOT, self), vars(module))

    def _file_attribute(self) -> str:
        """Return the script's `__file__`, from which it may build the paths of its outputs."""
        return self._path


def _seed_generators(seed: int) -> None:
    """Start the global random generators from the recipe's seed, so that a re-run can match.

    A seed that the script sets itself comes later, and wins. NumPy and torch use the same
    algorithm, so they take different halves of the seed.
    """
    random.seed(seed)
    patches = Patches()
    patches.after_import("numpy.random", lambda module: module.seed(seed >> 32))
    patches.after_import("torch", lambda torch: torch.default_generator.manual_seed(seed))


def _with_searches(source: bytes, path: str) -> Any:
    """Parse a script, and add a search for passes after each top-level definition. A script may
    define a pass after building its graph, and call it at once."""
    tree: Any = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    body = []
    for statement in tree.body:
        body.append(statement)
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            call = ast.parse(f"{_SLOT!r}.look_for_functions()").body[0]
            body.append(ast.increment_lineno(call, statement.lineno - 1))
    tree.body = body
    return tree
