"""Answers "is it fixed?" by comparing the errors of a run with those of the run before."""

from __future__ import annotations

from rich.text import Text

from passviz.render.ink import Role, counted, line
from passviz.tools.check.result import findings
from passviz.tools.check.verdict import open_gaps
from passviz.trace import Trace
from passviz.trace.coverage import Check

_CHECKS: tuple[Check, ...] = ("graphs", "values")


def errors_change(earlier: Trace, later: Trace) -> Text | None:
    """Return a text such as `1 error → 0`, or None unless both runs had the same checks."""
    had, has = ([trace.ran(check) for check in _CHECKS] for trace in (earlier, later))
    was, now = (sum(f.severity == "error" for f in findings(trace)) for trace in (earlier, later))
    if had != has or not (was or now):
        return None
    is_fixed = not now and any(has) and not open_gaps(later)
    role: Role = "failed" if now else "added" if is_fixed else "warning"
    return line((f"{counted(was, 'error')} → {now}", role))
