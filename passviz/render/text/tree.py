"""Formats the step tree as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from passviz.analysis.diff import meta_only
from passviz.protocol.request import switches_of
from passviz.render.ink import line, seconds_text
from passviz.render.steps import (
    Folded,
    fold,
    step_glyph,
    step_label,
    summary_parts,
)
from passviz.render.text.titles import own_method_label, run_facts, title_line
from passviz.trace import Step, Trace

# How many steps to show from the start of a long run of one kind. The last is also shown.
_SHOWN = {"rewrite": 2, "iteration": 10, "round": 10}
_LABEL_WIDTH = 56


def tree_lines(trace: Trace, everything: bool = False) -> list[Text]:
    """Format the step tree. Unless `everything` is set, fold unchanged steps and long runs."""
    rows = list(_rows(trace, None, "", everything))
    id_width = len(str(len(trace.steps)))
    width = min(max((label.cell_len for step, label in rows if step), default=0), _LABEL_WIDTH)
    lines = [title_line(trace.recipe, run_facts(trace))]
    if switches := switches_of(trace.recipe).describe():
        lines.append(line(("Switches: ", "muted"), switches))
    lines.append(line())
    for step, label in rows:
        text = line((f"{step.id if step else '':>{id_width}} ", "muted"), label)
        if step:
            gap = " " * (width - label.cell_len)
            time = f" {seconds_text(step.seconds):>7}  "
            text = line(text, gap, (time, "muted"), *summary_parts(trace, step))
        text.rstrip()
        lines.append(text)
    return lines


def _rows(
    trace: Trace, parent: Step | None, indent: str, everything: bool
) -> Iterator[tuple[Step | None, Text]]:
    children = list(filter(trace.in_focus, trace.children(parent)))
    if not everything and parent and trace.pass_of(parent) and _is_one_edit(children):
        return  # a single edit would only repeat its parent's line
    if not everything and parent and parent.kind == "pass" and meta_only(trace, parent):
        children = [child for child in children if child.kind not in ("rewrite", "between")]
    items = children if everything else _shortened(fold(trace, children, at_least=1))
    for place, item in enumerate(items, start=1):
        last = place == len(items)
        branch, below = ("", "") if parent is None else ("└ ", "  ") if last else ("├ ", "│ ")
        if isinstance(item, Step):
            glyph = line(step_glyph(trace, item), " ")
            name = line((step_label(item), "title" if item.kind in ("stage", "graph") else ""))
            if method := own_method_label(trace, item):
                name = line(name, (f" · {method}", "muted"))
            yield item, line((indent + branch, "muted"), glyph, name)
            yield from _rows(trace, item, indent + below, everything)
        else:
            yield None, line((f"{indent}{branch}{item}", "muted"))


def _is_one_edit(steps: Sequence[Step]) -> bool:
    return len(steps) == 1 and _kind_if_plain(steps[0]) in ("rewrite", "between")


def _shortened(items: Sequence[Step | Folded]) -> list[Step | str]:
    shown: list[Step | str] = []
    for kind, group in groupby(items, _kind_if_plain):
        run = [f"· {item.label}" if isinstance(item, Folded) else item for item in group]
        keep = _SHOWN.get(kind, len(run))
        if len(run) > keep + 2:
            run[keep:-1] = [f"… {len(run) - keep - 1:,} more {kind}s"]
        shown += run
    return shown


def _kind_if_plain(item: Step | Folded) -> str:
    if isinstance(item, Folded) or item.status == "failed" or item.loop_end == "limit":
        return ""
    return item.kind
