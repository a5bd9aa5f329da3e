"""Handles skipping a single rewrite. That is an experiment, which lasts for one run."""

from __future__ import annotations

from passviz.analysis.pass_runs import outermost_pass
from passviz.errors import InputError
from passviz.render.steps import numbered
from passviz.tools.bisect.result import Skip
from passviz.trace import Step, Trace
from passviz.tui.handlers import running
from passviz.tui.handlers.questions import allowed
from passviz.tui.screen import MainScreen

_INSTEAD = "Press f to step out, and space to turn the whole pass off."


async def skip_rewrite(ui: MainScreen) -> None:
    trace, step = ui.navigator.trace, ui.navigator.step
    if ui.runs.skipped:
        raise InputError("Only one rewrite can be skipped at a time. Press u to restore the other.")
    if ui.runs.running:
        raise InputError("Wait for this run to end, since its rewrites may still be renumbered.")
    run = outermost_pass(trace, step)
    if why := _why_not(trace, step, run):
        raise InputError(f"This rewrite cannot be skipped: {why}. {_INSTEAD}")
    assert run
    if await allowed(ui):
        running.start(ui, Skip(run.name, run.run, step.tick, alone=True))
        ui.notice.say(f"Running again without {numbered(step)}. Press u to undo.")


def _why_not(trace: Trace, step: Step, run: Step | None) -> str:
    if run is None or not run.switchable:
        return "its function was noticed only once it was running"
    if step.current_node is None or not step.tick:
        return "it is not one turn of a loop over nodes"
    if trace.pass_of(step) != run:
        return f"its pass runs inside another, {run.name}"
    return ""
