"""The probe that instrumented code calls. It keeps what happened while the node was in view."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from passviz.capture.patches import Patches
from passviz.probe.why.sites import Site
from passviz.probe.why.swapping import Swapper
from passviz.probe.why.values import is_verdict, node_of, nodes_in_hand, shown, truth_of

_MAX_INSIDE = 2_000  # of one scope; earlier events make way for later ones
_MAX_LOOKS = 200


@dataclass(slots=True, eq=False)
class Scope:
    """A call, a loop turn, a statement or an operand, with those that ran inside it."""

    site: Site | None  # None for a node of a retrace, and for the whole pass
    parent: Scope | None
    look: Look | None
    inside: list[Scope] = field(default_factory=list)
    truth: bool | None = None
    is_verdict: bool = False
    owner: str = ""  # for a call, the class of its `self`
    raw: list[tuple[Site, Any]] = field(default_factory=list)  # an operand's values, until it ends
    values: list[tuple[Site, str]] = field(default_factory=list)
    heard: bool = False  # the node had come into view by then
    mentions: bool = False  # the node is among its values
    has_node: bool = False  # any node is
    sorts: bool = False  # it only asks which op is in hand


@dataclass(slots=True, eq=False)
class Look:
    """All that the pass did with one node, or one match, in hand."""

    hand: Sequence[fx.Node]
    is_own: bool  # the node in question is in hand, and not only seen from there
    involved: bool
    scope: Scope = field(init=False)


class Hearing:
    def __init__(self, patches: Patches, is_it: Callable[[fx.Node], bool]) -> None:
        self.swapper = Swapper(patches, self)
        self.top = self.root = Scope(None, None, None)
        self.looks: list[Look] = []
        self.left: tuple[Site, Look] | None = None  # where a search of the graph was cut short
        self._sites = self.swapper.sites
        self._is_it = is_it
        self._thread = threading.get_ident()

    def enter(self, index: int, parameters: dict[str, Any]) -> None:
        if self._thread != threading.get_ident():
            return
        hand = [n for value in parameters.values() for n in nodes_in_hand(value, grouped=False)]
        scope = self.open(self._sites[index], hand, is_fresh=False)
        scope.owner = type(parameters["self"]).__name__ if "self" in parameters else ""

    def leave(self, index: int, _: None = None, result: Any = None) -> Any:
        if scope := self._open_scope(self._sites[index]):
            self.top = scope.parent or self.root
        return result

    def turn(self, index: int, item: Any) -> bool:
        if self._thread == threading.get_ident():
            site = self._sites[index]
            if earlier := self._open_scope(site, within_call=True):
                self.top = earlier.parent or self.root
            hand, look = nodes_in_hand(item, grouped=True), self.top.look
            elsewhere = bool(hand and look) and hand[0].graph is not look.hand[0].graph  # type: ignore[union-attr]
            self.open(site, hand, is_fresh=site.searches or elsewhere)
        return True

    def mark(self, index: int) -> None:
        """Closes whatever the function has left since it last reported."""
        if self._thread != threading.get_ident():
            return
        site, scope = self._sites[index], self.top
        while scope.parent and not (scope.site and scope.site.kind == "function"):
            if scope.site and scope.site.function is site.function and scope.site not in site.loops:
                self.top = scope.parent
            scope = scope.parent
        if site.text == "break":
            self._note_leaving(site, site.loops[-1:])

    def branch(self, index: int) -> None:
        self.mark(index)
        self.end(index, self.begin(index), True)

    def begin(self, index: int) -> Scope | None:
        return self.open(self._sites[index]) if self._thread == threading.get_ident() else None

    def end(self, index: int, scope: Scope | None, result: Any) -> Any:
        if scope is not None:
            self.top = scope.parent or self.root
            scope.truth, scope.is_verdict = truth_of(result), is_verdict(result)
            if scope.raw:
                self._read_values(scope)
            scope.heard = scope.look is None or scope.look.involved
            site = self._sites[index]
            if site.kind == "return":
                self._note_leaving(site, site.loops)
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

    def open(self, site: Site | None, hand: Sequence[fx.Node] = (), is_fresh: bool = True) -> Scope:
        """A node in hand begins a look, unless it is only a neighbour of one that is in hand."""
        parent = self.top
        scope = self.top = Scope(site, parent, parent.look)
        is_own = bool(hand) and any(map(self._is_it, hand))
        if hand and (is_fresh or parent.look is None):
            scope.look = Look(hand, is_own, involved=False)
            scope.look.scope = scope
        if scope.look is parent.look or (site and site.kind == "function"):
            parent.inside.append(scope)
            if len(parent.inside) > _MAX_INSIDE:
                del parent.inside[: _MAX_INSIDE // 2]
        if is_own:
            self._involve(scope.look)
        return scope

    def _involve(self, look: Look | None) -> None:
        if look and not look.involved:
            look.involved = True
            self.looks = [*self.looks[-_MAX_LOOKS:], look]

    def _read_values(self, scope: Scope) -> None:
        raw, scope.raw, look = scope.raw, [], scope.look
        nodes = [node for _, value in raw if (node := node_of(value))]
        scope.has_node, scope.mentions = bool(nodes), any(map(self._is_it, nodes))
        if scope.mentions:
            self._involve(look)
        if look and not look.involved:
            return
        if look and all(node in look.hand for node in nodes):
            kinds = [kind for node in look.hand for kind in (node.op, node.target)]
            scope.sorts = any(value is kind for _, value in raw for kind in kinds)
        worth = ((site, value) for site, value in raw if not site.is_base or node_of(value))
        scope.values = [(site, text) for site, value in worth if (text := shown(value))]

    def _note_leaving(self, site: Site, loops: Sequence[Site]) -> None:
        look = self.top.look
        if look and look.scope.site in loops and not look.is_own:
            self.left = site, look

    def _open_scope(self, site: Site, within_call: bool = False) -> Scope | None:
        scope: Scope | None = self.top if self._thread == threading.get_ident() else None
        while scope and scope.site is not site:
            if within_call and scope.site and scope.site.kind == "function":
                return None
            scope = scope.parent
        return scope
