"""Enters the debugger at a requested stop or at a `breakpoint()` in the user's code."""

from __future__ import annotations

import builtins
import os
import pdb
import socket
import sys
from collections.abc import Sequence
from typing import Any

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import Observer
from passviz.capture.patches import Patches
from passviz.platforms import connect
from passviz.tools.debug.live.debugger import PythonDebugger
from passviz.tools.debug.live.stops import Stopper, TurnStopper
from passviz.tools.debug.stop import Stop
from passviz.trace.writer import TraceWriter

_STANDARD_STREAMS = 3


class DebugMonitor(Monitor):
    """Handles requested stops and `breakpoint()` calls.

    Every worker has one. Without a terminal it skips a `breakpoint()` and adds a note to the trace,
    because pdb would read an empty input and fail the lowering.
    """

    def __init__(self, context: MonitorContext) -> None:
        request, writer, self._end_run = context.request, context.writer, context.stop
        self._stop = request.task(Stop) if request.terminal else None
        self._terminal, self._writer, self._refuse = request.terminal, writer, context.refuse
        self._debugger: PythonDebugger | None = None
        self._skipped: set[str] = set()
        self._patches = Patches()
        if os.environ.get("PYTHONBREAKPOINT") != "0":
            self._patches.set(sys, "breakpointhook", self._breakpoint)
        self._patches.set(pdb, "set_trace", self._breakpoint)

    def observers(self) -> Sequence[Observer]:
        if self._stop is None:
            return [self]
        kind = TurnStopper if self._stop.when == "turn" else Stopper
        return [self, kind(self._stop, self._announce, self._refuse)]

    def recording_ends(self, error: BaseException | None) -> None:
        self._patches.remove()

    def _breakpoint(self, *args: Any, header: str | None = None, **kwargs: Any) -> None:
        frame = sys._getframe(1)
        at = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        if self._terminal:
            self._announce(header or f"breakpoint() at {at}", {}).stop_in(frame)
        elif at not in self._skipped:
            self._skipped.add(at)
            self._writer.note(
                f"The breakpoint() at {at}, in {frame.f_code.co_name}, was skipped because this "
                "run had no terminal. To stop there, run `passviz debug` on the same source with "
                "the same options."
            )

    def _announce(self, heading: str, names: dict[str, object]) -> PythonDebugger:
        """Print the heading, and return the debugger. `names` become visible in every frame."""
        if self._debugger is None:
            note = "A debugger was entered in this run, so its timings include the pause."
            # The viewer takes its terminal back when this connection closes.
            self._terminal_connection = borrow_terminal(self._terminal or "", self._writer, note)
            self._debugger = PythonDebugger(lambda: self._end_run("user"))
        print(heading)
        for name, value in names.items():
            self._patches.set(builtins, name, value)
        return self._debugger


def borrow_terminal(address: str, writer: TraceWriter, note: str) -> socket.socket:
    """Take over the viewer's standard streams until the returned connection is closed."""
    connection = socket.socket(socket.AF_UNIX)
    connect(connection, address)
    connection.sendall(b"%d\n" % os.getpid())
    os.register_at_fork(after_in_child=connection.close)
    # The viewer checks for a connection whenever the trace grows.
    writer.note(note)
    writer.flush()
    _, descriptors, _, _ = socket.recv_fds(connection, 1, _STANDARD_STREAMS)
    sys.stdout.flush()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    return connection


MONITOR = DebugMonitor
