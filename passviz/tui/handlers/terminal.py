"""Suspends the TUI to run another passviz command in the terminal."""

from __future__ import annotations

import shlex
import signal
import subprocess
import sys
from collections.abc import Container
from contextlib import suppress

from textual.app import SuspendNotSupported

from passviz import signals
from passviz.errors import InputError
from passviz.render.labels import printable
from passviz.tui.handlers.questions import allowed
from passviz.tui.screen import MainScreen


async def may_run_in_terminal(ui: MainScreen) -> bool:
    """Check that a command can run on the current trace. Return False if the user declines."""
    if ui.runs.running:
        raise InputError("Wait for the lowering to end, or stop it with ctrl+c.")
    if ui.runs.shown.path is None:
        raise InputError("There is no trace to start from.")
    return await allowed(ui)


def run_in_terminal(
    ui: MainScreen, command: str, *options: str, silent: Container[int] = ()
) -> None:
    """Run a passviz command on the current trace. The user must already have agreed to run it.

    Afterwards this waits for Enter so that the output can be read, unless the exit code is in
    `silent`.
    """
    method = ["--method", ui.runs.request.method] if ui.runs.request.method else []
    words = [command, str(ui.runs.shown.path), "--yes", *method, *options]
    try:
        with (
            # Both processes receive Ctrl-C, but only the command should act on it. SIGTERM ends
            # both.
            signals.collecting(signal.SIGINT),
            signals.handling({signal.SIGTERM: signals.unwind}),
            ui.app.suspend(),
        ):
            print(printable(f"$ passviz {shlex.join(words)}"), flush=True)
            code = subprocess.run([sys.executable, "-m", "passviz", *words]).returncode
            if code not in silent:
                print("\nPress enter to return to passviz.", end=" ", flush=True)
                with suppress(OSError):
                    sys.stdin.readline()
    except SuspendNotSupported:
        raise InputError(f"This needs a terminal. Run `passviz {command}` by itself.") from None
