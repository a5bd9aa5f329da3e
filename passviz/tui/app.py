"""The application: it puts the debugger on the terminal, and takes it off again."""

from __future__ import annotations

import asyncio
import gc
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType

from passviz import signals
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.render.theme import Theme
from passviz.trace import Trace
from passviz.tui.colours import textual_theme
from passviz.tui.debugger import Debugger
from passviz.tui.state.runs import Runs


class PassvizApp(App[None], inherit_bindings=False):
    TITLE = "passviz"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # the table of actions opens it, and never over a dialog
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+q", "quit", priority=True)]

    def __init__(self, runs: Runs, theme: Theme, watch: bool = False) -> None:
        super().__init__()
        self.animation_level = "none"
        self.register_theme(registered := textual_theme(theme))
        self.theme = registered.name
        self.debugger = Debugger(runs, theme, watch)

    def get_default_screen(self) -> Debugger:
        return self.debugger

    async def on_event(self, event: events.Event) -> None:
        typed = isinstance(event, events.Key) and not event.is_forwarded
        if typed and (self.return_code is not None or not self.screen_stack):
            return  # typed after the key that quits
        await super().on_event(event)
        if typed:
            await self.debugger.catch_up()


def run(
    source: Trace | Request,
    *,
    trace_path: Path | None = None,
    step: str | None = None,
    graph: str | None = None,
    theme: Theme,
    watch: bool = False,
) -> int:
    """Returns the exit code. Bad input is raised once the terminal is the user's again."""
    runs = Runs(source, trace_path, step, graph)
    app = PassvizApp(runs, theme, watch)
    gc.freeze()  # or each full collection, which walks the trace, would hold up a key
    with _leaving_on_signals(app):
        try:
            app.run()
        finally:
            app.debugger.background.close()
    if runs.fatal_problem:
        raise InputError(runs.fatal_problem)
    return app.return_code or runs.exit_code


def _leaving_on_signals(app: PassvizApp) -> AbstractContextManager[None]:
    def leave(number: int, frame: object) -> None:
        app.debugger.background.close()
        code = signals.exit_code(number)
        if not os.isatty(sys.stdin.fileno()):
            # The terminal is gone, and Textual would wait for ever to restore it.
            os._exit(code)
        if not app.is_running:
            raise SystemExit(code)
        asyncio.get_running_loop().call_soon_threadsafe(app.exit, None, code)

    return signals.handling(dict.fromkeys(signals.ENDINGS, leave))
