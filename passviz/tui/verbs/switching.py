"""Switching passes. Each change runs the lowering again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from passviz.analysis.pass_runs import runs_of
from passviz.errors import InputError
from passviz.render.steps import Folded
from passviz.switches.entries import entry_text
from passviz.trace import Step
from passviz.tui.progress import fill_switches
from passviz.tui.verbs import panes, running
from passviz.tui.verbs.consent import allowed

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger


async def toggle_panel(ui: Debugger) -> None:
    navigator = ui.navigator
    panes.show_switches(ui, not ui.switches.display)
    if ui.switches.display:
        at = navigator.trace.pass_of(navigator.step)
        await fill_switches(ui, at.name if at else None)


async def toggle_pass(ui: Debugger) -> None:
    runs = _runs_of_the_pass(ui)
    await _switch(ui, lambda: ui.runs.switchboard.toggled(runs), runs[0])


async def toggle_run(ui: Debugger) -> None:
    run = _pass_in_the_tree(ui)
    await _switch(ui, lambda: ui.runs.switchboard.run_toggled(run), run)


async def only_this(ui: Debugger) -> None:
    run = _runs_of_the_pass(ui)[0]
    await _switch(ui, lambda: ui.runs.switchboard.only(run))


async def all_on(ui: Debugger) -> None:
    await _switch(ui, ui.runs.switchboard.all_on)


async def all_off(ui: Debugger) -> None:
    await _switch(ui, ui.runs.switchboard.all_off)


def undo(ui: Debugger) -> None:
    ui.runs.switchboard.undo()
    _run_again(ui)


async def _switch(
    ui: Debugger, wanted: Callable[[], dict[str, bool]], run: Step | None = None
) -> None:
    board = ui.runs.switchboard
    if wanted() == board.recipe.option_switches:
        raise InputError("The switches already stand so.")
    if await allowed(ui):
        board.set(wanted())
        risky = run and run.required and not board.decide(run).enabled
        _run_again(ui, " It is a required pass, so expect a fault." if risky else "")


def _run_again(ui: Debugger, warning: str = "") -> None:
    switches = ui.runs.switchboard.recipe.option_switches
    latest = ", ".join(entry_text(*entry) for entry in list(switches.items())[-3:])
    words = f"{'…, ' if len(switches) > 3 else ''}{latest}" or "the first switches"
    running.start(ui)
    ui.notice.say(f"Running again with {words}. u undoes it.{warning}", bad=bool(warning))


def _runs_of_the_pass(ui: Debugger) -> Sequence[Step]:
    if not ui.switches.display:
        name = _pass_in_the_tree(ui).name
        return runs_of(ui.navigator.trace, name)
    if ui.switches.current is None:
        raise InputError("No pass is under the cursor.")
    return ui.switches.current.runs


def _pass_in_the_tree(ui: Debugger) -> Step:
    navigator = ui.navigator
    if isinstance(navigator.cursor, Folded):
        raise InputError("Open this fold with enter and pick one pass, or press t for all passes.")
    run = navigator.trace.pass_of(navigator.step)
    if run is None:
        raise InputError(f"{navigator.step.name} is no pass, so it cannot be switched.")
    return run
