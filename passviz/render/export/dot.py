"""Writes a picture as DOT, with positions. `neato -n2` keeps them, and `dot` computes its own."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from graphviz import Digraph

from passviz.outputs import OutputKind
from passviz.render.colour import blend
from passviz.render.export.boxes import clipped, wrapped
from passviz.render.export.geometry import (
    ARROW,
    BOX_PADDING,
    BOX_WIDTH,
    LINE_HEIGHT,
    REPLACED_BY,
    ClusterFrame,
    Drawing,
    NodeBox,
    Picture,
    TextLine,
    WirePath,
)
from passviz.render.labels import printable
from passviz.render.theme import Theme

_FONT = "DejaVu Sans Mono,Menlo,Consolas,monospace"
_CHARACTER = 0.61  # the width of a character, as a fraction of the font size
_NARROWEST = 480
_BADGE_WIDTH = 12
_INDENT = 18
_TITLE_SIZE = 15
_TITLE_HEIGHT = 24
_PANEL_HEAD = 26

DOT = OutputKind.starting_with("a DOT file from passviz", rb"digraph passviz \{")


def to_dot(picture: Picture, theme: Theme, dpi: int | None = None) -> str:
    graph = _DotWriter(picture, theme).graph
    if dpi:
        graph.graph_attr["dpi"] = str(dpi)
    return graph.source


def page_size(picture: Picture) -> tuple[int, int]:
    """Return the width and height of a picture in points."""
    width = max(_NARROWEST, picture.drawing.width * (2 if picture.side_by_side else 1))
    header = sum(height for _, height in _header_rows(picture, width))
    return width, header + _PANEL_HEAD * picture.side_by_side + picture.drawing.height


def _header_rows(picture: Picture, width: int) -> list[tuple[Sequence[TextLine], int]]:
    """Return the rows of the title, captions and legend, each as its cells and its height."""
    length = int((width - 2 * _INDENT) / (10 * _CHARACTER))
    rows: list[tuple[Sequence[TextLine], int]] = [
        ([TextLine(text, "title")], _TITLE_HEIGHT)
        for text in wrapped(printable(picture.title), length * 10 // _TITLE_SIZE, 2)
    ]
    summary = [TextLine(picture.summary, "text")] * bool(picture.summary)
    omitted = [TextLine(text, "muted") for text in picture.omitted]
    for caption, colour in (*summary, *picture.captions, *omitted):
        rows += [
            ([TextLine(t, colour)], LINE_HEIGHT) for t in wrapped(printable(caption), length, 3)
        ]
    legend: list[list[TextLine]] = [[]]
    for entry in picture.legend:
        if sum(len(each.text) + 3 for each in (*legend[-1], entry)) > length:
            legend.append([])
        legend[-1].append(entry._replace(text=f"{entry.text}   "))
    return [*rows, ([], BOX_PADDING), *((row, LINE_HEIGHT) for row in legend if row)]


def _text(text: str) -> str:
    """Escape text for an HTML-like label, where Graphviz reads entities and backslash codes."""
    legal = "".join(c if c.isprintable() else "\ufffd" for c in text)
    return escape(legal).replace("\\", "\\\\") or " "


class _DotWriter:
    """Builds the Graphviz graph of one picture."""

    def __init__(self, picture: Picture, theme: Theme) -> None:
        self.theme = theme
        self.width, self.height = page_size(picture)
        font = {"fontname": _FONT, "fontsize": "10", "fontcolor": theme.text}
        self.graph = Digraph(
            "passviz",
            graph_attr={
                "bgcolor": theme.background,
                "pad": "0.15",
                "margin": "0",
                "outputorder": "edgesfirst",
            }
            | font,
            node_attr={"shape": "box", "margin": "0", "style": "filled,rounded"} | font,
            edge_attr={"color": theme.wire, "arrowsize": "0.6"} | font | {"fontsize": "8"},
        )
        self.graph.attr(bb=f"0,0,{self.width},{self.height}", notranslate="true")
        self._header(picture)
        drawing = picture.drawing
        top = self.height - drawing.height
        if not picture.side_by_side:
            self._drawing(drawing.moved(0, top), "n")
            return
        for index, (name, side) in enumerate(
            {"before": drawing.before(), "after": drawing.after()}.items()
        ):
            left = index * self.width // 2
            self._panel_head(name, left, top)
            self._drawing(side.moved(left, top), name)

    def _at(self, x: float, y: float) -> str:
        return f"{x:.10g},{self.height - y:.10g}"

    def _span(self, line: TextLine, bold: bool = False) -> str:
        if line.colour == "title":
            return f'<font point-size="{_TITLE_SIZE}"><b>{_text(line.text)}</b></font>'
        text = f"<b>{_text(line.text)}</b>" if bold else _text(line.text)
        return f'<font color="{getattr(self.theme, line.colour)}">{text}</font>'

    def _table(self, rows: Sequence[tuple[str, int]], width: int, badge: str = "") -> str:
        """Return an HTML-like label with these rows, and `badge` at the right end of the first."""
        cells = [
            f'<td align="left" colspan="2" width="{width}" height="{height}">{text}</td>'
            for text, height in rows
        ]
        if badge:
            text, height = rows[0]
            cells[0] = (
                f'<td align="left" width="{width - _BADGE_WIDTH}" height="{height}">{text}</td>'
                f'<td align="right" width="{_BADGE_WIDTH}">{badge}</td>'
            )
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        return f'<<table border="0" cellspacing="0" cellpadding="0">{body}</table>>'

    def _header(self, picture: Picture) -> None:
        rows = [("".join(map(self._span, row)), h) for row, h in _header_rows(picture, self.width)]
        middle = self._at(self.width / 2, sum(height for _, height in rows) / 2)
        label = self._table(rows, self.width - 2 * _INDENT)
        self.graph.node("title", label, shape="plain", style="", pos=middle)

    def _panel_head(self, name: str, left: int, top: int) -> None:
        self.graph.node(
            name,
            f"<<b>{name}</b>>",
            pos=self._at(left + self.width / 4, top - 9),
            width=f"{(self.width / 2 - 2 * _INDENT) / 72:.3f}",
            height="0.25",
            style="filled",
            color=self.theme.selection,
        )

    def _drawing(self, drawing: Drawing, prefix: str) -> None:
        for box in drawing.boxes:
            self._box(box, prefix)
        drawn = {box.node for box in drawing.boxes}
        self._frames(self.graph, list(reversed(drawing.frames)), 0, prefix, drawn)
        for index, wire in enumerate(drawing.wires):
            self._wire(wire, prefix, f"{prefix}_cropped{index}")
        for index, point in enumerate(drawing.replacements):
            self.graph.node(
                f"{prefix}_replaced{index}",
                REPLACED_BY,
                pos=self._at(*point),
                shape="plain",
                style="",
                fontsize="28",
            )

    def _box(self, box: NodeBox, prefix: str) -> None:
        theme = self.theme
        mark = box.colour
        colour = getattr(theme, mark or "border")
        fill = theme.surface if box.is_op else theme.background
        if box.heat and box.heat.band:
            fill = box.heat.background(theme)
        elif mark:
            fill = blend(colour, theme.background, 0.05 if mark == "removed" else 0.1)
        rows = [(self._span(line, bold=not i), LINE_HEIGHT) for i, line in enumerate(box.lines)]
        badge = box.badge and self._span(TextLine(box.badge, "matched"))
        self.graph.node(
            f"{prefix}{box.node}",
            self._table(rows, BOX_WIDTH - 2 * BOX_PADDING - 2, badge),
            pos=self._at(box.x + BOX_WIDTH / 2, box.y + box.height / 2),
            width=f"{BOX_WIDTH / 72:.3f}",
            height=f"{box.height / 72:.3f}",
            color=colour,
            fillcolor=fill,
            style="filled,rounded,dashed" if box.mark == "removed" else None,
            penwidth="1.8" if mark and mark != "removed" else None,
            _attributes={"class": mark},
        )

    def _frames(
        self, parent: Digraph, pending: list[ClusterFrame], depth: int, prefix: str, drawn: set[int]
    ) -> None:
        while pending and pending[-1].depth == depth:
            frame = pending.pop()
            is_partition = frame.kind == "partition"
            colour = self.theme.accent if is_partition else self.theme.border
            text = clipped(printable(frame.label), int((frame.width - 16) / (9 * _CHARACTER)))
            span = self._span(TextLine(text, "accent" if is_partition else "muted"))
            cluster = Digraph(f"cluster_{prefix}{len(pending)}")
            cluster.attr(
                label=f"<{span}>",
                fontsize="9",
                margin="8",
                lp=self._at(frame.x + 8 + len(text) * 9 * _CHARACTER / 2, frame.y + 10),
                bb=f"{self._at(frame.x, frame.y + frame.height)},"
                f"{self._at(frame.x + frame.width, frame.y)}",
                style="rounded,filled",
                color=colour,
                penwidth="1.2" if is_partition else "0.7",
                fillcolor=colour + "12",
            )
            for node_id in filter(drawn.__contains__, frame.nodes):
                cluster.node(f"{prefix}{node_id}")
            self._frames(cluster, pending, depth + 1, prefix, drawn)
            parent.subgraph(cluster)

    def _wire(self, wire: WirePath, prefix: str, loose_end: str) -> None:
        x, y = wire.points[-1]
        tail, head = (
            loose_end if i is None else f"{prefix}{i}" for i in (wire.source, wire.target)
        )
        style = "dashed" if wire.mark == "removed" else None
        if loose_end in (tail, head):
            style = "dotted"
            where = self._at(*wire.points[0]) if wire.source is None else self._at(x, y + ARROW)
            self.graph.node(loose_end, "", shape="point", style="invis", pos=where)
        colour = getattr(self.theme, wire.mark) if wire.mark else None
        path = " ".join(self._at(*point) for point in wire.points)
        self.graph.edge(
            tail,
            head,
            pos=f"e,{self._at(x, y + ARROW)} {path}",
            color=colour,
            style=style,
            penwidth="1.5" if wire.mark == "added" else None,
            headlabel=wire.label or None,
            head_lp=self._at(x + 5 + 2.5 * len(wire.label), y + 1) if wire.label else None,
            fontcolor=(colour or self.theme.muted) if wire.label else None,
        )
