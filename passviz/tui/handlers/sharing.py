"""Handles saving traces, pictures and switch files, and copying text to the clipboard."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from passviz.analysis.passes import present_switches
from passviz.errors import InputError
from passviz.outputs import TRACE, ForeignFile, check_output
from passviz.render.ink import counted
from passviz.render.labels import namer_by, node_line, printable
from passviz.session.recipes import arguments
from passviz.switches import SWITCH_FILE, read_switch_file, write_switch_file
from passviz.tools.node_heat import node_heat
from passviz.trace.saving import save_copy
from passviz.tui.handlers.questions import NOT_REPLACED, ask_for_a_path, unused
from passviz.tui.screen import MainScreen


async def save_trace(ui: MainScreen) -> None:
    stem = re.sub(r"\W+", "-", ui.navigator.trace.recipe.title.removesuffix(".pt2"))
    suggestion = unused(stem.strip("-")[:60] or "trace", ".passviz")
    check = partial(check_output, kind=TRACE)
    if path := await ask_for_a_path(ui, "Save the trace as", suggestion, check=check):
        run = ui.runs.shown
        if run.path is None or not run.path.exists():
            raise InputError(
                "This run's trace file no longer exists. Save after the next run ends."
            )
        await asyncio.to_thread(save_copy, run.path, path)
        ui.runs.saved_as[run.number] = path
        ui.notice.say(f"Saved {'the trace' if run.done else 'the steps so far'} as {path}.")


async def export_step(ui: MainScreen) -> None:
    # Import these late, because loading Graphviz and networkx would delay the first frame.
    from passviz.render.export.formats import FORMATS, check_destination, export, output_kind
    from passviz.render.export.views import file_stem

    trace, step, graph = ui.navigator.trace, ui.navigator.step, ui.navigator.graph
    suggestion = unused(file_stem(trace, step, graph), ".svg")
    hint = " ".join(f".{name}" for name in FORMATS)

    def check(path: Path) -> None:
        check_destination(path, *output_kind(path))

    if path := await ask_for_a_path(ui, "Export this step as", suggestion, hint, check):
        ui.notice.say(f"Drawing {path}…")
        paired = ui.graph.form == "side by side"
        try:
            files = await asyncio.to_thread(
                export, trace, path, step, graph, ui.colours, side_by_side=paired, heat=node_heat
            )
        except ForeignFile:
            raise InputError(NOT_REPLACED.format(f"a file in {path}")) from None
        what = "" if files == [path] else f"{counted(len(files), 'picture')} to "
        ui.notice.say(f"Exported {what}{path}.")


async def write_switches(ui: MainScreen) -> None:
    recipe = ui.runs.switch_state.recipe
    entries = present_switches(replace(ui.navigator.trace, recipe=recipe))
    # A trace can name any file, so read it only if the user has agreed to run the trace.
    own_file = recipe.switch_file if ui.runs.may_run else None
    can_update = own_file and SWITCH_FILE.recognises(Path(own_file))
    suggestion = own_file if own_file and can_update else unused("fusion_switch", ".cfg")
    check = partial(check_output, kind=SWITCH_FILE)
    if path := await ask_for_a_path(ui, "Write the switches to", suggestion, check=check):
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
