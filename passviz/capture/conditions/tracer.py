"""The object that condition probes call. It keeps the visits that involve a target node."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from passviz.capture.conditions.probes import ConditionProbes, Follows
from passviz.capture.conditions.scopes import NodeVisit, Scope
from passviz.capture.conditions.sites import OUTSIDE, ConditionSite
from passviz.capture.conditions.values import (
    current_nodes,
    is_verdict,
    node_of,
    nodes_among,
    shown,
    truth_of,
)
from passviz.capture.pass_objects import GRAPHS
from passviz.capture.patches import Patches

_MAX_INSIDE = 2_000  # children of one scope; the oldest are dropped beyond this
_MAX_VISITS = 500


class ConditionTracer:
    """Builds a tree of scopes from what the probes report, between `start` and `stop`."""

    def __init__(self, is_target: Callable[[fx.Node], bool], follows: Follows) -> None:
        self.patches = Patches()  # `stop` removes them
        self.probes = ConditionProbes(self.patches, self, follows)
        self._sites = self.probes.sites
        self._is_target = is_target
        self._thread: int | None = None  # a closure keeps its probes after `stop`

    def start(self) -> None:
        self.top = self.root = Scope(OUTSIDE, None, None)
        self.visits: list[NodeVisit] = []
        self.graphs: set[fx.Graph] = set()  # the graphs that the code iterated over or searched
        # Where a loop over nodes exited early.
        self.loop_exit: tuple[ConditionSite, NodeVisit] | None = None
        self.probes.forget()
        self._thread = threading.get_ident()

    def stop(self) -> None:
        self._thread = None
        self.patches.remove()

    def enter(self, index: int, parameters: dict[str, Any]) -> None:
        if self._thread != threading.get_ident():
            return
        nodes = [n for value in parameters.values() for n in current_nodes(value, grouped=False)]
        scope = self.open(self._sites[index], nodes, is_fresh=False)
        scope.owner = type(parameters["self"]).__name__ if "self" in parameters else ""
        scope.takes_graph = any(issubclass(type(v), GRAPHS) for v in parameters.values())

    def leave(self, index: int, _: None = None, result: Any = None) -> Any:
        if self._thread == threading.get_ident():
            self._close(next((s for s in self.top.outwards() if s.site.index == index), None))
        return result

    def turn(self, index: int, item: Any) -> bool:
        if self._thread == threading.get_ident():
            site = self._sites[index]
            self._close(next((s for s in self.top.within_call() if s.site is site), None))
            nodes, visit = current_nodes(item, grouped=True), self.top.visit
            elsewhere = bool(nodes and visit and nodes[0].graph is not visit.nodes[0].graph)
            self.open(site, nodes, is_fresh=site.searches or elsewhere)
        return True

    def mark(self, index: int) -> None:
        """Close the scopes of finished loops, and of statements that an exception aborted."""
        if self._thread != threading.get_ident():
            return
        site = self._sites[index]
        for scope in list(self.top.within_call()):
            if scope.site.function is site.function and scope.site not in site.loops:
                self._close(scope)
        if site.text == "break":
            self._note_leaving(site, site.loops[-1:])

    def branch(self, index: int) -> None:
        self.mark(index)
        self.end(index, self.begin(index), True)

    def begin(self, index: int) -> Scope | None:
        if self._thread != threading.get_ident():
            return None
        parent = self.top
        scope = self.top = Scope(self._sites[index], parent, parent.visit)
        _add(parent, scope)
        if scope.site.kind == "do":
            self.side_effect_begins(scope)
        return scope

    def finish(self, index: int) -> None:
        """End a statement that has no value to pass to `end`."""
        if self._thread == threading.get_ident() and self.top.site.index == index:
            self.end(index, self.top, None)

    def end(self, index: int, scope: Scope | None, result: Any) -> Any:
        if scope is not None:
            self._close(scope)
            kind = scope.site.kind
            scope.truth, scope.is_verdict = truth_of(result), is_verdict(result)
            if scope.is_verdict and type(result) is tuple and result and not _is_tested(scope):
                scope.truth = bool(result[0])  # as in `return False, "the reason"`
            if kind == "log":
                scope.log_message, scope.raw = scope.log_message or _message(scope), []
            elif kind == "do":
                self.side_effect_ends(scope)
            elif scope.raw:
                self.operand_ends(scope)
                self._read_values(scope)
            scope.is_relevant = scope.visit is None or scope.visit.is_kept
            if kind == "return":
                self._note_leaving(scope.site, scope.site.loops)
        return result

    def value(self, index: int, value: Any) -> Any:
        site = self._sites[index]
        if self.top.site is site.operand and self._thread == threading.get_ident():
            self.top.raw.append((site, value))
        return value

    def callee(self, function: Any) -> Any:
        if self._thread == threading.get_ident():
            self.probes.callee(function)
        return function

    def open(self, site: ConditionSite, nodes: Sequence[fx.Node], is_fresh: bool = True) -> Scope:
        """Open the scope of a call or a loop iteration.

        Its nodes start a new visit if `is_fresh` is set or no visit is in progress. Otherwise they
        were reached from the current visit's nodes, and belong to that visit.
        """
        parent = self.top
        scope = self.top = Scope(site, parent, parent.visit, nodes)
        holds_target = any(map(self._is_target, nodes))
        if nodes and (is_fresh or parent.visit is None):
            scope.visit = NodeVisit(scope, nodes, is_own=holds_target)
            if site is not OUTSIDE:
                self.graphs.add(nodes[0].graph)
            neighbours = (n for each in nodes for n in (*each.users, *each.all_input_nodes))
            if holds_target or any(map(self._is_target, neighbours)):
                self._keep(scope.visit)
        if scope.visit is parent.visit or site.kind == "function":
            _add(parent, scope)
        if holds_target and scope.visit:
            scope.visit.mentions = True
            self._keep(scope.visit)
        return scope

    def loop_begins(self, index: int) -> None:
        """Called before a loop. Subclasses override it."""

    def turn_begins(self, index: int) -> None:
        """Called before a `while` loop's test, or a `for` loop's body. Subclasses override it."""

    def side_effect_begins(self, scope: Scope) -> None:
        """Called before a `del`, or a call made for its side effects. Subclasses override it."""

    def side_effect_ends(self, scope: Scope) -> None:
        """Called after such a statement has run. Subclasses override it."""

    def operand_ends(self, scope: Scope) -> None:
        """Called while an operand still has its live values. Subclasses override it."""

    def add_visit(self, visit: NodeVisit) -> None:
        """Keep a visit in progress that involves a target node."""
        self.visits = [*self.visits[-_MAX_VISITS:], visit]

    def _close(self, scope: Scope | None) -> None:
        if scope:
            self.top = scope.parent or self.root

    def _keep(self, visit: NodeVisit) -> None:
        if not visit.is_kept:
            visit.is_kept = True
            self.add_visit(visit)

    def _read_values(self, scope: Scope) -> None:
        """Convert an operand's values to text now, since the pass may mutate them later."""
        raw, scope.raw, visit = scope.raw, [], scope.visit
        among = (node for _, value in raw for node in nodes_among(value))
        if visit and not visit.mentions and any(map(self._is_target, among)):
            visit.mentions = True
            self._keep(visit)
        if visit and not visit.is_kept:
            return
        nodes = scope.read_nodes = [node for _, value in raw if (node := node_of(value))]
        if visit and all(node in visit.nodes for node in nodes):
            kinds = [kind for node in visit.nodes for kind in (node.op, node.target)]
            scope.checks_op = any(value is kind for _, value in raw for kind in kinds)
        raw.sort(key=lambda each: each[0].index)
        informative = ((site, value) for site, value in raw if not site.is_base or node_of(value))
        scope.values = [(site, text) for site, value in informative if (text := shown(value))]

    def _note_leaving(self, site: ConditionSite, loops: Sequence[ConditionSite]) -> None:
        visit = self.top.visit
        if visit and visit.scope.site in loops and not visit.is_own:
            self.loop_exit = site, visit


def _add(parent: Scope, scope: Scope) -> None:
    parent.inside.append(scope)
    if len(parent.inside) > _MAX_INSIDE:
        del parent.inside[: _MAX_INSIDE // 2]


def _is_tested(scope: Scope) -> bool:
    """Return whether Python takes the value's own truth, by which any non-empty tuple is true."""
    return (
        scope.parent is not None
        and scope.site.kind == "operand"
        and (scope.parent.site.kind in ("test", "item") or scope.site.negated)
    )


def _message(log: Scope) -> str:
    """Return a logging call's only string argument, unless it is an unformatted `%` template."""
    texts = [value for _, value in log.raw if type(value) is str]
    return " ".join(texts[0].split()) if len(texts) == 1 and "%s" not in texts[0] else ""
