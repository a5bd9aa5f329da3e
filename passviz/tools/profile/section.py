"""The results of `profile` for the TUI, the HTML report and `compare`."""

from __future__ import annotations

from msgspec.structs import replace

from passviz.analysis.op_times import method_seconds
from passviz.protocol.request import Request
from passviz.render.section import Section
from passviz.tools import delegation
from passviz.tools.profile.summary import summarize
from passviz.tools.profile.task import TimeProgram
from passviz.tools.profile.text import profile_rows
from passviz.trace import Trace

_MOST_LISTED = 40


def section(trace: Trace, width: int) -> Section:
    methods = summarize(trace)
    rows = profile_rows(trace, methods, width, _MOST_LISTED)
    return Section("Profile", rows, needs_rerun=methods is None)


def totals(trace: Trace) -> dict[str, float]:
    """Return the sum of the methods' measured times. Estimates do not count."""
    seconds = method_seconds(trace)
    return {"seconds": sum(seconds.values())} if seconds else {}


def asking(request: Request, task: TimeProgram | None = None) -> Request:
    """Return a request that also times the program, and records why ops stay on the CPU."""
    task = task or request.task(TimeProgram) or TimeProgram()
    return replace(delegation.asking(request), inputs=task.inputs).with_task(task)
