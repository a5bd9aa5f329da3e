"""Starts and stops runs, in response to a key or to a watched file being saved."""

from __future__ import annotations

import asyncio
from functools import partial

from msgspec.structs import replace

from passviz.session.watch import FileWatch
from passviz.switches import read_switch_file
from passviz.tools.bisect.result import Skip
from passviz.tui.handlers import panes, stepping
from passviz.tui.handlers.progress import RUNNING, conclude
from passviz.tui.handlers.questions import allowed
from passviz.tui.screen import MainScreen

_WATCH_SECONDS = 0.2


def begin(ui: MainScreen) -> None:
    if ui.runs.may_run:
        start(ui)
    else:
        conclude(ui, ui.runs.shown)
    if ui.watching:
        ui.spawn(partial(_watch, ui), "watch")


def start(ui: MainScreen, skip: Skip | None = None) -> None:
    ui.runs.start(ui.background.start, ui.drawer.tab, skip)
    ui.switches.refresh()
    if ui.runs.baseline:
        ui.drawer.put("compare", RUNNING)
        open_tab = ui.wiring.keymap.tabs.get(ui.drawer.tab or "")
        if not (open_tab and open_tab.stays_open):
            panes.open_tab(ui, "compare")


async def run_again(ui: MainScreen) -> None:
    if await allowed(ui):
        state = ui.runs.switch_state
        if state.recipe.switch_file:
            entries = read_switch_file(state.recipe.switch_file).entries
            state.recipe = replace(state.recipe, file_switches=entries)
        start(ui)


def stop(ui: MainScreen) -> None:
    if ui.background.cancel_asides():
        ui.notice.say("Stopped.")
    elif ui.runs.running:
        ui.background.stop()
        if ui.runs.navigator and ui.runs.shown is ui.runs.latest:
            stepping.go_to_the_end(ui)
        ui.notice.say("Stopping the lowering. The steps so far are kept.")
    else:
        ui.notice.say("Nothing is running. Press q to quit.")


async def _watch(ui: MainScreen) -> None:
    if not await allowed(ui):
        return
    watch = FileWatch(ui.runs.request.recipe)
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        watch.include(ui.runs.latest.trace)
        if watch.saved():
            ui.notice.say("")
            ui.spawn(partial(run_again, ui), "saved")
