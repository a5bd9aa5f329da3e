"""Tells the user on stderr how a run went, whichever command started it."""

from __future__ import annotations

import re
from collections import deque

from passviz.analysis.pass_runs import owning_step
from passviz.analysis.passes import unknown_switches
from passviz.analysis.select import failure
from passviz.cli.output import complain, note, tell, warn
from passviz.protocol.switch_names import check_switch_names
from passviz.render.steps import step_label
from passviz.session.recipes import pass_files
from passviz.session.recording import Recording
from passviz.switches import parse_option
from passviz.switches.rules import unknown_text
from passviz.trace import Recipe, Step, Trace

_PRINTED_LINES = 20
_MESSAGE_LINES = 8
_TORCH_CHATTER = re.compile(r"[IW]\d{4} [\d:.]+ +\d+ \S*torch/")


def report_trace(trace: Trace, ran_here: bool, typed: tuple[str, ...] = ()) -> None:
    # The recorder repeats a step's warning as a note of the whole trace.
    warnings = {text for step in trace.steps for text in step.notes}
    for text in trace.notes:
        (warn if text in warnings else note)(text)
    for each in trace.coverage:
        if each.check == "recording":
            warn(each.gap)
    if ran_here:
        report_step_notes(trace)
        report_unknown_switches(trace, typed)
    if ending := _ending(trace):
        (complain if ran_here else note)(ending)


def report_printed(recording: Recording, recipe: Recipe, everything: bool) -> None:
    """Show what the lowering printed, if the user's code ran or the worker died.

    Otherwise it is only the backends' noise.
    """
    users_code = recipe.script or pass_files(recipe) or (recipe.passes and not recipe.sample)
    if not (everything or users_code or recording.died):
        return
    with recording.log_path.open(encoding="utf-8", errors="replace") as log:
        printed = (text for text in log if everything or not _TORCH_CHATTER.match(text))
        lines = deque(enumerate(printed), maxlen=None if everything else _PRINTED_LINES)
    if lines and lines[0][0]:
        note(f"The lowering printed {lines[0][0]:,} lines before these. --verbose shows them all.")
    if text := "".join(text for _, text in lines).rstrip():
        tell(text)


def report_unknown_switches(trace: Trace, typed: tuple[str, ...] = ()) -> None:
    """Raise InputError for a mistyped name in the `--switch` values `typed`, and warn of others.

    The others come from a switch file, which may serve several models, or from a stored trace.
    """
    check_switch_names(trace, parse_option(typed))
    for name, near in unknown_switches(trace).items():
        warn(unknown_text(name, near))


def report_step_notes(trace: Trace) -> None:
    told = set(trace.notes)
    for step in trace.steps:
        for text in step.notes:
            if text not in told:
                told.add(text)
                note(f"step {step.id}, {step_label(owning_step(trace, step))}: {text}")


def _ending(trace: Trace) -> str:
    outcome = trace.outcome
    if outcome is None:
        if any(each.check == "recording" and each.state == "skipped" for each in trace.coverage):
            return f"It opens up to step {len(trace.steps)}."
        return f"The trace is cut short. It opens up to step {len(trace.steps)}."
    if outcome.status == "done":
        return ""
    what = "failed" if outcome.status == "failed" else "was stopped"
    if outcome.stopped_by == "isolation":
        return f"passviz stopped the script. {outcome.message}"
    step = failure(trace)
    if step is None or step.error is None:
        # Only a pass that never finished was running at the end.
        running = [each for each in trace.steps if each.kind == "pass" and not each.finished]
        where = f" in {_place(trace, running[-1])}" if running else ""
        return f"The lowering {what}{where}. {outcome.message}".strip()
    lines = f"{step.error.type}: {step.error.message}".strip().split("\n")
    if len(lines) > _MESSAGE_LINES:
        lines[_MESSAGE_LINES:] = [f"… `passviz diff SOURCE --step {step.id}` has the rest."]
    return f"The lowering {what} in {_place(trace, step)}: " + "\n".join(lines)


def _place(trace: Trace, step: Step) -> str:
    owner = trace.pass_of(step) or next(trace.ancestors(step), step)
    at = f", {step.error.at}" if step.error and step.error.at else ""
    return f"{step_label(owner)} (step {step.id}{at})"
