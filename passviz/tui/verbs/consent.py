"""Asks, once a session, whether a trace's recipe may run."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from passviz.errors import InputError
from passviz.render.text.consent import consent_text
from passviz.session.recipes import names_code, why_not_rerunnable
from passviz.tui.dialogs.confirm import Confirm

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


async def allowed(ui: Debugger) -> bool:
    """False if the user declines. A recipe that cannot run is an InputError that says why."""
    recipe = ui.runs.request.recipe
    if ui.runs.may_run:
        return True
    question = Confirm("Run this recipe?", consent_text(recipe), "I trust these files")
    if names_code(recipe) and not await ui.ask(question):
        return False
    if reason := await asyncio.to_thread(why_not_rerunnable, recipe):
        raise InputError(reason)
    ui.runs.may_run = True
    return True
