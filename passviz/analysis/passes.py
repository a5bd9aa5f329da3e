"""Each pass over all its runs: its switch, what it did, and what it cost."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from passviz.analysis.diff import Counts, matches, rewrites, total_counts
from passviz.protocol.request import switches_of
from passviz.trace import Step, Trace
from passviz.trace.step import Rule


@dataclass(frozen=True)
class PassRow:
    """One pass over all its runs, or one of a pass's named patterns."""

    name: str
    enabled: bool  # False only if every run was off
    rule: Rule
    required: bool
    switchable: bool
    runs: tuple[Step, ...]
    runs_off: tuple[int, ...]  # the K of each Name#K that was off
    effect: Counts
    matched: int  # the matches that it found; without a matcher, each rewrite is one
    applied: int
    seconds: float
    within: str = ""  # for a pattern, its pass

    @property
    def state(self) -> str:
        """`on`, `off`, or the runs that were off: `#2 off`."""
        if self.enabled and self.runs_off:
            return f"{', '.join(f'#{run}' for run in self.runs_off)} off"
        return "on" if self.enabled else "off"


def pass_rows(trace: Trace) -> list[PassRow]:
    """In the order of their first runs."""
    by_name: dict[str, list[Step]] = {}
    for step in trace.steps:
        if step.kind == "pass":
            by_name.setdefault(step.name, []).append(step)
    return [_row(trace, runs) for runs in by_name.values()]


def switch_rows(trace: Trace) -> list[PassRow]:
    """All that has a switch: each pass, and after it its patterns, where they are first named."""
    owners: dict[str, list[Step]] = {}
    for step in trace.steps:
        for pattern in step.patterns:
            owners.setdefault(pattern, []).append(step)
    patterns = [_pattern_row(trace, name, runs) for name, runs in owners.items()]
    return [
        each
        for row in pass_rows(trace)
        for each in (row, *(pattern for pattern in patterns if pattern.within == row.name))
    ]


def as_pattern(step: Step, pattern: str) -> Step:
    """A pattern's switch is that of a required pass of its name: ALL leaves it alone."""
    return replace(step, name=pattern, pattern=pattern, run=0, required=True, switchable=True)


def unknown_switches(trace: Trace) -> dict[str, list[str]]:
    """The switches that fit no run in the trace, each with its nearest names."""
    runs = Counter(step.name for step in trace.steps if step.kind == "pass")
    patterns = {name: 0 for step in trace.steps for name in step.patterns}
    return switches_of(trace.recipe).unknown(patterns | runs)


def present_switches(trace: Trace) -> dict[str, bool]:
    """A file's entries for the switches in force. Passes on by default are listed, to edit."""
    rows = [row for row in pass_rows(trace) if row.switchable]
    idle = {row.name: True for row in rows if any(run.rule == "default" for run in row.runs)}
    return idle | switches_of(trace.recipe).merged()


def fusion_result(trace: Trace) -> dict[str, dict[str, dict[str, dict[str, str]]]]:
    """As CANN's fusion_result.json: counts are strings, and idle passes are absent."""
    counts = {
        row.name: {"effect_times": str(row.applied), "match_times": str(row.matched)}
        for row in pass_rows(trace)
        if row.matched
    }
    return {"session_and_graph_id_0_1": {"graph_fusion": counts, "ub_fusion": {}}}


def _row(trace: Trace, runs: list[Step]) -> PassRow:
    switches = switches_of(trace.recipe)
    # A pass can also be skipped for reasons of its own, such as being meant for another target.
    off = [
        run
        for run in runs
        if run.skip_reason and not switches.decide(run.name, run.run, run.required).enabled
    ]
    tallies = [_tally(trace, run) for run in runs]
    return PassRow(
        name=runs[0].name,
        enabled=len(off) < len(runs),
        rule=(off or [run for run in runs if run.rule != "default"] or runs)[0].rule,
        required=any(run.required for run in runs),
        switchable=any(run.switchable for run in runs),
        runs=tuple(runs),
        runs_off=tuple(run.run for run in off),
        effect=Counts(*map(sum, zip(*(total_counts(trace, run) for run in runs), strict=True))),
        matched=sum(matched for matched, _ in tallies),
        applied=sum(applied for _, applied in tallies),
        seconds=sum(run.seconds or 0.0 for run in runs),
    )


def _pattern_row(trace: Trace, name: str, owners: list[Step]) -> PassRow:
    decision = switches_of(trace.recipe).decide(name, 0, True)
    uses = [step for owner in owners for step in rewrites(trace, owner) if step.pattern == name]
    declined = sum(m.pattern == name and not m.applied for owner in owners for m in owner.matches)
    applied = [use for use in uses if use.status == "changed"]
    return PassRow(
        name=name,
        enabled=decision.enabled,
        rule=decision.rule if decision.rule in ("option", "file") else "default",
        required=False,
        switchable=True,
        runs=tuple(as_pattern(step, name) for step in uses or owners[:1]),
        runs_off=(),
        effect=Counts(*map(sum, zip(*(total_counts(trace, use) for use in applied), strict=True))),
        matched=len(uses) + declined,
        applied=len(applied),
        seconds=sum(use.seconds or 0.0 for use in uses),
        within=owners[0].name,
    )


def _tally(trace: Trace, run: Step) -> tuple[int, int]:
    """A run that changed the graph in no separate rewrites counts as one match, applied."""
    changed = run.status == "changed"
    edits = sum(rewrite.status == "changed" for rewrite in rewrites(trace, run)) or int(changed)
    left_alone = sum(not match.applied for match in matches(trace, run))
    return edits + left_alone, edits if changed and not run.discarded else 0
