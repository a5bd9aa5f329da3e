"""The record of what traced code did: a tree of calls, loop iterations, statements and operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from passviz.capture.conditions.sites import ConditionSite


@dataclass(slots=True, eq=False)
class Scope:
    """One call, loop iteration, statement or operand that ran, with the scopes inside it."""

    site: ConditionSite
    parent: Scope | None
    visit: NodeVisit | None
    nodes: Sequence[fx.Node] = ()  # the nodes of this loop iteration, or those passed to this call
    inside: list[Scope] = field(default_factory=list)
    truth: bool | None = None
    is_verdict: bool = False  # its value is a yes-or-no result, not a quantity
    is_relevant: bool = False  # when it ended, its visit was known to involve the target node
    log_message: str = ""

    # Set only for calls.
    owner: str = ""  # the class of `self`
    takes_graph: bool = False

    # Set only for operands.
    # The live values, which are converted to text when the operand ends.
    raw: list[tuple[ConditionSite, Any]] = field(default_factory=list)
    values: list[tuple[ConditionSite, str]] = field(default_factory=list)
    read_nodes: Sequence[fx.Node] = ()  # the nodes among its values
    checks_op: bool = False  # it only tests which op the current node is

    def outwards(self) -> Iterator[Scope]:
        """Yield this scope and then each enclosing one."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def within_call(self) -> Iterator[Scope]:
        """Yield this scope and the enclosing ones, stopping before the enclosing call."""
        for scope in self.outwards():
            if scope.site.kind in ("function", "outside"):
                return
            yield scope

    def call(self) -> Scope:
        return next(s for s in self.outwards() if s.site.kind in ("function", "outside"))

    def calls(self) -> list[Scope]:
        return [inner for inner in self.inside if inner.site.kind == "function"]

    def statements(self, kind: str = "") -> Iterator[Scope]:
        """Yield the statements of a call or an iteration in order, including those in its loops."""
        for inner in self.inside:
            if inner.site.kind == "loop":
                yield from inner.statements(kind)
            elif inner.site.kind == kind or (not kind and inner.site.kind != "function"):
                yield inner

    def earlier(self) -> Iterator[Scope]:
        """Yield the statements that ran before this one in the same call, latest first."""
        for scope in self.within_call():
            siblings = scope.parent.inside if scope.parent else []
            end = siblings.index(scope) if scope in siblings else len(siblings)
            for each in reversed(siblings[:end]):
                yield from reversed([*each.statements()]) if each.site.kind == "loop" else [each]

    def later(self) -> list[Scope]:
        """Return the statements that ran after this one in the same call or iteration."""
        siblings = self.parent.inside if self.parent else []
        return siblings[siblings.index(self) + 1 :] if self in siblings else []

    def deciding_operands(self) -> list[Scope]:
        """Return the operands that decided the outcome.

        For example, these are all the operands of a true `and`, but only the last evaluated one of
        a false `and`.
        """
        ran = [inner for inner in self.inside if inner.site.kind == "operand"]
        known = [each for each in ran[:-1] if each.truth is not None]
        return [each for each in known if (each.truth != each.site.negated) == self.truth] + ran[
            -1:
        ]


@dataclass(slots=True, eq=False)
class NodeVisit:
    """Everything that the code did while one node, or one match, was the current one."""

    scope: Scope
    nodes: Sequence[fx.Node]
    is_own: bool  # the target node is one of `nodes`
    mentions: bool = False  # the visit is the target's own, or the code reached the target from it
    is_kept: bool = False  # it mentions the target, or its nodes are the target's neighbours

    def body(self) -> Scope:
        """Return the scope of the pass's own code. In a retrace, that is the handler's call."""
        calls = self.scope.calls() if self.scope.site.kind == "outside" else ()
        return calls[0] if calls else self.scope
