"""Traces one run of a pass, and explains why it did not change the node."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from torch import fx

from passviz.capture.conditions.causes import (
    Rejection,
    Specificity,
    cause_chain,
    early_return,
    enclosing_skip,
    rejection_in,
)
from passviz.capture.conditions.describe import conditions, place
from passviz.capture.conditions.scopes import NodeVisit, Scope
from passviz.capture.conditions.tracer import ConditionTracer
from passviz.capture.locations import is_framework
from passviz.capture.observer import IdOf
from passviz.capture.pass_code import code_of
from passviz.capture.snapshots.calls import target_name
from passviz.tools.why.live.iterations import IterationTracer
from passviz.tools.why.live.patterns import PatternTracer
from passviz.tools.why.live.searches import SearchTracer
from passviz.tools.why.result import Answer, Question
from passviz.trace.conditions import sentence

_OTHERS_SHOWN = 3
_NAMES_SHOWN = 8
_MANY_RULES = 4


class PassExplainer:
    """Traces the conditions of one pass run, and picks those that explain one node."""

    def __init__(self, question: Question, id_of: IdOf, subject: Any) -> None:
        self._question, self._id_of, self._subject = question, id_of, subject
        self._code = code_of(subject)
        self._found: dict[fx.Graph, fx.Node | None] = {}
        self._iteration: IterationTracer | None = None
        if question.iteration:
            self._iteration = IterationTracer(
                self._is_target, _is_pass_code, question.iteration, self._forget, self._answer
            )
        self._tracer = self._iteration or ConditionTracer(self._is_target, _is_pass_code)
        self._tracer.start()
        self._patterns = PatternTracer(self._tracer, self._is_target)
        self._searches = SearchTracer(self._tracer, self._node_in)
        self._tracer.probes.add_class(subject)

    def stop(self) -> None:
        """Remove the probes."""
        self._tracer.stop()

    def note_search(self, graph: fx.Graph) -> bool:
        """Note that Inductor's matcher searches a graph, and return whether that is in question."""
        if self._iteration is None:
            return True
        self._tracer.graphs.add(graph)
        return self._iteration.is_examining

    def answer(self) -> Answer:
        return self._iteration.chosen() if self._iteration else self._answer()

    def _forget(self) -> None:
        """Drop what was observed so far, because the iteration in question begins now."""
        tracer = self._tracer
        under_way = [scope.visit for scope in tracer.top.outwards()]
        tracer.visits = [visit for visit in tracer.visits if visit in under_way]
        tracer.loop_exit = None
        self._patterns.misses, self._patterns.matched = [], False
        self._searches.source_miss, self._searches.in_a_partition = None, False
        self._found.clear()

    def _answer(self) -> Answer:
        early_exit = early_return(self._tracer.root, self._code.ranks)
        visits = [
            visit for visit in self._tracer.visits if not self._is_incidental(visit, early_exit)
        ]
        # Utility functions also iterate over the graph, so prefer the pass's own files.
        in_own_files = [visit for visit in visits if visit.body().site.path in self._code.ranks]
        if any(visit.is_own for visit in in_own_files) or self._searches.asked_for:
            visits = in_own_files
        if self._patterns.misses and not self._patterns.matched:
            # A loop that treats every node alike is bookkeeping, and not a rule for this op.
            visits = [v for v in visits if not v.scope.site.searches or _tests_op(v.scope)]
        # Ties go to the latest visit, since that is the one on which a fixpoint loop ended.
        ranked = sorted(map(rejection_in, reversed(visits)), key=_rank, reverse=True)
        ranked = [
            each for each in ranked if each.visit.is_own or each.specificity is Specificity.SPECIFIC
        ]
        best = ranked[0] if ranked else None
        if best and best.specificity is Specificity.SPECIFIC and best.visit.mentions:
            return _declined(ranked)
        if missed := self._by_op(ranked) or self._by_pattern() or self._by_source():
            return missed
        if best and best.specificity > Specificity.PASSED:
            return _declined(ranked)
        if unreadable := self._tracer.probes.unreadable:
            return Answer(
                "unknown",
                f"The source of {_listed(unreadable)} is missing or differs from the loaded code, "
                "so its conditions cannot be traced.",
            )
        return (
            _not_rejected(best)
            if best or self._patterns.matched
            else self._never_visited(early_exit)
        )

    def _is_target(self, node: fx.Node) -> bool:
        return self._id_of(node) == self._question.node

    def _node_in(self, graph: fx.Graph) -> fx.Node | None:
        if graph not in self._found:
            self._found[graph] = next(filter(self._is_target, graph.nodes), None)
        return self._found[graph]

    def _is_incidental(self, visit: NodeVisit, early_exit: object) -> bool:
        """Return whether a visit is irrelevant to the question, although it came near the node."""
        if not visit.is_own and any(
            self._id_of(n) in self._question.rewritten for n in visit.nodes
        ):
            return True
        if visit.scope.site.kind == "outside":
            return visit.body() is visit.scope or self._is_closing_retrace(visit.body().site.text)
        # A check for whether there is any work at all explains a node only if it made the pass
        # exit.
        tests = (each for each in visit.scope.outwards() if each.site.kind == "test")
        return any(test.visit is None and test is not early_exit for test in tests)

    def _is_closing_retrace(self, handler: str) -> bool:
        """Return whether the handler is inherited, by a pass that does its work in `call`."""
        kinds = type(self._subject).__mro__
        for depth, kind in enumerate(kinds):
            if handler in vars(kind):
                return inspect.isabstract(kind) and any("call" in vars(k) for k in kinds[:depth])
        return False

    def _by_op(self, ranked: Sequence[Rejection]) -> Answer | None:
        """Answer for a pass with many rules, such as a quantizer, if none is for this op."""
        own = [each for each in ranked if each.visit.is_own]
        misses = self._patterns.misses
        if self._patterns.matched or self._searches.in_a_partition or not own:
            return None
        if any(miss.has_its_op for miss in misses) or own[0].specificity is Specificity.SPECIFIC:
            return None
        checks = (each for each in reversed(own) if each.specificity is Specificity.OP_CHECK)
        chains = {found[-1].at: found for found in (conditions(each.chain) for each in checks)}
        if len(chains) < (1 if misses else _MANY_RULES):
            return None
        op = target_name(next(filter(self._is_target, own[0].visit.nodes)).target)[0]
        reason = f"The pass has no rule for {op}: {len(chains)} of its conditions rejected that op"
        if patterns := len({miss.pattern for miss in misses}):
            reason += f", and none of its {patterns} patterns contains it"
        first, *others = chains.values()
        details = [f"{found[-1].at}: {' and '.join(found[-1].facts)}" for found in others]
        return Answer("declined", f"{reason}.", first[-1].at, first, tuple(details))

    def _by_pattern(self) -> Answer | None:
        misses = self._patterns.misses
        if self._patterns.matched or not misses:
            return None
        nearest = max(misses, key=lambda miss: miss.agreeing)
        tried = len({miss.pattern for miss in misses})
        which = f"The closest of {tried} patterns" if tried > 1 else "The pattern"
        if tried > 1 and not any(miss.has_its_op for miss in misses):
            reason = f"None of the pass's {tried} patterns contains this op."
            return Answer("mismatch", reason, place(self._code.at))
        details = (f"pattern: {nearest.pattern}", f"matching ops: {nearest.agreeing}")
        reason = f"{which} does not match: {nearest.reason}."
        return Answer("mismatch", reason, place(nearest.at), details=details)

    def _by_source(self) -> Answer | None:
        miss = self._searches.source_miss
        if miss is None or self._searches.in_a_partition:
            return None
        return Answer("mismatch", f"It is not in any source partition: {miss[0]}.", place(miss[1]))

    def _never_visited(self, early_exit: Any) -> Answer:
        searches, loop_exit = self._searches, self._tracer.loop_exit
        asked, walked = list(searches.asked_for), self._tracer.graphs
        if (
            self._question.branch
            and walked
            and not early_exit
            and not any(map(self._node_in, walked))
        ):
            reason = (
                f"It is inside {self._question.branch}, a branch or a loop body, and the pass "
                "never entered that subgraph."
            )
            return Answer("in-branch", reason, place(self._code.at))
        search = f" The pass searches the graph only for {_listed(asked)}." if asked else ""
        last = loop_exit[1].nodes[0] if loop_exit else None
        node = self._node_in(last.graph) if last else None
        # A loop over the results of `find_nodes` could only have reached a node of the same op.
        if loop_exit and last and node and (not asked or node.target == last.target):
            site, visit = loop_exit
            reason = (
                f"The pass exited its loop at {visit.nodes[0].name}, before reaching this node."
            )
            return Answer("not-reached", reason, place((site.path, site.lines[0])))
        if test := early_exit or (None if asked else enclosing_skip(self._tracer.root)):
            chain = cause_chain(test)
            # If a search found nothing, naming the search says more than the `return False` does.
            found = conditions(chain[:1] if asked and chain[-1].site.kind == "return" else chain)
            reason = f"The pass never reached it: {sentence(found)}.{search}"
            return Answer("not-reached", reason, found[-1].at, found)
        copied = (
            " The pass's retrace copied it unchanged." if searches.retraced and not asked else ""
        )
        at = searches.asked_for[asked[-1]] if asked else self._code.at
        reason = f"None of the pass's own code looked at it.{search}{copied}"
        return Answer("not-looked-at", reason, place(at))


def _is_pass_code(callee: FunctionType | type) -> bool:
    return isinstance(callee, type) or not is_framework(callee.__code__.co_filename)


def _tests_op(scope: Scope) -> bool:
    return scope.checks_op or any(map(_tests_op, scope.inside))


def _rank(decision: Rejection) -> tuple[object, ...]:
    visit = decision.visit
    return (
        visit.mentions and decision.specificity > Specificity.PASSED,
        decision.specificity,
        visit.is_own,
    )


def _declined(ranked: Sequence[Rejection]) -> Answer:
    best, *others = (each for each in ranked if each.specificity > Specificity.PASSED)
    found = conditions(best.chain)
    details: dict[str, str] = {}
    for other in others:
        also = conditions(other.chain)
        if also[-1].at != found[-1].at and (
            other.specificity is Specificity.SPECIFIC or not best.visit.is_own
        ):
            text = (
                f"While visiting {other.visit.nodes[0].name}, at {also[-1].at}: {sentence(also)}."
            )
            details.setdefault(also[-1].at, text)
    prefix = "" if best.visit.is_own else f"While visiting {best.visit.nodes[0].name}, "
    shown = tuple(details.values())[:_OTHERS_SHOWN]
    return Answer("declined", f"{prefix}{sentence(found)}.", found[-1].at, found, shown)


def _not_rejected(best: Rejection | None) -> Answer:
    found = conditions(best.chain) if best else ()
    last = f" The last condition evaluated for it was at {found[-1].at}." if found else ""
    reason = "The pass visited it and no condition rejected it, but it was not changed."
    return Answer("unknown", reason + last, conditions=found)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
