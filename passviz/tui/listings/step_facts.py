"""Lists what a step did and what it reported, with links to the nodes it matched and edited."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from passviz.analysis.diff import Diff, Mark, diff, later_values, matches
from passviz.analysis.match_folds import MatchFold, match_folds
from passviz.analysis.subgraphs import left_on_cpu
from passviz.render import ink
from passviz.render.labels import GLYPHS, Namer, namer, node_value_text, value_text
from passviz.render.steps import step_label, summary_parts
from passviz.render.text.details import source_line, step_remarks
from passviz.render.text.titles import method_label
from passviz.tools.check.recorded import recorded_findings
from passviz.trace import Finding, Match, Node, Step, Trace, Value
from passviz.tui.listings.lines import (
    BLANK,
    MAX_LISTED,
    Line,
    Listing,
    field,
    fields,
    line,
    link,
    paragraph,
)
from passviz.tui.state.navigation import Place
from passviz.tui.state.tree import GROUP_KINDS

_LABEL_WIDTH = 200  # the pane truncates it further


@lru_cache(maxsize=2)  # the current step and the prefetched next change
def step_facts(trace: Trace, here: Place) -> Listing:
    step = trace.step(here.step)
    name_of = namer(trace.before(step, here.graph), trace.after(step, here.graph))
    folds = match_folds(trace, step, here.graph)
    own = folds[0] if step.kind == "rewrite" and len(folds) == 1 else None
    later = later_values(trace, step, here.graph)
    effect = diff(trace, step, here.graph)
    lines = [
        *_summary(trace, step),
        *_faults(trace, step),
        *(match_facts(trace, here, own) if own else []),
        *_tally(trace, step),
        *_current_node(step, here, name_of),
        *(Line(text) for text in step_remarks(trace, step)[: 2 * MAX_LISTED]),
        *_on_cpu(trace, here),
        *([] if own else _match(step.match, here, name_of)),
        *_code(trace, step),
        *_unapplied_lines(trace, step),
        *([] if step.kind in GROUP_KINDS else _edits(effect, folds, later, here)),
        *_switch(step),
        *([field("time", ink.seconds_text(step.seconds))] if step.seconds is not None else []),
        *([field("at", step.at)] if step.at else []),
        *([field("method", method)] if (method := method_label(trace, step)) else []),
        field("key", (step.key, "muted")),
    ]
    if step.error and step.error.traceback:
        lines += [BLANK, *paragraph(step.error.traceback, "muted")[-4 * MAX_LISTED :]]
    return Listing(lines, caption=step_label(step))


def match_facts(trace: Trace, here: Place, fold: MatchFold) -> list[Line]:
    """Describe a large match: its ops, its inputs, its replacement and its users."""
    step = trace.step(here.step)
    before, after = trace.before(step, here.graph).nodes, trace.after(step, here.graph).nodes
    later = later_values(trace, step, here.graph)

    def row(node: Node) -> Line:
        value = "" if node.op == "output" else node_value_text(node, later)
        return link(node.name, value, here._replace(node=node.id, before=False))

    def links(label: str, ids: Sequence[int]) -> list[Line]:
        known = (after.get(i) or before.get(i) for i in ids)
        nodes = sorted(filter(None, known), key=lambda node: node.is_weight)
        return fields(label, map(row, nodes[:MAX_LISTED]), len(nodes))

    weights = [i for i in fold.inputs if i in before and before[i].is_weight]
    return [
        Line(ink.line((fold.label(_LABEL_WIDTH), "matched")), tail=ink.line()),
        *links("inputs", [i for i in fold.inputs if i not in weights]),
        *links("became", fold.replaced_by),
        *([field("in", fold.partition.name)] if fold.partition else []),
        *links("users", fold.users),
        *links("weights", weights),
    ]


def _on_cpu(trace: Trace, here: Place) -> list[Line]:
    left = left_on_cpu(trace, trace.step(here.step), here.graph)
    rows = (link(n.name, value_text(n.val), here._replace(node=n.id)) for n in left[:MAX_LISTED])
    return fields("on CPU", rows, len(left))


def _summary(trace: Trace, step: Step) -> Iterator[Line]:
    """Yield the step's summary. Errors and a wrong `modified` flag are listed by `step_remarks`."""
    parts = [part for part in summary_parts(trace, step) if part[1] != "failed"]
    if parts or not step.error:
        yield line(*parts or [("no change", "muted")])
    if step.kind == "pass" and step.claimed_modified is (step.status == "changed"):
        yield line((f"It reported modified={step.claimed_modified}.", "muted"))


def _faults(trace: Trace, step: Step) -> Iterator[Line]:
    """Yield the first line of each error that a check found in this very step."""
    for finding in _recorded_errors(trace):
        if finding.step == step.id:
            yield line(("✗ " + finding.message.partition("\n")[0], "failed"))


@lru_cache(maxsize=1)
def _recorded_errors(trace: Trace) -> list[Finding]:
    return [finding for finding in recorded_findings(trace) if finding.severity == "error"]


def _tally(trace: Trace, step: Step) -> Iterator[Line]:
    if step.kind != "rewrite" and (found := matches(trace, step)):
        applied = sum(match.applied for match in found)
        yield line(f"{ink.counted(len(found), 'match', 'matches')} found, {applied:,} applied")


def _current_node(step: Step, here: Place, name_of: Namer) -> Iterator[Line]:
    if step.current_node is not None and step.match is None:
        yield field(
            "current", name_of(step.current_node), place=here._replace(node=step.current_node)
        )


def _match(match: Match | None, here: Place, name_of: Namer) -> Iterator[Line]:
    if match is None:
        return
    place = Place(here.step, match.graph, before=True)
    parts = {"matched": match.nodes, "inputs": match.inputs, "outputs": match.outputs}
    for label, nodes in parts.items():
        links = (link((name_of(n), "matched"), "", place._replace(node=n)) for n in nodes)
        yield from fields(label, islice(links, MAX_LISTED), len(nodes))


def _code(trace: Trace, step: Step) -> Iterator[Line]:
    if step.kind != "pass" and (code := source_line(trace, step.at)):
        yield field("line", code)


def _unapplied_lines(trace: Trace, step: Step) -> list[Line]:
    def row(match: Match) -> Line:
        name_of = namer(trace.before(step, match.graph), trace.after(step, match.graph))
        place = Place(step.id, match.graph, match.nodes[0], before=True)
        return line((f"{GLYPHS['matched']} {_names(match.nodes, name_of)}", "matched"), place=place)

    left = unapplied(trace, step)
    return fields("skipped", map(row, left[:MAX_LISTED]), len(left))


def unapplied(trace: Trace, step: Step) -> list[Match]:
    return [m for m in step.matches if m.nodes and not m.applied and m.graph in trace.graphs]


def _edits(
    effect: Diff, folds: Sequence[MatchFold], later: Mapping[int, Value], here: Place
) -> list[Line]:
    folded = {member for fold in folds for member in fold.members}

    def row(mark: Mark, node: Node, detail: str) -> Line:
        return link((f"{GLYPHS[mark]} {node.name}", mark), detail, here._replace(node=node.id))

    def rows() -> Iterator[Line]:
        yield from (row("added", node, node_value_text(node, later)) for node in effect.added)
        yield from (row("changed", c.after, ", ".join(c.fields)) for c in effect.changed)
        for fold in folds:
            title = f"{GLYPHS['removed']} ▸ {fold.title}"
            yield link((title, "removed"), "", here._replace(node=fold.members[-1]))
        removed = (node for node in effect.removed if node.id not in folded)
        yield from (row("removed", node, value_text(node.val)) for node in removed)

    return fields(
        "edits", islice(rows(), MAX_LISTED), sum(effect.counts) - len(folded) + len(folds)
    )


def _switch(step: Step) -> Iterator[Line]:
    if step.kind == "pass" and not step.switchable:
        yield field("switch", "none: the lowering calls it directly")
    elif step.pattern:
        yield field("switch", f"{step.pattern}, for this pattern only")
    elif step.required:
        yield field("switch", "required, so ALL:off leaves it on")


def _names(nodes: Sequence[int], name_of: Namer) -> str:
    return ", ".join(map(name_of, nodes[:MAX_LISTED])) + (", …" * (len(nodes) > MAX_LISTED))
