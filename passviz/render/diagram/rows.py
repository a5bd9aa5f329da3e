"""The text inside a box: a row for each op, and under it whatever rides on that op."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from passviz.render.diagram.folding import Fold
from passviz.render.diagram.marks import Marks
from passviz.render.diagram.options import Options
from passviz.render.diagram.roles import Roles, is_assert, is_stored
from passviz.render.diagram.spans import Ink, Line, Span, clipped, width_of
from passviz.render.labels import GLYPHS, counts_text, op_text, printable, value_text
from passviz.trace import GraphInfo, Node

LEGEND = (
    *((glyph, mark) for mark, glyph in GLYPHS.items()),
    ("◇in ◇out", "a match's inputs and outputs"),
    ("+2w", "reads two weights"),
    ("↳", "a weight, a chain of weights or an assert that belongs to the op above"),
    ("◂ name", "an input from too far off for a wire"),
    ("↓ name", "a value that is read by name further down"),
    ("▸", "a folded module"),
    ("»", "a branch or a delegate that can be entered"),
    ("⚑", "a delegation tag"),
    ("✗", "an invalid input, or the node in hand when the pass raised"),
)

_VALUE_FIELDS = frozenset(("dtype", "shape", "outputs", "val"))
_MARGIN = 3  # the two glyphs and a space


class Row(NamedTuple):
    node: int
    spans: Line  # exactly as wide as the inside of a box


@dataclass(frozen=True)
class RowWriter:
    roles: Roles
    marks: Marks
    folds: Mapping[int, Fold]
    graphs: Mapping[int, GraphInfo]
    options: Options
    before: bool
    width: int

    def rows(self, node_id: int, wired: Sequence[int], far_users: int, depth: int = 0) -> list[Row]:
        """`wired` are the operands that need no words: they come by wire or from the row above."""
        roles = self.roles
        node = roles.flow.nodes[node_id]
        drawn, weights, under = Counter(wired), 0, []
        for number, source in enumerate(node.inputs, 1):
            fault = roles.fault(source, node_id)
            if drawn[source] > 0:
                drawn[source] -= 1
                continue
            feeds = roles.feeds(source)
            first_mention = source not in node.inputs[: number - 1] if feeds else False
            if first_mention and roles.host(source) == node_id and self._has_row(source):
                under += self.rows(source, (), 0, depth + 1)
                if not fault:
                    continue
            if feeds and not fault and is_stored(roles.flow.nodes[source]):
                weights += 1
            else:
                under += self._stub(node, source, number, fault, depth)
        if far_users:
            name = Span(f"↓ {printable(node.name)}", "muted")
            under += self._detail(node_id, name, Span(f"to {far_users} more", "muted"), depth)
        for trailer in self._trailers(node_id):
            inline = trailer in roles.ghosts and not is_assert(roles.flow.nodes[trailer])
            under += self.rows(trailer, (node_id,), 0, depth if inline else depth + 1)
        return self._own(node, weights, depth) + under

    def unused(self, members: Sequence[int]) -> list[Row]:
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

    def _own(self, node: Node, weights: int, depth: int) -> list[Row]:
        marks, fold = self.marks, self.folds.get(node.id)
        badges = [Span(f" +{weights}w", "muted")] if weights else []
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
        return self._fit(node.id, head, badges + self._badges(node), self._value(node))

    def _badges(self, node: Node) -> Line:
        marks, nodes = self.marks, self.roles.flow.nodes
        badges = []
        if node.subgraph in self.graphs or any(
            source in nodes and nodes[source].subgraph in self.graphs for source in node.inputs
        ):
            badges.append(Span(" »", "accent"))
        if node.id in marks.match_inputs:
            badges.append(Span(" ◇in", "matched"))
        if node.id in marks.match_outputs:
            badges.append(Span(" ◇out", "matched"))
        if node.id == marks.failed:
            badges.append(Span(" ✗ raised", "error"))
        return badges

    def _value(self, node: Node) -> Line:
        if node.subgraph is not None and node.subgraph in self.graphs:
            return [Span(printable(self.graphs[node.subgraph].name), "accent")]
        if node.op == "output" and node.val is None:
            return []
        change, text = self.marks.changed.get(node.id), value_text(node.val)
        if change and not self.before and not _VALUE_FIELDS.isdisjoint(change.fields):
            return [Span(value_text(change.before.val), "muted"), Span(f" → {text}", "changed")]
        return [Span(text, "muted" if node.id in self.marks.ghosts else "shape")]

    def _stub(self, node: Node, source: int, number: int, fault: str, depth: int) -> list[Row]:
        known = self.roles.flow.nodes.get(source)
        name = printable(known.name) if known else f"#{source}"
        if fault:
            return self._detail(
                node.id, Span(f"◂ {name}", "error"), Span(f"✗ {fault}", "error"), depth
            )
        which = f"in {number}" if len(node.inputs) > 1 and node.id not in self.folds else ""
        return self._detail(node.id, Span(f"◂ {name}", "muted"), Span(which, "muted"), depth)

    def _detail(self, node_id: int, name: Span, note: Span, depth: int) -> list[Row]:
        left = clipped([Span(" " * (_MARGIN + 2 * depth)), name], self.width - len(note.text) - 2)
        return [self._row(node_id, left, [note])]

    def _fit(self, node_id: int, head: Line, badges: Line, value: Line) -> list[Row]:
        """One row if it all fits. Otherwise the value goes below, and the name is cut last."""
        room = self.width - 1
        left = clipped(head, max(room - width_of(badges), _MARGIN + 4)) + badges
        if width_of(left) + 1 + width_of(value) <= room or not value:
            return [self._row(node_id, clipped(left, room), value)]
        parts = [value] if width_of(value) <= room - 1 else _broken(value)
        return [self._row(node_id, clipped(left, room), [])] + [
            self._row(node_id, [], clipped(part, room - 1)) for part in parts
        ]

    def _row(self, node_id: int, left: Line, right: Line) -> Row:
        gap = Span(" " * (self.width - 1 - width_of(left) - width_of(right)))
        return Row(node_id, [*left, gap, *right, Span(" ")])


def _broken(value: Line, most: int = 3) -> list[Line]:
    """A long value on several rows: old and new apart, and a tuple item by item."""
    parts = []
    for span in value:
        items = span.text.strip().replace(", ", ",\n").split("\n")
        if len(items) > most:
            items[most - 1 :] = [f"… {len(items) - most + 1} more)"]
        parts += [[Span(item, span.ink)] for item in items]
    return parts
