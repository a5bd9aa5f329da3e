"""Collects the attempts of Inductor's patterns that involve a node, and picks the closest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any

from torch import fx

from passviz.capture.hooks.inductor.entries import entries_of, pattern_code, pattern_name
from passviz.capture.observer import LivePattern
from passviz.capture.patches import Patches
from passviz.tools.why.live.inductor import answers
from passviz.tools.why.live.inductor.alignment import Aligner, PatternShape, same_op
from passviz.tools.why.live.inductor.answers import Miss, Stage
from passviz.tools.why.live.inductor.attempts import CallTracer, MatchLogger, WatchedPattern
from passviz.tools.why.live.inductor.differences import difference, op_name, user_mismatch
from passviz.tools.why.result import Answer

_REACH = 32  # how many edges downstream of a node a pattern that contains it may end


@dataclass
class _Entry:
    """One pattern entry of the matcher that is running."""

    entry: Any
    shape: PatternShape
    contains_op: bool  # one of its ops is the op of a target node
    # The nodes at which a match through a target would end. Each keeps a provisional "never tried"
    # miss until the matcher tries it.
    anchors: dict[fx.Node, Miss] = field(default_factory=dict)
    miss: Miss | None = None  # for the match in progress


class InductorExplainer:
    """Traces the matchers that run on a target node's graph.

    If `wanted` names a pattern, only that one is traced.
    """

    def __init__(self, is_target: Callable[[fx.Node], bool], wanted: str) -> None:
        self.names: set[str] = set()  # the patterns of every matcher that ran
        self.had_node = False  # a traced pattern ran on a graph with a target node
        self._is_target, self._wanted = is_target, wanted
        self._patches, self._entry_patches = Patches(), Patches()
        self._logger, self._calls = MatchLogger(self._patches), CallTracer()
        self._misses: dict[Miss, None] = {}
        self._entries: dict[int, _Entry] = {}
        self._targets: list[fx.Node] = []
        self._near: set[fx.Node] = set()
        self._aligner = Aligner()
        self._running = "", 0
        self._target_ops: dict[str, None] = {}
        self._contains_op = False

    def stop(self) -> None:
        self._calls.stop()
        self._entry_patches.remove()
        self._patches.remove()

    def matcher_begins(self, matcher: Any, graph: fx.Graph, running: tuple[str, int]) -> None:
        self._entry_patches.remove()
        self._entries, self._aligner, self._running = {}, Aligner(), running
        self._targets = list(filter(self._is_target, graph.nodes))
        self._near = _downstream(self._targets)
        for entry in entries_of(matcher):
            names = pattern_name(entry), getattr(entry, "pattern_name", None) or ""
            self.names.update(filter(None, names))
            if self._targets and (not self._wanted or self._wanted in names):
                self.had_node = True
                self._target_ops |= dict.fromkeys(map(op_name, self._targets))
                self._watch(entry)

    def pattern_begins(self, pattern: LivePattern) -> None:
        if self._miss_of(pattern):
            self._calls.start(getattr(pattern.entry, "handler", None), pattern.match)

    def pattern_ends(self, pattern: LivePattern, touched: Sequence[fx.Node], failed: bool) -> None:
        self._calls.stop()
        if touched:
            self._aligner = Aligner()
        if (miss := self._miss_of(pattern)) and not failed:
            found = answers.applied() if touched else answers.declined_by_handler(self._calls)
            miss.stage, miss.answer = Stage.HANDLER, found

    def nearest(self) -> Answer | None:
        """Return the closest pattern's answer, or None if no attempt involved the node."""
        return answers.nearest(list(self._misses))

    def none_near(self) -> Answer:
        """Return the answer for when no attempt involved the node."""
        who, ops = self._wanted or "No pattern", " or ".join(self._target_ops)
        if not self.had_node:
            tried = "was never tried" if self._wanted else "was tried"
            return Answer("absent", f"{who} {tried} on a graph that contains this node.")
        if self._contains_op:
            return Answer("unknown", f"No match attempt reached this {ops}.")
        return Answer("mismatch", f"{who} contains {'no ' if self._wanted else ''}{ops}.")

    def _miss_of(self, pattern: LivePattern) -> Miss | None:
        watched = self._entries.get(id(pattern.entry))
        return watched.miss if watched else None

    def _watch(self, entry: Any) -> None:
        pattern, check = entry.pattern, vars(entry)["extra_check"]
        shape = PatternShape(pattern)
        contains_op = any(same_op(op, node) for op in shape.ops for node in self._targets)
        watched = self._entries[id(entry)] = _Entry(entry, shape, contains_op)
        self._contains_op |= contains_op
        for target in self._targets if contains_op else ():
            for op, node in shape.ends(target):
                pairs = self._aligner.pairs(op, node)
                if op is shape.outputs[0]:
                    if node not in watched.anchors:
                        found = answers.untried(node)
                        watched.anchors[node] = self._add(watched, pairs, Stage.UNTRIED, found, 0)
                elif shape.users_of[op]:
                    found = answers.mismatch(user_mismatch(op, node, shape.users_of[op][0]))
                    self._add(watched, pairs, Stage.UNTRIED, found, 0)
        checking = partial(self._check, watched, check, pattern_code(entry).check)
        matching = WatchedPattern(pattern, partial(self._match, watched, pattern))
        self._entry_patches.set(entry, "pattern", matching)
        self._entry_patches.set(entry, "extra_check", wraps(check)(lambda match: checking(match)))

    def _match(self, watched: _Entry, pattern: Any, node: fx.Node) -> Any:
        # Checks and handlers trace their own graphs and match in them. Ignore those.
        if self._logger.is_busy or node.graph is not self._targets[0].graph:
            return pattern.match(node)
        with self._logger.logging(node.graph) as log:
            result = pattern.match(node)
        watched.miss = None
        if untried := watched.anchors.get(node):
            self._misses.pop(untried, None)
        if result:
            if any(map(self._is_target, result.nodes)):
                found = answers.crosses_barrier(result)
                watched.miss = self._add(watched, log.pairs, Stage.BARRIER, found, len(log.pairs))
        elif log.failure:
            stopped_at = log.failure.path[-1][1]
            is_in_the_way = stopped_at in self._targets and (self._wanted or len(log.pairs) > 2)
            pairs = log.pairs
            if is_in_the_way or (watched.contains_op and node in self._near):
                pairs = self._aligner.pairs(watched.shape.outputs[0], node) | pairs
            nodes = set(pairs.values())
            if is_in_the_way or node in watched.anchors or not nodes.isdisjoint(self._targets):
                found = answers.mismatch(difference(log.failure, nodes))
                self._add(watched, pairs, Stage.MATCH, found, len(log.pairs))
        return result

    def _check(self, watched: _Entry, check: Any, user_check: Any, match: Any) -> Any:
        miss = watched.miss
        if miss is None or match.graph is not self._targets[0].graph:
            return check(match)
        self._calls.start(user_check, match)
        try:
            with self._logger.logging(match.graph) as log:
                agrees = check(match)
        finally:
            self._calls.stop()
        miss.stage = Stage.CHECK
        miss.answer = answers.declined_by_check(self._calls, log, match, user_check is not check)
        return agrees

    def _add(self, watched: _Entry, pairs: Any, stage: Stage, answer: Answer, depth: int) -> Miss:
        miss = Miss(watched.entry, watched.shape, pairs, self._running, stage, depth, answer)
        self._misses[miss] = None
        return miss


def _downstream(nodes: Iterable[fx.Node]) -> set[fx.Node]:
    found = edge = set(nodes)
    for _ in range(_REACH):
        edge = {user for node in edge for user in node.users} - found
        found = found | edge
    return found
