"""Handing the terminal to a command of passviz, and taking it back."""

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


async def may_hand_over(ui: MainScreen) -> bool:
    """False if the user declines to run the recipe."""
    if ui.runs.running:
        raise InputError("Wait for the lowering to end, or stop it with ctrl+c.")
    if ui.runs.shown.path is None:
        raise InputError("There is no trace to start from.")
    return await allowed(ui)


def hand_over(ui: MainScreen, command: str, *options: str, silent: Container[int] = ()) -> None:
    """Runs the command on the trace on show, whose recipe the user has agreed to.

    It then waits for enter, unless the exit code is one of `silent`, which leave nothing to read.
    """
    method = ["--method", ui.runs.request.method] if ui.runs.request.method else []
    words = [command, str(ui.runs.shown.path), "--yes", *method, *options]
    try:
        with (
            # Ctrl-C reaches both processes, and is meant for the command. SIGTERM ends both.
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
