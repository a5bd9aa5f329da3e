"""Asking where to write, without losing a file that is there."""

from __future__ import annotations

import os
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from passviz.tui.dialogs.confirm import Confirm
from passviz.tui.dialogs.prompt import Prompt

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


async def ask_for_a_path(
    ui: Debugger, question: str, suggestion: str, hint: str = ""
) -> Path | None:
    text = await ui.ask(Prompt(question, suggestion, hint))
    if not text:
        return None
    # A file dragged into a terminal arrives in quotes.
    path = Path(os.path.expanduser(text.strip("'\"")))
    if os.path.isfile(path) and not await ui.ask(Confirm("Replace?", f"{path} exists.", "replace")):
        return None
    return path


def unused(stem: str, suffix: str) -> str:
    names = (f"{stem}-{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
