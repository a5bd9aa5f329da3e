"""Asks the user whether a trace's code may run, and where to write a file."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from itertools import count
from pathlib import Path

from passviz.errors import InputError
from passviz.outputs import ForeignFile
from passviz.render.text.consent import consent_text
from passviz.session.recipes import names_code, why_not_rerunnable
from passviz.tui.dialogs.questions import ConfirmDialog, PromptDialog
from passviz.tui.screen import MainScreen

# The TUI has no --force, so it cannot use ForeignFile's own message.
NOT_REPLACED = "Not replacing {}: passviz did not write it as this kind of file. Use another name."


async def allowed(ui: MainScreen) -> bool:
    """Return whether the lowering may run again, asking the user first if it comes from a trace.

    Raises InputError with the reason if it cannot run.
    """
    recipe = ui.runs.request.recipe
    if ui.runs.may_run:
        return True
    question = ConfirmDialog("Run this trace's code?", consent_text(recipe), "I trust these files")
    if names_code(recipe) and not ui.runs.agreed and not await ui.ask(question):
        return False
    if reason := await asyncio.to_thread(why_not_rerunnable, recipe):
        raise InputError(reason)
    ui.runs.may_run = True
    return True


async def ask_for_a_path(
    ui: MainScreen,
    question: str,
    suggestion: str,
    hint: str = "",
    check: Callable[[Path], None] = lambda path: None,
) -> Path | None:
    """Ask where to write a file, and return None if the user cancels.

    `check` raises InputError for a path that must not be written. Replacing any other existing file
    needs the user's confirmation.
    """
    text = await ui.ask(PromptDialog(question, suggestion, hint))
    if not text:
        return None
    # A path that is dragged into a terminal arrives in quotes.
    path = Path(os.path.expanduser(text.strip("'\"")))
    try:
        check(path)
    except ForeignFile:
        raise InputError(NOT_REPLACED.format(path)) from None
    if os.path.isfile(path) and not await ui.ask(
        ConfirmDialog("Replace?", f"{path} exists.", "replace")
    ):
        return None
    return path


def unused(stem: str, suffix: str) -> str:
    """Return a file name that does not exist yet, adding a number to `stem` if necessary."""
    names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
