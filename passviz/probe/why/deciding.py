"""Picks, out of all the tests that ran with the node in view, the one that turned it down."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from passviz.probe.why.hearing import Look, Scope

_MAX_CHAIN = 8


class Weight(IntEnum):
    """How much a test says. Any pass turns most nodes down for being some other op."""

    PASSED = 0  # nothing turned it down, and this is only the last test on its way
    ASIDE = 1  # about the pass's own state, at a place that every node comes by
    SORTING = 2
    SPECIFIC = 3


class Decision(NamedTuple):
    chain: list[Scope]  # each is explained by the next
    weight: Weight

    @property
    def mentions(self) -> bool:
        return any(operand.mentions for check in self.chain for operand in operands(check))


def decide(look: Look) -> Decision | None:
    scope = look.scope
    if scope.site and scope.site.kind == "function" and (end := _return_of(scope)):
        # Something outside the pass's source, such as a matcher, asked this predicate.
        if end.truth is False and end.is_verdict and (verdict := _verdict(scope)):
            return _weighed(explained(verdict))
    for also_assigned in (False, True):
        if best := _weightiest(_refusals(scope, also_assigned)):
            return best
    tests = [check for check in checks(scope) if _site(check).kind == "test" and check.heard]
    return Decision(tests[-1:], Weight.PASSED) if tests else None


def early_return(scope: Scope) -> list[Scope]:
    """The test, outside any look at a node, on which the pass's own entry returned."""
    for call in reversed(_calls(scope)):
        if call.look is None:
            for check in reversed(list(checks(call))):
                site = _site(check)
                if check.truth in site.exits and not site.loops:
                    return explained(check)
                if site.kind in ("do", "return", "assign"):
                    if found := next(filter(None, map(early_return, check.inside)), None):
                        return found
            skipped = [c for c in checks(call) if c.truth in _site(c).skips and not _site(c).loops]
            if skipped:
                return explained(skipped[0])
    return []


def explained(check: Scope) -> list[Scope]:
    """The test, then what gave it its outcome: a flag's assignment, a predicate's own test."""
    chain = [check]
    while len(chain) < _MAX_CHAIN:
        causes = (_cause(operand) for operand in reversed(operands(chain[-1])))
        cause = next(filter(None, causes), None)
        if cause is None:
            break
        chain.append(cause)
    return chain


def operands(check: Scope) -> list[Scope]:
    """Those that came out the way the whole did: all of a true `and`, the last of a false one."""
    ran = [scope for scope in check.inside if _site(scope).kind == "operand"]
    known = [each for each in ran[:-1] if each.truth is not None and check.truth is not None]
    return [each for each in known if (each.truth != _site(each).negated) == check.truth] + ran[-1:]


def checks(scope: Scope) -> Iterator[Scope]:
    """The statements of one call or turn, those of its inner loops included."""
    for inner in scope.inside:
        kind = _site(inner).kind
        if kind == "loop":
            yield from checks(inner)
        elif kind != "function":
            yield inner


def _site(scope: Scope) -> Any:
    return scope.site


def _calls(scope: Scope) -> list[Scope]:
    return [inner for inner in scope.inside if _site(inner).kind == "function"]


def _refuses(check: Scope) -> bool:
    site = _site(check)
    if site.kind == "item":
        return check.truth is False and check.is_verdict and bool(site.loops)
    if check.truth in site.exits:
        # `if node.target == conv: found.append(node); continue` takes the node.
        return not (site.works[check.truth] and all(each.sorts for each in operands(check)))
    return check.truth in site.skips


def _refusals(scope: Scope, also_assigned: bool) -> Iterator[Scope]:
    """A call made for its effect continues the look. One made for its value is only a cause."""
    for inner in scope.inside:
        kind = _site(inner).kind
        if kind in ("test", "item"):
            if (
                inner.heard
                and _refuses(inner)
                and (kind == "test" or inner.parent is scope.look.scope)
            ):  # type: ignore[union-attr]
                yield inner
        elif kind != "assign" or also_assigned:
            yield from _refusals(inner, also_assigned)


def _weightiest(refusals: Iterator[Scope]) -> Decision | None:
    decisions = [_weighed(explained(check)) for check in refusals]
    return max(reversed(decisions), key=lambda decision: decision.weight, default=None)


def _weighed(chain: list[Scope]) -> Decision:
    site, last = _site(chain[0]), operands(chain[-1])
    if last and all(operand.sorts for operand in last):
        return Decision(chain, Weight.SORTING)
    about_nodes = any(operand.has_node for check in chain for operand in operands(check))
    leaves = site.exits.get(chain[0].truth, "break") != "break"
    specific = about_nodes or leaves or site.guard or not site.loops
    return Decision(chain, Weight.SPECIFIC if specific else Weight.ASIDE)


def _cause(operand: Scope) -> Scope | None:
    site = _site(operand)
    calls = _calls(operand)
    if calls and (operand.is_verdict or operand.truth is None):
        # Several, where `all` or one of torch's chains of checks asks each in turn.
        alike = [c for c in calls if (end := _return_of(c)) and end.is_verdict]
        verdicts = [verdict for call in alike if (verdict := _verdict(call))]
        if found := _best_of(verdicts if site.text.endswith(")") else verdicts[-1:], operand):
            return found
    if site.text.startswith(("any(", "all(")):
        items = [c for c in checks(operand) if _site(c).kind == "item" and c.truth is operand.truth]
        return _best_of(items, operand) if (site.text[1] == "l") != operand.truth else None
    return _assignment(operand)


def _best_of(candidates: Sequence[Scope], operand: Scope) -> Scope | None:
    def rank(check: Scope) -> tuple[bool, Weight]:
        end = _return_of(_call_around(check))
        return end is None or end.truth is operand.truth, _weighed(explained(check)).weight

    return (
        max(reversed(candidates), key=rank, default=None)
        if len(candidates) > 1
        else next(iter(candidates), None)
    )


def _assignment(operand: Scope) -> Scope | None:
    """Where a flag that the operand reads was set, or the test that had it set."""
    found = assignment_of(operand, _site(operand).names)
    if found is None or not found.is_verdict or not found.heard:
        return None
    return _guard_of(found) if _site(found).constant else found


def assignment_of(operand: Scope, names: frozenset[str]) -> Scope | None:
    earlier = (check for check in _before(operand) if _site(check).kind == "assign")
    return next((check for check in earlier if names & _site(check).names), None) if names else None


def _guard_of(check: Scope) -> Scope | None:
    guard = _site(check).guard
    return next((each for each in _before(check) if each.site is guard), None) if guard else None


def _before(scope: Scope) -> Iterator[Scope]:
    """The statements that ran earlier in the same call, the latest first."""
    while scope.parent and not (scope.site and scope.site.kind == "function"):
        siblings = scope.parent.inside
        end = next((i for i, each in enumerate(siblings) if each is scope), len(siblings))
        for each in reversed(siblings[:end]):
            yield from reversed(list(checks(each))) if _site(each).kind == "loop" else [each]
        scope = scope.parent


def _call_around(scope: Scope) -> Scope:
    while scope.parent and not (scope.site and scope.site.kind == "function"):
        scope = scope.parent
    return scope


def function_around(scope: Scope) -> str:
    call = _call_around(scope)
    name = _site(scope).function.text if _site(scope).function else ""
    return f"{call.owner}.{name}" if call.owner else name


def _return_of(call: Scope) -> Scope | None:
    ends = [check for check in checks(call) if _site(check).kind == "return"]
    if ends:
        return ends[-1]
    return Scope(None, call, call.look, truth=False, is_verdict=True) if call.site else None


def _verdict(call: Scope) -> Scope | None:
    """What made a predicate return what it did. None where it merely passed all its tests."""
    end = _return_of(call)
    if end is None:
        return None
    if (
        end.site
        and not end.site.constant
        and (not end.inside[0].site.names or _cause(end.inside[0]))
    ):  # type: ignore[union-attr]
        return end if end.heard else None
    tests = [check for check in checks(call) if _site(check).kind == "test" and check.heard]
    guard = _guard_of(end) if end.site else None
    since = tests[tests.index(guard) :] if guard in tests else tests
    skipped = [check for check in since if check.truth in _site(check).skips and not end.truth]
    if guard and guard.truth in _site(guard).exits and guard.heard:
        return skipped[-1] if skipped and _site(guard).works[guard.truth] else guard
    if skipped:
        return max(reversed(skipped), key=lambda check: not all(o.sorts for o in operands(check)))
    return guard if guard in tests else tests[-1] if tests and not end.truth else None
