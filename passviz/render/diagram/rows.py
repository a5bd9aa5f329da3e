"""The text inside a box: a row for each op, and under it whatever rides on that op."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from passviz.analysis.diff import Changed
from passviz.analysis.match_folds import MatchFold
from passviz.render.diagram.folding import Fold
from passviz.render.diagram.marks import NodeMarks
from passviz.render.diagram.options import DiagramOptions
from passviz.render.diagram.roles import NodeRoles, is_assert, is_stored
from passviz.render.diagram.spans import (
    Ink,
    Line,
    Span,
    clipped,
    fitted,
    justified,
    spare_room,
    tail_of,
    width_of,
)
from passviz.render.labels import GLYPHS, LATER, node_value_text, op_text, printable, value_text
from passviz.render.steps import counts_text
from passviz.trace import GraphInfo, Node
from passviz.trace.change import VALUE_FIELDS

LEGEND = (
    *((glyph, mark) for mark, glyph in GLYPHS.items()),
    ("◇in ◇out", "a match's inputs and outputs"),
    ("+2w", "reads two weights"),
    ("↳", "a weight, a chain of weights or an assert that belongs to the op above"),
    ("◂ name", "an input from too far off for a wire"),
    ("↓ name", "a value that is read by name further down"),
    ("▸", "a folded module, or a large match"),
    (f"{LATER}f32[8]", "a value that the node gets only later in its pass"),
    ("cpu", "an op that the partitioner left"),
    ("»", "a branch or a delegate that can be entered"),
    ("⚑", "a delegation tag"),
    ("✗", "an invalid input, or the current node when the pass raised"),
)

_MARGIN = 3  # the two glyphs and a space


class BoxRow(NamedTuple):
    """One line of text inside a box, and the node that it is about."""

    node: int
    spans: Line  # exactly as wide as the inside of a box


@dataclass(frozen=True)
class RowWriter:
    """Writes the rows of each node, for one side of one step."""

    roles: NodeRoles
    marks: NodeMarks
    folds: Mapping[int, Fold]
    graphs: Mapping[int, GraphInfo]
    options: DiagramOptions
    before: bool
    width: int

    def rows(
        self, node_id: int, wired: Sequence[int], far_users: int, depth: int = 0
    ) -> list[BoxRow]:
        """`wired` are the operands that need no words: they come by wire or from the row above."""
        roles = self.roles
        node = roles.flow.nodes[node_id]
        drawn, weights, named, under = Counter(wired), [], [], []
        listed: set[int] = set()
        for number, source in enumerate(node.inputs, 1):
            fault = roles.fault(source, node_id)
            if drawn[source] > 0:
                drawn[source] -= 1
                continue
            feeds = roles.feeds(source)
            is_own = feeds and source not in listed and roles.host(source) == node_id
            if is_own and self._has_row(source):
                listed.add(source)
                under += self.rows(source, (), 0, depth + 1)
                if not fault:
                    continue
            if feeds and not fault and is_stored(roles.flow.nodes[source]):
                weights.append(source)
            elif node_id in self.folds and not fault:
                named.append(self._name(source))
            else:
                under.append(self._stub(node, source, number, fault, depth))
        if named:
            under.append(self._detail(node_id, Span(f"◂ {', '.join(named)}", "muted"), Span(""), 0))
        if far_users:
            name = Span(f"↓ {printable(node.name)}", "muted")
            under.append(self._detail(node_id, name, Span(f"to {far_users} more", "muted"), depth))
        for trailer in self._trailers(node_id):
            inline = trailer in roles.ghosts and not is_assert(roles.flow.nodes[trailer])
            under += self.rows(trailer, (node_id,), 0, depth if inline else depth + 1)
        return self._own(node, weights, depth) + under

    def unused(self, members: Sequence[int]) -> list[BoxRow]:
        """Weights that nothing reads. The last hidden one speaks for the rest."""
        listed = self.options.list_unused or len(members) == 1
        hidden = [] if listed else [m for m in members if not self._is_wanted(m)]
        shown = sorted(set(members).difference(hidden), key=self.roles.flow.position.__getitem__)
        rows = [row for member in shown for row in self.rows(member, (), 0)]
        if hidden:
            count = f"{len(hidden):,} {'more' if shown else 'weights'}"
            rows += self._fit(hidden[-1], [Span(" ▸ ", "accent"), Span(count, "muted")], [], [])
        return rows

    def _is_wanted(self, node_id: int) -> bool:
        return self.marks.concern(node_id) or node_id in self.options.revealed

    def _has_row(self, feeder: int) -> bool:
        node = self.roles.flow.nodes[feeder]
        return not is_stored(node) or node.subgraph is not None or self._is_wanted(feeder)

    def _trailers(self, node_id: int) -> list[int]:
        roles = self.roles
        if roles.feeds(node_id):
            return []
        trailers = [user for user in roles.flow.users(node_id) if roles.host(user) == node_id]
        return sorted(trailers, key=lambda t: (t in roles.ghosts, roles.flow.position[t]))

    def _own(self, node: Node, weights: list[int], depth: int) -> list[BoxRow]:
        marks, fold = self.marks, self.folds.get(node.id)
        badges = [Span(f" +{len(weights)}w", "muted")] if weights else []
        if not marks.match_inputs.isdisjoint(weights) and node.id in marks.matched:
            badges.append(Span("◇", "matched"))
        if fold and fold.match:
            return self._match(node, fold.match, badges)
        if fold:
            head = [Span(" ▸ ", "accent"), Span(printable(fold.module), "accent")]
            if counts := counts_text(fold.counts):
                badges.append(Span(f" {counts}", "changed"))
            return self._fit(node.id, head, badges, [Span(value_text(node.val), "shape")])
        mark = marks.of.get(node.id)
        ink: Ink = "ghost" if node.id in marks.ghosts else mark or "text"
        head = [
            Span(GLYPHS["matched"] if node.id in marks.matched else " ", "matched"),
            Span(f"{GLYPHS[mark]} ", mark) if mark and mark != "matched" else Span("  "),
            Span("  " * (depth - 1) + "↳ " if depth else "", "muted"),
            Span(op_text(node), "muted" if depth and not mark else ink),
        ]
        badges += self._badges(node)
        value = self._value(node)
        room = spare_room(head + badges, value, self.width)
        if node.op in ("placeholder", "get_attr"):
            head[-1] = tail_of(head[-1], -room)
        if change := marks.changed.get(node.id):
            hint = Span(_what_changed(change, self.before), "muted")
            badges += [hint] if width_of([hint]) <= room else []
        return self._fit(node.id, head, badges, value)

    def _match(self, node: Node, match: MatchFold, badges: Line) -> list[BoxRow]:
        """`35 matched` and its value, and under those its ops."""
        is_gone = node.id in self.marks.ghosts
        ink: Ink = "removed" if is_gone else "matched"
        head = [
            Span(GLYPHS["matched"] if match.kind == "matched" else " ", "matched"),
            Span(f"{GLYPHS['removed']} " if is_gone else "  ", ink),
            Span("▸ ", "accent"),
            Span(match.title, ink),
        ]
        value = [Span(node_value_text(node, self.marks.later), "muted" if is_gone else "shape")]
        if spare_room(head + badges, value, self.width) < 0:
            badges = []
        ops = Span(printable(match.ops_text(self.width - _MARGIN - 2)), "muted")
        return [*self._fit(node.id, head, badges, value), self._detail(node.id, ops, Span(""), 0)]

    def _badges(self, node: Node) -> Line:
        marks, nodes = self.marks, self.roles.flow.nodes
        badges = []
        attributes = [nodes[s] for s in node.inputs if s in nodes and nodes[s].op == "get_attr"]
        if any(each.subgraph in self.graphs for each in (node, *attributes)):
            badges.append(Span(" »", "accent"))
        if node.id in marks.match_inputs:
            badges.append(Span(" ◇in", "matched"))
        if node.id in marks.match_outputs:
            badges.append(Span(" ◇out", "matched"))
        if node.id in marks.on_cpu:
            badges.append(Span(" cpu", "warning"))
        if node.id == marks.failed:
            badges.append(Span(" ✗ raised", "error"))
        return badges

    def _value(self, node: Node) -> Line:
        if node.op == "get_attr" and node.subgraph is not None and node.subgraph in self.graphs:
            return [Span(printable(self.graphs[node.subgraph].name), "accent")]
        if node.val is None and (node.op == "output" or is_assert(node)):
            return []
        change, text = self.marks.changed.get(node.id), node_value_text(node, self.marks.later)
        if change and not self.before and not VALUE_FIELDS.isdisjoint(change.fields):
            return [Span(value_text(change.before.val), "muted"), Span(f" → {text}", "changed")]
        return [Span(text, "muted" if node.id in self.marks.ghosts else "shape")]

    def _stub(self, node: Node, source: int, number: int, fault: str, depth: int) -> BoxRow:
        ink: Ink = "error" if fault else "muted"
        which = f"in {number}" if len(node.inputs) > 1 else ""
        note = Span(f"✗ {fault}" if fault else which, ink)
        return self._detail(node.id, Span(f"◂ {self._name(source)}", ink), note, depth)

    def _name(self, node_id: int) -> str:
        node = self.roles.flow.nodes.get(node_id)
        return printable(node.name) if node else f"#{node_id}"

    def _detail(self, node_id: int, name: Span, note: Span, depth: int) -> BoxRow:
        left = clipped([Span(" " * (_MARGIN + 2 * depth)), name], self.width - len(note.text) - 2)
        return BoxRow(node_id, justified(left, [note], self.width))

    def _fit(self, node_id: int, head: Line, badges: Line, value: Line) -> list[BoxRow]:
        return [BoxRow(node_id, line) for line in fitted(head, badges, value, self.width)]


def _what_changed(change: Changed, before: bool) -> str:
    """A word for a change that the row would not otherwise show."""
    if "target" in change.fields or "op" in change.fields:
        other = op_text(change.after if before else change.before)
        if other != op_text(change.before if before else change.after):
            return f" ({'to be' if before else 'was'} {other})"
    unseen = [field for field in change.fields if before or field not in VALUE_FIELDS]
    return f" ({unseen[0]})" if unseen else ""
