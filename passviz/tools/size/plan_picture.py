"""Draws a memory plan as text and as SVG, with time on the x axis and offset on the y axis."""

from __future__ import annotations

from html import escape
from itertools import groupby
from string import ascii_uppercase

from rich.text import Text

from passviz.render.ink import Part, bytes_text, line
from passviz.render.labels import printable
from passviz.tools.size.labels import tensor_value
from passviz.tools.size.memory import ArenaUse, LiveTensor

LETTERED = 6  # this many of the tensors at the peak are labelled with a letter

_ROWS = 10
_MARGIN = 11  # columns reserved for the offset labels
_WIDEST_TICK = 12
_SHADES = "░▒"  # alternated, so that neighbours can be told apart
_SVG_LEFT, _SVG_TOP, _SVG_WIDTH, _SVG_HEIGHT = 70, 20, 720, 260
_MOST_RECTANGLES = 3000


def letters(arena: ArenaUse) -> dict[LiveTensor, str]:
    return dict(zip(arena.peak[:LETTERED], ascii_uppercase, strict=False))


def plan_lines(arena: ArenaUse, width: int) -> list[Text]:
    """Draw the plan as text. Where tensors share a cell, tall, lettered and large ones win."""
    columns = max(min(width - _MARGIN, arena.duration * _WIDEST_TICK), 10)
    cells: list[list[Part]] = [[(" ", "")] * columns for _ in range(_ROWS)]
    named, top = letters(arena), _top(arena)
    shades = {tensor: _SHADES[turn % 2] for turn, tensor in enumerate(arena.tensors)}
    for tensor in sorted(arena.tensors, key=lambda t: (_rank(t, named, top), t.planned.bytes)):
        planned = tensor.planned
        cell: Part = (shades[tensor], "muted") if _is_tall(tensor, top) else ("·", "muted")
        if tensor in named:
            letter = named[tensor] if _is_tall(tensor, top) else named[tensor].lower()
            cell = letter, "changed"
        for row in _cells(planned.offset, planned.offset + planned.bytes, top, _ROWS):
            for column in _cells(planned.first, planned.last + 1, arena.duration, columns):
                cells[row][column] = cell
    offsets = {_ROWS - 1: bytes_text(top), 0: "0"}
    lines = [
        line(
            (f"{offsets.get(row, ''):>{_MARGIN - 2}} {'┤' if row in offsets else '│'}", "muted"),
            *((character * len([*run]), role) for (character, role), run in groupby(cells[row])),
        )
        for row in reversed(range(_ROWS))
    ]
    for each in lines:
        each.rstrip()
    at_peak = _cells(arena.peak_time, arena.peak_time + 1, arena.duration, columns)
    peak, indent = at_peak[len(at_peak) // 2], " " * (_MARGIN - 1)
    axis = line((f"{indent}└{'─' * peak}", "muted"), ("▲", "changed"))
    ends = f"{indent} {'inputs'.ljust(columns - 7)}outputs"
    return [*lines, line(axis, ("─" * (columns - peak - 1), "muted")), line((ends, "muted"))]


def _top(arena: ArenaUse) -> int:
    return max(1, arena.bytes, *(t.planned.offset + t.planned.bytes for t in arena.tensors))


def _is_tall(tensor: LiveTensor, top: int) -> bool:
    return 2 * _ROWS * tensor.planned.bytes >= top


def _rank(tensor: LiveTensor, named: dict[LiveTensor, str], top: int) -> tuple[bool, bool]:
    return _is_tall(tensor, top), tensor in named


def _cells(start: int, end: int, whole: int, count: int) -> range:
    """Return which of `count` cells a span covers. There is always at least one."""
    first, last = (max(round(edge * count / whole), 0) for edge in (start, end))
    if first >= last:
        first = max((start + end) * count // (2 * whole), 0)
    first = min(first, count - 1)
    return range(first, min(max(last, first + 1), count))


def plan_svg(arena: ArenaUse) -> str:
    """Draw the plan as SVG. Each tensor's rectangle has a tooltip, and links to its node."""
    named, top, bottom = letters(arena), _top(arena), _SVG_TOP + _SVG_HEIGHT

    def x(time: float) -> float:
        return _SVG_LEFT + _SVG_WIDTH * time / arena.duration

    def y(offset: int) -> float:
        return bottom - _SVG_HEIGHT * offset / top

    def text(left: float, base: float, words: str, anchor: str, colour: str = "muted") -> str:
        style = f"fill:var(--{colour});text-anchor:{anchor};font-size:11px;pointer-events:none"
        return f'<text x="{left:.1f}" y="{base:.1f}" style="{style}">{escape(words)}</text>'

    def rule(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
        style = f"stroke:var(--{colour});stroke-dasharray:4 3;pointer-events:none"
        return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" style="{style}"/>'

    right, peak, at_peak = x(arena.duration), x(arena.peak_time + 0.5), set(arena.peak)
    drawn = sorted(arena.tensors, key=lambda tensor: -tensor.planned.bytes)[:_MOST_RECTANGLES]
    frame = f'x="{_SVG_LEFT}" y="{_SVG_TOP}" width="{_SVG_WIDTH}" height="{_SVG_HEIGHT}"'
    shapes = [f'<rect {frame} style="fill:none;stroke:var(--border)"/>']
    for tensor in drawn:
        planned, colour = tensor.planned, "changed" if tensor in at_peak else "accent"
        left, upper = x(planned.first), y(planned.offset + planned.bytes)
        wide, high = max(x(planned.last + 1) - left, 1), max(y(planned.offset) - upper, 1)
        link = "".join(f' data-{k}="{v}"' for k, v in tensor.place._asdict().items() if v)
        facts = (tensor.name, tensor_value(tensor), bytes_text(planned.bytes), tensor.module)
        paint = f"fill:var(--{colour});fill-opacity:.35;stroke:var(--{colour});stroke-width:.5"
        shapes.append(
            f'<rect x="{left:.1f}" y="{upper:.1f}" width="{wide:.1f}" height="{high:.1f}"{link} '
            f'style="{paint};cursor:pointer"><title>{escape(printable("  ".join(facts)))}</title>'
            "</rect>"
        )
        if tensor in named and min(wide, high) >= 10:
            shapes.append(text(left + 3, upper + high / 2 + 4, named[tensor], "start", "text"))
    least = y(arena.lower_bound)
    shapes += [
        rule(peak, _SVG_TOP, peak, bottom, "changed"),
        text(peak, _SVG_TOP - 6, "peak", "middle", "changed"),
        rule(_SVG_LEFT, least, right, least, "muted"),
        text(right + 5, least + 4, "lower bound", "start"),
        text(_SVG_LEFT - 5, _SVG_TOP + 4, bytes_text(top), "end"),
        text(_SVG_LEFT - 5, bottom + 4, "0", "end"),
        text(_SVG_LEFT, bottom + 15, "inputs", "start"),
        text(right, bottom + 15, "outputs", "end"),
    ]
    if left_out := len(arena.tensors) - len(drawn):
        words = f"the {left_out:,} smallest tensors are not drawn"
        shapes.append(text(x(arena.duration / 2), bottom + 15, words, "middle"))
    width, height = _SVG_LEFT + _SVG_WIDTH + 90, bottom + 22
    return f'<svg viewBox="0 0 {width} {height}" width="{width}">{"".join(shapes)}</svg>'
