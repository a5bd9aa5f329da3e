"""Finds the iterations of fixpoint loops, and detects loops that cycle without converging."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from passviz.analysis.structure import fingerprint
from passviz.trace import Step, Trace

MAX_TURNS_COMPARED = 2000


@dataclass(frozen=True)
class Cycle:
    """A cycle in a loop: the graph after iteration `again` equals the graph before `first`."""

    first: Step
    again: Step
    length: int  # the number of iterations that changed the graph, from `first` to `again`


def cycle(trace: Trace, step: Step) -> Cycle | None:
    """Return the first cycle in a loop that did not converge. `step` is an iteration or an
    ancestor.
    """
    parent = trace.step(step.parent) if step.parent else None
    beside = loops(trace, parent) if _is_turn(step) else ()
    own = [turns for turns in beside if turns[0].id <= step.id <= turns[-1].id]
    inner = (turns for holder in (step, *trace.descendants(step)) for turns in loops(trace, holder))
    for turns in (*own, *inner):
        if turns[-1].loop_end != "converged" and (found := _first_repeat(trace, _ids(turns))):
            return found
    return None


def loops(trace: Trace, holder: Step | None) -> Iterator[list[Step]]:
    """Yield the iterations or rounds of each loop directly inside a step."""
    turns: list[Step] = []
    for step in filter(_is_turn, trace.children(holder)):
        is_another = turns and (turns[-1].kind, turns[-1].at) != (step.kind, step.at)
        if turns and (turns[-1].loop_end or step.turn == 1 or is_another):
            yield turns
            turns = []
        turns.append(step)
    if turns:
        yield turns


def all_loops(trace: Trace) -> list[list[Step]]:
    """Return the iterations of every loop that edited a graph or did not converge, outer loops
    first.
    """
    holders = dict.fromkeys(step.parent for step in trace.focused_steps if _is_turn(step))
    found = [turns for at in holders for turns in loops(trace, trace.step(at) if at else None)]
    eventful = (
        turns
        for turns in found
        if turns[0].span[0] < turns[-1].span[1] or turns[-1].loop_end in ("limit", "stopped")
    )
    return sorted(eventful, key=lambda turns: turns[0].id)


def _is_turn(step: Step) -> bool:
    return step.kind in ("iteration", "round")


def _ids(turns: list[Step]) -> tuple[int, ...]:
    """Return the ids of the finished iterations that changed a graph, up to a limit."""
    ids = (turn.id for turn in turns if turn.status == "changed" and turn.finished)
    return tuple(islice(ids, MAX_TURNS_COMPARED))


@lru_cache(maxsize=4)  # the TUI asks again at every iteration
def _first_repeat(trace: Trace, ids: tuple[int, ...]) -> Cycle | None:
    turns = list(map(trace.step, ids))
    if not turns:
        return None
    graphs = sorted({graph for turn in turns for graph in trace.touched_graphs(turn)})
    histories = [trace.histories[graph] for graph in graphs]
    positions = [turns[0].span[0], *(turn.span[1] for turn in turns)]
    sizes = [tuple(history.size(at) for history in histories) for at in positions]
    size_counts = Counter(sizes)
    seen: dict[Hashable, int] = {}
    for index, position in enumerate(positions):
        # A state can repeat only if its size does, so most graphs need not be rebuilt and hashed.
        if size_counts[sizes[index]] > 1:
            state = hash(tuple(fingerprint(history.state(position)) for history in histories))
            earlier = seen.setdefault(state, index)
            if earlier != index:
                return Cycle(turns[earlier], turns[index - 1], index - earlier)
    return None
