"""What a step did and claimed, with links to the nodes that it matched and touched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from passviz.analysis.diff import Diff, Mark, diff, matches
from passviz.render import ink
from passviz.render.labels import GLYPHS, Namer, namer, value_text
from passviz.render.steps import step_label, summary_parts
from passviz.render.text.details import source_line, step_remarks
from passviz.trace import Match, Node, Step, Trace
from passviz.tui.listings.lines import (
    BLANK,
    MOST_LISTED,
    Line,
    Listing,
    field,
    fields,
    line,
    link,
    paragraph,
)
from passviz.tui.state.levels import GROUP_KINDS
from passviz.tui.state.place import Place


def step_facts(trace: Trace, here: Place) -> Listing:
    step = trace.step(here.step)
    name_of = namer(trace.before(step, here.graph), trace.after(step, here.graph))
    lines = [
        *_summary(trace, step),
        *_tally(trace, step),
        *_in_hand(step, here, name_of),
        *(Line(text) for text in step_remarks(trace, step)[: 2 * MOST_LISTED]),
        *_match(step.match, here, name_of),
        *_code(trace, step),
        *_left_alone(trace, step),
        *([] if step.kind in GROUP_KINDS else _edits(diff(trace, step, here.graph), here)),
        *_switch(step),
        *([field("time", ink.seconds_text(step.seconds))] if step.seconds is not None else []),
        *([field("at", step.at)] if step.at else []),
        field("key", (step.key, "muted")),
    ]
    if step.error and step.error.traceback:
        lines += [BLANK, *paragraph(step.error.traceback, "muted")[-4 * MOST_LISTED :]]
    return Listing(lines, caption=step_label(step))


def _summary(trace: Trace, step: Step) -> Iterator[Line]:
    """An error, and a claim that is wrong, are among the step's details."""
    parts = [part for part in summary_parts(trace, step) if part[1] != "failed"]
    if parts or not step.error:
        yield line(*parts or [("no change", "muted")])
    if step.kind == "pass" and step.claimed_modified is (step.status == "changed"):
        yield line((f"It reported modified={step.claimed_modified}.", "muted"))


def _tally(trace: Trace, step: Step) -> Iterator[Line]:
    if step.kind != "rewrite" and (found := matches(trace, step)):
        applied = sum(match.applied for match in found)
        yield line(f"{ink.counted(len(found), 'match', 'matches')} found, {applied:,} applied")


def _in_hand(step: Step, here: Place, name_of: Namer) -> Iterator[Line]:
    if step.hand is not None and step.match is None:
        yield field("in hand", name_of(step.hand), place=here._replace(node=step.hand))


def _match(match: Match | None, here: Place, name_of: Namer) -> Iterator[Line]:
    if match is None:
        return
    place = Place(here.step, match.graph, before=True)
    parts = {"matched": match.nodes, "reads": match.inputs, "gives": match.outputs}
    for label, nodes in parts.items():
        links = (link((name_of(n), "matched"), "", place._replace(node=n)) for n in nodes)
        yield from fields(label, islice(links, MOST_LISTED), len(nodes))


def _code(trace: Trace, step: Step) -> Iterator[Line]:
    if step.kind != "pass" and (code := source_line(trace, step.at)):
        yield field("line", code)


def _left_alone(trace: Trace, step: Step) -> list[Line]:
    def row(match: Match) -> Line:
        name_of = namer(trace.before(step, match.graph), trace.after(step, match.graph))
        place = Place(step.id, match.graph, match.nodes[0], before=True)
        return line((f"{GLYPHS['matched']} {_names(match.nodes, name_of)}", "matched"), place=place)

    left = unapplied(trace, step)
    return fields("left", map(row, left[:MOST_LISTED]), len(left))


def unapplied(trace: Trace, step: Step) -> list[Match]:
    return [m for m in step.matches if m.nodes and not m.applied and m.graph in trace.graphs]


def _edits(effect: Diff, here: Place) -> list[Line]:
    def row(mark: Mark, node: Node, detail: str) -> Line:
        return link((f"{GLYPHS[mark]} {node.name}", mark), detail, here._replace(node=node.id))

    def rows() -> Iterator[Line]:
        yield from (row("added", node, value_text(node.val)) for node in effect.added)
        yield from (row("changed", c.after, ", ".join(c.fields)) for c in effect.changed)
        yield from (row("removed", node, value_text(node.val)) for node in effect.removed)

    return fields("edits", islice(rows(), MOST_LISTED), sum(effect.counts))


def _switch(step: Step) -> Iterator[Line]:
    if step.kind == "pass" and not step.switchable:
        yield field("switch", "none: the lowering calls it directly")
    elif step.required:
        yield field("switch", "required, so ALL:off leaves it on")


def _names(nodes: Sequence[int], name_of: Namer) -> str:
    return ", ".join(map(name_of, nodes[:MOST_LISTED])) + (", …" * (len(nodes) > MOST_LISTED))
