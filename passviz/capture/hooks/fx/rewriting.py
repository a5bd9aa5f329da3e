"""Hooks on the tools that passes rewrite with: retraces, matchers and dead code elimination."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from torch import fx

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.guard import guarded
from passviz.capture.hooks.fx.meta import MetaHook
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.loops.loop_probes import LoopProbes
from passviz.capture.loops.matching import source_match, subgraph_match
from passviz.capture.pass_objects import GraphHandle, handle_of
from passviz.capture.pass_steps import PassSteps
from passviz.trace import Match

_NO_MATCHES = "matches are not recorded"
NO_RETRACES = "rewrites made in a retrace are not told apart from those before it"


class RewritingHooks:
    def __init__(
        self, meta: MetaHook, flow: FlowSteps, passes: PassSteps, probes: LoopProbes
    ) -> None:
        self._meta = meta
        self.guard = flow.guard
        self._thread = flow.guard.thread
        self._flow = flow
        self._journal = flow.journal
        self._passes = passes
        self._probes = probes

    def install(self, installer: HookInstaller) -> None:
        installer.hook("torch.fx.interpreter:Transformer.transform", NO_RETRACES, self.transform)
        installer.hook("torch.fx.graph:Graph.eliminate_dead_code", None, self.dead_code)
        installer.hook(
            "torch.fx.subgraph_rewriter:_replace_pattern", _NO_MATCHES, self.replace_pattern
        )
        utils = "torch.fx.passes.utils"
        installer.hook(f"{utils}.matcher_utils:SubgraphMatcher.match", _NO_MATCHES, self.match)
        installer.hook(
            f"{utils}.source_matcher_utils:get_source_partitions", _NO_MATCHES, self.sources
        )

    def retrace(
        self, original: Any, subject: Any, /, graph_module: Any, *rest: Any, **named: Any
    ) -> Any:
        return self._rebuild(graph_module, lambda: original(subject, graph_module, *rest, **named))

    def transform(self, original: Any, transformer: Any) -> Any:
        module = transformer.module

        def proceed() -> Any:
            return self._rebuild(module, lambda: original(transformer))

        return self._passes.run(transformer, module, proceed, lambda: module)

    def dead_code(self, original: Any, /, graph: fx.Graph, *args: Any, **kwargs: Any) -> Any:
        journal = self._journal
        if not self._thread.in_pass or journal.rebuilding or journal.rewrite_graph is not None:
            return original(graph, *args, **kwargs)
        journal.flush()
        with self.guard.muted():
            result = original(graph, *args, **kwargs)
        journal.flush(between="dead code")
        return result

    def replace_pattern(self, original: Any, /, gm: Any, *args: Any, **kwargs: Any) -> Any:
        self._probe(original)
        if self._thread.in_pass:
            return original(gm, *args, **kwargs)
        subject = inspect.unwrap(fx.subgraph_rewriter.replace_pattern)
        return self._passes.run(subject, gm, lambda: original(gm, *args, **kwargs), list)

    def match(
        self, original: Any, matcher: Any, /, graph: fx.Graph, *args: Any, **kwargs: Any
    ) -> Any:
        matches = original(matcher, graph, *args, **kwargs)
        if self._thread.in_pass:
            ancestry = self._flow.tracks.ancestry
            self._found(
                graph, matches, lambda m, g: subgraph_match(m, matcher.pattern, ancestry, g)
            )
        return matches

    def sources(self, original: Any, /, graph: fx.Graph, *args: Any, **kwargs: Any) -> Any:
        by_source = original(graph, *args, **kwargs)
        if self._thread.in_pass:
            ancestry = self._flow.tracks.ancestry
            partitions = [partition for group in by_source.values() for partition in group]
            self._found(graph, partitions, lambda p, g: source_match(p, ancestry, g))
        return by_source

    def _rebuild(self, module: Any, proceed: Callable[[], Any]) -> Any:
        journal = self._journal
        if not self._thread.in_pass or journal.rebuilding:
            return proceed()
        track = self._flow.tracks.watched.get(module.graph)
        if track is None:
            track = self._flow.locate(handle_of(module))
        else:
            journal.sync(track, GraphHandle(module.graph, module), "touched")
        journal.rebuilding += 1
        try:
            # The resulting graph is read in full, so reads of `meta` need not be tracked.
            result = self._meta.without_hook(proceed)
        finally:
            journal.rebuilding -= 1
        if track and (handle := handle_of(result)):
            journal.sync(track, handle)
        self.guard.deliver_interrupt()
        return result

    @guarded
    def _probe(self, function: Any) -> None:
        self._probes.install([inspect.unwrap(function)])

    @guarded
    def _found(
        self, graph: fx.Graph, items: list[Any], describe: Callable[[Any, int], Match]
    ) -> None:
        tracks, journal = self._flow.tracks, self._journal
        if (
            items
            and not journal.rebuilding
            and graph not in tracks.watched
            and tracks.is_whole(graph)
        ):
            self._flow.locate(GraphHandle(graph, graph.owning_module))
        if track := tracks.watched.get(graph):
            journal.flush()
            journal.passes[-1].found += [(item, describe(item, track.info.id)) for item in items]
