"""Handing the terminal to `passviz bisect`, `reduce` and `debug`."""

from __future__ import annotations

import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from textual.app import SuspendNotSupported

from passviz import signals
from passviz.analysis.select import failure
from passviz.errors import InputError
from passviz.render.labels import printable
from passviz.tui.verbs.consent import allowed
from passviz.tui.verbs.paths import ask_for_a_path, unused

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


async def bisect(ui: Debugger) -> None:
    if await _ready(ui):
        _hand_over(ui, "bisect")


async def reduce(ui: Debugger) -> None:
    if await _ready(ui):
        suggestion = unused("reduced", ".pt2")
        if path := await ask_for_a_path(ui, "Write the reduced model to", suggestion):
            _hand_over(ui, "reduce", "-o", str(path))


async def debug(ui: Debugger) -> None:
    step = ui.navigator.step
    if await _ready(ui):
        _hand_over(ui, "debug", "--step", step.key)


async def _ready(ui: Debugger) -> bool:
    if ui.runs.running:
        raise InputError("Wait for the lowering to end, or stop it with ctrl+c.")
    if ui.runs.shown.path is None:
        raise InputError("There is no trace to start from.")
    return await allowed(ui)


def _hand_over(ui: Debugger, command: str, *options: str) -> None:
    """The command starts from the trace on show, whose recipe the user has agreed to."""
    words = [command, str(ui.runs.shown.path), "--yes", *options]
    failed = failure(ui.navigator.trace) is not None
    try:
        with (
            # Ctrl-C reaches both processes, and is meant for the command. SIGTERM ends both.
            signals.collecting(signal.SIGINT),
            signals.handling({signal.SIGTERM: signals.unwind}),
            ui.app.suspend(),
        ):
            print(printable(f"$ passviz {shlex.join(words)}"), flush=True)
            code = subprocess.run([sys.executable, "-m", "passviz", *words]).returncode
            if command != "debug" or code not in (0, int(failed)):
                print("\nPress enter to return to passviz.", end=" ", flush=True)
                with suppress(OSError):
                    sys.stdin.readline()
    except SuspendNotSupported:
        raise InputError(f"This needs a terminal. Run `passviz {command}` by itself.") from None
