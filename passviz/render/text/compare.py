"""Two runs side by side, as text."""

from __future__ import annotations

from rich.text import Text

from passviz.analysis.compare import Comparison, RunTotals
from passviz.analysis.divergence import Divergence
from passviz.render.ink import counted, line, seconds_text, table
from passviz.render.steps import counts_parts
from passviz.render.text.listing import diff_lines

DIFF_LINES = 40  # for each graph


def comparison_lines(comparison: Comparison, everything: bool = False) -> list[Text]:
    """Unless `everything`, ops with equal counts are left out and long diffs are cut short."""
    settings = [
        line((f"{name}: ", "muted"), a or "none", (" → ", "muted"), b or "none")
        for name, (a, b) in comparison.settings.items()
    ]
    sections = [
        settings,
        _verdict(comparison),
        _totals(comparison, everything),
        _final_graphs(comparison, everything),
    ]
    return [text for section in sections if section for text in (line(), *section)][1:]


def divergence_lines(divergence: Divergence) -> list[Text]:
    steps = [(side, step) for side, step in (("A", divergence.a), ("B", divergence.b)) if step]
    if not steps:
        return [line(("The runs part at once: ", "title"), f"{divergence.reason}.")]
    names = " and ".join(dict.fromkeys(step.name for _, step in steps))
    if len(steps) == 2 and len({(step.id, step.key) for _, step in steps}) == 1:
        steps = [("A and B", steps[0][1])]
    return [
        line((f"The runs part at {names}: ", "title"), f"{divergence.reason}."),
        *(line((f"  {side}: step {step.id} ", "muted"), step.key) for side, step in steps),
    ]


def _verdict(comparison: Comparison) -> list[Text]:
    if comparison.divergence:
        lines = divergence_lines(comparison.divergence)
    elif "unfinished" in (comparison.a.status, comparison.b.status):
        lines = [line(("The runs agree as far as both go.", "title"))]
    else:
        lines = [line(("The runs never part: ", "title"), "each step leaves the same graphs.")]
    if not comparison.meta_compared:
        lines.append(line(("The releases differ, so meta is not compared; shapes are.", "muted")))
    if comparison.same_program is not None:
        same = "are the same, byte for byte" if comparison.same_program else "differ"
        lines.append(line(f"The programs {same}."))
    return lines


def _totals(comparison: Comparison, everything: bool) -> list[Text]:
    a, b = comparison.a, comparison.b
    rows = [
        [line(), line(("A", "title")), line(("B", "title")), line()],
        [line("outcome"), _status(a), _status(b), line()],
        _row("partitions", a.partitions, b.partitions),
        _row("delegated nodes", a.delegated_nodes, b.delegated_nodes),
        _row("program size, bytes", a.program_size, b.program_size),
        [line("time"), line(seconds_text(a.seconds)), line(seconds_text(b.seconds)), line()],
        _row("ops in the final graphs", sum(a.ops.values()), sum(b.ops.values())),
    ]
    ops = sorted({*a.ops, *b.ops})
    shown = [op for op in ops if everything or a.ops.get(op) != b.ops.get(op)]
    rows += [_row(f"  {op}", a.ops.get(op, 0), b.ops.get(op, 0)) for op in shown]
    lines = table(rows, "<>>>")
    if shown and (hidden := len(ops) - len(shown)):
        lines.append(line((f"  and {counted(hidden, 'op')} with equal counts", "muted")))
    return lines


def _status(ending: RunTotals) -> Text:
    return line((ending.status, "" if ending.status == "done" else "failed"))


def _row(name: str, a: int | None, b: int | None) -> list[Text]:
    change = f"{b - a:+,}" if a is not None and b is not None and a != b else ""
    numbers = [line("-" if number is None else f"{number:,}") for number in (a, b)]
    return [line(name), *numbers, line((change, "changed"))]


def _final_graphs(comparison: Comparison, everything: bool) -> list[Text]:
    lines = []
    for path, found in comparison.graphs.items():
        body = diff_lines(found.before, found.after, found.diff, with_ids=False)
        if not everything and len(body) > DIFF_LINES + 1:
            body[DIFF_LINES:] = [line((f"… {len(body) - DIFF_LINES:,} more lines", "muted"))]
        title = line((path, "title"), (" at the end, from A to B  ", "muted"))
        lines += [line(), line(title, *counts_parts(found.diff.counts)), *body]
    for side, paths in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        if paths:
            lines += [line(), line((f"Only in {side}: ", "title"), ", ".join(paths))]
    return lines[1:] or [line("The final graphs are the same.")]
