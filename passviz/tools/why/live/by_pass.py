"""Listens to one run of a pass, and says why it left the node alone."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from torch import fx

from passviz.capture.observer import IdOf
from passviz.capture.pass_code import code_of
from passviz.capture.patches import Patches
from passviz.tools.why.live.causes import explained
from passviz.tools.why.live.conditions import conditions, place, sentence
from passviz.tools.why.live.deciding import Refusal, Weight, decide, early_return, skipped_walk
from passviz.tools.why.live.patterns import Patterns
from passviz.tools.why.live.scopes import Look
from passviz.tools.why.live.searches import Searches
from passviz.tools.why.live.tracer import ConditionTracer
from passviz.tools.why.result import Answer, Question

_OTHERS_SHOWN = 3
_NAMES_SHOWN = 8


class PassInquiry:
    """Traces one run of a pass on one node, and answers from it."""

    def __init__(self, patches: Patches, question: Question, id_of: IdOf, subject: Any) -> None:
        self._question, self._id_of, self._subject = question, id_of, subject
        self._code = code_of(subject)
        self._found: dict[fx.Graph, fx.Node | None] = {}
        self._tracer = ConditionTracer(patches, self._is_it)
        self._patterns = Patterns(patches, self._is_it)
        self._searches = Searches(patches, self._tracer, self._node_in)
        self._tracer.swapper.pass_(subject)

    def answer(self) -> Answer:
        gave_up = early_return(self._tracer.root, self._code.ranks)
        looks = [look for look in self._tracer.looks if not self._is_incidental(look, gave_up)]
        # Utilities walk the graph too, for ends of their own.
        home = [look for look in looks if look.body().site.path in self._code.ranks]
        if any(look.is_own for look in home) or self._searches.asked_for:
            looks = home
        # Among equals the latest comes first, since a fixpoint ended on it.
        ranked = sorted(map(decide, reversed(looks)), key=_rank, reverse=True)
        ranked = [each for each in ranked if each.look.is_own or each.weight is Weight.SPECIFIC]
        best = ranked[0] if ranked else None
        if best and best.weight is Weight.SPECIFIC and best.look.mentions:
            return _declined(ranked)
        if missed := self._by_pattern() or self._by_source():
            return missed
        if best and best.weight > Weight.PASSED:
            return _declined(ranked)
        if unreadable := self._tracer.swapper.unreadable:
            return Answer(
                "unknown",
                f"The source of {_listed(unreadable)} is missing, or is not what was loaded, so "
                "its conditions cannot be followed.",
            )
        return _passed(best) if best or self._patterns.matched else self._unseen(gave_up)

    def _is_it(self, node: fx.Node) -> bool:
        return self._id_of(node) == self._question.node

    def _node_in(self, graph: fx.Graph) -> fx.Node | None:
        if graph not in self._found:
            self._found[graph] = next(filter(self._is_it, graph.nodes), None)
        return self._found[graph]

    def _is_incidental(self, look: Look, gave_up: object) -> bool:
        if not look.is_own and any(self._id_of(n) in self._question.rewritten for n in look.hand):
            return True
        if look.scope.site.kind == "outside":
            return look.body() is look.scope or self._is_closing_retrace(look.body().site.text)
        # "Is there anything to do?" says nothing of one node, unless the answer was no.
        tests = (each for each in look.scope.outwards() if each.site.kind == "test")
        return any(test.look is None and test is not gave_up for test in tests)

    def _is_closing_retrace(self, handler: str) -> bool:
        """True where the handler is a base class's, and the pass works in its own `call`."""
        kinds = type(self._subject).__mro__
        for depth, kind in enumerate(kinds):
            if handler in vars(kind):
                return inspect.isabstract(kind) and any("call" in vars(k) for k in kinds[:depth])
        return False

    def _by_pattern(self) -> Answer | None:
        misses = self._patterns.misses
        if self._patterns.matched or not misses:
            return None
        nearest = max(misses, key=lambda miss: miss.agreeing)
        tried = len({miss.pattern for miss in misses})
        which = f"The nearest of {tried} patterns" if tried > 1 else "The pattern"
        details = (f"pattern: {nearest.pattern}", f"ops that agree: {nearest.agreeing}")
        reason = f"{which} does not match: {nearest.reason}."
        return Answer("mismatch", reason, place(nearest.at), details=details)

    def _by_source(self) -> Answer | None:
        miss = self._searches.source_miss
        if miss is None or self._searches.in_a_partition:
            return None
        return Answer("mismatch", f"It is in no source partition: {miss[0]}.", place(miss[1]))

    def _unseen(self, gave_up: Any) -> Answer:
        searches, left = self._searches, self._tracer.left
        asked = list(searches.asked_for)
        search = f" It searches the graph only for {_listed(asked)}." if asked else ""
        if left and not asked and self._node_in(left[1].hand[0].graph):
            site, look = left
            reason = f"The pass left its loop at {look.hand[0].name}, before it came to this node."
            return Answer("not-reached", reason, place((site.path, site.lines[0])))
        if test := gave_up or (None if asked else skipped_walk(self._tracer.root)):
            chain = explained(test)
            # Where a search came back empty, naming it says more than the line that returns False.
            found = conditions(chain[:1] if asked and chain[-1].site.kind == "return" else chain)
            reason = f"The pass never came to it: {sentence(found)}.{search}"
            return Answer("not-reached", reason, found[-1].at, found)
        copied = " Its retrace copied it as it was." if searches.retraced and not asked else ""
        at = searches.asked_for[asked[-1]] if asked else self._code.at
        reason = f"None of the pass's own code looked at it.{search}{copied}"
        return Answer("not-looked-at", reason, place(at))


def _rank(decision: Refusal) -> tuple[object, ...]:
    look = decision.look
    return look.mentions and decision.weight > Weight.PASSED, decision.weight, look.is_own


def _declined(ranked: Sequence[Refusal]) -> Answer:
    best, *others = (each for each in ranked if each.weight > Weight.PASSED)
    found = conditions(best.chain)
    details: dict[str, str] = {}
    for other in others:
        also = conditions(other.chain)
        if also[-1].at != found[-1].at and (
            other.weight is Weight.SPECIFIC or not best.look.is_own
        ):
            text = f"With {other.look.hand[0].name} in hand, at {also[-1].at}: {sentence(also)}."
            details.setdefault(also[-1].at, text)
    turn = "" if best.look.is_own else f"With {best.look.hand[0].name} in hand, "
    shown = tuple(details.values())[:_OTHERS_SHOWN]
    return Answer("declined", f"{turn}{sentence(found)}.", found[-1].at, found, shown)


def _passed(best: Refusal | None) -> Answer:
    found = conditions(best.chain) if best else ()
    last = f" The last test on its way was at {found[-1].at}." if found else ""
    reason = "The pass looked at it, and no condition turned it down, yet it stayed as it was."
    return Answer("unknown", reason + last, conditions=found)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
