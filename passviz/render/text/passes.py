"""Formats the table of passes and their switches."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from passviz.analysis.passes import PassRow
from passviz.render.ink import Part, counted, line, seconds_text, table
from passviz.render.steps import counts_parts


def pass_lines(rows: Sequence[PassRow]) -> list[Text]:
    heads: list[Part] = [
        (h, "muted") for h in ("pass", "state", "rule", "runs", "time", "effect", "")
    ]
    return table([heads, *map(pass_cells, rows)], "<<<>><<")


def pass_cells(row: PassRow) -> list[Text]:
    """Return the cells of a row: name, state, rule, runs, time, effect and remark."""
    remark = "cannot be switched" if not row.switchable else "required" if row.required else ""
    if row.within:
        remark = f"pattern: {row.applied:,} of {counted(row.matched, 'match', 'matches')} applied"
    return [
        line(("  " if row.within else "") + row.name),
        line((row.state, "added" if row.state == "on" else "skipped")),
        line((row.rule, "muted" if row.rule == "default" else "")),
        line("" if row.within else str(len(row.runs))),
        line((seconds_text(row.seconds) if row.enabled else "", "muted")),
        line(*counts_parts(row.effect)),
        line((remark, "muted")),
    ]
