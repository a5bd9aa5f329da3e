"""Brings a run's progress, and all that follows from its end, to the screen."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from passviz.analysis.pass_runs import owning_step
from passviz.analysis.passes import pass_rows, unknown_switches
from passviz.analysis.select import failure
from passviz.protocol.request import Request
from passviz.render.steps import error_text, step_label
from passviz.session.background import RunState
from passviz.tools.check import findings
from passviz.tools.check.culprits import add_findings, confirm_culprits
from passviz.tools.check.panel import findings_listing
from passviz.trace import Trace
from passviz.tui.listings.comparison import comparison_listing, parting_listing
from passviz.tui.listings.lines import Listing, line, paragraph
from passviz.tui.listings.output import output_listing
from passviz.tui.state.runs import Runs

if TYPE_CHECKING:
    from passviz.tui.debugger import Debugger

_NOTES_SAID = 2  # the findings list them all
RUNNING = Listing([line(("Running again…", "muted"))])


def take(ui: Debugger, run: RunState) -> None:
    runs, was_shown = ui.runs, ui.runs.shown.number
    if run.number != runs.latest.number:
        return
    try:
        runs.take(run)
    finally:
        _follow(ui, run, was_shown)


def why_no_steps(runs: Runs) -> str:
    run = runs.latest
    if runs.running:
        return "Loading torch and the model. The steps appear as the lowering reaches them."
    message = run.trace.outcome.message if run.trace and run.trace.outcome else ""
    return run.problem or f"This trace has no steps.\n{message}"


async def fill_switches(ui: Debugger, at: str | None = None) -> None:
    ui.switches.show(await ui.compute(pass_rows, ui.navigator.trace), at)


def _follow(ui: Debugger, run: RunState, was_shown: int) -> None:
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


def _forget_the_old_run(ui: Debugger) -> None:
    """Step and node ids hold within one run only."""
    for tab in ("findings", "blame", "search", "source", "why"):
        ui.drawer.put(tab, None)
    ui.status.findings = ()
    ui.breakpoints = [point for point in ui.breakpoints if point.node is None]


def conclude(ui: Debugger, run: RunState) -> None:
    if run.trace is None:
        return
    if run is ui.runs.latest:
        ui.notice.say(*_ending(ui, run.trace))
        ui.spawn(partial(_compare, ui, run), "compare")
    ui.spawn(partial(_find_faults, ui, run.trace), "findings")
    if ui.switches.display and ui.runs.navigator:
        ui.spawn(partial(fill_switches, ui), "switches")


def _ending(ui: Debugger, trace: Trace) -> tuple[str, bool]:
    """What the user should be told of a run's end, and whether it is bad news."""
    if failed := failure(trace):
        error = f": {error_text(failed.error)}" if failed.error else "."
        here = ui.navigator.step.id == failed.id
        where = step_label(owning_step(trace, failed))
        return f"{where} failed{error}{'' if here else ' (! goes there)'}", True
    if trace.outcome is None:
        return "This trace is cut short: it ends before the lowering did (! goes there).", True
    if trace.outcome.status != "done":
        return f"The lowering {trace.outcome.status}. {trace.outcome.message}", True
    if unknown := unknown_switches(trace):
        names = (f"{key} ({', '.join(near)}?)" if near else key for key, near in unknown.items())
        return f"These switches fit no pass: {', '.join(names)}", True
    notes = [*(each.note for each in trace.coverage if each.state == "crashed"), *trace.remarks]
    if notes and "breakpoint()" in notes[0]:
        return f"{notes[0]} Here, D does that for the step under the cursor.", False
    return "\n".join(notes[:_NOTES_SAID]), False


async def _compare(ui: Debugger, run: RunState) -> None:
    baseline = ui.runs.baseline
    if baseline and baseline.trace and run.trace:
        make = comparison_listing if run.done else parting_listing
        listing = await ui.compute(make, baseline.trace, run.trace)
        if listing and run.number == ui.runs.latest.number:
            ui.drawer.put("compare", listing)


async def _find_faults(ui: Debugger, trace: Trace) -> None:
    """After a checked run, switches are tried as `passviz check` tries them."""
    request = ui.runs.request

    def rerun(again: Request) -> Trace:
        return ui.background.aside(again).result()

    await _show_findings(ui, trace)
    if request.check and (
        settled := await ui.compute(lambda: [*confirm_culprits(trace, request, rerun)])
    ):
        await _show_findings(ui, add_findings(trace, settled))


async def _show_findings(ui: Debugger, trace: Trace) -> None:
    ui.status.findings = await ui.compute(findings, trace)
    ui.drawer.put("findings", await ui.compute(findings_listing, trace, ui.status.findings))
