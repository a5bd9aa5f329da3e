"""Picks the test that turned a node down, and follows it back to what gave it its outcome."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

from torch.fx.passes import operator_support

from passviz.capture.conditions.scopes import NodeVisit, Scope

_MAX_CHAIN = 32
# Its check only reads back which nodes ExecuTorch's patterns had matched.
PATTERN_CHECK_FILE = "pattern_op_partitioner.py"


class Specificity(IntEnum):
    """How much a test says. Any pass turns most nodes down for being some other op."""

    PASSED = 0  # nothing turned it down, and this is only the last test on its way
    PASS_STATE = 1  # about the pass's own state, at a place that every node comes by
    OP_CHECK = 2
    SPECIFIC = 3


class Rejection(NamedTuple):
    """The test that turned a node down in one visit, and how much it says."""

    visit: NodeVisit
    chain: list[Scope]  # each is explained by the next
    specificity: Specificity


def explained(statement: Scope) -> list[Scope]:
    """The statement, then its cause, and so on."""
    chain = [statement]
    while len(chain) < _MAX_CHAIN:
        cause = next(filter(None, map(_cause, reversed(chain[-1].deciding()))), None)
        if cause is None:
            break
        chain.append(cause)
    return chain


def only_checks_op(statement: Scope) -> bool:
    """Whether it asks nothing but which op the current node is."""
    deciding = statement.deciding()
    return bool(deciding) and all(map(_checks_op, deciding))


def verdict_of(call: Scope) -> Scope | None:
    """What made a predicate return what it did. None where it merely passed all its tests."""
    end = _return_of(call)
    if (
        end
        and not end.site.constant
        and not (end.inside[0].site.names and not _cause(end.inside[0]))
    ):
        return end if end.is_relevant else None
    inherited = [each for each in end.calls() if returned(each) is not None] if end else []
    if inherited and (verdict := verdict_of(inherited[-1])):
        return verdict
    tests = [test for test in call.statements("test") if test.is_relevant]
    guard = guard_of(end) if end else None
    since = tests[tests.index(guard) + 1 :] if guard in tests else tests
    if end and end.truth:
        return guard if guard in tests else None
    skipped = [test for test in since if test.truth in test.site.skips]
    if skipped:
        return max(reversed(skipped), key=lambda test: not only_checks_op(test))
    return guard if guard in tests else next(reversed(tests), None)


def returned(call: Scope) -> bool | None:
    """What a predicate said. None where the call gave something else."""
    end = _return_of(call)
    return False if end is None else end.truth if end.is_verdict else None


def assignment_of(operand: Scope, names: frozenset[str]) -> Scope | None:
    earlier = (each for each in operand.earlier() if each.site.kind == "assign")
    return next((each for each in earlier if names & each.site.names), None) if names else None


def _checks_op(operand: Scope) -> bool:
    if operand.site.path.endswith(PATTERN_CHECK_FILE):
        return True
    if operand.checks_op or operand.read_nodes:
        return operand.checks_op
    source = assignment_of(operand, frozenset(site.text for site, _ in operand.values))
    return source is not None and any(each.checks_op for each in source.deciding())


def _cause(operand: Scope) -> Scope | None:
    text = operand.site.text
    if text.startswith(("any(", "all(")):
        items = [item for item in operand.statements("item") if item.truth is operand.truth]
        if items:
            # Where every item came out alike, none is the cause, unless each is a whole check.
            one_decided = text.startswith("all") != operand.truth
            is_chain = operand.site.path == operator_support.__file__
            return _most_telling(items) if one_decided or is_chain else None
    if operand.is_verdict or operand.truth is None:
        # There are several where one of torch's chains of checks asks each in turn.
        asked = [call for call in operand.calls() if returned(call) is not None]
        asked = [call for call in asked if returned(call) is operand.truth] or asked[-1:]
        if verdicts := [verdict for call in asked if (verdict := verdict_of(call))]:
            return _most_telling(verdicts)
    flag = assignment_of(operand, operand.site.names)
    if flag is None or not flag.is_verdict or not flag.is_relevant:
        return None
    if flag.site.first_name and flag.site.first_name not in operand.site.names:
        return None
    if not flag.site.constant:
        return flag
    return guard_of(flag) or _never_raised(flag, operand)


def _never_raised(flag: Scope, operand: Scope) -> Scope | None:
    """In `moved = False; ...; return moved`, the last test that kept the work from being done."""
    if flag.truth or not operand.parent or operand.parent.site.kind != "return":
        return None
    since = takewhile(lambda each: each is not flag, operand.earlier())
    return next(
        (s for s in since if s.is_relevant and s.truth in s.site.exits | s.site.skips), None
    )


def _most_telling(statements: Sequence[Scope]) -> Scope:
    """The last that asks more than which op it is. Else the first, since special cases follow."""
    if len(statements) == 1:
        return statements[0]
    telling = (each for each in reversed(statements) if not only_checks_op(explained(each)[-1]))
    return next(telling, statements[0])


def guard_of(statement: Scope) -> Scope | None:
    guard = statement.site.guard
    return next((each for each in statement.earlier() if each.site is guard), None)


def _return_of(call: Scope) -> Scope | None:
    return next(reversed([*call.statements("return")]), None)


def decide(visit: NodeVisit) -> Rejection:
    scope = visit.scope
    # A predicate that something outside the pass's source asked, such as a match filter.
    is_predicate = scope.site.kind == "function" and any(scope.statements("return"))
    if is_predicate and returned(scope) is False and (verdict := verdict_of(scope)):
        return rejection(visit, verdict)
    for everywhere in (False, True):
        decisions = [rejection(visit, test) for test in refusing_tests(scope, everywhere)]
        if decisions:
            return max(reversed(decisions), key=lambda decision: decision.specificity)
    return Rejection(visit, [*visit.body().statements("test")][-1:], Specificity.PASSED)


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


def refusing_tests(scope: Scope, everywhere: bool) -> Iterator[Scope]:
    """A call made for its effect continues the visit. One made for its value is only a cause, and
    one that hands the node on to a base class comes after the pass has made up its mind."""
    for inner in scope.inside:
        site = inner.site
        if site.kind == "test":
            if inner.is_relevant and _refuses(inner):
                yield inner
        elif site.kind == "item":
            if inner.visit and scope is inner.visit.scope and inner.is_verdict and not inner.truth:
                yield inner
        elif everywhere or not (site.kind == "assign" or site.constant):
            yield from refusing_tests(inner, everywhere)


def _refuses(test: Scope) -> bool:
    if test.truth is not None and test.truth in test.site.exits:
        # `if node.target == conv: found.append(node); continue` takes the node.
        return not (test.site.works[test.truth] and only_checks_op(test))
    return test.truth in test.site.skips


def rejection(visit: NodeVisit, test: Scope) -> Rejection:
    chain, site = explained(test), test.site
    if only_checks_op(chain[-1]):
        return Rejection(visit, chain, Specificity.OP_CHECK)
    about_nodes = any(operand.read_nodes for each in chain for operand in each.deciding())
    leaves = site.exits.get(bool(test.truth), "break") != "break"
    specific = about_nodes or leaves or site.guard or not site.loops
    return Rejection(visit, chain, Specificity.SPECIFIC if specific else Specificity.PASS_STATE)
