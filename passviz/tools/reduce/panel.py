"""The TUI's key for `passviz reduce`."""

from __future__ import annotations

from passviz.tui.handlers.questions import ask_for_a_path, unused
from passviz.tui.handlers.terminal import hand_over, may_hand_over
from passviz.tui.keymap import Action
from passviz.tui.screen import MainScreen, ToolPanel


async def reduce(ui: MainScreen) -> None:
    if await may_hand_over(ui):
        suggestion = unused("reduced", ".pt2")
        if path := await ask_for_a_path(ui, "Write the reduced model to", suggestion):
            hand_over(ui, "reduce", "-o", str(path))


PANEL = ToolPanel([(Action("reduce", "R", "Reduce the model, keeping the fault"), reduce)])
