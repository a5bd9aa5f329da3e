"""Work that a later pass takes back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from passviz.analysis.checks.suspects import outermost_pass
from passviz.trace import Finding, Trace


def undone_work(trace: Trace) -> Iterator[Finding]:
    makers: dict[int, int] = {}
    erased: Counter[tuple[int, int]] = Counter()
    for step in trace.steps:
        if step.status != "changed" or outermost_pass(trace, step) is not step or step.discarded:
            continue
        edits = trace.edits(step)
        adds = any(edit.before is None for edit in edits.values())
        for node, edit in edits.items():
            if edit.before is None:
                makers[node] = step.id
            elif edit.after is None and node in makers and not adds:
                erased[makers[node], step.id] += 1
    for (maker, eraser), count in erased.items():
        first, second = trace.step(maker), trace.step(eraser)
        message = f"{second.name} removed {count} of the nodes that {first.name} added."
        yield Finding("undone", "note", message, first.id, first.name)
