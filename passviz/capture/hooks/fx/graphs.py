"""Hooks on fx itself, which see every node that is created, copied, run, edited or searched for.

They run millions of times, so they are closures that return quickly when there is nothing to do.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from torch import fx

from passviz.capture.frameworks import unwrapped_proxy
from passviz.capture.functions.callers import role_of
from passviz.capture.functions.detected import DetectedFunctions
from passviz.capture.locations import editing_function
from passviz.capture.loops.journal import Journal
from passviz.capture.pass_objects import GraphHandle
from passviz.capture.patches import Patches
from passviz.capture.snapshots.identity import Visit

_CALL_FIELDS = frozenset({"args", "kwargs", "_args", "_kwargs", "target", "op"})
_EDITED_FIELDS = _CALL_FIELDS | {"name", "meta"}


def install(patches: Patches, journal: Journal, detected: DetectedFunctions) -> None:
    is_watched = _watch_test(journal)
    _hook_creation(patches, journal, is_watched, detected)
    _hook_edits(patches, journal, is_watched, detected)
    _hook_searches(patches, journal, detected)


def _may_start_step(thread: Any) -> bool:
    return (thread.in_detected or not thread.in_pass) and not (thread.muted or thread.busy)


def _watch_test(journal: Journal) -> Callable[[fx.Graph], bool]:
    tracks, thread = journal.tracks, journal.guard.thread
    watched = tracks.watched

    def is_watched(graph: fx.Graph) -> bool:
        """Return whether a graph that is about to be edited is recorded. If a pass edits its own
        copy of the model, recording moves to that copy."""
        if graph in watched:
            return True
        if not thread.in_pass or journal.rebuilding:
            return False
        descent = tracks.descent(graph)
        if descent and descent.complete and _is_direct() and tracks.is_whole(graph):
            journal.sync(descent.track, GraphHandle(graph, graph.owning_module))
        return graph in watched

    return is_watched


def _is_direct() -> bool:
    """Return False if torch is editing a copy for itself, as `ExportedProgram.module` does."""
    editor = editing_function(sys._getframe(1))
    return editor is not None and role_of(editor[1][0]) != "builder"


def _hook_creation(
    patches: Patches,
    journal: Journal,
    is_watched: Callable[[fx.Graph], bool],
    detected: DetectedFunctions,
) -> None:
    tracks, thread = journal.tracks, journal.guard.thread
    ancestry, stale, watched = tracks.ancestry, tracks.stale, tracks.watched
    visits = ancestry.visits
    create, copy, run = fx.Graph.create_node, fx.Graph.node_copy, fx.Interpreter.run_node

    def create_node(graph: fx.Graph, op: str, *args: Any, **kwargs: Any) -> fx.Node:
        if not journal.rebuilding and _may_start_step(thread):
            detected.before_edit(graph)
            if op == "output" and thread.in_detected:
                detected.graph_built(graph)
        in_pass, visiting = thread.in_pass, visits.open
        edit = graph in watched or (in_pass and not journal.rebuilding and is_watched(graph))
        if op == "output":
            ancestry.catch_up()
        node = create(graph, op, *args, **kwargs)
        turn = journal.node_turn if in_pass else None
        if edit:
            at = journal.note_edit(creating=True)
            ancestry.created(node, turn.current_node if turn else None, at)
            stale[graph][node] = None
            return node
        visit = visiting[-1] if visiting else None
        if not visit and turn and turn.current_node:  # the pass builds a new graph itself
            visit = turn.visit = turn.visit or Visit(turn.current_node, turn.tick)
        if visit:
            at = journal.line_in_visit(node, visit.node, run_node.__code__) if in_pass else None
            visit.created.append(node)
            visit.lines.append(at)
            if not visiting:
                ancestry.identify(visit)
        if op == "output" and (descent := ancestry.descent(graph)):
            descent.complete = True
        return node

    def node_copy(graph: fx.Graph, node: fx.Node, *args: Any, **kwargs: Any) -> fx.Node:
        duplicate = copy(graph, node, *args, **kwargs)
        ancestry.copied(duplicate, node)
        return duplicate

    def run_node(interpreter: fx.Interpreter, n: fx.Node) -> Any:
        if (n.graph not in watched and ancestry.known(n) is None) or thread.busy:
            return run(interpreter, n)
        visit, in_pass, visiting = Visit(n), thread.in_pass, visits.open
        if visiting:
            ancestry.catch_up()
        if in_pass:
            visit.tick = journal.tick = journal.tick + 1
            if journal.on_turn:
                journal.on_turn(visit.tick, sys._getframe(), n)
        visiting.append(visit)
        try:
            result = run(interpreter, n)
            if isinstance(proxy := unwrapped_proxy(result), fx.Proxy):
                # Reading `.node` of an attribute proxy would create its node too early.
                visit.returned = proxy.node if type(proxy) is fx.Proxy else vars(proxy).get("node")
            if in_pass and (visit.returned or (visit.created and journal.rebuilding)):
                journal.visits.append(visit)
            return result
        finally:
            visiting.pop()
            if visit.returned or visit.created:
                visits.ended.append(visit)

    patches.set(fx.Graph, "create_node", create_node)
    patches.set(fx.Graph, "node_copy", node_copy)
    patches.set(fx.Interpreter, "run_node", run_node)


def _hook_edits(
    patches: Patches,
    journal: Journal,
    is_watched: Callable[[fx.Graph], bool],
    detected: DetectedFunctions,
) -> None:
    tracks, thread = journal.tracks, journal.guard.thread

    def editing(node: fx.Node, starts_step: bool = True) -> bool:
        graph = getattr(node, "graph", None)  # unset while a node is being unpickled
        if graph is None:
            return False
        if starts_step and _may_start_step(thread):
            detected.before_edit(graph)
        # Copying a graph's output node sets its `meta`, which is no edit of the copy.
        if not (is_watched(graph) if starts_step else graph in tracks.watched):
            return False
        tracks.stale[graph][node] = None
        journal.note_edit()
        return True

    erase, assign = fx.Graph.erase_node, fx.Node.__setattr__
    rewire, prepend = fx.Node._replace_input_with, fx.Node._prepend

    def erase_node(graph: fx.Graph, to_erase: fx.Node) -> None:
        editing(to_erase)
        erase(graph, to_erase)

    def set_attribute(node: fx.Node, name: str, value: Any) -> None:
        if name in _EDITED_FIELDS:
            editing(node, name in _CALL_FIELDS)
        assign(node, name, value)

    def replace_input(node: fx.Node, old: fx.Node, new: fx.Node) -> None:
        editing(node)
        rewire(node, old, new)

    def put_before(node: fx.Node, other: fx.Node) -> None:
        # A new node is linked in this way too, and has no neighbours yet.
        if other._next is not other and editing(other):
            tracks.moved.add(other)
        prepend(node, other)

    patches.set(fx.Graph, "erase_node", erase_node)
    patches.set(fx.Node, "__setattr__", set_attribute)
    patches.set(fx.Node, "_replace_input_with", replace_input)
    patches.set(fx.Node, "_prepend", put_before)


def _hook_searches(patches: Patches, journal: Journal, detected: DetectedFunctions) -> None:
    thread = journal.guard.thread

    def searching(original: Callable[..., Any]) -> Callable[..., Any]:
        def search(searched: Any, *args: Any, **kwargs: Any) -> Any:
            if _may_start_step(thread):
                detected.before_search(getattr(searched, "graph", searched), sys._getframe(1))
            if thread.in_pass:
                journal.spans[-1].searched = True
            return original(searched, *args, **kwargs)

        return search

    node_list = fx.graph._node_list
    for owner, name in (
        (node_list, "__iter__"),
        (node_list, "__reversed__"),
        (fx.Graph, "find_nodes"),
    ):
        patches.set(owner, name, searching(getattr(owner, name)))
