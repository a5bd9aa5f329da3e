"""What handlers ask before they act: whether a recipe may run, and where to write."""

from __future__ import annotations

import asyncio
import os
from itertools import count
from pathlib import Path

from passviz.errors import InputError
from passviz.render.text.consent import consent_text
from passviz.session.recipes import names_code, why_not_rerunnable
from passviz.tui.dialogs.questions import ConfirmDialog, PromptDialog
from passviz.tui.screen import MainScreen


async def allowed(ui: MainScreen) -> bool:
    """False if the user declines. A recipe that cannot run is an InputError that says why."""
    recipe = ui.runs.request.recipe
    if ui.runs.may_run:
        return True
    question = ConfirmDialog("Run this recipe?", consent_text(recipe), "I trust these files")
    if names_code(recipe) and not ui.runs.agreed and not await ui.ask(question):
        return False
    if reason := await asyncio.to_thread(why_not_rerunnable, recipe):
        raise InputError(reason)
    ui.runs.may_run = True
    return True


async def ask_for_a_path(
    ui: MainScreen, question: str, suggestion: str, hint: str = ""
) -> Path | None:
    text = await ui.ask(PromptDialog(question, suggestion, hint))
    if not text:
        return None
    # A file dragged into a terminal arrives in quotes.
    path = Path(os.path.expanduser(text.strip("'\"")))
    if os.path.isfile(path) and not await ui.ask(
        ConfirmDialog("Replace?", f"{path} exists.", "replace")
    ):
        return None
    return path


def unused(stem: str, suffix: str) -> str:
    names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
