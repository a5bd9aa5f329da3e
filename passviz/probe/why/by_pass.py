"""Listens to one run of a pass, and says why it left the node alone."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from typing import Any

from torch import fx

from passviz.capture.locations import Line
from passviz.capture.patches import Patches
from passviz.capture.subjects import code_of
from passviz.probe.why.conditions import conditions, place, sentence
from passviz.probe.why.deciding import Decision, Weight, checks, decide, early_return
from passviz.probe.why.hearing import Hearing, Look
from passviz.probe.why.patterns import Patterns
from passviz.probe.why.searches import Searches
from passviz.trace.why import Answer, Question

IdOf = Callable[[fx.Node], int | None]
_OTHERS_SHOWN = 3
_TARGETS_NAMED = 8


class PassInquiry:
    def __init__(self, patches: Patches, question: Question, id_of: IdOf, subject: Any) -> None:
        self._question, self._id_of, self._subject = question, id_of, subject
        self._found: dict[fx.Graph, fx.Node | None] = {}
        self._hearing = Hearing(patches, self._is_it)
        self._patterns = Patterns(patches, self._is_it)
        self._searches = Searches(patches, self._hearing, self._node_in)
        self._hearing.swapper.pass_(subject)

    def answer(self) -> Answer:
        ranked = self._decisions()
        look, best = ranked[0] if ranked else (None, None)
        ways = (self._by_pattern, self._by_source)
        if not (best and best.weight is Weight.SPECIFIC and best.chain):
            if answer := next(filter(None, (way() for way in ways)), None):
                return answer
        if look and best and best.weight > Weight.PASSED:
            return self._declined(look, best, ranked[1:])
        if unreadable := self._hearing.swapper.unreadable:
            return Answer(
                "unknown",
                f"The source of {', '.join(unreadable[:3])} is missing, or is not what was "
                "loaded, so its conditions cannot be followed.",
            )
        if best or self._patterns.matched or any(map(self._is_own_turn, self._hearing.looks)):
            found = conditions(best.chain) if best else ()
            last = f" The last test on its way was at {found[-1].at}." if found else ""
            reason = (
                "The pass looked at it and no condition turned it down, yet it stayed as it was."
            )
            return Answer("unknown", reason + last, conditions=found)
        return self._not_looked_at()

    def _is_it(self, node: fx.Node) -> bool:
        return self._id_of(node) == self._question.node

    def _node_in(self, graph: fx.Graph) -> fx.Node | None:
        if graph not in self._found:
            self._found[graph] = next(filter(self._is_it, graph.nodes), None)
        return self._found[graph]

    def _is_own_turn(self, look: Look) -> bool:
        return look.is_own and look.scope.site is not None

    def _decisions(self) -> list[tuple[Look, Decision]]:
        """The most telling first. Among equals the latest, which a fixpoint ended on."""
        ranked = []
        for look in reversed(self._hearing.looks):
            decision = None if self._is_incidental(look) else decide(look)
            if (decision and (
                look.is_own or (decision.weight is Weight.SPECIFIC and decision.mentions)
            )) or (decision and decision.weight is Weight.SPECIFIC and self._came_through(look)):
                ranked.append((look, decision))
        return sorted(
            ranked,
            key=lambda each: (each[1].weight, each[0].is_own, each[1].mentions),
            reverse=True,
        )

    def _came_through(self, look: Look) -> bool:
        """Whether the node had passed a test of its own in a neighbour's turn."""
        scope = look.scope
        while scope.site is None and scope.inside:
            scope = scope.inside[0]
        tests = (check for check in checks(scope) if check.site and check.site.kind == "test")
        return any(operand.mentions for check in tests for operand in check.inside)

    def _is_incidental(self, look: Look) -> bool:
        """A turn that rewrote another node, or a base class's part in the closing retrace."""
        if not look.is_own and any(self._id_of(n) in self._question.rewritten for n in look.hand):
            return True
        first = look.scope.inside[0].site if look.scope.site is None and look.scope.inside else None
        if first is None:
            return False
        for base in type(self._subject).__mro__:
            if first.text in vars(base):
                return False if base is type(self._subject) else self._has_call_below(base)
        return False

    def _has_call_below(self, base: type) -> bool:
        kinds = type(self._subject).__mro__
        return inspect.isabstract(base) and any(
            "call" in vars(k) for k in kinds[: kinds.index(base)]
        )

    def _declined(self, look: Look, best: Decision, rest: list[tuple[Look, Decision]]) -> Answer:
        found = conditions(best.chain)
        turn = "" if look.is_own else f"With {look.hand[0].name} in hand, "
        details = {}
        for other, decision in rest:
            if decision.weight is Weight.SPECIFIC:
                last = conditions(decision.chain)[-1]
                hand = "" if other.is_own else f" with {other.hand[0].name} in hand"
                details[last.at] = f"It was also turned down{hand} at {last.at}: {sentence(last)}."
        details.pop(found[-1].at, None)
        others = tuple(details.values())[:_OTHERS_SHOWN]
        return Answer("declined", f"{turn}{sentence(found[-1])}.", found[-1].at, found, others)

    def _by_pattern(self) -> Answer | None:
        misses = self._patterns.misses
        if self._patterns.matched or not misses:
            return None
        nearest = max(misses, key=lambda miss: miss.agreeing)
        tried = len({miss.pattern for miss in misses})
        which = f"The nearest of {tried} patterns" if tried > 1 else "The pattern"
        details = (f"pattern: {nearest.pattern}", f"ops that agree: {nearest.agreeing}")
        return Answer(
            "mismatch", f"{which} does not match: {nearest.reason}.", _at(nearest.at), (), details
        )

    def _by_source(self) -> Answer | None:
        miss = self._searches.source_miss
        in_a_partition = any(look.is_own and len(look.hand) > 1 for look in self._hearing.looks)
        if miss is None or in_a_partition:
            return None
        return Answer("mismatch", f"It is in no source partition: {miss[0]}.", _at(miss[1]))

    def _not_looked_at(self) -> Answer:
        asked, left = self._searches.asked_for, self._hearing.left
        names = ", ".join(list(asked)[:_TARGETS_NAMED]) + (
            ", …" if len(asked) > _TARGETS_NAMED else ""
        )
        search = f"It searches the graph only for {names}." if asked else ""
        if left and self._node_in(left[1].hand[0].graph) and left[0].function is not None:
            if not asked:
                reason = f"The pass left its loop with {left[1].hand[0].name} in hand, before it came to this node."
                return Answer("not-reached", reason, place(left[0]))
        chain = early_return(self._hearing.root)
        if chain and not (
            self._searches.retraced and chain[0].truth not in getattr(chain[0].site, "exits", ())
        ):
            found = conditions(chain)
            reason = f"The pass never came to it: {sentence(found[-1])}. {search}".strip()
            return Answer("not-reached", reason, found[-1].at, found)
        if asked:
            return Answer(
                "not-looked-at",
                f"The pass never looked at it. {search}",
                _at(list(asked.values())[-1]),
            )
        copied = " Its retrace copied the node as it was." if self._searches.retraced else ""
        reason = f"None of the pass's own code looked at it.{copied}"
        return Answer("not-looked-at", reason, _at(code_of(self._subject).at))


def _at(line: Line | None) -> str | None:
    return f"{os.path.basename(line[0])}:{line[1]}" if line else None
