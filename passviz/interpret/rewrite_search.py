"""Finds the rewrites of a pass that change the results, by running the graphs between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

from passviz.capture.observer import LivePart
from passviz.interpret.closeness import Tolerance
from passviz.interpret.comparison import Mismatch
from passviz.interpret.frozen import BrokenGraph, FrozenGraph
from passviz.interpret.node_errors import node_errors
from passviz.interpret.replay import OpFailed, Replay, replay
from passviz.interpret.rewrites import Rewrites
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.semantics.choice import semantics_of
from passviz.interpret.weights import replaces_weights
from passviz.trace.finding import NodeError

Compare = Callable[[Replay, Replay], Mismatch | None]

_MOST_RUNS = 100  # for one pass; the search for further bugs stops here
_RUNS_KEPT = 4  # each holds every node's value
_NEIGHBOURS_TRIED = 8  # in place of a graph that cannot be run


@dataclass(frozen=True)
class Blame:
    """A change to the results, with the rewrites that were shown to include its cause."""

    mismatch: Mismatch
    parts: tuple[
        LivePart, ...
    ] = ()  # several if the graph cannot run between them; none if unknown
    count: int = 1  # how many rewrites of the same pattern or line were found to be wrong
    why_unknown: str = ""  # why the graphs between the rewrites could not be run
    errors: tuple[NodeError, ...] = ()  # between the graphs before and after `parts`


class RewriteSearch:
    """Searches the graphs of one pass. Graph 0 is the pass's input, and the last is its result."""

    def __init__(self, rewrites: Rewrites, before: Replay, result: FrozenGraph) -> None:
        self._rewrites, self._before, self._result = rewrites, before, result
        parts = rewrites.parts
        # A step may have several parts in a row, and the graph after it is that after the last.
        self._ends = [
            i for i, part in enumerate(parts) if all(p.id != part.id for p in parts[i + 1 : i + 2])
        ]
        self._runs = 0
        self._run = lru_cache(_RUNS_KEPT)(self._run_graph)

    def wrong_rewrites(
        self, found: Mismatch, after: Replay, compare: Compare, tolerance: Tolerance
    ) -> list[Blame]:
        """Return each independent change to the results. `found` is that of the whole pass."""
        if len(self._ends) > 1 and (why := self._why_not_rebuilt(compare)):
            return [Blame(found, why_unknown=why)]
        blames: dict[object, Blame] = {}
        for each in self._lasting_changes(after, compare, tolerance):
            first = blames.get(_cause(each.parts[-1]))
            blames[_cause(each.parts[-1])] = (
                replace(first, count=first.count + 1) if first else each
            )
        # The rewrites of a pass that builds a new graph are inferred. If what remains of the pass
        # changes the results again, the graphs between them were not faithful.
        kinds = {blame.parts[-1].step.kind for blame in blames.values()}
        is_unfaithful = len(blames) > 1 and "between" in kinds
        return [Blame(found)] if is_unfaithful or not blames else list(blames.values())

    def breaking_rewrite(self, failure: OpFailed) -> LivePart | None:
        """Return the rewrite after which an op first fails as it does after the pass."""
        low, high = 0, len(self._ends)
        while high - low > 1:
            middle = (low + high) // 2
            outcome = self._run(middle)
            if isinstance(outcome, OpFailed) and outcome.op.id == failure.op.id:
                high = middle
            elif isinstance(outcome, Replay):
                low = middle
            else:
                return None
        return self._part(high) if high else None

    def _why_not_rebuilt(self, compare: Compare) -> str:
        plans = (self._before.plan, self._result)
        if not all(semantics_of(plan).is_valid_between_rewrites for plan in plans):
            return "this backend's graphs have no meaning in the middle of a pass"
        # The recorder sees changes to weights only when a pass ends. Writes in place show as a
        # change in the results of the pass's input, which shares those weights.
        with suppress(OpFailed, NotComparable):
            if not (replaces_weights(*plans) or compare(self._before, self._before.again())):
                return ""
        return "the pass also changes weights, which are not recorded rewrite by rewrite"

    def _lasting_changes(
        self, after: Replay, compare: Compare, tolerance: Tolerance
    ) -> list[Blame]:
        changes: list[tuple[Replay, Blame]] = []  # each with the run before it
        low, good, last = 0, self._before, len(self._ends)
        while low < last and self._runs < _MOST_RUNS and (found := compare(good, after)):
            known = {_cause(blame.parts[-1]) for _, blame in changes}
            if known.issuperset(_cause(self._part(i)) for i in range(low + 1, last + 1)):
                break
            base, high, bad = good, last, after
            while probe := next(self._probes(low, high, base, compare), None):
                index, run, mismatch = probe
                if mismatch:
                    high, bad, found = index, run, mismatch
                else:
                    low, good = index, run
            parts = tuple(self._part(i) for i in range(low + 1, high + 1))
            # A pass may break the results with one rewrite and restore them with a later one.
            undone = next((i for i, (run, _) in enumerate(changes) if not compare(run, bad)), None)
            if undone is None:
                own = compare(good, bad) or found
                errors = node_errors(good, bad, own, tolerance)
                changes.append((good, Blame(own, parts, errors=errors)))
            else:
                del changes[undone:]
            low, good = high, bad
        return [blame for _, blame in changes]

    def _probes(
        self, low: int, high: int, base: Replay, compare: Compare
    ) -> Iterator[tuple[int, Replay, Mismatch | None]]:
        """Yield the graphs between two that can be run and compared, nearest the middle first."""
        nearest = sorted(range(low + 1, high), key=lambda index: abs(2 * index - low - high))
        for index in nearest[:_NEIGHBOURS_TRIED]:
            if isinstance(run := self._run(index), Replay):
                try:
                    mismatch = compare(base, run)
                except NotComparable:
                    continue
                yield index, run, mismatch

    def _part(self, graph: int) -> LivePart:
        return self._rewrites.parts[self._ends[graph - 1]]

    def _run_graph(self, graph: int) -> Replay | Exception:
        before = self._before
        self._runs += 1
        try:
            plan = self._rewrites.graph_after(self._ends[graph - 1], before.plan, self._result)
            given = dict(zip((op.id for op in before.plan.inputs), before.inputs, strict=True))
            inputs = [given[op.id] for op in plan.inputs if op.id in given]
            start = (before.first, None, before.state, before.draws)
            return replay(plan, inputs, *start, options=before.options)
        except (BrokenGraph, OpFailed, NotComparable) as error:
            return error


def _cause(part: LivePart) -> object:
    """Return a key that is equal for rewrites that the same code made."""
    return part.step.pattern or part.step.at or part.id
