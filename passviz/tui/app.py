"""Starts the Textual application, and restores the terminal when it ends."""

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
    """The Textual application, which shows the main screen and dispatches keys to it."""

    TITLE = "passviz"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # the keymap opens it instead, so it never covers a dialog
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
            return  # the key was typed after the one that quit
        # Handle the key here instead of in a widget's queue, so that keys act in the order typed.
        keys = self.debugger.wiring.keymap.by_key
        action = keys.get(event.key) or keys.get(event.character or "")
        if action and self.screen is self.debugger:
            self.app_focus = True
            self.debugger.action_act(action.name)
        else:
            await super().on_event(event)
        await self.debugger.catch_up()


def run(runs: Runs, theme: Theme, watch: bool = False) -> int:
    """Run the TUI and return its exit code. InputError is raised after restoring the terminal."""
    app = PassvizApp(runs, theme, watch)
    # Keep the trace out of garbage collection, where scanning it would delay key presses.
    gc.freeze()
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # discard keys typed before the TUI appeared
    with _exiting_on_signals(app):
        try:
            app.run()
        finally:
            app.debugger.background.close()
    if runs.fatal_problem:
        raise InputError(runs.fatal_problem)
    return app.return_code or runs.exit_code


def _exiting_on_signals(app: PassvizApp) -> AbstractContextManager[None]:
    def leave(number: int, frame: object) -> None:
        app.debugger.background.close()
        code = signals.exit_code(number)
        if not os.isatty(sys.stdin.fileno()):
            # The terminal is gone, and Textual would wait forever to restore it.
            os._exit(code)
        if not app.is_running:
            raise SystemExit(code)
        asyncio.get_running_loop().call_soon_threadsafe(app.exit, None, code)

    return signals.handling(dict.fromkeys(signals.ENDINGS, leave))
