"""Records the lowerings of the program that it is part of: `passviz.record` and `passviz run`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import BinaryIO, ClassVar

from msgspec.structs import replace

from passviz.capture.causes import failure_text
from passviz.capture.patches import Patches
from passviz.errors import InputError
from passviz.protocol.request import INTERRUPTED, switches_of
from passviz.switches import parse_option, read_switch_file
from passviz.trace import Outcome, Recipe
from passviz.trace.writer import TraceWriter
from passviz.versions import installed_versions, mismatch


def recipe_with(option: str, switch_file: str | os.PathLike[str] | None) -> Recipe:
    file = Path(switch_file).absolute() if switch_file else None
    return Recipe(
        switch_file=str(file) if file else None,
        file_switches=read_switch_file(file).entries if file else {},
        option_switches=parse_option([option]),
    )


@contextmanager
def recording(path: str | os.PathLike[str], recipe: Recipe) -> Iterator[None]:
    watch = Watch(path, recipe)
    try:
        yield
    except BaseException as error:
        watch.end(error)
        raise
    watch.end(None)


class Watch:
    """It waits for the program to import torch, which reads the environment as it loads."""

    _open: ClassVar[Watch | None] = None

    def __init__(self, path: str | os.PathLike[str], recipe: Recipe) -> None:
        if Watch._open:
            raise InputError("A recording is already under way in this process. End it first.")
        versions = installed_versions()
        self._recipe = replace(recipe, backend="", versions=versions)
        try:
            self._file: BinaryIO = open(path, "wb")  # noqa: SIM115 (`end` closes it)
            self._writer = TraceWriter(self._file, self._recipe)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error
        if wrong_pair := mismatch(versions):
            self._writer.note(wrong_pair)
        self.look_for_functions: Callable[[], None] = lambda: None
        self._start = time.monotonic()
        self._exits = ExitStack()
        Watch._open = self
        patches = Patches()
        self._exits.callback(patches.remove)
        try:
            patches.after_import("torch", self._attach)
        except BaseException as error:
            self.end(error)
            raise

    def end(self, error: BaseException | None) -> None:
        Watch._open = None
        try:
            self._exits.__exit__(type(error) if error else None, error, None)
        finally:
            # A full disk ends the trace, which then says that it is cut short, not the program.
            with suppress(OSError), self._file:
                self._writer.end(replace(_outcome(error), seconds=time.monotonic() - self._start))

    def _attach(self, torch: ModuleType) -> None:
        from passviz.capture.recorder import Recorder

        recorder = self._exits.enter_context(Recorder(self._writer, switches_of(self._recipe)))
        self.look_for_functions = recorder.look_for_functions()

    @classmethod
    def _leave_to_parent(cls) -> None:
        """A forked child shares the file, and would write its own steps into the middle."""
        if cls._open:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), cls._open._file.fileno())


os.register_at_fork(after_in_child=Watch._leave_to_parent)


def _outcome(error: BaseException | None) -> Outcome:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return Outcome("done")
    if isinstance(error, KeyboardInterrupt):
        return Outcome("stopped", message=INTERRUPTED)
    return Outcome("failed", message=failure_text(error, "program"))
