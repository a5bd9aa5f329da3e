"""Drives the TUI in Textual's headless mode, as a user would."""

import asyncio
import functools
from contextlib import asynccontextmanager

from passviz.render.theme import load_theme
from passviz.tui.app import PassvizApp
from passviz.tui.state.runs import Runs

_PATIENCE_SECONDS = 120


def story(test):
    """Lets pytest run a coroutine."""
    return functools.wraps(test)(lambda *args, **kwargs: asyncio.run(test(*args, **kwargs)))


@asynccontextmanager
async def opened(source, size=(80, 24), watch=False, **where):
    app = PassvizApp(Runs(source, **where), load_theme("dark"), watch)
    async with app.run_test(size=size) as pilot:
        await pilot.pause()
        yield User(pilot)


class User:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.ui = pilot.app.debugger

    @property
    def step(self):
        return self.ui.navigator.step

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def answer(self, key, text):
        """Opens a prompt, types over its suggestion, and accepts."""
        await self.press(key)
        self.app.screen.query_one("Input").value = text
        await self.press("enter")

    async def click(self, text, times=1):
        y, row = next((y, row) for y, row in enumerate(self.screen.split("\n")) if text in row)
        await self.pilot.click(offset=(row.index(text), y), times=times)
        await self.pilot.pause()

    async def until(self, condition):
        for _ in range(_PATIENCE_SECONDS * 10):
            if condition():
                return
            if self.app.return_code is not None:
                break
            await asyncio.sleep(0.1)
        raise AssertionError(f"It never happened. The screen:\n{self.screen}")

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def waits_for_the_run(self, number):
        await self.until(lambda: self.ui.runs.latest.number >= number and self.ui.runs.latest.done)
        await self.pilot.pause()
