"""Formats the comparison of two runs as text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from rich.text import Text

from passviz.analysis.compare import Comparison, RunTotals
from passviz.analysis.divergence import Divergence
from passviz.analysis.metrics import METRICS, Metric, gate_verdict
from passviz.render.ink import Role, counted, line, seconds_text, table
from passviz.render.steps import counts_parts
from passviz.render.text.listing import diff_lines

DIFF_LINES = 40  # the most diff lines to print for each graph
_METRIC_COLUMNS = ("metric", "A", "B", "change", "limit", "result")
_RESULTS: dict[bool | None, tuple[str, Role]] = {
    True: ("exceeded", "failed"),
    False: ("ok", "added"),
    None: ("not checked", "warning"),
}


def comparison_lines(
    comparison: Comparison, metrics: Sequence[Metric] = (), everything: bool = False
) -> list[Text]:
    """Format a comparison, starting with its metrics.

    Unless `everything` is set, omit equal op counts and changes to `meta`, and shorten diffs.
    """
    rows = _metric_rows(metrics)
    sections = [
        table(rows, "<>>>><"[: len(rows[0])]) if rows else [],
        _gate_lines(comparison, metrics),
        _verdict(comparison),
        _settings(comparison),
        _totals(comparison, everything),
        _final_graphs(comparison, everything),
    ]
    return [text for section in sections if section for text in (line(), *section)][1:]


def comparison_markdown(
    comparison: Comparison,
    metrics: Sequence[Metric],
    names: Sequence[Text],
    redact: Callable[[str], str],
    everything: bool = False,
) -> str:
    """Format a comparison for a pull request: the metrics, and then the rest in a folded block.

    Text that comes from the user appears only inside the code block, where it cannot be markup.
    """
    parts = ["### passviz compare", *(text.plain for text in _gate_lines(comparison, metrics))]
    if rows := _metric_rows(metrics):
        head, *body = ([cell.plain for cell in row] for row in rows)
        rule = [":--", "--:", "--:", "--:", "--:", ":--"][: len(head)]
        body = [[f"**{cell}**" for cell in row] if "exceeded" in row else row for row in body]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body)))
    lines = [*names, line(), *comparison_lines(comparison, (), everything)]
    details = redact("\n".join(text.plain for text in lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", details))])
    parts += ["<details><summary>Details</summary>", f"{fence}text\n{details}\n{fence}"]
    return "\n\n".join([*parts, "</details>"])


def brief_lines(comparison: Comparison) -> list[Text]:
    """Format a comparison for a small pane, starting with the first difference and the changed
    totals.
    """
    headline, *details = _verdict(comparison)
    differing = [row for row in _total_rows(comparison, False, True) if row[1] != row[2]]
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


def _metric_rows(metrics: Sequence[Metric]) -> list[list[Text]]:
    """Return the header, and a row for each metric that has a value or a limit."""
    rows = []
    for each in metrics:
        if each.limit or (each.before, each.after) != (None, None):
            row = _row(each.name, each.before, each.after)
            if each.before and each.after is not None and each.before != each.after:
                row[3] = line(row[3], f" ({(each.after - each.before) / abs(each.before):+.1%})")
            limit = line(each.limit.text if each.limit else "")
            rows.append([*row, limit, line(_RESULTS[each.exceeded] if each.limit else "")])
    columns = len(_METRIC_COLUMNS) if any(each.limit for each in metrics) else 4
    head = [line((name, "title")) for name in _METRIC_COLUMNS]
    return [row[:columns] for row in (head, *rows)] if rows else []


def _gate_lines(comparison: Comparison, metrics: Sequence[Metric]) -> list[Text]:
    if not any(each.limit for each in metrics):
        return []
    if gate_verdict(metrics) == "passed":
        return [line(("Every metric is within its limit.", "added"))]
    over = ", ".join(each.name for each in metrics if each.exceeded)
    lines = [line((f"Limit exceeded: {over}.", "failed"))] if over else []
    return lines + [
        line((f"{each.name} was not checked: ", "warning"), _why_unchecked(comparison, each))
        for each in metrics
        if each.exceeded is None
    ]


def _why_unchecked(comparison: Comparison, metric: Metric) -> str:
    runs = {"A": comparison.a, "B": comparison.b}
    if ended := [side for side, run in runs.items() if run.status != "done"]:
        return f"the lowering did not finish in {' and '.join(ended)}."
    values = zip(runs, (metric.before, metric.after), strict=True)
    sides = " and ".join(side for side, value in values if value is None)
    problem = f"it is missing from {sides}" if sides else "B measured it only in part"
    return f"{problem}. `passviz {METRICS[metric.name].tool}` measures it, or says why it cannot."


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
    outcome, *rows = _total_rows(comparison, everything, False)
    head = [line(), line(("A", "title")), line(("B", "title")), line()]
    time = [
        line("lowering time"),
        line(seconds_text(a.seconds)),
        line(seconds_text(b.seconds)),
        line(),
    ]
    lines = table([head, outcome, time, *rows], "<>>>")
    equal = sum(count == b.ops.get(op) for op, count in a.ops.items())
    if equal and a.ops != b.ops and not everything:
        lines.append(line((f"  and {counted(equal, 'op')} with equal counts", "muted")))
    return lines


def _total_rows(comparison: Comparison, everything: bool, with_metrics: bool) -> list[list[Text]]:
    """Return the totals. `with_metrics` includes those that the table of metrics has too."""
    a, b = comparison.a, comparison.b
    rows = [[line("outcome"), _status(a), _status(b), line()]]
    if with_metrics:
        rows.append(_row("partitions", a.partitions, b.partitions))
        rows.append(_row("program size, bytes", a.program_size, b.program_size))
    if a.delegated_nodes or b.delegated_nodes:
        rows.append(_row("delegated nodes", a.delegated_nodes, b.delegated_nodes))
    for tool, (was, now) in comparison.tools.items():
        names = (n for n in {**was, **now} if with_metrics or (tool, n) not in METRICS.values())
        rows += [_row(f"{tool}: {name}", was.get(name), now.get(name)) for name in names]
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
    if 0 < abs(number) < 1:
        return f"{number:{sign}.3g}"
    return f"{number:{sign},.{0 if float(number).is_integer() else 2}f}"


def _final_graphs(comparison: Comparison, everything: bool) -> list[Text]:
    lines, hidden = [], 0
    for path, found in comparison.graphs.items():
        diff = found.diff
        if not everything:
            hidden += sum("meta" in change.fields for change in diff.changed)
            kept = (
                c._replace(fields=tuple(f for f in c.fields if f != "meta")) for c in diff.changed
            )
            diff = replace(diff, changed=tuple(change for change in kept if change.fields))
        if not any(diff.counts):
            continue
        body = diff_lines(found.before, found.after, diff, with_ids=False)
        if not everything and len(body) > DIFF_LINES + 1:
            body[DIFF_LINES:] = [line((f"… {len(body) - DIFF_LINES:,} more lines", "muted"))]
        title = line((path, "title"), (" at the end, from A to B  ", "muted"))
        lines += [line(), line(title, *counts_parts(diff.counts)), *body]
    for side, paths in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        if paths:
            lines += [line(), line((f"Only in {side}: ", "title"), ", ".join(paths))]
    if hidden:
        text = f"node.meta differs on {counted(hidden, 'node')}. `passviz compare --all` shows how."
        lines += [line(), line((text, "muted"))]
    return lines[1:] or [line("The final graphs are the same.")]
