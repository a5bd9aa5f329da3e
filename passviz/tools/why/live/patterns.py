"""Traces torch's `SubgraphMatcher`, to find how close each pattern came to matching the node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import fx
from torch.fx.passes.utils.matcher_utils import SubgraphMatcher

from passviz.capture.conditions.tracer import ConditionTracer
from passviz.capture.conditions.values import shown
from passviz.capture.locations import SourceLine, own_line
from passviz.capture.loops.matching import pattern_text
from passviz.capture.snapshots.calls import target_name

_ENDS = ("placeholder", "output")


class PatternMiss(NamedTuple):
    """How close one pattern came to matching the node, and why it failed."""

    agreeing: int  # how many of the pattern's ops matched
    reason: str
    pattern: str
    at: SourceLine | None
    has_its_op: bool


@dataclass
class _Attempt:
    """One attempt by the matcher, which starts at an anchor node and works back through inputs."""

    anchor: fx.Node
    pairs: dict[fx.Node, Any] = field(default_factory=dict)  # pattern node to graph node
    differs: fx.Node | None = None  # the first graph node that did not match
    reason: str = ""

    def inner(self) -> list[fx.Node]:
        return [node for wanted, node in self.pairs.items() if wanted.op not in _ENDS]


class PatternTracer:
    """Watches each attempt of `SubgraphMatcher`, and keeps the failures that involve the node."""

    def __init__(self, tracer: ConditionTracer, is_target: Callable[[fx.Node], bool]) -> None:
        self.misses: list[PatternMiss] = []
        self.matched = False
        self._is_target = is_target
        self._attempts: list[_Attempt] = []
        self._depth = 0
        self._literal = ""
        self._graphs, patches = tracer.graphs, tracer.patches
        patches.intercept(SubgraphMatcher.match, self._on_match)
        patches.intercept(SubgraphMatcher._match_nodes, self._on_match_nodes)
        patches.intercept(SubgraphMatcher._match_literals, self._on_match_literals)

    def _on_match(
        self, original: Any, matcher: Any, /, graph: fx.Graph, *args: Any, **kwargs: Any
    ) -> Any:
        self._attempts = []
        self._graphs.add(graph)
        matches = original(matcher, graph, *args, **kwargs)
        node = next(filter(self._is_target, graph.nodes), None)
        if node is not None:
            found = [_Attempt(node, match.nodes_map).inner() for match in matches]
            if any(node in nodes for nodes in found):
                self.matched = True
            else:
                agreeing, reason = max(self._misses(matcher, node, found), key=lambda miss: miss[0])
                at, has_op = own_line({}), any(_same_op(n, node) for n in matcher.pattern.nodes)
                self.misses.append(
                    PatternMiss(agreeing, reason, pattern_text(matcher.pattern), at, has_op)
                )
        return matches

    def _on_match_nodes(
        self, original: Any, matcher: Any, wanted: fx.Node, node: fx.Node, match: Any, *rest: Any
    ) -> bool:
        if self._depth == 0:
            self._attempts.append(_Attempt(node))
        attempt, before = self._attempts[-1], len(match.nodes_map)
        bound = match.nodes_map.get(wanted)
        self._depth += 1
        self._literal = ""
        try:
            agrees = original(matcher, wanted, node, match, *rest)
        finally:
            self._depth -= 1
        if not agrees and attempt.differs is None:
            attempt.differs = node
            if len(match.nodes_map) > before:
                attempt.reason = self._arguments_differ(wanted, node)
            else:
                attempt.reason = _nodes_differ(wanted, node, bound, match)
        if self._depth == 0:
            attempt.pairs = dict(match.nodes_map)
        return bool(agrees)

    def _on_match_literals(
        self, original: Any, matcher: Any, wanted: Any, given: Any, match: Any
    ) -> bool:
        agrees = original(matcher, wanted, given, match)
        if not agrees and not matcher.ignore_literals:
            expected = "a node" if isinstance(wanted, fx.Node) else shown(wanted, 1)
            self._literal = f"has {shown(given, 1)} where the pattern has {expected}"
        return bool(agrees)

    def _arguments_differ(self, wanted: fx.Node, node: fx.Node) -> str:
        if self._literal:
            return f"{node.name} {self._literal}"
        given, expected = _arguments(node), _arguments(wanted)
        return f"{node.name} has the arguments {given} where the pattern has {expected}"

    def _misses(
        self, matcher: Any, node: fx.Node, found: list[list[fx.Node]]
    ) -> Iterator[tuple[int, str]]:
        same_op = [n for n in matcher.pattern.nodes if n.op not in _ENDS and _same_op(n, node)]
        anchors: set[fx.Node] = set()
        ahead = [
            miss for wanted in same_op for miss in _user_mismatches(wanted, node, 1, anchors, set())
        ]
        for attempt in self._attempts:
            inner = attempt.inner()
            if attempt.anchor in anchors or node in inner or attempt.differs is node:
                agreeing = len([each for each in inner if each is not attempt.differs])
                yield agreeing, attempt.reason or _why_dropped(matcher, attempt, found)
        yield from ahead
        yield (
            0,
            f"it contains no {_op(node)}"
            if not same_op
            else "the matcher never tried it at this node",
        )


def _user_mismatches(
    wanted: fx.Node, node: fx.Node, agreeing: int, anchors: set[fx.Node], seen: set[object]
) -> Iterator[tuple[int, str]]:
    """Follow the pattern forwards from a node, and yield where the node's users differ.

    The matcher starts at a pattern's output, so it never reaches such a node itself. Nodes that
    correspond to the pattern's output are added to `anchors`.
    """
    if (wanted, node) in seen:
        return
    seen.add((wanted, node))
    for user in wanted.users:
        following = [each for each in node.users if _same_op(user, each)]
        if user.op == "output":
            anchors.add(node)
        elif not following:
            users = ", ".join(f"{each.name} ({_op(each)})" for each in node.users) or "nothing"
            yield (
                agreeing,
                f"{node.name} is used by {users} where the pattern has {_op(user)}",
            )
        for each in following if user.op != "output" else ():
            yield from _user_mismatches(user, each, agreeing + 1, anchors, seen)


def _nodes_differ(wanted: fx.Node, node: fx.Node, bound: Any, match: Any) -> str:
    if bound is not None:
        return f"the pattern uses {shown(bound, 1)} a second time where the graph has {node.name}"
    if any(node is each for each in match.nodes_map.values()):
        return f"the graph uses {node.name} twice where the pattern has two different nodes"
    given, expected = _op(node), _op(wanted)
    if given == expected:  # as for x.sigmoid() and torch.sigmoid(x)
        given, expected = f"a {node.op} of {given}", f"a {wanted.op} of {expected}"
    return f"{node.name} is {given} where the pattern has {expected}"


def _why_dropped(matcher: Any, attempt: _Attempt, found: list[list[fx.Node]]) -> str:
    inner = attempt.inner()
    if any(n.op not in _ENDS and n not in attempt.pairs for n in matcher.pattern.nodes):
        return "this part matches, but the pattern's other outputs do not"
    for wanted, node in attempt.pairs.items():
        hidden = wanted.op not in _ENDS and wanted not in matcher.pattern_returning_nodes
        if user := hidden and next((user for user in node.users if user not in inner), None):
            return f"all ops match, but {node.name} is also used by {user.name}, outside the match"
    if taken := next((node for nodes in found for node in nodes if node in inner), None):
        return f"all ops match, but {taken.name} already belongs to an earlier match"
    return "all ops match, but fusing them would create a cycle"


def _same_op(wanted: fx.Node, node: fx.Node) -> bool:
    return wanted.op == node.op and (wanted.op == "get_attr" or wanted.target == node.target)


def _op(node: fx.Node) -> str:
    if not node.op.startswith("call_"):
        return f"a{'n' if node.op == 'output' else ''} {node.op}"
    name, dialect = target_name(node.target)
    return f"{dialect} {name}".strip()


def _arguments(node: fx.Node) -> str:
    named = [f"{name}={shown(value, 1)}" for name, value in node.kwargs.items()]
    return f"({', '.join([*(str(shown(value, 1)) for value in node.args), *named])})"
