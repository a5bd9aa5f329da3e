"""The target that is a user's script in a worker, where its writes are private."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from pathlib import Path

from msgspec.structs import replace

from passviz.capture.tracebacks import format_without_us, real_cause
from passviz.ownership import is_users_file
from passviz.protocol.request import Request
from passviz.trace import Outcome, Recipe
from passviz.worker.containment import Containment
from passviz.worker.forking import shared_descriptors
from passviz.worker.script_target import ScriptTarget
from passviz.worker.user_code import import_from_source


class IsolatedScript(ScriptTarget):
    """A script that may be run many times, with passes off. It has no standard input."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._keeps_program = True
        assert Containment.active, "a script must not run before the worker is isolated"
        self._view = Containment.active.view
        self._inherited: set[int] = set()
        # An absolute path in the working folder must lead to the same file as a relative one.
        folder = os.path.join(self._directory, "")
        self._command[1:] = [self._private_argument(word, folder) for word in self._command[1:]]

    def execute(self) -> None:
        import_from_source(Path(self._directory), Path(self._path).resolve().parent, Path.cwd())
        self._inherited = set(shared_descriptors())
        try:
            super().execute()
            _wait_for_threads()
            _wait_for_processes()
        except Exception as error:
            sys.stderr.write(format_without_us(error))
            raise

    def completed(self, outcome: Outcome, request: Request) -> Outcome:
        # Asking a lazy module for an attribute could import more.
        loaded = {n: getattr(m, "__dict__", {}).get("__file__") for n, m in [*sys.modules.items()]}
        own = {self._view.real_path(str(p)) for name, p in loaded.items() if is_users_file(name, p)}
        return super().completed(replace(outcome, user_files=tuple(sorted(own))), request)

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
        if outcome.status != "done":
            return f"{title} ended before any pass ran. {outcome.message}"
        return (
            f"{title} ran to its end, and lowered nothing: no pass ran. Its own arguments go "
            "after --."
        )

    def why_not_forkable(self) -> str:
        held = (path for fd, path in shared_descriptors().items() if fd not in self._inherited)
        return next((f"it holds {os.path.basename(path)} open" for path in held), "")

    def files_read(self) -> list[str]:
        arguments = (word.rpartition("=")[2] for word in self._recipe.script)
        named = (os.path.join(self._directory, word) for word in arguments)
        return [*filter(os.path.isfile, named)]

    def _file_attribute(self) -> str:
        return self._view.private_path(self._path)

    def _private_argument(self, word: str, folder: str) -> str:
        flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        is_inside = os.path.join(value, "").startswith(folder)
        return flag + equals + self._view.private_path(value) if is_inside else word


def _wait_for_threads() -> None:
    """Wait as Python does before it exits, since one of the threads may be doing the lowering."""
    # An executor's idle threads, such as those that build Inductor's kernels, end only when told.
    for tell in reversed(vars(threading)["_threading_atexits"]):
        tell()
    own = threading.current_thread()
    while others := [each for each in threading.enumerate() if not (each.daemon or each is own)]:
        others[0].join()


def _wait_for_processes() -> None:
    """Join or terminate the children of `multiprocessing`, as it does when Python exits."""
    if util := sys.modules.get("multiprocessing.util"):
        util._exit_function()
