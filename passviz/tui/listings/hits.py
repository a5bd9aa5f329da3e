"""The results of a search."""

from __future__ import annotations

from itertools import islice

from passviz.analysis.diff import diff
from passviz.analysis.pass_runs import owning_step
from passviz.analysis.search import Hit, Query, first_appearances, steps_named
from passviz.render.ink import Part, counted
from passviz.render.labels import GLYPHS, op_text, value_text
from passviz.render.steps import STATUS_GLYPHS, STATUS_ROLES, step_label
from passviz.trace import Node, Step, Trace
from passviz.tui.listings.lines import Lazy, Line, Listing, Piece, line, tinted
from passviz.tui.state.place import Place

_MOST_HITS = 2000
_EVENTS: dict[str, Part] = {
    "present": ("·", "muted"),
    "added": (GLYPHS["added"], "added"),
    "changed": (GLYPHS["changed"], "changed"),
}


def hits_in_graph(trace: Trace, here: Place, query: Query) -> Listing:
    """Ghosts count, since they are on show."""
    step = trace.step(here.step)
    graph = trace.before(step, here.graph) if here.before else trace.after(step, here.graph)
    ghosts = () if here.before else diff(trace, step, here.graph).removed
    nodes = list(filter(query.fits, (*graph, *ghosts)))
    lines = Lazy(
        len(nodes), lambda i: line(*_node(nodes[i]), place=here._replace(node=nodes[i].id))
    )
    return Listing(lines, 0, 0, f"{counted(len(nodes), 'node')} in {graph.info.name}", False)


def hits_in_trace(trace: Trace, query: Query) -> Listing:
    """Nodes where they first appear, earliest first, then the steps of that name."""
    hits = list(islice(first_appearances(trace, query), _MOST_HITS))
    steps = steps_named(trace, query.text)

    def make(index: int) -> Line:
        return _hit(trace, hits[index]) if index < len(hits) else _step(steps[index - len(hits)])

    nodes = f"{'the first ' if len(hits) == _MOST_HITS else ''}{counted(len(hits), 'node')}"
    caption = f"{nodes} and {counted(len(steps), 'step')}"
    return Listing(Lazy(len(hits) + len(steps), make), 0, 0, caption, False)


def _hit(trace: Trace, hit: Hit) -> Line:
    present = hit.event == "present"
    where = "at the start" if present else step_label(owning_step(trace, hit.step))
    place = Place(hit.step.id, hit.graph, hit.node.id, before=present)
    return line(_EVENTS[hit.event], " ", (where, "title"), "  ", *_node(hit.node), place=place)


def _step(step: Step) -> Line:
    glyph = STATUS_GLYPHS[step.status], STATUS_ROLES[step.status]
    where = step.key.rpartition("/")[0]
    return line(
        glyph, " ", (step_label(step), "title"), (f"  {where}", "muted"), place=Place(step.id)
    )


def _node(node: Node) -> list[Piece]:
    op = "" if op_text(node) == node.name else f" {op_text(node)}"
    shape = tinted(f" {value_text(node.val)}", "shape")
    return [node.name, tinted(op, "accent"), shape, (f"  {node.origin.module}", "muted")]
