"""A trace's recipe names code to run and files to read, so the user must agree to it first."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from passviz.errors import InputError
from passviz.render.labels import printable
from passviz.session.recipes import why_not_rerunnable
from passviz.trace import Recipe
from passviz.tui.dialogs.confirm import Confirm

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


async def allowed(ui: Debugger) -> bool:
    """False if the user declines. A recipe that cannot run is an InputError that says why."""
    recipe = ui.runs.request.recipe
    if ui.runs.may_run:
        return True
    names_files = (recipe.model or recipe.sample) and not recipe.script
    if names_files and not await ui.ask(Confirm("Run this recipe?", _question(recipe), "run it")):
        return False
    if reason := await asyncio.to_thread(why_not_rerunnable, recipe):
        raise InputError(reason)
    ui.runs.may_run = True
    return True


def _question(recipe: Recipe) -> str:
    named = [
        ("model", recipe.model),
        ("sample", recipe.sample),
        ("backend", recipe.backend),
        *(("pass", spec) for spec in recipe.passes),
        *(("import", module) for module in recipe.imports),
        ("switches", recipe.switch_file),
        ("folder", recipe.directory),
    ]
    rows = [f"  {what:<9}{printable(name)}" for what, name in named if name]
    warning = "The lowering must run again. A model or a pass can run any code: do you trust these?"
    return "\n".join([warning, "", *rows])
