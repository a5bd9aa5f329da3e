"""Binds a key in the TUI to `passviz bisect`."""

from __future__ import annotations

from passviz.tui.handlers.terminal import hand_over, may_hand_over
from passviz.tui.keymap import Action
from passviz.tui.screen import MainScreen, ToolPanel


async def bisect(ui: MainScreen) -> None:
    if await may_hand_over(ui):
        hand_over(ui, "bisect")


PANEL = ToolPanel([(Action("bisect", "G", "Bisect to the guilty pass"), bisect)])
