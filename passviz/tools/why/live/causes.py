"""Follows a test back to what gave it its outcome: a flag's assignment, a predicate's own test."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from passviz.tools.why.live.scopes import Scope

_MAX_CHAIN = 8


def explained(statement: Scope) -> list[Scope]:
    """The statement, then its cause, and so on."""
    chain = [statement]
    while len(chain) < _MAX_CHAIN:
        cause = next(filter(None, map(_cause, reversed(chain[-1].deciding()))), None)
        if cause is None:
            break
        chain.append(cause)
    return chain


def only_sorts(statement: Scope) -> bool:
    """Whether it asks nothing but which op is in hand."""
    deciding = statement.deciding()
    return bool(deciding) and all(map(_sorts, deciding))


def verdict_of(call: Scope) -> Scope | None:
    """What made a predicate return what it did. None where it merely passed all its tests."""
    end = _return_of(call)
    if (
        end
        and not end.site.constant
        and not (end.inside[0].site.names and not _cause(end.inside[0]))
    ):
        return end if end.heard else None
    tests = [test for test in call.statements("test") if test.heard]
    guard = _guard_of(end) if end else None
    since = tests[tests.index(guard) + 1 :] if guard in tests else tests
    if end and end.truth:
        return guard if guard in tests else None
    skipped = [test for test in since if test.truth in test.site.skips]
    if skipped:
        return max(reversed(skipped), key=lambda test: not only_sorts(test))
    return guard if guard in tests else next(reversed(tests), None)


def returned(call: Scope) -> bool | None:
    """What a predicate said. None where the call gave something else."""
    end = _return_of(call)
    return False if end is None else end.truth if end.is_verdict else None


def assignment_of(operand: Scope, names: frozenset[str]) -> Scope | None:
    earlier = (each for each in operand.earlier() if each.site.kind == "assign")
    return next((each for each in earlier if names & each.site.names), None) if names else None


def _sorts(operand: Scope) -> bool:
    if operand.sorts or operand.has_node:
        return operand.sorts
    source = assignment_of(operand, frozenset(site.text for site, _ in operand.values))
    return source is not None and any(each.sorts for each in source.deciding())


def _cause(operand: Scope) -> Scope | None:
    text = operand.site.text
    if text.startswith(("any(", "all(")):
        items = [item for item in operand.statements("item") if item.truth is operand.truth]
        if items:
            return _most_telling(items) if text.startswith("all") != operand.truth else None
    if operand.is_verdict or operand.truth is None:
        # There are several where one of torch's chains of checks asks each in turn.
        asked = [call for call in operand.calls() if returned(call) is not None]
        asked = [call for call in asked if returned(call) is operand.truth] or asked[-1:]
        if verdicts := [verdict for call in asked if (verdict := verdict_of(call))]:
            return _most_telling(verdicts)
    flag = assignment_of(operand, operand.site.names)
    if flag is None or not flag.is_verdict or not flag.heard:
        return None
    if not flag.site.constant:
        return flag
    return _guard_of(flag) or _never_raised(flag, operand)


def _never_raised(flag: Scope, operand: Scope) -> Scope | None:
    """In `moved = False; ...; return moved`, the last test that kept the work from being done."""
    if flag.truth or not operand.parent or operand.parent.site.kind != "return":
        return None
    since = takewhile(lambda each: each is not flag, operand.earlier())
    return next((s for s in since if s.heard and s.truth in s.site.exits | s.site.skips), None)


def _most_telling(statements: Sequence[Scope]) -> Scope:
    earlier = (each for each in reversed(statements[:-1]) if not only_sorts(explained(each)[-1]))
    if len(statements) == 1 or not only_sorts(explained(statements[-1])[-1]):
        return statements[-1]
    return next(earlier, statements[-1])


def _guard_of(statement: Scope) -> Scope | None:
    guard = statement.site.guard
    return next((each for each in statement.earlier() if each.site is guard), None)


def _return_of(call: Scope) -> Scope | None:
    return next(reversed([*call.statements("return")]), None)
