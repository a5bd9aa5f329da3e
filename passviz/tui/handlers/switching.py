"""Handles turning passes on and off. Each change runs the lowering again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from passviz.analysis.pass_runs import owning_step, runs_of
from passviz.analysis.passes import as_pattern
from passviz.errors import InputError
from passviz.render.steps import Folded
from passviz.switches.entries import entry_text
from passviz.trace import Step
from passviz.tui.handlers import panes, running
from passviz.tui.handlers.progress import fill_switches
from passviz.tui.handlers.questions import allowed
from passviz.tui.handlers.skipping import skip_rewrite
from passviz.tui.screen import MainScreen


async def toggle_panel(ui: MainScreen) -> None:
    navigator = ui.navigator
    panes.show_switches(ui, not ui.switches.display)
    if ui.switches.display:
        at = navigator.trace.pass_of(navigator.step)
        await fill_switches(ui, navigator.step.pattern or (at.name if at else None))


async def toggle_pass(ui: MainScreen) -> None:
    here = ui.navigator.cursor
    is_rewrite = isinstance(here, Step) and here.kind == "rewrite" and not here.pattern
    if is_rewrite and not ui.switches.display:
        await skip_rewrite(ui)
        return
    runs = _runs_of_the_pass(ui)
    await _switch(ui, lambda: ui.runs.switch_state.toggled(runs), runs[0])


async def toggle_run(ui: MainScreen) -> None:
    run = _pass_in_the_tree(ui)
    await _switch(ui, lambda: ui.runs.switch_state.run_toggled(run), run)


async def only_this(ui: MainScreen) -> None:
    chosen, trace = _runs_of_the_pass(ui)[0], ui.navigator.trace
    run = owning_step(trace, trace.step(chosen.id)) if chosen.pattern else chosen
    await _switch(ui, lambda: ui.runs.switch_state.only(run))


async def all_on(ui: MainScreen) -> None:
    await _switch(ui, ui.runs.switch_state.all_on)


async def all_off(ui: MainScreen) -> None:
    await _switch(ui, ui.runs.switch_state.all_off)


def undo(ui: MainScreen) -> None:
    if not ui.runs.skipped:  # Any new run ends the skipping of a rewrite.
        ui.runs.switch_state.undo()
    _run_again(ui)


async def _switch(
    ui: MainScreen, wanted: Callable[[], dict[str, bool]], run: Step | None = None
) -> None:
    state = ui.runs.switch_state
    if wanted() == state.recipe.option_switches:
        raise InputError("The switches are already set that way.")
    if await allowed(ui):
        state.set(wanted())
        risky = run and run.required and not run.pattern and not state.decide(run).enabled
        _run_again(ui, " This pass is required, so the lowering may fail." if risky else "")


def _run_again(ui: MainScreen, warning: str = "") -> None:
    switches = ui.runs.switch_state.recipe.option_switches
    latest = ", ".join(entry_text(*entry) for entry in list(switches.items())[-3:])
    words = f"{'…, ' if len(switches) > 3 else ''}{latest}" or "the original switches"
    running.start(ui)
    ui.notice.say(f"Running again with {words}. Press u to undo.{warning}", bad=bool(warning))


def _runs_of_the_pass(ui: MainScreen) -> Sequence[Step]:
    """Return the runs that a toggle applies to: those of the current pass, or its named pattern."""
    if not ui.switches.display:
        if (step := ui.navigator.step).pattern and not isinstance(ui.navigator.cursor, Folded):
            return [as_pattern(step, step.pattern)]
        name = _pass_in_the_tree(ui).name
        return runs_of(ui.navigator.trace, name)
    if ui.switches.current is None:
        raise InputError("No pass is under the cursor.")
    return ui.switches.current.runs


def _pass_in_the_tree(ui: MainScreen) -> Step:
    navigator = ui.navigator
    if isinstance(navigator.cursor, Folded):
        raise InputError("Open this fold with enter and pick one pass, or press t for all passes.")
    run = navigator.trace.pass_of(navigator.step)
    if run is None:
        raise InputError(f"{navigator.step.name} is not a pass, so it cannot be switched.")
    return run
