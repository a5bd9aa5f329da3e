"""Asking why, and handing the terminal to `passviz bisect`, `reduce` and `debug`."""

from __future__ import annotations

import asyncio
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from textual.app import SuspendNotSupported

from passviz.analysis.select import failure
from passviz.analysis.why import Case, examine
from passviz.errors import InputError
from passviz.protocol.why import Question
from passviz.render.labels import printable
from passviz.render.text.why import why_lines
from passviz.session.why import read_answer, why_request
from passviz.tui.listings.lines import Line, Listing, line
from passviz.tui.verbs import panes
from passviz.tui.verbs.consent import allowed
from passviz.tui.verbs.paths import ask_for_a_path, unused

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


async def why(ui: Debugger, by_the_pass: bool) -> None:
    trace, node = ui.navigator.trace, ui.node
    run = trace.pass_of(ui.navigator.step)
    if by_the_pass and run is None:
        raise InputError("Go to a pass to ask it. P asks the partitioner from anywhere.")
    case = Case(node, run if by_the_pass else None)
    answer = await ui.compute(examine, trace, case)
    if isinstance(answer, Question):
        if not await allowed(ui):
            return
        ui.drawer.put("why", Listing([line((f"Running again to watch {node.name}…", "muted"))]))
        panes.open_tab(ui, "why")
        try:
            rerun = ui.background.aside(why_request(trace.recipe, answer))
            answer = read_answer(await asyncio.wrap_future(rerun))
        finally:
            ui.drawer.put("why", None)
    ui.drawer.put("why", Listing(list(map(Line, why_lines(case, answer)))))
    panes.open_tab(ui, "why")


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
        with _signals_for_a_command(), ui.app.suspend():
            print(printable(f"$ passviz {shlex.join(words)}"), flush=True)
            code = subprocess.run([sys.executable, "-m", "passviz", *words]).returncode
            if command != "debug" or code not in (0, int(failed)):
                print("\nPress enter to return to passviz.", end=" ", flush=True)
                with suppress(OSError):
                    sys.stdin.readline()
    except SuspendNotSupported:
        raise InputError(f"This needs a terminal. Run `passviz {command}` by itself.") from None


@contextmanager
def _signals_for_a_command() -> Iterator[None]:
    """Ctrl-C reaches both processes, and is meant for the command. SIGTERM ends both."""
    interrupt = signal.signal(signal.SIGINT, lambda number, frame: None)
    terminate = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
