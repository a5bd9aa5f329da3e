"""Binds a key in the TUI to `passviz bisect`."""

from __future__ import annotations

from passviz.tui.handlers.terminal import may_run_in_terminal, run_in_terminal
from passviz.tui.keymap import Action
from passviz.tui.screen import MainScreen, ToolPanel


async def bisect(ui: MainScreen) -> None:
    if await may_run_in_terminal(ui):
        run_in_terminal(ui, "bisect")


PANEL = ToolPanel([(Action("bisect", "G", "Bisect to the guilty pass"), bisect)])
