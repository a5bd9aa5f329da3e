"""The TUI's key for `passviz debug`."""

from __future__ import annotations

from passviz.analysis.select import failure
from passviz.trace import Trace
from passviz.tui.handlers.terminal import may_run_in_terminal, run_in_terminal
from passviz.tui.keymap import Action
from passviz.tui.screen import MainScreen, ToolPanel


async def debug(ui: MainScreen) -> None:
    step = ui.navigator.step
    if await may_run_in_terminal(ui):
        failed = failure(ui.navigator.trace) is not None
        run_in_terminal(ui, "debug", "--step", step.key, silent=(0, int(failed)))


async def mention_debug_key(ui: MainScreen, trace: Trace) -> None:
    """Mention the D key under a notice about a skipped `breakpoint()` call."""
    if "breakpoint()" in ui.notice.text and trace.outcome and trace.outcome.status == "done":
        ui.notice.say(f"{ui.notice.text}\nPress D to debug the selected step.")


PANEL = ToolPanel(
    [(Action("debug", "D", "Debug: pdb inside this step"), debug)], on_run_end=mention_debug_key
)
