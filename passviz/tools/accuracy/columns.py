"""Lays out the tables of `accuracy`, whose headings take several lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from passviz.render.ink import line, table
from passviz.tools.accuracy.result import LEAST_GAIN


class Column(NamedTuple):
    heading: tuple[str, ...]  # its lines
    cells: Sequence[Text]
    align: str = ">"

    @property
    def width(self) -> int:
        return max(*map(len, self.heading), *(cell.cell_len for cell in self.cells))


def columns_table(columns: Sequence[Column]) -> list[Text]:
    height = max(len(each.heading) for each in columns)
    headings = [("",) * (height - len(each.heading)) + each.heading for each in columns]
    rows = [[line((word, "muted")) for word in row] for row in zip(*headings, strict=True)]
    rows += map(list, zip(*(each.cells for each in columns), strict=True))
    return table(rows, "".join(each.align for each in columns))


def gain_text(gain: float) -> str:
    return f"{round(gain, 1) + 0:+.1f}"  # adding zero drops the sign of -0.0


def gain_cell(gain: float | None) -> Text:
    if gain is None:
        return line()
    return line((gain_text(gain), "added" if gain >= LEAST_GAIN else ""))
