"""Finds one iteration of a loop again while a pass is traced for its conditions.

The condition probes replace the recorder's loop probes, so the recorder's own count is not there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch import fx

from passviz.capture.conditions.probes import Follows
from passviz.capture.conditions.scopes import Scope
from passviz.capture.conditions.sites import ConditionSite
from passviz.capture.conditions.tracer import ConditionTracer
from passviz.tools.why.result import Answer, IterationPlace
from passviz.trace.step import split_location

_NOT_FOUND = Answer(
    "unknown",
    "passviz could not find this iteration again among the turns of its loop. Give --by the whole "
    "pass instead.",
)


class IterationTracer(ConditionTracer):
    """Calls `begins` and `ends` around each turn that may be the iteration in question.

    As in the trace, a turn counts only if it searched a graph. A loop may run several times in one
    pass, and the trace leaves out the runs that changed nothing, so the choice is made at the end.
    """

    def __init__(
        self,
        is_target: Callable[[fx.Node], bool],
        follows: Follows,
        place: IterationPlace,
        begins: Callable[[], None],
        ends: Callable[[], Answer],
    ) -> None:
        super().__init__(is_target, follows)
        self._place, self._begins, self._ends = place, begins, ends
        self._file, self._line = split_location(place.at)
        self._turns: list[int] = []  # for each run of the loop, how many turns it has had
        self._answers: dict[int, Answer] = {}  # by the run's index
        self._in_turn = False

    @property
    def is_examining(self) -> bool:
        return self._in_turn and self._turns[-1] == self._place.turn - 1

    def chosen(self) -> Answer:
        """Return the answer for the iteration, once the pass has ended."""
        self._end_turn()
        place = self._place
        alike = [run for run, turns in enumerate(self._turns) if turns == place.turns]
        return self._answers[alike[place.run]] if len(alike) == place.runs else _NOT_FOUND

    def loop_begins(self, index: int) -> None:
        if self._is_the_loop(index):
            self._end_turn()
            self._turns.append(0)

    def turn_begins(self, index: int) -> None:
        if self._is_the_loop(index):
            self._end_turn()
            self._in_turn = True
            self.graphs.clear()
            if self.is_examining:
                self._begins()

    def mark(self, index: int) -> None:
        super().mark(index)
        if self.probes.sites[index].text == "end" and self._is_the_loop(index):
            self._end_turn()

    def open(self, site: ConditionSite, nodes: Sequence[fx.Node], is_fresh: bool = True) -> Scope:
        self.graphs.update(node.graph for node in nodes[:1])  # a retrace is a search too
        return super().open(site, nodes, is_fresh)

    def _is_the_loop(self, index: int) -> bool:
        site = self.probes.sites[index]
        return site.lines[0] == self._line and site.path.endswith(self._file)

    def _end_turn(self) -> None:
        if self._in_turn and self.graphs:
            if self.is_examining:
                self._answers[len(self._turns) - 1] = self._ends()
            self._turns[-1] += 1
        self._in_turn = False
