"""Picks, out of all the tests that ran with a current node, the one that turned it down."""

from __future__ import annotations

from collections.abc import Container, Iterator
from enum import IntEnum
from typing import NamedTuple

from passviz.tools.why.live.causes import explained, only_sorts, returned, verdict_of
from passviz.tools.why.live.scopes import Look, Scope


class Weight(IntEnum):
    """How much a test says. Any pass turns most nodes down for being some other op."""

    PASSED = 0  # nothing turned it down, and this is only the last test on its way
    ASIDE = 1  # about the pass's own state, at a place that every node comes by
    SORTING = 2
    SPECIFIC = 3


class Refusal(NamedTuple):
    """The test that turned a node down in one look at it, and how much it says."""

    look: Look
    chain: list[Scope]  # each is explained by the next
    weight: Weight


def decide(look: Look) -> Refusal:
    scope = look.scope
    # A predicate that something outside the pass's source asked, such as a match filter.
    is_predicate = scope.site.kind == "function" and any(scope.statements("return"))
    if is_predicate and returned(scope) is False and (verdict := verdict_of(scope)):
        return _weighed(look, verdict)
    for everywhere in (False, True):
        decisions = [_weighed(look, test) for test in _refusals(scope, everywhere)]
        if decisions:
            return max(reversed(decisions), key=lambda decision: decision.weight)
    return Refusal(look, [*look.body().statements("test")][-1:], Weight.PASSED)


def early_return(scope: Scope, files: Container[str]) -> Scope | None:
    """The test, outside any loop, on which the pass's own code gave the whole graph up."""
    calls = [call for call in scope.calls() if call.takes_graph and call.site.path in files]
    for call in calls:
        for statement in call.statements():
            if statement.site.loops:
                continue
            if statement.truth in statement.site.exits:
                return statement
            inner = statement.inside if statement.site.kind != "test" else ()
            if found := next(filter(None, (early_return(each, files) for each in inner)), None):
                return found
    return None


def skipped_walk(scope: Scope) -> Scope | None:
    """The test that a pass's whole work lies under."""
    tests = (test for call in scope.calls() for test in call.statements("test"))
    return next((t for t in tests if t.truth in t.site.skips and not t.site.loops), None)


def _refusals(scope: Scope, everywhere: bool) -> Iterator[Scope]:
    """A call made for its effect continues the look. One made for its value is only a cause, and
    one that hands the node on to a base class comes after the pass has made up its mind."""
    for inner in scope.inside:
        site = inner.site
        if site.kind == "test":
            if inner.heard and _refuses(inner):
                yield inner
        elif site.kind == "item":
            if inner.look and scope is inner.look.scope and inner.is_verdict and not inner.truth:
                yield inner
        elif everywhere or not (site.kind == "assign" or site.constant):
            yield from _refusals(inner, everywhere)


def _refuses(test: Scope) -> bool:
    if test.truth is not None and test.truth in test.site.exits:
        # `if node.target == conv: found.append(node); continue` takes the node.
        return not (test.site.works[test.truth] and only_sorts(test))
    return test.truth in test.site.skips


def _weighed(look: Look, test: Scope) -> Refusal:
    chain, site = explained(test), test.site
    if only_sorts(chain[-1]):
        return Refusal(look, chain, Weight.SORTING)
    about_nodes = any(operand.has_node for each in chain for operand in each.deciding())
    leaves = site.exits.get(bool(test.truth), "break") != "break"
    specific = about_nodes or leaves or site.guard or not site.loops
    return Refusal(look, chain, Weight.SPECIFIC if specific else Weight.ASIDE)
