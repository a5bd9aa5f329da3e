"""Formats the comparison of two runs as text."""

from __future__ import annotations

from rich.text import Text

from passviz.analysis.compare import Comparison, RunTotals
from passviz.analysis.divergence import Divergence
from passviz.render.ink import counted, line, seconds_text, table
from passviz.render.steps import counts_parts
from passviz.render.text.listing import diff_lines

DIFF_LINES = 40  # the most diff lines to print for each graph


def comparison_lines(comparison: Comparison, everything: bool = False) -> list[Text]:
    """Format a comparison. Unless `everything` is set, omit equal op counts and shorten diffs."""
    sections = [
        _verdict(comparison),
        _settings(comparison),
        _totals(comparison, everything),
        _final_graphs(comparison, everything),
    ]
    return [text for section in sections if section for text in (line(), *section)][1:]


def brief_lines(comparison: Comparison) -> list[Text]:
    """Format a comparison for a small pane, starting with the first difference and the changed
    totals.
    """
    headline, *details = _verdict(comparison)
    differing = [row for row in _total_rows(comparison, False) if row[1] != row[2]]
    rows = [[name, line(a, (" → ", "muted"), b), change] for name, a, b, change in differing]
    rest = [*details, *_settings(comparison), line(), *_final_graphs(comparison, False)]
    return [headline, *table(rows, "<>>"), *rest]


def divergence_lines(divergence: Divergence) -> list[Text]:
    steps = [(side, step) for side, step in (("A", divergence.a), ("B", divergence.b)) if step]
    if not steps:
        return [line(("The runs differ from the start: ", "title"), f"{divergence.reason}.")]
    names = " and ".join(dict.fromkeys(step.name for _, step in steps))
    if len(steps) == 2 and len({(step.id, step.key) for _, step in steps}) == 1:
        steps = [("A and B", steps[0][1])]
    return [
        line((f"The runs first differ at {names}: ", "title"), f"{divergence.reason}."),
        *(line((f"  {side}: step {step.id} ", "muted"), step.key) for side, step in steps),
    ]


def _settings(comparison: Comparison) -> list[Text]:
    return [
        line((f"{name}: ", "muted"), a or "none", (" → ", "muted"), b or "none")
        for name, (a, b) in comparison.settings.items()
    ]


def _verdict(comparison: Comparison) -> list[Text]:
    if comparison.divergence:
        lines = divergence_lines(comparison.divergence)
    elif "unfinished" in (comparison.a.status, comparison.b.status):
        lines = [line(("The runs match up to where the unfinished one ends.", "title"))]
    else:
        lines = [
            line(("The runs do not differ: ", "title"), "every step produces the same graphs.")
        ]
    if not comparison.meta_compared:
        skipped = "The torch or ExecuTorch versions differ, so of node.meta only val is compared."
        lines.append(line((skipped, "muted")))
    if comparison.same_program is not None:
        same = "are the same, byte for byte" if comparison.same_program else "differ"
        lines.append(line(f"The programs {same}."))
    return lines


def _totals(comparison: Comparison, everything: bool) -> list[Text]:
    a, b = comparison.a, comparison.b
    outcome, *rows = _total_rows(comparison, everything)
    head = [line(), line(("A", "title")), line(("B", "title")), line()]
    time = [line("wall time"), line(seconds_text(a.seconds)), line(seconds_text(b.seconds)), line()]
    lines = table([head, outcome, time, *rows], "<>>>")
    equal = sum(count == b.ops.get(op) for op, count in a.ops.items())
    if equal and a.ops != b.ops and not everything:
        lines.append(line((f"  and {counted(equal, 'op')} with equal counts", "muted")))
    return lines


def _total_rows(comparison: Comparison, everything: bool) -> list[list[Text]]:
    a, b = comparison.a, comparison.b
    rows = [
        [line("outcome"), _status(a), _status(b), line()],
        _row("partitions", a.partitions, b.partitions),
        _row("delegated nodes", a.delegated_nodes, b.delegated_nodes),
        _row("program size, bytes", a.program_size, b.program_size),
    ]
    for tool, (was, now) in comparison.tools.items():
        rows += [_row(f"{tool}: {name}", was.get(name), now.get(name)) for name in {**was, **now}]
    # When one pattern is off, another may rewrite the same nodes. Only these counts reveal that.
    for name in sorted({*a.patterns, *b.patterns}):
        uses = a.patterns.get(name, 0), b.patterns.get(name, 0)
        rows += [_row(f"uses of {name}", *uses)] if everything or uses[0] != uses[1] else []
    rows.append(_row("ops in the final graphs", sum(a.ops.values()), sum(b.ops.values())))
    ops = [op for op in sorted({*a.ops, *b.ops}) if everything or a.ops.get(op) != b.ops.get(op)]
    return rows + [_row(f"  {op}", a.ops.get(op, 0), b.ops.get(op, 0)) for op in ops]


def _status(ending: RunTotals) -> Text:
    return line((ending.status, "" if ending.status == "done" else "failed"))


def _row(name: str, a: float | None, b: float | None) -> list[Text]:
    """Return a table row for one metric. A dash means that the run did not record it."""
    change = _number(b - a, "+") if a is not None and b is not None and a != b else ""
    numbers = [line("-" if number is None else _number(number)) for number in (a, b)]
    return [line(name), *numbers, line((change, "changed"))]


def _number(number: float, sign: str = "") -> str:
    return f"{number:{sign},.{0 if float(number).is_integer() else 2}f}"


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
