"""Picks the condition that rejected a node, and follows it back to whatever decided its outcome."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

from torch.fx.passes import operator_support

from passviz.capture.conditions.scopes import NodeVisit, Scope

_MAX_CHAIN = 32
# The support check in this file only looks up which nodes ExecuTorch's patterns matched earlier.
PATTERN_CHECK_FILE = "pattern_op_partitioner.py"


class Specificity(IntEnum):
    """How informative a rejection is. Every pass rejects most nodes just for being another op."""

    PASSED = 0  # nothing rejected the node, and this is only the last condition that ran
    PASS_STATE = 1  # tests the pass's own state, in a place that every node reaches
    OP_CHECK = 2
    SPECIFIC = 3


class Rejection(NamedTuple):
    """The condition that rejected a node during one visit."""

    visit: NodeVisit
    chain: list[Scope]  # each entry is caused by the next
    specificity: Specificity


def cause_chain(statement: Scope) -> list[Scope]:
    """Return the statement, the statement that decided its outcome, that one's cause, and so on."""
    chain = [statement]
    while len(chain) < _MAX_CHAIN:
        cause = next(filter(None, map(_cause, reversed(chain[-1].deciding_operands()))), None)
        if cause is None:
            break
        chain.append(cause)
    return chain


def only_checks_op(statement: Scope) -> bool:
    """Return whether the statement tests nothing but which op the current node is."""
    deciding = statement.deciding_operands()
    return bool(deciding) and all(map(_checks_op, deciding))


def deciding_statement(call: Scope) -> Scope | None:
    """Return the statement that decided a predicate's result.

    Return None if there is no single such statement, as when the predicate passed all its checks.
    """
    end = _return_of(call)
    if (
        end
        and not end.site.constant
        and not (end.inside[0].site.names and not _cause(end.inside[0]))
    ):
        return end if end.is_relevant else None
    inherited = [each for each in end.calls() if returned(each) is not None] if end else []
    if inherited and (verdict := deciding_statement(inherited[-1])):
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
    """Return a predicate's result, or None if the call returned something other than a verdict.

    A call that ends without a `return` counts as false.
    """
    end = _return_of(call)
    return False if end is None else end.truth if end.is_verdict else None


def assignment_of(operand: Scope, names: frozenset[str]) -> Scope | None:
    """Return the latest assignment to any of `names` before the operand, in the same call."""
    earlier = (each for each in operand.earlier() if each.site.kind == "assign")
    return next((each for each in earlier if names & each.site.names), None) if names else None


def _checks_op(operand: Scope) -> bool:
    if operand.site.path.endswith(PATTERN_CHECK_FILE):
        return True
    if operand.checks_op or operand.read_nodes:
        return operand.checks_op
    source = assignment_of(operand, frozenset(site.text for site, _ in operand.values))
    return source is not None and any(each.checks_op for each in source.deciding_operands())


def _cause(operand: Scope) -> Scope | None:
    """Return the statement behind an operand: an `any` or `all` item, a helper's test or a flag."""
    text = operand.site.text
    if text.startswith(("any(", "all(")):
        items = [item for item in operand.statements("item") if item.truth is operand.truth]
        if items:
            # If all items had the same outcome, no single one is the cause. The exception is
            # torch's chain of support checks, where each item is a whole check.
            one_decided = text.startswith("all") != operand.truth
            is_chain = operand.site.path == operator_support.__file__
            return _most_specific(items) if one_decided or is_chain else None
    if operand.is_verdict or operand.truth is None:
        # There are several calls when torch's chain of support checks tries each in turn.
        asked = [call for call in operand.calls() if returned(call) is not None]
        asked = [call for call in asked if returned(call) is operand.truth] or asked[-1:]
        if verdicts := [verdict for call in asked if (verdict := deciding_statement(call))]:
            return _most_specific(verdicts)
    flag = assignment_of(operand, operand.site.names)
    if flag is None or not flag.is_verdict or not flag.is_relevant:
        return None
    if flag.site.first_name and flag.site.first_name not in operand.site.names:
        return None
    if not flag.site.constant:
        return flag
    return guard_of(flag) or _why_flag_unset(flag, operand)


def _why_flag_unset(flag: Scope, operand: Scope) -> Scope | None:
    """For `moved = False; ...; return moved`, return the last test that skipped the work."""
    if flag.truth or not operand.parent or operand.parent.site.kind != "return":
        return None
    since = takewhile(lambda each: each is not flag, operand.earlier())
    return next(
        (s for s in since if s.is_relevant and s.truth in s.site.exits | s.site.skips), None
    )


def _most_specific(statements: Sequence[Scope]) -> Scope:
    """Return the last statement that tests more than the node's op.

    If they all only test the op, return the first, since the later ones tend to be special cases.
    """
    if len(statements) == 1:
        return statements[0]
    specific = (each for each in reversed(statements) if not only_checks_op(cause_chain(each)[-1]))
    return next(specific, statements[0])


def guard_of(statement: Scope) -> Scope | None:
    """Return the run of the innermost `if` around the statement."""
    guard = statement.site.guard
    return next((each for each in statement.earlier() if each.site is guard), None)


def _return_of(call: Scope) -> Scope | None:
    return next(reversed([*call.statements("return")]), None)


def rejection_in(visit: NodeVisit) -> Rejection:
    """Return the most specific condition that rejected the node in this visit."""
    scope = visit.scope
    # The visit may be a predicate that is called from outside the pass, such as a match filter.
    is_predicate = scope.site.kind == "function" and any(scope.statements("return"))
    if is_predicate and returned(scope) is False and (verdict := deciding_statement(scope)):
        return rejection(visit, verdict)
    for everywhere in (False, True):
        decisions = [rejection(visit, test) for test in rejecting_tests(scope, everywhere)]
        if decisions:
            return max(reversed(decisions), key=lambda decision: decision.specificity)
    return Rejection(visit, [*visit.body().statements("test")][-1:], Specificity.PASSED)


def early_return(scope: Scope, files: Container[str]) -> Scope | None:
    """Return the test, outside any loop, that made the pass return early for the whole graph."""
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


def enclosing_skip(scope: Scope) -> Scope | None:
    """Return the test, outside any loop, whose outcome skipped the pass's work."""
    tests = (test for call in scope.calls() for test in call.statements("test"))
    return next((t for t in tests if t.truth in t.site.skips and not t.site.loops), None)


def rejecting_tests(scope: Scope, everywhere: bool) -> Iterator[Scope]:
    """Yield the tests in a visit that exited early or skipped work.

    The search enters calls that are made for their side effects, since those continue the visit.
    Unless `everywhere` is set, it leaves out two other kinds. A call whose result is assigned is
    only the cause of a later test, and a call that forwards the node to a base class comes after
    the pass has decided.
    """
    for inner in scope.inside:
        site = inner.site
        if site.kind == "test":
            if inner.is_relevant and _rejects(inner):
                yield inner
        elif site.kind == "item":
            if inner.visit and scope is inner.visit.scope and inner.is_verdict and not inner.truth:
                yield inner
        elif everywhere or not (site.kind == "assign" or site.constant):
            yield from rejecting_tests(inner, everywhere)


def _rejects(test: Scope) -> bool:
    if test.truth is not None and test.truth in test.site.exits:
        # `if node.target == conv: found.append(node); continue` accepts the node.
        return not (test.site.works[test.truth] and only_checks_op(test))
    return test.truth in test.site.skips


def rejection(visit: NodeVisit, test: Scope) -> Rejection:
    """Build the Rejection for a test, with its chain of causes and its specificity."""
    chain, site = cause_chain(test), test.site
    if only_checks_op(chain[-1]):
        return Rejection(visit, chain, Specificity.OP_CHECK)
    about_nodes = any(operand.read_nodes for each in chain for operand in each.deciding_operands())
    leaves = site.exits.get(bool(test.truth), "break") != "break"
    specific = about_nodes or leaves or site.guard or not site.loops
    return Rejection(visit, chain, Specificity.SPECIFIC if specific else Specificity.PASS_STATE)
