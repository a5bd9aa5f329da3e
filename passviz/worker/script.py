"""Runs the user's program as Python would, with the recorder attached. For `passviz run`."""

from __future__ import annotations

import ast
import atexit
import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from passviz.capture.own_frames import format_without_us
from passviz.capture.patches import with_constant
from passviz.trace import Recipe
from passviz.worker.in_process import Watch
from passviz.worker.tuning import with_stack_room

_SLOT = "the watch goes here"


def main() -> None:
    trace, recipe = sys.argv[1], msgspec.json.decode(sys.argv[2], type=Recipe)
    watch = Watch(trace, recipe)
    ending: list[BaseException | None] = [None]
    # Registered first, so it runs after the program's own handlers and threads.
    atexit.register(lambda: watch.end(ending[0]))
    try:
        with_stack_room(lambda: _run(list(recipe.script), watch))
    except BaseException as error:
        ending[0] = error
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = lambda kind, raised, _: sys.stderr.write(format_without_us(raised))
        raise


def _run(command: list[str], watch: Watch) -> None:
    if command[0] == "-m":
        sys.argv = command[1:]
        sys.path.insert(0, os.getcwd())
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        return
    sys.argv = command
    path = os.path.abspath(command[0])
    if not path.endswith(".py"):
        runpy.run_path(command[0], run_name="__main__")
        return
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __builtins__=builtins, __loader__=loader, __cached__=None)
    code = compile(_announcing(Path(path).read_bytes(), path), path, "exec", dont_inherit=True)
    exec(with_constant(code, _SLOT, watch), vars(module))


def _announcing(source: bytes, path: str) -> Any:
    """A script may define a pass after its graph and call it at once, so each is looked at."""
    tree: Any = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    body = []
    for statement in tree.body:
        body.append(statement)
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            call = ast.parse(f"{_SLOT!r}.look_for_functions()").body[0]
            body.append(ast.increment_lineno(call, statement.lineno - 1))
    tree.body = body
    return tree
