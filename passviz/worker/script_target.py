"""The target that is a user's script or module, run as Python would run it."""

from __future__ import annotations

import ast
import builtins
import os
import random
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from passviz.capture.patches import Patches, with_constant
from passviz.capture.tracebacks import format_without_us, real_cause
from passviz.errors import InputError
from passviz.ownership import is_users_file
from passviz.protocol.request import Request
from passviz.trace import Outcome, Recipe
from passviz.worker.diverted_files import DivertedFiles
from passviz.worker.forking import shared_descriptors
from passviz.worker.target import Target
from passviz.worker.user_code import import_from_source

SEED = 0

_SLOT = "the target goes here"


class ScriptTarget(Target):
    """A script that runs for real, as under `passviz run`."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._command = list(recipe.script)

    def execute(self) -> None:
        _seed_generators()
        command = self._command
        if command[0] == "-m":
            sys.argv = command[1:]
            sys.path.insert(0, os.getcwd())
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
            return
        sys.argv = command
        path = os.path.abspath(command[0])
        if not path.lower().endswith(".py"):
            runpy.run_path(command[0], run_name="__main__")
            return
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        module = sys.modules["__main__"] = ModuleType("__main__")
        loader = SourceFileLoader("__main__", path)
        vars(module).update(
            __file__=path, __builtins__=builtins, __loader__=loader, __cached__=None
        )
        code = compile(_announcing(Path(path).read_bytes(), path), path, "exec", dont_inherit=True)
        exec(with_constant(code, _SLOT, self), vars(module))


class RehearsedScript(ScriptTarget):
    """A script in a worker, which may run it many times with passes off.

    It has no input, and the programs that it saves go to the worker's scratch folder.
    """

    def __init__(self, recipe: Recipe, scratch: Path) -> None:
        super().__init__(recipe)
        self._keeps_program = True
        self._recipe = recipe
        self._files = DivertedFiles(scratch)
        self._inherited: set[int] = set()
        try:
            os.chdir(recipe.directory or ".")
        except OSError as error:
            raise InputError(f"Cannot run in {recipe.directory}: {error.strerror}.") from error

    def execute(self) -> None:
        import_from_source(Path.cwd(), Path(self._command[0]).resolve().parent)
        self._inherited = set(shared_descriptors())
        try:
            with self._files.diverting():
                super().execute()
                _wait_for_threads()
        except Exception as error:
            sys.stderr.write(format_without_us(error))
            raise

    def completed(self, outcome: Outcome, request: Request) -> Outcome:
        self._files.close()
        # Asking a lazy module for an attribute could import more.
        loaded = {n: getattr(m, "__dict__", {}).get("__file__") for n, m in [*sys.modules.items()]}
        own = sorted({str(path) for name, path in loaded.items() if is_users_file(name, path)})
        return super().completed(replace(outcome, user_files=tuple(own)), request)

    def failure_text(self, error: BaseException) -> str:
        cause = real_cause(error)
        frames = traceback.extract_tb(cause.__traceback__)
        own = [frame for frame in frames if is_users_file("__main__", frame.filename)]
        at = f" ({os.path.basename(own[-1].filename)}:{own[-1].lineno})" if own else ""
        if isinstance(cause, EOFError) and cause.args == ("EOF when reading a line",):
            return (
                f"The script asks for input{at}, and has none here. Have it take arguments, "
                "which go after --, or record it once with `passviz run`."
            )
        text = super().failure_text(error)
        return text and text + at

    def why_nothing_was_recorded(self, outcome: Outcome) -> str:
        title = self._recipe.title
        if outcome.status == "failed":
            return f"{title} ended before any pass ran. {outcome.message}"
        return (
            f"{title} ran to its end, and lowered nothing: no pass ran in its process. Its own "
            "arguments go after --. Child processes are not recorded, so run pytest without -n."
        )

    def why_not_forkable(self) -> str:
        held = [
            path for number, path in shared_descriptors().items() if number not in self._inherited
        ]
        if held:
            return f"it holds {os.path.basename(held[0])} open"
        return "it holds a temporary folder" if self._files.temporary_folders() else ""

    def files_read(self) -> list[str]:
        arguments = (word.rpartition("=")[2] for word in self._recipe.script)
        named = (os.path.join(self._recipe.directory or "", word) for word in arguments)
        return [*self._files.read, *filter(os.path.isfile, named)]

    def parking(self) -> Callable[[Path], None]:
        return self._files.carried_over()


def _wait_for_threads() -> None:
    """As Python does before it leaves, since one of them may be doing the lowering."""
    # An executor's idle threads, such as those that build Inductor's kernels, end only when told.
    for tell in reversed(vars(threading)["_threading_atexits"]):
        tell()
    own = threading.current_thread()
    while others := [each for each in threading.enumerate() if not (each.daemon or each is own)]:
        others[0].join()


def _seed_generators() -> None:
    """Runs of one script must be comparable. A seed that the script sets itself comes later."""
    random.seed(SEED)
    patches = Patches()
    patches.after_import("numpy.random", lambda module: module.seed(SEED))
    patches.after_import("torch", lambda torch: torch.default_generator.manual_seed(SEED))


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
