"""Lists search results, fixpoint loops and inserted ops."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from passviz.analysis.diff import diff
from passviz.analysis.insertions import Insertion
from passviz.analysis.loops import all_loops
from passviz.analysis.pass_runs import owning_step
from passviz.analysis.search import Hit, Query, first_appearances, steps_named
from passviz.analysis.select import steps_like
from passviz.render.ink import Part, counted
from passviz.render.labels import GLYPHS, op_text, value_text
from passviz.render.steps import step_glyph, step_label
from passviz.render.text.catalogue import insertion_line, loop_line
from passviz.render.text.titles import method_label
from passviz.trace import Node, Step, Trace
from passviz.tui.listings.lines import LazyLines, Line, Listing, Piece, line, tinted
from passviz.tui.state.navigation import Place

_MAX_HITS = 2000
_LIST_WIDTH = 200  # how far the pane can scroll sideways
_EVENTS: dict[str, Part] = {
    "present": ("·", "muted"),
    "added": (GLYPHS["added"], "added"),
    "changed": (GLYPHS["changed"], "changed"),
}


def hits_in_graph(trace: Trace, here: Place, query: Query) -> Listing:
    """List the matching nodes in the current graph, including the removed nodes that it shows."""
    step = trace.step(here.step)
    graph = trace.before(step, here.graph) if here.before else trace.after(step, here.graph)
    ghosts = () if here.before else diff(trace, step, here.graph).removed
    nodes = list(filter(query.fits, (*graph, *ghosts)))
    lines = LazyLines(
        len(nodes), lambda i: line(*_node(nodes[i]), place=here._replace(node=nodes[i].id))
    )
    return Listing(lines, 0, 0, f"{counted(len(nodes), 'node')} in {graph.info.name}", False)


def hits_in_trace(trace: Trace, query: Query) -> Listing:
    """List the matching nodes at their first appearance, then the steps with matching names."""
    found = (hit for hit in first_appearances(trace, query) if trace.in_focus(hit.step))
    hits = list(islice(found, _MAX_HITS))
    steps = list(filter(trace.in_focus, steps_named(trace, query.text)))

    def make(index: int) -> Line:
        past = index - len(hits)
        return _hit(trace, hits[index]) if past < 0 else _step(trace, steps[past])

    nodes = f"{'the first ' if len(hits) == _MAX_HITS else ''}{counted(len(hits), 'node')}"
    caption = f"{nodes} and {counted(len(steps), 'step')}"
    return Listing(LazyLines(len(hits) + len(steps), make), 0, 0, caption, False)


def step_hits(trace: Trace, text: str) -> Listing:
    steps = steps_like(trace, text)
    lines = LazyLines(len(steps), lambda index: _step(trace, steps[index]))
    return Listing(lines, 0, 0, counted(len(steps), "step"), False)


def loop_hits(trace: Trace) -> Listing:
    """List the fixpoint loops. Each line links to its loop's first iteration."""
    found = all_loops(trace)
    lines = LazyLines(len(found), lambda i: Line(loop_line(trace, found[i]), Place(found[i][0].id)))
    return Listing(lines, _LIST_WIDTH, 0, f"{counted(len(found), 'loop')} · ; for the next", False)


def insertion_hits(trace: Trace, op: str, found: Sequence[Insertion]) -> Listing:
    def make(index: int) -> Line:
        step, graph, node = found[index]
        return Line(insertion_line(trace, found[index]), Place(step.id, graph, node.id))

    caption = f"{len(found):,} inserted {op} · ; for the next"
    return Listing(LazyLines(len(found), make), _LIST_WIDTH, 0, caption, False)


def _hit(trace: Trace, hit: Hit) -> Line:
    present = hit.event == "present"
    where = "at the start" if present else step_label(owning_step(trace, hit.step))
    place = Place(hit.step.id, hit.graph, hit.node.id, before=present)
    return line(_EVENTS[hit.event], " ", (where, "title"), "  ", *_node(hit.node), place=place)


def _step(trace: Trace, step: Step) -> Line:
    around, method = trace.step(step.parent).key if step.parent else "", method_label(trace, step)
    where = " · ".join(filter(None, ("" if step.key.startswith(method) else method, around)))
    label: list[Piece] = [step_glyph(trace, step), " ", (step_label(step), "title")]
    return line(*label, (f"  {where}", "muted"), place=Place(step.id))


def _node(node: Node) -> list[Piece]:
    op = "" if op_text(node) == node.name else f" {op_text(node)}"
    shape = tinted(f" {value_text(node.val)}", "shape")
    return [node.name, tinted(op, "accent"), shape, (f"  {node.origin.module}", "muted")]
