"""Compares the speed of two finished ExecuTorch programs, each of which may fail to run here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from passviz.interpret.isolation import ChildFailed, isolated
from passviz.interpret.timing.alternation import slowdown
from passviz.interpret.timing.runtime import RuntimeMethod
from passviz.interpret.timing.workloads import TIMEOUT_SECONDS, CannotRun
from passviz.pte.program import program_of
from passviz.trace.timings import Slowdown


@dataclass(frozen=True)
class NotTimed:
    """Says which program does not run on this machine. If neither does, it is the baseline."""

    program: Literal["baseline", "other"]
    reason: str


def compare_speed(
    baseline: Any, other: Any, method: str, inputs: Sequence[Any]
) -> Slowdown | NotTimed:
    """Return a method's time in one `ExecutorchProgramManager` as a ratio to that in another.

    Both run in a child process, on one thread, with the same flat inputs.
    """
    before, after = (RuntimeMethod.of(program_of(m), method, inputs) for m in (baseline, other))
    try:
        return isolated(partial(_compare, before, after), TIMEOUT_SECONDS)
    except ChildFailed as failure:
        reason = _one_line(failure)
    try:  # the child died without saying which program was running, so try the baseline alone
        isolated(partial(slowdown, method, before, before, 1), TIMEOUT_SECONDS)
    except ChildFailed as failure:
        return NotTimed("baseline", _one_line(failure))
    return NotTimed("other", reason)


def _compare(before: RuntimeMethod, after: RuntimeMethod) -> Slowdown | NotTimed:
    try:
        before.load(1)
    except CannotRun as reason:
        return NotTimed("baseline", str(reason))
    found = slowdown(before.name, before, after, 1)
    return NotTimed("other", found.problem) if found.problem else found


def _one_line(failure: ChildFailed) -> str:
    return f"it fails on the runtime: {' '.join(str(failure).split())}"
