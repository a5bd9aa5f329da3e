"""Explains a failed step: the current node, its history, and the pass that introduced the fault.

That is often not the pass that raised. If the trace does not decide it, no pass is named, and
`Crash.suspects` lists the passes to try switching off.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from passviz.analysis.lineage import Event
from passviz.analysis.pass_runs import changing_passes, outermost_pass, owning_step
from passviz.analysis.select import failure, node_at
from passviz.tools.check.crash_causes import is_material, marks, recorded_cause
from passviz.tools.check.refusals import refusal
from passviz.trace import Finding, Node, Step, Trace
from passviz.trace.finding import Symptom
from passviz.trace.step import CODE_GENERATION

_INPUTS_SHOWN = 4
_VERBS = {"made": "made", "changed": "last changed"}


@dataclass(frozen=True)
class Crash:
    """What a trace shows of a failure: the pass that raised, the node, and the suspects."""

    failed: Step
    raiser: Step | None  # the outermost pass around it
    node: Node | None
    story: tuple[str, ...]  # what happened, then the history of the node and its inputs
    suspects: tuple[Step, ...] = ()  # earlier passes, the latest first
    cause: Step | None = None
    reason: str = ""
    is_refusal: bool = False  # the model was rightly rejected

    def finding(self, trace: Trace) -> Finding:
        guilty = outermost_pass(trace, self.cause) if self.cause else None
        message = "\n".join(filter(None, (self.story[0], self.reason, *self.story[1:])))
        node = self.node.id if self.node else None
        step = self.cause or self.failed
        place = (step.id, guilty.name if guilty else None, node)
        symptom: Symptom | None = "refused" if self.is_refusal else None
        inner = (each for each in trace.descendants(step) if each.error)
        pattern = next((each.pattern for each in (step, *inner) if each.pattern), None)
        return Finding("crash", "error", message, *place, pattern=pattern, symptom=symptom)


def crashes(trace: Trace) -> Iterator[Finding]:
    """Yield a finding for the failure that ended the lowering, and for each that it survived."""
    fatal, outcome = _fatal_failure(trace), trace.outcome
    if outcome and outcome.status == "failed":
        if settled := [finding for finding in trace.findings if finding.kind == "crash"]:
            yield settled[-1]
        elif fatal:
            yield _diagnosed(trace, fatal).finding(trace)
        else:  # the worker died, or the error came from outside any step
            running = next((s for s in trace.steps if s.kind == "pass" and not s.finished), None)
            place = (running.id, running.name) if running else ()
            what = (
                "The script failed outside any pass"
                if trace.recipe.script and not running
                else "The lowering failed"
            )
            yield Finding("crash", "error", f"{what}: {outcome.message}", *place)
    seen = set()
    for failed in _failures(trace):
        step = outermost_pass(trace, failed) or failed
        is_caught = failed is not fatal and not (outcome and outcome.stopped_by == "isolation")
        if is_caught and failed.error and (key := (step.name, failed.error.at)) not in seen:
            seen.add(key)
            found = _diagnosed(trace, failed).finding(trace)
            headline, newline, rest = found.message.partition("\n")
            # A script may try a flow that rejects its model, and then fall back to another.
            is_fault = found.symptom != "refused" and (
                step.kind == "pass" or step.name == CODE_GENERATION
            )
            message = (
                f"{headline}\nThe exception was caught, and the script went on.{newline}{rest}"
            )
            yield replace(found, message=message, severity="error" if is_fault else "warning")


def diagnose(trace: Trace) -> Crash | None:
    """Explain the failure that ended the lowering, if a step did."""
    return _diagnosed(trace, failed) if (failed := _fatal_failure(trace)) else None


def _failures(trace: Trace) -> Iterator[Step]:
    """Yield the innermost step of each failure that left a pass, or happened outside any."""
    for step in trace.steps:
        if (
            step.error
            and step.kind in ("pass", "between")
            and outermost_pass(trace, step) in (step, None)
        ):
            yield next((each for each in reversed(trace.descendants(step)) if each.error), step)


def _fatal_failure(trace: Trace) -> Step | None:
    failed = failure(trace) if trace.outcome and trace.outcome.status == "failed" else None
    return failed if failed and failed.error and failed.error.type != "SystemExit" else None


def _diagnosed(trace: Trace, failed: Step) -> Crash:
    assert failed.error is not None
    raiser = outermost_pass(trace, failed)
    current = failed.error.node or failed.current_node
    node = node_at(trace, current, failed) if current else None
    start = (raiser or failed).span[0]
    story = (_headline(failed, raiser, node), *(_history(trace, node, failed) if node else ()))

    def verdict(cause: Step | None, reason: str, suspects: tuple[Step, ...] = ()) -> Crash:
        return Crash(failed, raiser, node, story, suspects, cause, reason)

    if refused := refusal(trace, failed, node):
        if refused.maker:
            maker = owning_step(trace, refused.maker).name
            return verdict(refused.maker, f"{maker} made the node that is refused. {refused.why}")
        headline = (_headline(failed, raiser, None),)
        reason = f"No pass is at fault. {refused.why} {refused.advice}"
        return Crash(failed, raiser, refused.node or node, headline, reason=reason, is_refusal=True)

    if found := recorded_cause(trace, failed, raiser, node):
        if found.symptom == "refused":
            reason = found.message.partition("\n")[2]
            return Crash(failed, raiser, node, story[:1], reason=reason, is_refusal=True)
        cause = trace.step(found.step or failed.id)
        guilty = outermost_pass(trace, cause)
        if guilty is raiser:
            return verdict(failed, "")
        return verdict(cause, f"The cause: {found.message.splitlines()[0]}")

    own = [e for e in marks(trace, node.id, start) if is_material(e)] if node else []
    near = [e for i in (node.inputs if node else ()) for e in marks(trace, i, start)]
    on_node = _passes(trace, own)
    around = _passes(trace, [*own, *filter(is_material, near)])
    earlier = [step for step in reversed(changing_passes(trace)) if step.span[1] <= start]
    users = [step for step in earlier if step.users]
    checked = trace.ran("graphs")

    if _is_compiled(trace, failed):
        # Inductor's passes are cleared by running their graphs. A user's may leave bad meta.
        suspects = [] if raiser and raiser.users else users
        if not (raiser or suspects):
            hint = "" if checked else " `passviz check` can tell whether its graph runs."
            return verdict(
                None, f"It happens outside the fx passes, and none is shown to be at fault.{hint}"
            )
    elif raiser is None:
        made = [event for event in own if event.event == "made" or "target" in event.edit.fields]
        if len(on_node) == 1 and _passes(trace, made) == on_node and users in ([], on_node):
            return verdict(made[-1].step, f"{on_node[0].name} made the node that is refused.")
        suspects = [*users, *(around if node else earlier[:1])]
    elif raiser.users:
        suspects = [] if checked else users
    else:
        suspects = [*users, *(on_node if checked else around)]
    suspects = list({step.name: step for step in reversed(suspects)}.values())[::-1]
    off = [s.name for s in trace.steps[: failed.id] if s.skip_reason and s.required]
    if off and not suspects and not (raiser and raiser.users):
        return verdict(None, f"No pass is shown to be at fault: {off[-1]} is off, and is required.")
    if raiser and not suspects:
        return verdict(failed, "No check saw an earlier fault that explains it." * checked)
    hint = "" if checked else " `passviz check` on the model can tell more."
    return verdict(None, f"No pass could be shown to cause it.{hint}", tuple(suspects))


def _is_compiled(trace: Trace, step: Step) -> bool:
    return bool(step.graph and trace.graphs[step.graph].role)


def _passes(trace: Trace, events: list[Event]) -> list[Step]:
    """Return the outermost passes in which the events happened, latest first."""
    found = {step.id: step for event in events if (step := outermost_pass(trace, event.step))}
    return [found[key] for key in sorted(found, reverse=True)]


def _headline(failed: Step, raiser: Step | None, node: Node | None) -> str:
    error = failed.error
    assert error is not None
    who = raiser.name if raiser else "Outside any pass, the flow"
    who += f", in its pattern {failed.pattern}," if failed.pattern else ""
    where = (f" at {error.at}" if error.at else "") + (f", on {node.name}" if node else "")
    message = error.message.strip().partition("\n")[0]
    return f"{who} raised {error.type}{where}" + (f": {message}" if message else "")


def _history(trace: Trace, node: Node, failed: Step) -> Iterator[str]:
    sources = (node_at(trace, i, failed) for i in list(dict.fromkeys(node.inputs))[:_INPUTS_SHOWN])
    unchanged = "as traced" if _is_compiled(trace, failed) else "as exported"
    for each in (node, *filter(None, sources)):
        past = [event for event in marks(trace, each.id, failed.span[0]) if is_material(event)]
        shown = [event for event in past if event.event == "made" or event is past[-1]]
        parts = [f"{_VERBS[event.event]} by {_place(trace, event)}" for event in shown]
        role = "Current node" if each is node else "Its input"
        yield f"{role}: {each.name}, {', '.join(parts) or unchanged}."


def _place(trace: Trace, event: Event) -> str:
    at = f", {event.at}" if event.at else ""
    return f"{owning_step(trace, event.step).name} (step {event.step.id}{at})"
