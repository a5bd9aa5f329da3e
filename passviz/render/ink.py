"""Builds lines of text whose parts are tagged with a role, which a palette maps to a colour."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from rich.cells import cell_len
from rich.text import Span, Text

from passviz.render.labels import printable

Role = Literal[
    "", "title", "muted", "added", "removed", "changed", "matched", "skipped", "warning", "failed"
]
Part = tuple[str, Role]

ANSI: Mapping[str, str] = {
    "title": "bold",
    "muted": "dim",
    "added": "green",
    "removed": "red",
    "changed": "yellow",
    "matched": "cyan",
    "skipped": "magenta",
    "warning": "yellow",
    "failed": "bold red",
}
_BYTE_UNITS = ("kB", "MB", "GB", "TB")


def line(*parts: str | Part | Text) -> Text:
    """Join parts into one line. Control characters in strings are escaped, so any text is safe."""
    text = Text()
    for part in parts:
        if isinstance(part, Text):
            text.append_text(part)
        elif isinstance(part, str):
            text.append(printable(part))
        else:
            text.append(printable(part[0]), part[1])
    return text


def painted(lines: Sequence[Text], palette: Mapping[str, str] = ANSI) -> Text:
    """Join the lines, and replace each role with its Rich style from `palette`."""
    text = Text("\n").join(lines)
    text.spans = [
        Span(s.start, s.end, palette[str(s.style)]) for s in text.spans if s.style in palette
    ]
    return text


def table(rows: Sequence[Sequence[str | Part | Text]], align: str) -> list[Text]:
    """Format rows as columns two spaces apart. `align` has a `<` or `>` for each column."""
    cells = [[line(cell) for cell in row] for row in rows]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        for cell, width, side in zip(row, widths, align, strict=True):
            pad = cell.pad_left if side == ">" else cell.pad_right
            pad(width - cell_len(cell.plain))
        lines.append(Text("  ").join(row))
        lines[-1].rstrip()
    return lines


def bytes_text(count: int) -> str:
    """Format a size to three significant figures, in powers of 1000."""
    if count < 1000:
        return f"{count} B"
    size = float(count)
    for unit in _BYTE_UNITS:
        size /= 1000
        if size < 999.5:
            return f"{size:#.3g}".removesuffix(".") + f" {unit}"
    return f"{size:,.0f} {_BYTE_UNITS[-1]}"


def seconds_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.0f} ms"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
