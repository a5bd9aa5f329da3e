"""What traced code did: a tree of calls, loop turns, statements and operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from passviz.capture.conditions.sites import ConditionSite


@dataclass(slots=True, eq=False)
class Scope:
    """One call, loop turn, statement or operand that ran, and those inside it."""

    site: ConditionSite
    parent: Scope | None
    visit: NodeVisit | None
    nodes: Sequence[fx.Node] = ()  # the current nodes of a turn, or those that a call was given
    inside: list[Scope] = field(default_factory=list)
    truth: bool | None = None
    is_verdict: bool = False  # its value is what a predicate returns, and no quantity
    is_relevant: bool = False  # its visit was known to concern the target node when it ended
    words: str = ""  # the message that it logged

    # Calls.
    owner: str = ""  # the class of `self`
    takes_graph: bool = False

    # Operands.
    raw: list[tuple[ConditionSite, Any]] = field(default_factory=list)  # its values, until it ends
    values: list[tuple[ConditionSite, str]] = field(default_factory=list)
    read_nodes: Sequence[fx.Node] = ()  # the nodes among its values
    checks_op: bool = False  # it only asks which op the current node is

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def within_call(self) -> Iterator[Scope]:
        """Outwards, up to but without the call that it is part of."""
        for scope in self.outwards():
            if scope.site.kind in ("function", "outside"):
                return
            yield scope

    def call(self) -> Scope:
        return next(s for s in self.outwards() if s.site.kind in ("function", "outside"))

    def calls(self) -> list[Scope]:
        return [inner for inner in self.inside if inner.site.kind == "function"]

    def statements(self, kind: str = "") -> Iterator[Scope]:
        """Those of a call or a turn in their order, with those of its inner loops."""
        for inner in self.inside:
            if inner.site.kind == "loop":
                yield from inner.statements(kind)
            elif inner.site.kind == kind or (not kind and inner.site.kind != "function"):
                yield inner

    def earlier(self) -> Iterator[Scope]:
        """The statements that ran before it in the same call, the latest first."""
        for scope in self.within_call():
            siblings = scope.parent.inside if scope.parent else []
            end = siblings.index(scope) if scope in siblings else len(siblings)
            for each in reversed(siblings[:end]):
                yield from reversed([*each.statements()]) if each.site.kind == "loop" else [each]

    def later(self) -> list[Scope]:
        """The statements that ran after it in the same call or turn."""
        siblings = self.parent.inside if self.parent else []
        return siblings[siblings.index(self) + 1 :] if self in siblings else []

    def deciding(self) -> list[Scope]:
        """The operands that came out as the whole did: all of a true `and`, the last of a false."""
        ran = [inner for inner in self.inside if inner.site.kind == "operand"]
        known = [each for each in ran[:-1] if each.truth is not None]
        return [each for each in known if (each.truth != each.site.negated) == self.truth] + ran[
            -1:
        ]


@dataclass(slots=True, eq=False)
class NodeVisit:
    """All that the code did while one node, or one match, was the current one."""

    scope: Scope
    nodes: Sequence[fx.Node]
    is_own: bool  # the target node is among them
    mentions: bool = False  # it is, or the code came to it from them
    is_kept: bool = False  # one of those, or it is next to them

    def body(self) -> Scope:
        """For a node of a retrace, the call of the pass's handler."""
        calls = self.scope.calls() if self.scope.site.kind == "outside" else ()
        return calls[0] if calls else self.scope
