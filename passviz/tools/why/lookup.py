"""Resolves the id, name or search that the user typed to nodes.

Several nodes may match, since a search is broad and names repeat between methods.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from passviz.analysis.lineage import events
from passviz.analysis.pass_runs import runs_of
from passviz.analysis.search import first_appearances, parse_query
from passviz.analysis.select import find_node, find_step
from passviz.errors import InputError
from passviz.tools.delegation import estimated_work, partition_stages, with_branches
from passviz.trace import Graph, GraphInfo, Node, Step, Trace


@dataclass(frozen=True)
class Case:
    """A node to explain, with the pass or pattern whose decision is in question."""

    node: Node
    step: Step | None  # the pass; None for the partitioners, or for Inductor's patterns
    graph: int | None = None  # a graph that contains the node, which determines its method
    pattern: str = ""
    iteration: Step | None = None  # if set, the question is about this iteration of the pass


class FoundNode(NamedTuple):
    """A node that matches what the user typed, with its method."""

    node: Node
    method: GraphInfo


def find_nodes(trace: Trace, text: str, step: Step | None = None) -> list[FoundNode]:
    """Return the matching nodes as they are at the step, or else in their last version.

    Raise InputError if there is none.
    """
    found = list(_searched(trace, text, step) if _is_search(text) else _named(trace, text, step))
    if found:
        return found
    if not _is_search(text):
        find_node(trace, text, step)  # raises an error that suggests similar names
    where = f" at {step.key}" if step else f" in {trace.focus}" if trace.focus else ""
    raise InputError(f"No node{where} matches {text!r}. `passviz show` lists a step's nodes.")


def find_cases(trace: Trace, text: str, by: str | None) -> list[Case]:
    """Return a case for each matching node. Unchanged nodes come first, as the likeliest meant."""
    matches = _test_for(text)
    if any(method.role for method in _methods(trace)):
        pattern = "" if by is None else _pattern_named(trace, by)
        if pattern is not None and (cases := _pattern_cases(trace, matches, pattern)):
            return cases
        if pattern:
            return [Case(node, None, home.id, pattern) for node, home in find_nodes(trace, text)]
    runs = [] if by is None else _runs_named(trace, by)
    iteration = chosen if by and (chosen := find_step(trace, by)).kind == "iteration" else None
    cases = (
        _pass_cases(trace, runs, matches, iteration) if runs else _partitioner_cases(trace, matches)
    )
    if cases:
        return cases
    try:
        found = find_nodes(trace, text)
    except InputError:
        stages = (s for method in _methods(trace) for s in partition_stages(trace, method.id))
        if (step := next(iter(runs or stages), None)) and not _is_search(text):
            find_node(trace, text, step, before=True)  # suggest names from that step
        raise

    def run_on(method: GraphInfo) -> Step | None:
        # Each stage of a compilation has its own graph, and a pre-grad node has descendants in the
        # later ones.
        names = {method.name, *(g.name for g in trace.graphs.values() if g.source == method.id)}
        own = (run for run in runs if trace.method_of(run) in names)
        return next(own, runs[0] if runs else None)

    return [Case(node, run_on(method), method.id, "", iteration) for node, method in found]


def method_of(trace: Trace, case: Case) -> GraphInfo:
    """Return the method that the case's node belongs to."""
    if case.graph:
        return trace.method_of_graph(case.graph)
    holders = [g for g, history in trace.histories.items() if case.node.id in history.first.nodes]
    holders += [event.graph for event in events(trace, case.node.id)]
    methods = [trace.method_of_graph(graph) for graph in holders]
    asked = case.step and trace.method_of(case.step)
    return min(methods, key=lambda method: (method.name != asked, not trace.in_focus(method)))


def input_graphs(trace: Trace, step: Step, graph: int | None = None) -> list[Graph]:
    """Return the step's graph (or `graph`) and its subgraphs, as they were before the step."""
    graph = graph or step.graph
    return list(with_branches(trace, graph, step.span[0])) if graph else []


def partitions_of(trace: Trace, method: GraphInfo) -> dict[int, GraphInfo]:
    """Map the id of each delegated op in the method to its partition."""
    partitions = [
        info
        for info in trace.graphs.values()
        if info.kind == "partition" and trace.method_of_graph(info.id) == method
    ]
    return {
        node.id: info
        for info in partitions
        for graph in _with_first_branches(trace, info.id)
        for node in graph
        if node.is_call
    }


def rewrites_of_patterns(trace: Trace) -> list[Step]:
    return [step for step in trace.steps if step.kind == "rewrite" and step.pattern]


def _with_first_branches(trace: Trace, graph: int) -> Iterator[Graph]:
    first = trace.histories[graph].first
    yield first
    for inner in {node.subgraph for node in first if node.subgraph}:
        if inner > graph and inner in trace.graphs:
            yield from _with_first_branches(trace, inner)


def _is_search(text: str) -> bool:
    return ":" in text or "[" in text


def _test_for(text: str) -> Callable[[Node], bool]:
    if _is_search(text):
        return parse_query(text).fits
    return lambda node: text in (node.name, str(node.id))


def _methods(trace: Trace) -> list[GraphInfo]:
    return [g for g in trace.graphs.values() if g.kind == "method" and trace.in_focus(g)]


def _named(trace: Trace, text: str, step: Step | None) -> Iterator[FoundNode]:
    for method in _methods(trace):
        with suppress(InputError):
            yield FoundNode(find_node(trace.focused_on(method.name), text, step), method)


def _searched(trace: Trace, text: str, step: Step | None) -> Iterable[FoundNode]:
    query = parse_query(text)
    if step:
        own = [m.id for m in _methods(trace)] if step.kind == "stage" else [step.graph]
        graphs = (
            graph
            for position in reversed(step.span)
            for top in filter(None, own)
            for graph in with_branches(trace, top, position)
        )
        hits = [(graph.info.id, node) for graph in graphs for node in graph if query.fits(node)]
    else:
        hits = [(hit.graph, hit.node) for hit in first_appearances(trace, query)]
    # A replacement inherits the history of the node that it replaced, so list only it.
    parents = {parent for _, node in hits for parent in node.parents}
    found: dict[tuple[int, int], FoundNode] = {}
    for graph, node in hits:
        history, method = events(trace, node.id), trace.method_of_graph(graph)
        is_gone = bool(history) and history[-1].event == "removed"
        if trace.in_focus(method) and not (node.id in parents and is_gone):
            latest = history[-1].node if history and not step else node
            found.setdefault((node.id, method.id), FoundNode(latest, method))
    return sorted(found.values(), key=lambda each: not each.node.is_call)


def _runs_named(trace: Trace, by: str) -> list[Step]:
    """Return the pass runs that --by names, or nothing if it names a partitioning step.

    A bare name means every run of that pass.
    """
    chosen = find_step(trace, by)
    step = trace.pass_of(chosen)
    if step is None:
        if any(each.name == "partition" for each in (chosen, *trace.ancestors(chosen))):
            return []
        raise InputError(
            f"{chosen.key} is not a pass. Give --by a pass (`passviz steps --all` lists them), "
            "or omit --by to see why the node was not delegated."
        )
    others = filter(trace.in_focus, runs_of(trace, step.name)) if by.strip() == step.name else ()
    return [step, *(run for run in others if run.id != step.id)]


def _pattern_named(trace: Trace, by: str) -> str | None:
    """Return the pattern that --by names, or None if it names a pass.

    A trace does not list patterns that never matched, so an unknown name may still be a pattern.
    """
    try:
        return find_step(trace, by).pattern or None
    except InputError:
        if re.search(r"[#/]|^\d*$", by.strip()):
            raise
        return by.strip()


def _pattern_cases(trace: Trace, matches: Callable[[Node], bool], pattern: str) -> list[Case]:
    """Return a case for each matching node, in the first stage that has it.

    ATen nodes come before pre-grad ones, since most patterns are written for ATen ops.
    """
    rewritten = {n for step in rewrites_of_patterns(trace) if step.match for n in step.match.nodes}
    # A pre-grad node counts as rewritten if the ATen ops made from it were.
    firsts = (node for history in trace.histories.values() for node in history.first)
    rewritten |= {parent for node in firsts if node.id in rewritten for parent in node.parents}
    ranked: dict[int, tuple[tuple[object, ...], Case]] = {}
    for info in trace.graphs.values():
        if not (info.role and trace.in_focus(info)):
            continue
        history = trace.histories[info.id]
        made = (edit.after for edits in history.edits for edit in edits.values() if edit.after)
        for node in filter(matches, (*history.first, *made)):
            work = estimated_work(node, history.first)
            is_late = node.id not in history.first.nodes
            rank = not node.is_call, is_late, info.role == "pre-grad", node.id in rewritten, -work
            ranked.setdefault(node.id, (rank, Case(node, None, info.id, pattern)))
    cases = [case for _, case in sorted(ranked.values(), key=lambda each: each[0])]
    # If the pre-grad node matches too, it replaces the ATen ops that were made from it.
    own = {case.node.id: case for case in cases if trace.graphs[case.graph or 0].role == "pre-grad"}
    parents = (next((own[p] for p in case.node.parents if p in own), case) for case in cases)
    return list({case.node.id: case for case in parents}.values())


def _pass_cases(
    trace: Trace, runs: list[Step], matches: Callable[[Node], bool], iteration: Step | None
) -> list[Case]:
    cases: dict[tuple[int, str | None], Case] = {}
    for run in runs:
        for graph in input_graphs(trace, iteration or run, run.graph):
            for node in filter(matches, graph):
                case = Case(node, run, graph.info.id, iteration=iteration)
                cases.setdefault((node.id, trace.method_of(run)), case)

    def rank(case: Case) -> tuple[bool, bool]:
        step = iteration or case.step
        edit = trace.edits(step, case.graph).get(case.node.id) if step else None
        replaced = edit is not None and (edit.after is None or edit.after.call != case.node.call)
        return not case.node.is_call, replaced

    return sorted(cases.values(), key=rank)


def _partitioner_cases(trace: Trace, matches: Callable[[Node], bool]) -> list[Case]:
    ranked = []
    for method in _methods(trace):
        taken = partitions_of(trace, method)
        for stage in partition_stages(trace, method.id)[:1]:
            for graph in input_graphs(trace, stage, method.id):
                for node in filter(matches, graph):
                    rank = not node.is_call, node.id in taken, -estimated_work(node, graph)
                    ranked.append((rank, Case(node, None, graph.info.id)))
    return [case for _, case in sorted(ranked, key=lambda each: each[0])]
