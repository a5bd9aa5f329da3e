"""Resolves the names and ids that a user types to steps, graphs and nodes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from passviz.analysis.diff import meta_only
from passviz.analysis.subgraphs import exists_at, graph_path
from passviz.errors import InputError, did_you_mean
from passviz.trace import Node, Step, Trace

# Every ExecuTorch lowering runs the same passes in these stages, so they are rarely of interest.
_ROUTINE_STAGES = ("to_edge", "to_executorch")


def find_step(trace: Trace, text: str) -> Step:
    return trace.step(text)


def find_graph(trace: Trace, text: str, step: Step | None = None) -> int:
    """Return the graph with this id, name or path. If several match, prefer the one `step` works
    on.
    """
    text = text.strip()
    named = [
        info.id
        for info in trace.graphs.values()
        if trace.in_focus(info)
        if text in (str(info.id), info.name) or ("/" in text and text == graph_path(trace, info.id))
    ]
    if named and step is None:
        return named[0]
    if named and step:
        own = {step.graph, *trace.touched_graphs(step)}
        present = [graph for graph in named if exists_at(trace, graph, step)]
        if not present:
            raise InputError(
                f"The graph {text!r} does not exist yet at {step.key}. Try later steps."
            )
        return min(
            present, key=lambda graph: (graph not in own, trace.graphs[graph].parent not in own)
        )
    listing = ", ".join(f"{info.id} ({info.name})" for info in list(trace.graphs.values())[:12])
    hint = did_you_mean(text, (info.name for info in trace.graphs.values()))
    raise InputError(f"There is no graph {text!r}.{hint} The graphs include: {listing}.")


def find_node(trace: Trace, text: str, step: Step | None = None, before: bool = False) -> Node:
    """Return the node with this id or name at `step`, or else its last appearance."""
    names = set()
    for node in _nodes_at(trace, step, before) if step else _nodes_from_last_to_first(trace):
        if text in (node.name, str(node.id)):
            return node
        names.add(node.name)
    where = f" at {step.key}" if step else ""
    raise InputError(f"There is no node {text!r}{where}.{did_you_mean(text, sorted(names))}")


def failure(trace: Trace) -> Step | None:
    """Return the innermost step of the failure that ended the run, ignoring errors that were
    caught.
    """
    if trace.outcome and trace.outcome.status == "done":
        return None
    return next((step for step in reversed(trace.steps) if step.status == "failed"), None)


def first_stop(trace: Trace) -> Step | None:
    """Return the step at which the TUI and the exports open.

    That is the failure that ended the run, or else the first pass that changed more than metadata.
    The user's own passes are preferred, and then those of a quantizer or a backend.
    """
    if failed := failure(trace):
        return failed
    changed = [step for step in trace.focused_steps if step.status == "changed"]
    passes = [step for step in changed if step.kind == "pass"]
    own = (step for step in passes if step.users)
    chosen = (step for step in passes if step.key.partition("/")[0] not in _ROUTINE_STAGES)
    significant = (step for step in chain(own, chosen, passes) if not meta_only(trace, step))
    return next(chain(significant, passes, changed, trace.steps), None)


def steps_like(trace: Trace, text: str) -> list[Step]:
    """Return the steps that match a search, starting with the one that `--step` would select.

    The others have all the words in their name or key, and those that changed something come first.
    If none matches, this raises InputError with the closest names.
    """
    words = text.casefold().split()
    by_key = "/" in text
    like = [
        step
        for step in trace.focused_steps
        if by_key or step.kind not in ("rewrite", "iteration", "round")
        if all(word in (step.key if by_key else _label(step)).casefold() for word in words)
    ]
    like.sort(key=lambda step: step.status == "unchanged")
    with suppress(*(InputError,) if like else ()):
        exact = trace.step(text)
        return [exact, *(step for step in like if step is not exact and not text.isdecimal())]
    return like


def step_reference(trace: Trace, step: Step) -> str:
    """Return the shortest `--step` value that selects this step."""
    for text in (step.name, _label(step)):
        with suppress(InputError):
            if trace.step(text).id == step.id:
                return text
    return step.key


def _label(step: Step) -> str:
    return f"{step.name}#{step.run}" if step.kind == "pass" else step.name


def _nodes_at(trace: Trace, step: Step, before: bool) -> Iterator[Node]:
    sides = (trace.before, trace.after) if before else (trace.after, trace.before)
    branches = [g.id for g in trace.graphs.values() if g.kind == "branch"]
    # A stage covers all the methods, but its `graph` is only the first of them.
    methods = [g.id for g in trace.graphs.values() if g.kind == "method" and step.kind == "stage"]
    for graph in (step.graph, *methods, *branches):
        if graph and not trace.in_focus(trace.graphs[graph]):
            continue
        for side in sides:
            yield from side(step, graph)


def _nodes_from_last_to_first(trace: Trace) -> Iterator[Node]:
    # Yield the final nodes first, then the earlier versions in reverse order of their replacement.
    graphs = {graph: info for graph, info in trace.graphs.items() if trace.in_focus(info)}
    for graph, info in graphs.items():
        if info.kind != "partition":
            yield from trace.final(graph)
    for graph, info in reversed(graphs.items()):
        if info.kind == "partition":
            yield from trace.final(graph)
    for position in reversed(range(len(trace.delta_graphs))):
        if trace.delta_graphs[position] not in graphs:
            continue
        history = trace.histories[trace.delta_graphs[position]]
        edits = history.edits[history.version(position)]
        yield from (edit.before for edit in edits.values() if edit.before)


def node_at(trace: Trace, node: int, step: Step) -> Node | None:
    """Return a node as it was before the step, or else after it, from any graph that has it."""
    for graph in dict.fromkeys((step.graph, *reversed(list(trace.graphs)))):
        for side in (trace.before, trace.after):
            if found := side(step, graph).nodes.get(node):
                return found
    return None
