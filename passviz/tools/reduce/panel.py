"""Binds a key in the TUI to `passviz reduce`."""

from __future__ import annotations

from passviz.tools.reduce.repro.files import check_model_output
from passviz.tui.handlers.questions import ask_for_a_path, unused
from passviz.tui.handlers.terminal import may_run_in_terminal, run_in_terminal
from passviz.tui.keymap import Action
from passviz.tui.screen import MainScreen, ToolPanel


async def reduce(ui: MainScreen) -> None:
    if await may_run_in_terminal(ui):
        question, suggestion = "Write the reduced model to", unused("reduced", ".pt2")
        if path := await ask_for_a_path(ui, question, suggestion, check=check_model_output):
            run_in_terminal(ui, "reduce", "-o", str(path))


PANEL = ToolPanel([(Action("reduce", "R", "Reduce the model, keeping the fault"), reduce)])
