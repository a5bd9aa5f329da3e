"""Finds the switches of a recording that match no pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from passviz.protocol.request import switches_of
from passviz.switches.rules import reject_unknown
from passviz.trace import Trace


def switchable_names(trace: Trace) -> dict[str, int]:
    """Return how often each pass ran. A pattern's runs are not numbered, so it counts as 0."""
    runs = Counter(step.name for step in trace.steps if step.kind == "pass")
    return {name: 0 for step in trace.steps for name in step.patterns} | runs


def check_switch_names(trace: Trace, typed: Collection[str]) -> None:
    """Raise InputError if one of the `typed` switches matches no pass.

    Only a complete recording can show that. After a failure or a stop, or where a part of the
    program was not recorded, the pass may exist and simply not have been reached.
    """
    is_complete = (
        trace.outcome is not None
        and trace.outcome.status == "done"
        and not any(step.error for step in trace.steps)
        and not any(each.check == "recording" for each in trace.coverage)
    )
    if is_complete:
        unknown = switches_of(trace.recipe).unknown(switchable_names(trace))
        reject_unknown({key: near for key, near in unknown.items() if key in typed})
