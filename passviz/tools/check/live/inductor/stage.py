"""Checks one graph of a compile: after each step that changes it, and as generated code."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace as replace_finding

from passviz.capture.observer import LiveStep
from passviz.interpret.closeness import Tolerance
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.text import step_text
from passviz.tools.check.live.inductor.comparing import Baseline, Mismatch, first_wrong_node
from passviz.tools.check.live.inductor.running import GraphRun, GraphRunner, NodeFailed, RunOptions
from passviz.tools.check.live.inductor.versions import GraphVersion, MalformedGraph
from passviz.trace import Finding, GraphInfo
from passviz.trace.finding import FindingKind

_PATTERNS_NAMED = 4  # in one pass


class Edit(NamedTuple):
    """The graph after part of a step: one pattern's rewrite, or what the pass did by itself."""

    version: GraphVersion
    pattern: str | None = None
    at: str = ""  # the pattern's source


class GoodRun(NamedTuple):
    """A version of the graph that ran, and what it gave."""

    version: GraphVersion
    run: GraphRun


@dataclass
class Suspicion:
    """A finding that is held back, since a later step or the generated code may clear it."""

    finding: Finding
    mismatch: Mismatch | None = None  # None where the graph stopped running
    cleared_by: str = ""

    def settled(self) -> Finding | None:
        if not self.cleared_by:
            return self.finding
        if self.mismatch is None or self.mismatch.shares_with:
            return None  # Inductor lowers more than eager runs, and copies where eager need not
        message = f"{self.finding.message}\nIt is right again {self.cleared_by}."
        return replace_finding(self.finding, severity="note", message=message)


@dataclass
class Verdicts:
    """What the checks of one compile's graphs share."""

    tolerance: Tolerance
    suspicions: list[Suspicion] = field(default_factory=list)
    allowed: set[tuple[str, str]] | None = None  # what shares memory in Dynamo's graph

    def clear(self, run: GraphRun, by: str) -> set[str]:
        """Gives the results that are right again in this run."""
        cleared = set()
        for each in self.suspicions:
            if (
                each.mismatch
                and not each.cleared_by
                and each.mismatch.is_gone_in(run, self.tolerance)
            ):
                each.cleared_by = by
                cleared.add(each.mismatch.result)
        return cleared

    @property
    def has_error(self) -> bool:
        return any(s.finding.severity == "error" and not s.cleared_by for s in self.suspicions)


class StageCheck:
    """Runs one graph after each changing step, and holds each run against the one before."""

    def __init__(
        self,
        info: GraphInfo,
        first: GraphVersion,
        runner: GraphRunner,
        verdicts: Verdicts,
        seeds: dict[int | None, int],
    ) -> None:
        self.info, self.runner, self.latest = info, runner, first
        self.good: GoodRun | None = None  # the latest version that ran
        self.compared = 0
        self.missed: list[int] = []
        self.gaps: list[tuple[list[str], str]] = []  # the steps left out, and why
        self.stuck: Suspicion | None = None  # the step after which it has not run
        self._verdicts = verdicts
        self._unrun: list[LiveStep] = []
        self._why_unrun = ""
        try:
            self.good = GoodRun(first, runner.run(first, RunOptions(seeds)))
        except (MalformedGraph, NodeFailed, NotComparable) as reason:
            self.gaps.append(([], str(reason)))
        self._never_ran = self.good is None

    def baseline(self, good: GoodRun | None = None, options: RunOptions | None = None) -> Baseline:
        good = good or self.good
        assert good
        noisy = replace(options or RunOptions(good.run.seeds), noisy=True)
        again = cache(partial(self.attempt, good.version, noisy))
        return Baseline(good.run, self._verdicts.tolerance, again, self._verdicts.allowed)

    def attempt(self, version: GraphVersion, options: RunOptions) -> GraphRun | None:
        try:
            return self.runner.run(version, options)
        except (MalformedGraph, NodeFailed, NotComparable):
            return None

    def step_ends(self, step: LiveStep, edits: Sequence[Edit]) -> None:
        """The last of `edits` is the graph as the step left it."""
        self.latest = edits[-1].version
        before = self.good
        try:
            run = self.runner.run(self.latest, RunOptions(before.run.seeds if before else {}))
        except (MalformedGraph, NodeFailed, NotComparable) as reason:
            if before and not self._unrun and not isinstance(reason, NotComparable):
                self._suspect_break(step, before, edits)
            self._unrun.append(step)
            self._why_unrun = self._why_unrun or str(reason)
            return
        self.good = GoodRun(self.latest, run)
        if before is None:
            self._unrun.append(step)
        alone = not self._unrun
        stuck, self.stuck = self.stuck, None
        self.close_gap()
        if before is None:
            return
        mended = self._verdicts.clear(run, f"after {step.name}")
        baseline = self.baseline(before)
        found = baseline.mismatch(run, mended)
        if stuck and not (found and not found.is_rounding):
            stuck.cleared_by = f"after {step.name}"
        if found and not found.is_rounding and run.seeds.keys() - before.run.seeds.keys():
            self.gaps.append(([step.name], "it draws its random numbers in another way"))
            self.missed.append(step.id)
            return
        if not found and self.latest.subgraphs - before.version.subgraphs - run.entered:
            self.gaps.append(([step.name], "it changes a branch that these inputs do not take"))
            self.missed.append(step.id)
            return
        self.compared += 1
        if found and found.is_rounding:
            message = (
                f"{step_text(step)} changes only rounding: in {found.result}, {found.difference}."
            )
            self._verdicts.suspicions.append(
                Suspicion(Finding("numerics", "note", message, step.id))
            )
        elif found and alone:
            self._verdicts.suspicions += self._wrong_edits(step, before, edits)
        elif found and not stuck:
            message = f"{step_text(step)}, or an unchecked step before it, {found.effect}."
            self._verdicts.suspicions.append(
                Suspicion(Finding("numerics", "error", message, step.id), found)
            )

    def close_gap(self) -> None:
        if self._unrun:
            self.missed += [step.id for step in self._unrun]
            if self._why_unrun and not self._never_ran:
                self.gaps.append(([step.name for step in self._unrun], self._why_unrun))
        self._unrun, self._why_unrun = [], ""

    def _wrong_edits(
        self, step: LiveStep, good: GoodRun, edits: Sequence[Edit]
    ) -> Iterator[Suspicion]:
        """Halves the step's edits, and goes on from each wrong one, which may not be the last."""
        named: set[str | None] = set()
        for _ in range(_PATTERNS_NAMED):
            baseline, options = self.baseline(good), RunOptions(good.run.seeds)

            @cache
            def outcome(
                version: GraphVersion, b: Baseline = baseline, o: RunOptions = options
            ) -> _Outcome:
                run = self.attempt(version, o)
                found = b.mismatch(run) if run else None
                return _Outcome(run, None if found and found.is_rounding else found)

            if not edits or not outcome(edits[-1].version).mismatch:
                return
            index = bisect_left(edits, True, key=lambda e: bool(outcome(e.version).mismatch))
            edit, (run, found) = edits[index], outcome(edits[index].version)
            assert run and found
            if edit.pattern not in named:
                named.add(edit.pattern)
                earlier = edits[index - 1].version if index else good.version
                yield self._wrong(step, edit, earlier, found, options)
            good, edits = GoodRun(edit.version, run), edits[index + 1 :]

    def _wrong(
        self,
        step: LiveStep,
        edit: Edit,
        earlier: GraphVersion,
        found: Mismatch,
        options: RunOptions,
    ) -> Suspicion:
        kept = replace(options, keeps_values=True)
        was, now = self.attempt(earlier, kept), self.attempt(edit.version, kept)
        tolerance = self._verdicts.tolerance
        node = (
            first_wrong_node(earlier, edit.version, (was, now), tolerance) if was and now else None
        )
        lines = [f"{_who(step, edit)} {found.effect}."]
        if node and node.op != "output" and not found.shares_with:
            lines.append(f"The values first part at {node.label}.")
        return Suspicion(_finding("numerics", lines, step, edit, node.id if node else None), found)

    def _suspect_break(self, step: LiveStep, good: GoodRun, edits: Sequence[Edit]) -> None:
        options = RunOptions(good.run.seeds)
        edit = edits[bisect_left(edits, True, key=lambda e: not self.attempt(e.version, options))]
        try:
            self.runner.run(edit.version, options)
        except NotComparable:
            return
        except (MalformedGraph, NodeFailed) as reason:
            lines = [f"After {_who(step, edit).rstrip(',')}, the graph no longer runs: {reason}."]
            finding = _finding("invalid-graph", lines, step, edit, reason.node_id)
            self.stuck = Suspicion(finding)
            self._verdicts.suspicions.append(self.stuck)


class _Outcome(NamedTuple):
    run: GraphRun | None
    mismatch: Mismatch | None


def _who(step: LiveStep, edit: Edit) -> str:
    at = f" ({edit.at})" if edit.at else ""
    return f"{step.name}, with its pattern {edit.pattern}{at}," if edit.pattern else step_text(step)


def _finding(
    kind: FindingKind, lines: Sequence[str], step: LiveStep, edit: Edit, node: int | None
) -> Finding:
    return Finding(
        kind, "error", "\n".join(lines), step.id, step.culprit, node, pattern=edit.pattern
    )
