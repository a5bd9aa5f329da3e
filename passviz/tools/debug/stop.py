"""Translates a step of a trace into the place where a re-run should enter the debugger."""

from __future__ import annotations

from typing import Literal

from passviz.errors import InputError
from passviz.protocol.request import Task
from passviz.trace import Step, Trace
from passviz.trace.step import split_location


class Stop(Task, frozen=True):
    """Where a worker enters the debugger.

    A `failure` stop that names no pass applies to whichever exception ends the lowering.
    """

    tool = "debug"

    when: Literal["entry", "turn", "pattern", "line", "failure"] = "failure"
    title: str = ""
    # The pass's name. For a turn or a pattern it is the outermost pass, which counts the ticks.
    name: str = ""
    run: int = 0
    tick: int = 0
    pattern: str = ""
    path: str = ""  # for a line
    line: int = 0
    works: bool = False  # the pass is known to get past its base classes' checks, into its own code
    node: int | None = None  # for a rewrite, the node that the loop was visiting


def stop_at(trace: Trace, step: Step, before_failure: bool = False) -> Stop:
    """Return the stop for a step. A failed step gets a post-mortem, unless `before_failure`."""
    if step.status == "failed" and not before_failure:
        failed = [each for each in (step, *trace.descendants(step)) if each.status == "failed"]
        owner = trace.pass_of(failed[-1])
        return Stop("failure", name=owner.name, run=owner.run) if owner else Stop()
    if step.status == "skipped":
        raise InputError(
            f"{step.name} does not run: it is switched off ({step.skip_reason}). "
            "Switch it on to debug it."
        )
    title = f"step {step.id}, {step.key}"
    passes = [each for each in (step, *trace.ancestors(step)) if each.kind == "pass"]
    if not passes:
        return stop_at(trace, _first_pass(trace, step), before_failure=True)
    owner, outermost = passes[0], passes[-1]
    if step.pattern:
        return Stop("pattern", title, outermost.name, outermost.run, step.tick, step.pattern)
    if step.tick:
        node = step.current_node if step.kind == "rewrite" else None
        return Stop("turn", title, outermost.name, outermost.run, tick=step.tick, node=node)
    label, line = split_location(step.at or "")
    if step.kind == "rewrite" and line and label in trace.sources:
        path = trace.sources[label].path
        return Stop("line", title, owner.name, owner.run, path=path, line=line)
    inner = next((each for each in trace.descendants(step) if each.tick), None)
    if step is not owner and inner:
        return stop_at(trace, inner)
    if step is not owner:
        title = f"step {owner.id}, {owner.key}, because step {step.id} has no source line"
    return Stop("entry", title, owner.name, owner.run, works=owner.status != "unchanged")


def _first_pass(trace: Trace, step: Step) -> Step:
    def runs(each: Step) -> bool:
        return each.kind == "pass" and each.status != "skipped"

    if inner := next(filter(runs, trace.descendants(step)), None):
        return inner
    later = next(filter(runs, trace.steps[step.id :]), None)
    hint = f" The next pass is step {later.id}, {later.name}." if later else ""
    raise InputError(f"Cannot stop in step {step.id}, {step.key}: it runs no pass.{hint}")
