"""Builds the step tree from open and close records, and derives ids, keys, spans and statuses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass, field

from msgspec.structs import replace

from passviz.trace import limits
from passviz.trace.step import Status, Step

_NUMBERED_KINDS = ("round", "iteration", "rewrite")


@dataclass(slots=True)
class _Level:
    step: Step | None
    labels: dict[str, int] = field(default_factory=dict)
    holds_change: bool = False
    turns: list[int] = field(default_factory=list)  # the steps so far of a loop directly in it


class Outline:
    """The step tree of a trace that is being read."""

    def __init__(self, changes_in: Callable[[tuple[int, int]], bool]) -> None:
        self._changes_in = changes_in
        self._steps: list[Step] = []
        self._levels = [_Level(None)]
        self._runs: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._steps)

    def branched(self, changes_in: Callable[[tuple[int, int]], bool]) -> Outline:
        """Return a copy to which other steps can be added."""
        other = Outline(changes_in)
        other._steps, other._levels = copy(self._steps), deepcopy(self._levels)
        other._runs = copy(self._runs)
        return other

    def open(self, step: Step, position: int) -> None:
        if len(self._steps) >= limits.MAX_STEPS:
            raise limits.TooLarge(f"it has over {limits.MAX_STEPS:,} steps")
        if len(self._levels) > limits.MAX_DEPTH:
            raise limits.TooLarge(f"its steps nest over {limits.MAX_DEPTH} deep")
        level = self._levels[-1]
        run = 0
        if step.kind == "pass":
            run = self._runs[step.name] = self._runs[step.name] + 1
        label = _label(step, level.labels)
        step = replace(
            step,
            id=len(self._steps) + 1,
            parent=level.step.id if level.step else None,
            key=f"{level.step.key}/{label}" if level.step else label,
            span=(position, position),
            run=run,
            finished=False,
        )
        self._steps.append(step)
        self._levels.append(_Level(step))

    def close(self, step: Step, position: int) -> None:
        level = self._levels[-1]
        opened = level.step
        if opened is None or (opened.kind, opened.name) != (step.kind, step.name):
            raise ValueError("it closes a step that is not open")
        self._levels.pop()
        span = (opened.span[0], position)
        status = self._status(step, span, level.holds_change)
        self._steps[opened.id - 1] = replace(
            step,
            id=opened.id,
            parent=opened.parent,
            key=opened.key,
            run=opened.run,
            span=span,
            status=status,
        )
        self._levels[-1].holds_change |= status == "changed"
        self._end_loop(level)
        if step.kind in ("round", "iteration") and not step.turns:
            self._count_turn(self._levels[-1], self._steps[opened.id - 1])
        if step.reverts is not None:
            if not 0 < step.reverts < opened.id:
                raise ValueError("it reverts a step that does not exist")
            self._steps[step.reverts - 1] = replace(self._steps[step.reverts - 1], discarded=True)

    def steps(self, position: int) -> list[Step]:
        """Return all steps so far. Those that are still open extend to `position`."""
        steps = list(self._steps)
        changed = False
        for level in reversed(self._levels):
            changed |= level.holds_change
            if level.step:
                steps[level.step.id - 1] = replace(
                    level.step,
                    span=(level.step.span[0], position),
                    status="changed" if changed else "unchanged",
                )
        return steps

    def _count_turn(self, level: _Level, step: Step) -> None:
        """Number an iteration that was written before its loop ended, or without its number."""
        if level.turns and (step.turn == 1 or self._steps[level.turns[-1] - 1].at != step.at):
            self._end_loop(level)
        level.turns.append(step.id)
        self._steps[step.id - 1] = replace(step, turn=step.turn or len(level.turns))
        if step.loop_end or step.error:
            self._end_loop(level)

    def _end_loop(self, level: _Level) -> None:
        for step_id in level.turns:
            self._steps[step_id - 1] = replace(self._steps[step_id - 1], turns=len(level.turns))
        level.turns.clear()

    def _status(self, step: Step, span: tuple[int, int], holds_change: bool) -> Status:
        if step.error:
            return "failed"
        if step.skip_reason:
            return "skipped"
        # A pass is judged by its net effect: its edits may cancel out.
        if holds_change and step.kind not in ("pass", "iteration"):
            return "changed"
        return "changed" if self._changes_in(span) else "unchanged"


def _label(step: Step, used: dict[str, int]) -> str:
    """Return a step's part of its key.

    It depends only on siblings of the same name or kind, so it is stable across runs.
    """
    stem = step.kind if step.kind in _NUMBERED_KINDS else step.name
    count = used[stem] = used.get(stem, 0) + 1
    if step.kind in _NUMBERED_KINDS:
        return f"{stem} {count}"
    return f"{stem}#{count}" if step.kind == "pass" or count > 1 else stem
