"""Updates the screen as a run progresses and when it ends."""

from __future__ import annotations

from functools import partial

from passviz.analysis.diff import rewrites
from passviz.analysis.pass_runs import owning_step, runs_of
from passviz.analysis.passes import switch_rows, unknown_switches
from passviz.analysis.select import failure
from passviz.render.steps import error_text, step_label
from passviz.session.background import RunState
from passviz.tools.bisect.result import Skip
from passviz.trace import Trace
from passviz.tui.listings.lines import Listing, line, paragraph
from passviz.tui.listings.reports import comparison_listing, divergence_listing, output_listing
from passviz.tui.screen import MainScreen

_MAX_NOTES_SHOWN = 2  # the findings tab lists all of them
RUNNING = Listing([line(("Running again…", "muted"))])


def take(ui: MainScreen, run: RunState) -> None:
    runs, was_shown = ui.runs, ui.runs.shown.number
    if run.number != runs.latest.number:
        return
    try:
        runs.take(run)
    finally:
        _follow(ui, runs.latest, was_shown)


async def fill_switches(ui: MainScreen, at: str | None = None) -> None:
    ui.switches.show(await ui.compute(switch_rows, ui.navigator.trace), at)


def _follow(ui: MainScreen, run: RunState, was_shown: int) -> None:
    runs = ui.runs
    if runs.shown.number != was_shown:
        _forget_the_old_run(ui)
    if ui.drawer.tab == "output":
        ui.drawer.put("output", output_listing(run.log_path), keep_place=True)
    if run.problem and runs.fatal_problem and not ui.watching:
        ui.app.exit()
    elif run.problem:
        ui.drawer.put("compare", Listing(paragraph(run.problem, "failed")))
        ui.notice.say(run.problem, bad=True)
    if run.done:
        conclude(ui, runs.shown)
    elif runs.shown is run and ui.drawer.listing_of("compare") is RUNNING:
        comparing = any(worker.group == "compare" for worker in ui.workers)
        if not comparing:
            ui.spawn(partial(_compare, ui, run), "compare")


def _forget_the_old_run(ui: MainScreen) -> None:
    """Clear the tabs and hints of the previous run, whose step and node ids no longer apply."""
    for tab in ui.wiring.keymap.tabs.keys() - {"compare", "output"}:
        ui.drawer.put(tab, None)
    ui.status.remarks.clear()
    ui.urgent_hints.clear()
    ui.steps.mark_at_fault(())


def conclude(ui: MainScreen, run: RunState) -> None:
    if run.trace is None:
        return
    if run is ui.runs.latest:
        ui.notice.say(*_end_message(ui, run.trace))
        ui.spawn(partial(_compare, ui, run), "compare")
    for number, handler in enumerate(ui.wiring.on_run_end):
        ui.spawn(partial(handler, ui, run.trace), f"run end {number}")
    if ui.switches.display and ui.runs.navigator:
        ui.spawn(partial(fill_switches, ui), "switches")


def _end_message(ui: MainScreen, trace: Trace) -> tuple[str, bool]:
    """Return the message to show when a run ends, and whether it reports a problem."""
    if (skip := ui.runs.skipped) and (problem := _why_skipping_failed(skip, trace)):
        return f"That rewrite cannot be skipped: {problem}. Press u to undo.", True
    if failed := failure(trace):
        error = f": {error_text(failed.error)}" if failed.error else "."
        here = ui.navigator.step.id == failed.id
        where = step_label(owning_step(trace, failed))
        return f"{where} failed{error}{'' if here else ' (press ! to go there)'}", True
    if trace.outcome is None:
        return "This trace is incomplete: it ends mid-lowering. Press ! to go to its end.", True
    if trace.outcome.status != "done":
        return f"The lowering {trace.outcome.status}. {trace.outcome.message}", True
    if unknown := unknown_switches(trace):
        names = (f"{key} ({', '.join(near)}?)" if near else key for key, near in unknown.items())
        return f"These switches match no pass: {', '.join(names)}", True
    notes = [*(each.gap for each in trace.coverage if each.state == "crashed"), *trace.notes]
    return "\n".join(notes[:_MAX_NOTES_SHOWN]), False


def _why_skipping_failed(skip: Skip, trace: Trace) -> str:
    for run in runs_of(trace, skip.name):
        if run.run == skip.run:
            if run.error:
                return f"the pass then fails with {error_text(run.error)}"
            if any(s.tick == skip.tick and s.status == "changed" for s in rewrites(trace, run)):
                return "the pass made it anyway"
    return ""


async def _compare(ui: MainScreen, run: RunState) -> None:
    baseline = ui.runs.baseline
    if baseline and baseline.trace and run.trace:
        make = comparison_listing if run.done else divergence_listing
        listing = await ui.compute(make, baseline.trace, run.trace)
        if listing and run.number == ui.runs.latest.number:
            ui.drawer.put("compare", listing)
