"""Starting and stopping runs, by key or on a save."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from passviz.protocol.request import Numerics
from passviz.session.watch import FileWatch
from passviz.switches import read_switch_file
from passviz.tui.progress import RUNNING, conclude
from passviz.tui.verbs import panes, stepping
from passviz.tui.verbs.consent import allowed

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger

_WATCH_SECONDS = 0.2


def begin(ui: Debugger) -> None:
    if ui.runs.may_run:
        start(ui)
    else:
        conclude(ui, ui.runs.shown)
    if ui.watching:
        ui.spawn(partial(_watch, ui), "watch")


def start(ui: Debugger, compare: bool = True) -> None:
    ui.runs.start(ui.background.start)
    ui.switches.refresh()
    if ui.runs.baseline:
        ui.drawer.put("compare", RUNNING)
        if compare and ui.drawer.tab not in ("compare", "findings", "output"):
            panes.open_tab(ui, "compare")


async def run_again(ui: Debugger) -> None:
    if await allowed(ui):
        board = ui.runs.switchboard
        if board.recipe.switch_file:
            entries = read_switch_file(board.recipe.switch_file).entries
            board.recipe = replace(board.recipe, file_switches=entries)
        start(ui)


async def toggle_numerics(ui: Debugger) -> None:
    runs = ui.runs
    if runs.request.numerics and not runs.running:
        runs.request = replace(runs.request, check=False, numerics=None)
        ui.notice.say("Later runs will leave the values unchecked.")
    elif await allowed(ui):
        runs.request = replace(runs.request, check=True, numerics=Numerics())
        start(ui, compare=False)
        ui.drawer.put("findings", None)
        panes.open_tab(ui, "findings", focus=True)
        ui.notice.say("Running the graph after each step, in this run and the next. N ends that.")


def stop(ui: Debugger) -> None:
    if ui.background.cancel_asides():
        ui.notice.say("Stopped.")
    elif ui.runs.running:
        ui.background.stop()
        if ui.runs.navigator and ui.runs.shown is ui.runs.latest:
            stepping.go_to_the_end(ui)
        ui.notice.say("Stopping the lowering. The steps so far are kept.")
    else:
        ui.notice.say("Nothing is running. q quits.")


async def _watch(ui: Debugger) -> None:
    if not await allowed(ui):
        return
    watch = FileWatch(ui.runs.request.recipe)
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        watch.include(ui.runs.latest.trace)
        if watch.saved():
            ui.notice.say("")
            ui.spawn(partial(run_again, ui), "saved")
