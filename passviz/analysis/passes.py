"""Summarises each pass over all its runs: its switch, its effect and its time."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from passviz.analysis.diff import Counts, matches, rewrites, total_counts
from passviz.protocol.request import switches_of
from passviz.protocol.switch_names import switchable_names
from passviz.trace import Step, Trace
from passviz.trace.step import Rule


@dataclass(frozen=True)
class PassRow:
    """The summary of one pass over all its runs, or of one named pattern within a pass."""

    name: str
    enabled: bool  # False only if every run was off
    rule: Rule
    required: bool
    switchable: bool
    runs: tuple[Step, ...]
    runs_off: tuple[int, ...]  # the K of each Name#K that was off
    effect: Counts
    matched: int  # matches found; in a pass without a matcher, each rewrite counts as one
    applied: int
    seconds: float
    within: str = ""  # for a pattern, the name of its pass

    @property
    def state(self) -> str:
        """The switch's state as text: `on`, `off`, or the runs that were off, as in `#2 off`."""
        if self.enabled and self.runs_off:
            return f"{', '.join(f'#{run}' for run in self.runs_off)} off"
        return "on" if self.enabled else "off"


def pass_rows(trace: Trace) -> list[PassRow]:
    """Return a row for each pass, in the order in which the passes first ran."""
    by_name: dict[str, list[Step]] = {}
    for step in trace.steps:
        if step.kind == "pass":
            by_name.setdefault(step.name, []).append(step)
    return [_row(trace, runs) for runs in by_name.values()]


def switch_rows(trace: Trace) -> list[PassRow]:
    """Return a row for each pass, followed by the named patterns that it was first to use."""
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
    """Return a step that lets a pattern be switched like a required pass, which ALL does not
    affect.
    """
    return replace(step, name=pattern, pattern=pattern, run=0, required=True, switchable=True)


def unknown_switches(trace: Trace) -> dict[str, list[str]]:
    """Return the switches that match no pass run or pattern, each with the closest known names."""
    return switches_of(trace.recipe).unknown(switchable_names(trace))


def present_switches(trace: Trace) -> dict[str, bool]:
    """Return the current switches as entries for a switch file.

    Passes that are on by default are listed too, so that the user can edit them.
    """
    rows = [row for row in pass_rows(trace) if row.switchable]
    idle = {row.name: True for row in rows if any(run.rule == "default" for run in row.runs)}
    return idle | switches_of(trace.recipe).merged()


def fusion_result(trace: Trace) -> dict[str, dict[str, dict[str, dict[str, str]]]]:
    """Return match counts as CANN's fusion_result.json: as strings, for passes that matched."""
    counts = {
        row.name: {"effect_times": str(row.applied), "match_times": str(row.matched)}
        for row in pass_rows(trace)
        if row.matched
    }
    return {"session_and_graph_id_0_1": {"graph_fusion": counts, "ub_fusion": {}}}


def _row(trace: Trace, runs: list[Step]) -> PassRow:
    switches = switches_of(trace.recipe)
    # A pass can also be skipped without a switch, for example if it is meant for another target.
    off = [
        run
        for run in runs
        if run.skip_reason
        and (run.rule == "program" or not switches.decide(run.name, run.run, run.required).enabled)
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
    """Return a run's matches found and applied. A change with no rewrites counts as one."""
    changed = run.status == "changed"
    edits = sum(rewrite.status == "changed" for rewrite in rewrites(trace, run)) or int(changed)
    left_alone = sum(not match.applied for match in matches(trace, run))
    return edits + left_alone, edits if changed and not run.discarded else 0
