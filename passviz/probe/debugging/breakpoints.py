"""Enters the debugger at the user's own `breakpoint()`, or notes it where there is no terminal."""

from __future__ import annotations

import builtins
import os
import pdb
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch.export import ExportedProgram

from passviz.capture.observer import Observer
from passviz.capture.patches import Patches
from passviz.probe.base import Probe
from passviz.probe.debugging.debugger import Debugger
from passviz.probe.debugging.stops import Stopper, TurnStopper
from passviz.probe.debugging.terminal import borrow_terminal
from passviz.protocol.request import Request
from passviz.trace.writer import TraceWriter


class Debugging(Probe):
    """Every run has one, since a debugger that reads an empty input would fail the lowering."""

    def __init__(self, request: Request, program: ExportedProgram, writer: TraceWriter) -> None:
        self._stop = request.stop if request.terminal else None
        self._terminal, self._writer = request.terminal, writer
        self._debugger: Debugger | None = None
        self._passed: set[str] = set()
        self._patches = Patches()
        if os.environ.get("PYTHONBREAKPOINT") != "0":
            self._patches.set(sys, "breakpointhook", self._breakpoint)
        self._patches.set(pdb, "set_trace", self._breakpoint)

    def observers(self) -> Sequence[Observer]:
        if self._stop is None:
            return [self]
        kind = TurnStopper if self._stop.when == "turn" else Stopper
        return [self, kind(self._stop, self._announce)]

    def recording_ends(self, error: BaseException | None) -> None:
        self._patches.remove()

    def _breakpoint(self, *args: Any, header: str | None = None, **kwargs: Any) -> None:
        frame = sys._getframe(1)
        at = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        if self._terminal:
            self._announce(header or f"breakpoint() at {at}", {}).stop_in(frame)
        elif at not in self._passed:
            self._passed.add(at)
            self._writer.note(
                f"The breakpoint() at {at}, in {frame.f_code.co_name}, was passed: this run had "
                "no terminal. To stop there, run `passviz debug` on the same model with the same "
                "options."
            )

    def _announce(self, heading: str, names: dict[str, object]) -> Debugger:
        """`names` can be typed in any frame."""
        if self._debugger is None:
            note = "A debugger was entered in this run, so its times include the pause."
            # Kept, since the viewer takes its terminal back once this is closed.
            self._loan = borrow_terminal(self._terminal or "", self._writer, note)
            self._debugger = Debugger()
        print(heading)
        for name, value in names.items():
            self._patches.set(builtins, name, value)
        return self._debugger


@contextmanager
def passing_breakpoints() -> Iterator[None]:
    """While the user's files are imported, before there is a trace or a terminal."""

    def passed(*args: Any, **kwargs: Any) -> None:
        frame = sys._getframe(1)
        at = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        print(f"The breakpoint() at {at} was passed: it runs on import. Move it into the pass.")

    patches = Patches()
    patches.set(sys, "breakpointhook", passed)
    patches.set(pdb, "set_trace", passed)
    try:
        yield
    finally:
        patches.remove()
