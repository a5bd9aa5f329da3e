"""Writing files and copying text."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
from dataclasses import replace

from passviz.analysis.passes import present_switches
from passviz.errors import InputError
from passviz.render.ink import counted
from passviz.render.labels import namer_by, node_line, printable
from passviz.session.recipes import arguments
from passviz.switches import read_switch_file, write_switch_file
from passviz.trace.saving import save_copy
from passviz.tui.handlers.questions import ask_for_a_path, unused
from passviz.tui.screen import MainScreen


async def save_trace(ui: MainScreen) -> None:
    stem = re.sub(r"\W+", "-", ui.navigator.trace.recipe.title.removesuffix(".pt2"))
    suggestion = unused(stem.strip("-")[:60] or "trace", ".passviz")
    if path := await ask_for_a_path(ui, "Save the trace as", suggestion):
        run = ui.runs.shown
        if run.path is None or not run.path.exists():
            raise InputError("The file of the run on show is gone. Wait for the next run to end.")
        await asyncio.to_thread(save_copy, run.path, path)
        ui.runs.saved_as[run.number] = path
        ui.notice.say(f"Saved {'the trace' if run.done else 'the steps so far'} as {path}.")


async def export_step(ui: MainScreen) -> None:
    # Graphviz and the report's templates would slow the first frame.
    from passviz.render.export.formats import FORMATS, export
    from passviz.render.export.views import file_stem

    trace, step, graph = ui.navigator.trace, ui.navigator.step, ui.navigator.graph
    suggestion = unused(file_stem(trace, step, graph), ".svg")
    hint = " ".join(f".{name}" for name in FORMATS)
    if path := await ask_for_a_path(ui, "Export this step as", suggestion, hint):
        ui.notice.say(f"Drawing {path}…")
        paired = ui.graph.form == "side by side"
        files = await asyncio.to_thread(
            export, trace, path, step, graph, ui.colours, side_by_side=paired
        )
        what = "" if files == [path] else f"{counted(len(files), 'picture')} to "
        ui.notice.say(f"Exported {what}{path}.")


async def write_switches(ui: MainScreen) -> None:
    recipe = ui.runs.switch_state.recipe
    entries = present_switches(replace(ui.navigator.trace, recipe=recipe))
    # A trace that was only opened may name any file, which is then left unread.
    own_file = recipe.switch_file if ui.runs.may_run else None
    suggestion = own_file or unused("fusion_switch", ".cfg")
    if path := await ask_for_a_path(ui, "Write the switches to", suggestion):
        based_on = read_switch_file(own_file) if own_file and os.path.isfile(own_file) else None
        write_switch_file(path, entries, based_on)
        ui.notice.say(f"Wrote {path}. Use it with --fusion-switch-file.")


def copy_node(ui: MainScreen) -> None:
    _to_clipboard(ui, node_line(ui.node, namer_by(ui.graph.diagram.node)))


def copy_command(ui: MainScreen) -> None:
    navigator, saved = ui.navigator, ui.runs.saved_as.get(ui.runs.shown.number)
    place = ["--step", navigator.step.key]
    if navigator.graph != navigator.step.graph:
        place += ["--graph", str(navigator.graph)]
    if navigator.trace.focus:
        place += ["--method", navigator.trace.focus]
    words = [str(saved.absolute()), *place] if saved else arguments(navigator.trace.recipe, place)
    _to_clipboard(ui, shlex.join(["passviz", *words]))


def _to_clipboard(ui: MainScreen, text: str) -> None:
    ui.app.copy_to_clipboard(printable(text))
    ui.notice.say(f"Copied: {text}")
