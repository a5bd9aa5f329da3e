"""Writes the text inside a box: a row for each op, followed by the nodes that it hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from textwrap import wrap
from typing import NamedTuple

from passviz.analysis.diff import Changed, Mark
from passviz.analysis.match_folds import MatchFold
from passviz.render.changes import change_rows
from passviz.render.diagram.folding import Fold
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
from passviz.render.ink import counted
from passviz.render.labels import (
    GLYPHS,
    LATER,
    constants_text,
    node_value_text,
    op_text,
    printable,
    value_text,
)
from passviz.render.step_graph import StepGraph
from passviz.render.steps import counts_text
from passviz.trace import GraphInfo, Node
from passviz.trace.change import VALUE_FIELDS

LEGEND = (
    *((glyph, mark) for mark, glyph in GLYPHS.items()),
    ("◇in ◇out", "the inputs and outputs of a match"),
    ("+2w", "the op reads two weights"),
    (".relu()", "a method call, as opposed to the function call relu"),
    ("↳", "a weight, an op on weights or an assert, listed under its op"),
    ("◂ name", "an input that is shown by name instead of a wire"),
    ("↓ name", "a value that later nodes refer to by name"),
    ("▸", "a folded module or large match"),
    (f"{LATER}f32[8]", "a shape that the pass sets only later, or that was seen in a run"),
    ("▁▃▅█", "a measured error or time, from none to the largest"),
    ("cpu", "an op that was not delegated"),
    ("»", "a branch or a delegate that can be entered"),
    ("⚑", "a delegation tag"),
    ("✗", "an invalid input, or the node on which the pass raised"),
)

_MARGIN = 3  # the width of two glyphs and a space
_SHORT_CONSTANTS = 20  # characters; arguments this short get a row if they do not fit beside the op
_SHORTEST_CLIP = 8
_MAX_CONSTANT_ROWS = 3
_FEW_CHANGES = 8


class BoxRow(NamedTuple):
    """One line of text inside a box, and the node that it describes."""

    node: int
    spans: Line  # exactly as wide as the inside of a box


@dataclass(frozen=True)
class RowWriter:
    """Writes the rows of each node in one scene."""

    roles: NodeRoles
    view: StepGraph
    folds: Mapping[int, Fold]
    graphs: Mapping[int, GraphInfo]
    options: DiagramOptions
    before: bool
    width: int

    def rows(
        self, node_id: int, wired: Sequence[int], far_users: int, depth: int = 0
    ) -> list[BoxRow]:
        """Return the rows of a node and of the nodes that it hosts.

        `wired` lists the operands that arrive by wire or from the row above. The others are shown
        by name. `far_users` is the number of users that have no wire from this node.
        """
        roles = self.roles
        node = roles.flow.nodes[node_id]
        drawn, weights, named, under = Counter(wired), [], [], []
        listed: set[int] = set()
        for number, source in enumerate(node.inputs, 1):
            input_error = roles.input_error(source, node_id)
            if drawn[source] > 0:
                drawn[source] -= 1
                continue
            is_weight_chain = roles.is_weight_chain(source)
            is_own = is_weight_chain and source not in listed and roles.host(source) == node_id
            if is_own and self._has_row(source):
                listed.add(source)
                under += self.rows(source, (), 0, depth + 1)
                if not input_error:
                    continue
            if is_weight_chain and not input_error and is_stored(roles.flow.nodes[source]):
                weights.append(source)
            elif node_id in self.folds and not input_error:
                named.append(self._name(source))
            else:
                under.append(self._stub(node, source, number, input_error, depth))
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
        """Return the rows for unused weights. Hidden ones share a row, under the last one's id."""
        listed = self.options.list_unused or len(members) == 1
        hidden = [] if listed else [m for m in members if not self._is_wanted(m)]
        shown = sorted(set(members).difference(hidden), key=self.roles.flow.position.__getitem__)
        rows = [row for member in shown for row in self.rows(member, (), 0)]
        if hidden:
            count = f"{len(hidden):,} {'more' if shown else 'weights'}"
            rows += self._fit(hidden[-1], [Span(" ▸ ", "accent"), Span(count, "muted")], [], [])
        return rows

    def _is_wanted(self, node_id: int) -> bool:
        return self.view.is_marked(node_id) or node_id in self.options.revealed

    def _has_row(self, weight: int) -> bool:
        node = self.roles.flow.nodes[weight]
        return not is_stored(node) or node.subgraph is not None or self._is_wanted(weight)

    def _trailers(self, node_id: int) -> list[int]:
        roles = self.roles
        if roles.is_weight_chain(node_id):
            return []
        trailers = [user for user in roles.flow.users(node_id) if roles.host(user) == node_id]
        return sorted(trailers, key=lambda t: (t in roles.ghosts, roles.flow.position[t]))

    def _own(self, node: Node, weights: list[int], depth: int) -> list[BoxRow]:
        view, fold = self.view, self.folds.get(node.id)
        short = f" +{len(weights)}w"
        badges = [Span(short, "muted")] if weights else []
        if not view.match_inputs.isdisjoint(weights) and node.id in view.matched:
            badges.append(Span("◇", "matched"))
        if heat := view.heat_of(fold.members if fold else (node.id,)):
            badges.append(Span(f" {heat.label}", heat=heat))
        if fold and fold.match:
            return self._match(node, fold.match, badges)
        if fold:
            head = [Span(" ▸ ", "accent"), Span(printable(fold.module), "accent")]
            if counts := counts_text(fold.counts):
                badges.append(Span(f" {counts}", "changed"))
            return self._fit(node.id, head, badges, [Span(value_text(node.val), "shape")])
        mark = view.marks.get(node.id)
        ink: Ink = "ghost" if node.id in view.ghosts else mark or "text"
        head = [
            Span(GLYPHS["matched"] if node.id in view.matched else " ", "matched"),
            Span(f"{GLYPHS[mark]} ", mark) if mark and mark != "matched" else Span("  "),
            Span("  " * (depth - 1) + "↳ " if depth else "", "muted"),
            Span(op_text(node), "muted" if depth and not mark else ink),
        ]
        badges += self._badges(node)
        value = self._value(node)
        room = spare_room(head + badges, value, self.width)
        if node.op in ("placeholder", "get_attr"):
            head[-1] = tail_of(head[-1], -room)
        change = view.changed.get(node.id)
        details = self._change_rows(change, depth) if change else []
        if not (change and constants_text(change.before) != constants_text(change.after)):
            inline, below = self._constants(node, room, depth)
            badges[:0], details[:0] = inline, below
        # Spend what room is left on words: first for the marks, then for the weights.
        room = spare_room(head + badges, value, self.width)
        room = room if room >= 0 else spare_room(head + badges, [], self.width) + 1
        words = _mark_words(mark, node.id in view.matched, change)
        word = next((f" ({each})" for each in words if len(each) + 3 <= room), "")
        if weights and len(long := f" +{counted(len(weights), 'weight')}") - len(
            short
        ) <= room - len(word):
            badges = [span._replace(text=long) if span.text == short else span for span in badges]
        rows = self._fit(node.id, head, [*badges, Span(word, "muted")], value)
        # If the value has moved to a row of its own, the first detail may fit beside it.
        if len(rows) == 2 and details and spare_room(details[0], value, self.width) >= 0:
            rows[1] = BoxRow(node.id, justified(details.pop(0), value, self.width))
        return rows + [BoxRow(node.id, justified(each, [], self.width)) for each in details]

    def _constants(self, node: Node, room: int, depth: int) -> tuple[Line, list[Line]]:
        """Return a node's constant arguments, as a span beside its op or as rows below it.

        Long ones, such as a convolution's, are cut short unless the node is a part of the change.
        """
        text, view = constants_text(node), self.view
        if not text:
            return [], []
        is_marked = view.is_marked(node.id)
        span = Span(f" {text}", "text" if is_marked or node.id in view.match_inputs else "muted")
        if width_of([span]) <= room:
            return [span], []
        if not is_marked and len(text) > _SHORT_CONSTANTS:
            return clipped([span], room) if room >= _SHORTEST_CLIP else [], []
        rows = wrap(text, self._detail_width(depth), max_lines=_MAX_CONSTANT_ROWS, placeholder="…")
        return [], [self._indented(span._replace(text=row), depth) for row in rows]

    def _change_rows(self, change: Changed, depth: int) -> list[Line]:
        fields = {*change.fields} - {"dialect", "strides"}  # whole passes change these everywhere
        # A pass that tags or annotates every node would fill the diagram with its new entries.
        is_annotation = {*change.before.meta} <= {*change.after.meta}
        if is_annotation and len(self.view.changed) > _FEW_CHANGES:
            fields.discard("meta")
        rows = change_rows(change, self._detail_width(depth), fields)
        return [self._indented(Span(row, "changed"), depth) for row in rows]

    def _indented(self, span: Span, depth: int, room: int = 0) -> Line:
        """Return a line to go below a node's own, leaving `room` cells on its right."""
        return clipped([Span(" " * (_MARGIN + 2 * depth)), span], self.width - 1 - room)

    def _detail_width(self, depth: int) -> int:
        return max(self.width - _MARGIN - 2 * depth - 1, 1)

    def _match(self, node: Node, match: MatchFold, badges: Line) -> list[BoxRow]:
        """Return the rows of a folded match: a title such as `35 matched` with its value, then its
        ops.
        """
        is_gone = node.id in self.view.ghosts
        ink: Ink = "removed" if is_gone else "matched"
        head = [
            Span(GLYPHS["matched"] if match.kind == "matched" else " ", "matched"),
            Span(f"{GLYPHS['removed']} " if is_gone else "  ", ink),
            Span("▸ ", "accent"),
            Span(match.title, ink),
        ]
        value = [Span(node_value_text(node, self.view.later), "muted" if is_gone else "shape")]
        if spare_room(head + badges, value, self.width) < 0:
            badges = []
        ops = Span(printable(match.ops_text(self.width - _MARGIN - 2)), "muted")
        return [*self._fit(node.id, head, badges, value), self._detail(node.id, ops, Span(""), 0)]

    def _badges(self, node: Node) -> Line:
        view, nodes = self.view, self.roles.flow.nodes
        badges = []
        attributes = [nodes[s] for s in node.inputs if s in nodes and nodes[s].op == "get_attr"]
        if any(each.subgraph in self.graphs for each in (node, *attributes)):
            badges.append(Span(" »", "accent"))
        if node.id in view.match_inputs:
            badges.append(Span(" ◇in", "matched"))
        if node.id in view.match_outputs:
            badges.append(Span(" ◇out", "matched"))
        if node.id in view.on_cpu:
            badges.append(Span(" cpu", "warning"))
        if node.id == view.failed:
            badges.append(Span(" ✗ raised", "error"))
        return badges

    def _value(self, node: Node) -> Line:
        if node.op == "get_attr" and node.subgraph is not None and node.subgraph in self.graphs:
            return [Span(printable(self.graphs[node.subgraph].name), "accent")]
        if node.val is None and (node.op == "output" or is_assert(node)):
            return []
        change, text = self.view.changed.get(node.id), node_value_text(node, self.view.later)
        if change and not self.before and not VALUE_FIELDS.isdisjoint(change.fields):
            return [Span(value_text(change.before.val), "muted"), Span(f" → {text}", "changed")]
        return [Span(text, "muted" if node.id in self.view.ghosts else "shape")]

    def _stub(self, node: Node, source: int, number: int, input_error: str, depth: int) -> BoxRow:
        ink: Ink = "error" if input_error else "muted"
        which = f"in {number}" if len(node.inputs) > 1 else ""
        note = Span(f"✗ {input_error}" if input_error else which, ink)
        return self._detail(node.id, Span(f"◂ {self._name(source)}", ink), note, depth)

    def _name(self, node_id: int) -> str:
        node = self.roles.flow.nodes.get(node_id)
        return printable(node.name) if node else f"#{node_id}"

    def _detail(self, node_id: int, name: Span, note: Span, depth: int) -> BoxRow:
        left = self._indented(name, depth, len(note.text) + 1)
        return BoxRow(node_id, justified(left, [note], self.width))

    def _fit(self, node_id: int, head: Line, badges: Line, value: Line) -> list[BoxRow]:
        return [BoxRow(node_id, line) for line in fitted(head, badges, value, self.width)]


def _mark_words(mark: Mark | None, is_matched: bool, change: Changed | None) -> list[str]:
    """Return ways to put a node's glyphs into words, longest first."""
    if mark is None:
        return []
    field = next((f for f in change.fields if f not in VALUE_FIELDS), "") if change else ""
    words = [f"new {field}", field] if field else [mark]
    return [f"matched, {words[0]}"] * (is_matched and mark != "matched") + words
