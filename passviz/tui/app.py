"""The application: it puts the main screen on the terminal, and takes it off again."""

from __future__ import annotations

import asyncio
import gc
import os
import sys
import termios
from contextlib import AbstractContextManager
from typing import ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType

from passviz import signals
from passviz.errors import InputError
from passviz.render.theme import Theme
from passviz.tui.colours import textual_theme
from passviz.tui.screen import MainScreen
from passviz.tui.state.runs import Runs
from passviz.tui.wiring import load_wiring


class PassvizApp(App[None], inherit_bindings=False):
    """The Textual application. It joins the keymap, the handlers and the main screen."""

    TITLE = "passviz"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # the keymap opens it, and never over a dialog
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+q", "quit", priority=True)]

    def __init__(self, runs: Runs, theme: Theme, watch: bool = False) -> None:
        super().__init__()
        self.animation_level = "none"
        self.register_theme(registered := textual_theme(theme))
        self.theme = registered.name
        self.debugger = MainScreen(runs, theme, watch, load_wiring())

    def get_default_screen(self) -> MainScreen:
        return self.debugger

    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key) or event.is_forwarded:
            await super().on_event(event)
            return
        if self.return_code is not None or not self.screen_stack:
            return  # typed after the key that quits
        # Acting here, and not in a widget's own queue, keeps keys in the order they were typed.
        keys = self.debugger.wiring.keymap.by_key
        action = keys.get(event.key) or keys.get(event.character or "")
        if action and self.screen is self.debugger:
            self.app_focus = True
            self.debugger.action_act(action.name)
        else:
            await super().on_event(event)
        await self.debugger.catch_up()


def run(runs: Runs, theme: Theme, watch: bool = False) -> int:
    """Returns the exit code. Bad input is raised once the terminal is the user's again."""
    app = PassvizApp(runs, theme, watch)
    gc.freeze()  # or each full collection, which walks the trace, would hold up a key
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed at no screen is no command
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
