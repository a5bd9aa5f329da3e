"""The probe that instrumented code calls. It keeps what happened while the node was in view."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from passviz.capture.pass_objects import GRAPHS
from passviz.capture.patches import Patches
from passviz.tools.why.live.scopes import Look, Scope
from passviz.tools.why.live.sites import OUTSIDE, ConditionSite
from passviz.tools.why.live.swapping import Swapper
from passviz.tools.why.live.values import (
    current_nodes,
    is_verdict,
    node_of,
    nodes_among,
    shown,
    truth_of,
)

_MAX_INSIDE = 2_000  # of one scope; earlier events make way for later ones
_MAX_LOOKS = 500


class ConditionTracer:
    """The object that condition probes call. It builds the tree of scopes."""

    def __init__(self, patches: Patches, is_it: Callable[[fx.Node], bool]) -> None:
        self.swapper = Swapper(patches, self)
        self.top = self.root = Scope(OUTSIDE, None, None)
        self.looks: list[Look] = []
        self.left: tuple[ConditionSite, Look] | None = None  # where a walk over nodes was cut short
        self._sites = self.swapper.sites
        self._is_it = is_it
        self._thread = threading.get_ident()

    def enter(self, index: int, parameters: dict[str, Any]) -> None:
        if self._thread != threading.get_ident():
            return
        hand = [n for value in parameters.values() for n in current_nodes(value, grouped=False)]
        scope = self.open(self._sites[index], hand, is_fresh=False)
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
            hand, look = current_nodes(item, grouped=True), self.top.look
            elsewhere = bool(hand and look and hand[0].graph is not look.hand[0].graph)
            self.open(site, hand, is_fresh=site.searches or elsewhere)
        return True

    def mark(self, index: int) -> None:
        """Closes the loops, and after an exception the statements, that the function has left."""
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
        return self.open(self._sites[index]) if self._thread == threading.get_ident() else None

    def end(self, index: int, scope: Scope | None, result: Any) -> Any:
        if scope is not None:
            self._close(scope)
            scope.truth, scope.is_verdict = truth_of(result), is_verdict(result)
            if scope.raw:
                self._read_values(scope)
            scope.heard = scope.look is None or scope.look.is_kept
            if scope.site.kind == "return":
                self._note_leaving(scope.site, scope.site.loops)
        return result

    def value(self, index: int, value: Any) -> Any:
        site = self._sites[index]
        if self.top.site is site.operand and self._thread == threading.get_ident():
            self.top.raw.append((site, value))
        return value

    def callee(self, function: Any) -> Any:
        if self._thread == threading.get_ident():
            self.swapper.callee(function)
        return function

    def open(
        self, site: ConditionSite, hand: Sequence[fx.Node] = (), is_fresh: bool = True
    ) -> Scope:
        """A current node begins a look, unless the pass came to it from another that is in hand."""
        parent = self.top
        scope = self.top = Scope(site, parent, parent.look)
        holds_it = bool(hand) and any(map(self._is_it, hand))
        if hand and (is_fresh or parent.look is None):
            scope.look = Look(scope, hand, is_own=holds_it)
            if any(self._is_it(n) for each in hand for n in (*each.users, *each.all_input_nodes)):
                self._keep(scope.look)
        if scope.look is parent.look or site.kind == "function":
            parent.inside.append(scope)
            if len(parent.inside) > _MAX_INSIDE:
                del parent.inside[: _MAX_INSIDE // 2]
        if holds_it and scope.look:
            scope.look.mentions = True
            self._keep(scope.look)
        return scope

    def _close(self, scope: Scope | None) -> None:
        if scope:
            self.top = scope.parent or self.root

    def _keep(self, look: Look) -> None:
        if not look.is_kept:
            look.is_kept = True
            self.looks = [*self.looks[-_MAX_LOOKS:], look]

    def _read_values(self, scope: Scope) -> None:
        """Now, since a list may hold something else by the time that the answer is written."""
        raw, scope.raw, look = scope.raw, [], scope.look
        scope.mentions = any(self._is_it(n) for _, value in raw for n in nodes_among(value))
        if look and scope.mentions:
            look.mentions = True
            self._keep(look)
        if look and not look.is_kept:
            return
        nodes = [node for _, value in raw if (node := node_of(value))]
        scope.has_node = bool(nodes)
        if look and all(node in look.hand for node in nodes):
            kinds = [kind for node in look.hand for kind in (node.op, node.target)]
            scope.sorts = any(value is kind for _, value in raw for kind in kinds)
        raw.sort(key=lambda each: each[0].index)
        worth = ((site, value) for site, value in raw if not site.is_base or node_of(value))
        scope.values = [(site, text) for site, value in worth if (text := shown(value))]

    def _note_leaving(self, site: ConditionSite, loops: Sequence[ConditionSite]) -> None:
        look = self.top.look
        if look and look.scope.site in loops and not look.is_own:
            self.left = site, look
