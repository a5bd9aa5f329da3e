"""Records each pattern that a `PatternMatcherPass` applies as a rewrite, and switches patterns.

For each node, the matcher calls every entry's `pattern.match`, then `extra_check`, then `apply`.
Only the last two are hooked, because there are thousands of failed matches.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace
from torch import fx

from passviz.capture.failures import is_stop
from passviz.capture.flow_steps import FlowSteps
from passviz.capture.guard import guarded
from passviz.capture.hooks.inductor.entries import (
    PatternCode,
    entries_of,
    pattern_code,
    pattern_name,
)
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.locations import SourceLine, definition, own_line
from passviz.capture.loops.events import Loop, NestedStep, Turn, changes_in, is_eventful
from passviz.capture.observer import LivePattern
from passviz.switches import Decision
from passviz.switches.program import ProgramSwitches
from passviz.trace import Match, Step

DEFERS_INTERRUPTS = True  # read by `guard`


@dataclass
class _Rewrite:
    nested: NestedStep
    live: LivePattern
    ranks: dict[str, int]  # the pattern's own files
    # The journal's `node_turn` and `rewrite_graph` before this rewrite.
    outer: tuple[Turn | None, fx.Graph | None]
    start: float | None = None  # None if `apply` was never reached


class PatternSteps:
    """Writes each use of a pattern as a rewrite, which may be skipped or may fail."""

    def __init__(self, flow: FlowSteps) -> None:
        self.guard = flow.guard
        self._flow = flow
        self._journal = flow.journal
        self._names: dict[int, tuple[Any, str]] = {}  # by id, because entries are not hashable
        self._switches: object = None  # what `_decisions` were made from
        self._decisions: dict[str, Decision] = {}
        self._graph: fx.Graph | None = None  # the graph that a matcher is working on

    def install(self, installer: HookInstaller) -> None:
        def hook_entries(base: type) -> None:
            installer.patches.set(base, "extra_check", property(self._check_of, _keep_check))
            installer.each_subclass(base, partial(hook_apply, names=("apply",), hook=self._apply))

        hook_apply = installer.hook_methods
        path = "torch._inductor.pattern_matcher:PatternEntry"
        installer.find(path, "patterns are not recorded one by one", hook_entries)

    def apply(self, matcher: Any, graph: fx.Graph, proceed: Callable[[], Any]) -> Any:
        """Run a matcher inside a recorded pass."""
        if graph not in self._flow.tracks.watched:
            return proceed()
        self._decide(matcher)
        self._flow.dispatcher.matcher_begins(matcher, graph)
        outer, self._graph = self._graph, graph
        try:
            return proceed()
        finally:
            self._graph = outer

    @guarded
    def _decide(self, matcher: Any) -> None:
        switcher = self._flow.switcher
        if (switches := (switcher.switches, ProgramSwitches.active)) != self._switches:
            self._switches, self._decisions = switches, {}
        for entry in entries_of(matcher):
            name = self._name(entry)
            if name not in self._decisions:
                self._decisions[name] = switcher.on_pattern(name)
            if self._decisions[name].rule in ("option", "file", "program"):
                self._list(name)

    def _name(self, entry: Any) -> str:
        if id(entry) not in self._names:
            self._names[id(entry)] = entry, pattern_name(entry)
        return self._names[id(entry)][1]

    def _list(self, name: str) -> None:
        running = self._journal.passes[-1]
        if name not in running.step.patterns:
            running.step = replace(running.step, patterns=(*running.step.patterns, name))

    def _is_recorded(self, match: Any) -> bool:
        return self.guard.thread.in_pass and match.graph is self._graph

    def _check_of(self, entry: Any) -> Any:
        check = vars(entry)["extra_check"]
        return partial(self._check, entry, check) if self.guard.thread.in_pass else check

    def _check(self, entry: Any, check: Callable[[Any], Any], match: Any) -> Any:
        if not self._is_recorded(match):
            return check(match)
        node = next(filter(None, match.output_nodes()))
        decision = self._decisions.get(self._name(entry))
        if decision and not decision.enabled:
            self._end(self._begin(entry, match, node), None, decision)
            return False
        try:
            return check(match)
        except Exception as error:
            self._end(self._begin(entry, match, node), error)
            raise

    def _apply(
        self, original: Any, entry: Any, /, match: Any, graph: fx.Graph, node: fx.Node
    ) -> Any:
        journal = self._journal
        if not self._is_recorded(match):
            return original(entry, match, graph, node)
        journal.tick += 1
        if journal.on_turn and journal.on_turn(journal.tick, sys._getframe(), node):
            return None
        rewrite = self._begin(entry, match, node)
        if rewrite is None:
            return original(entry, match, graph, node)
        try:
            self._flow.dispatcher.pattern_begins(rewrite.live)
            rewrite.start = self.guard.clock()
            self.guard.deliver_interrupt()
            with self._attributing(pattern_code(entry), rewrite.ranks):
                result = original(entry, match, graph, node)
        except BaseException as error:
            self._end(rewrite, error)
            raise
        self._end(rewrite, None)
        return result

    @contextmanager
    def _attributing(self, code: PatternCode, ranks: dict[str, int]) -> Iterator[None]:
        """Attribute edits to the handler's lines, or else to the replacement's definition."""

        def locate() -> SourceLine | None:
            line = own_line(ranks, self._apply.__code__)
            return line or definition(code.replace)

        journal = self._journal
        outer, journal.locate = journal.locate, locate
        try:
            yield
        finally:
            journal.locate = outer

    @guarded
    def _begin(self, entry: Any, match: Any, node: fx.Node) -> _Rewrite:
        flow, journal = self._flow, self._journal
        rewrite_graph, journal.rewrite_graph = journal.rewrite_graph, None
        journal.flush()
        name, code, ids = self._name(entry), pattern_code(entry), flow.tracks.ancestry.ids_of
        graph = flow.tracks.watched[node.graph].info.id
        operands: list[fx.Node] = []
        fx.map_arg((match.args, match.kwargs), operands.append)
        found = Match(ids(match.nodes), ids(operands), ids(match.output_nodes()), name, graph)
        step = Step(
            "rewrite",
            name,
            graph,
            at=flow.sources.name(code.at, embed=False),
            pattern=name,
            match=found,
            current_node=flow.tracks.ancestry.id_of(node),
            tick=journal.tick,
        )
        self._list(name)
        nested = NestedStep(step)
        journal.begin(nested)
        outer = journal.node_turn, rewrite_graph
        journal.node_turn, journal.rewrite_graph = (
            Turn(Loop((), None), None, node, 0, 0.0, None),
            node.graph,
        )
        ranks = {at[0]: 0 for at in map(definition, code[:2]) if at}
        live = LivePattern(name, entry, match, node, journal.tick)
        return _Rewrite(nested, live, ranks, outer)

    @guarded
    def _end(
        self, rewrite: _Rewrite | None, raised: BaseException | None, off: Decision | None = None
    ) -> None:
        if rewrite is None:
            return
        flow, journal, nested = self._flow, self._journal, rewrite.nested
        touched = tuple(flow.tracks.stale.get(rewrite.live.node.graph, ()))
        step = replace(nested.step, seconds=rewrite.start and self.guard.clock() - rewrite.start)
        journal.rewrite_graph = None
        journal.flush()
        journal.node_turn, journal.rewrite_graph = rewrite.outer
        changed = is_eventful(nested.events)
        assert step.match
        match = replace(step.match, applied=changed)
        if off:
            step = replace(step, skip_reason=off.reason, rule=off.rule)
        elif raised and not is_stop(raised):
            step = replace(step, error=flow.describe(raised, rewrite.ranks))
        # A handler often decides to do nothing, which leaves only a match that was not applied.
        is_step = changed or bool(off or step.error)
        if is_step:
            code = pattern_code(rewrite.live.entry)
            edited = (change.at for change in changes_in(nested) if change.edits and change.at)
            at = next(edited, code.at) if code.search is code.replace else code.at
            flow.sources.name(code.at)
            step = replace(step, at=flow.sources.name(at))
        nested.step = replace(step, match=match)
        journal.passes[-1].found.append((nested, match))
        journal.end(nested, dissolve=not is_step)
        if not off:
            flow.dispatcher.pattern_ends(rewrite.live, touched if changed else (), raised)


def _keep_check(entry: Any, check: Any) -> None:
    vars(entry)["extra_check"] = check
