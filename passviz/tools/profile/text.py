"""The rows that `passviz profile` prints: each method's total, its causes, ops and modules."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from passviz.render.ink import Part, Role, counted, line, table
from passviz.render.labels import op_text, value_text
from passviz.render.section import SectionRow
from passviz.tools.profile.summary import MethodProfile, TimedOp, Total
from passviz.tools.profile.worth import Worth
from passviz.trace import Trace
from passviz.trace.timings import MethodTimes

_BLANK = SectionRow(line())
_BUSY = 0.1  # the fraction of the time spent waiting for a core that is worth a remark
_MUCH_IN_CALLS = 0.1
_INPUTS_SHOWN, _FUSED_SHOWN, _TOTALS_SHOWN = 4, 2, 6
_WIDEST_LABEL = 32
_PLACES = {"cpu": "CPU", "delegate": "delegate", "npu": "NPU", "kernel": "kernel"}
_Cells = Sequence[str | Part | Text]


def duration_text(seconds: float) -> str:
    """Format a time to three significant figures."""
    units = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6))
    unit, size = next((each for each in units if seconds >= 0.9995 * each[1]), units[-1])
    number = seconds / size
    return f"{number:.{0 if number >= 99.95 else 1 if number >= 9.995 else 2}f} {unit}"


def percent_text(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def profile_rows(
    trace: Trace, methods: Sequence[MethodProfile] | None, width: int, most: int | None
) -> list[SectionRow]:
    """Return all the rows. `most` limits the length of each list."""
    if not methods:
        return [SectionRow(line((_why_nothing(trace, methods is not None), "title")))]
    rows: list[SectionRow] = []
    for method in methods:
        rows += [_BLANK] * bool(rows)
        rows += _wrapped(headline(method), "title", width)
        if method.times.basis:
            rows += _wrapped(conditions_text(method.times), "muted", width)
            rows += _resolution_rows(method, width)
            rows += _cause_rows(method, width, most and _TOTALS_SHOWN)
            rows += _op_rows(method, width, most)
            rows += _module_rows(method.by_module(), width, most and _TOTALS_SHOWN)
    return rows


def file_rows(width: int) -> list[SectionRow]:
    """Return the closing remark for a .pte."""
    text = (
        "With the script or the .pt2 that made this file, `profile` also gives each op's module "
        "and line and why it was not delegated, uses the example inputs, and has Vela's estimates "
        "for an Ethos-U."
    )
    return [_BLANK, *_wrapped(text, "muted", width)]


def headline(method: MethodProfile) -> str:
    times, total = method.times, duration_text(method.times.seconds)
    if times.basis is None:
        return f"{method.name} was not timed: {times.problem.removesuffix('.')}."
    if times.basis == "estimated":
        cycles = sum(op.time.cycles or 0 for op in method.ops)
        return f"Vela estimates {cycles:,} cycles, or {total}, for the NPU's part of {method.name}."
    text = f"{method.name} takes {total}."
    places = {op.time.where for op in method.ops}
    if "delegate" in places and "cpu" in places:
        share = sum(op.share for op in method.ops if op.time.where == "cpu")
        text += f" Ops that were not delegated take {percent_text(share)} of that."
    return text


def conditions_text(times: MethodTimes) -> str:
    """Say which machine, threads and inputs the times are for, and how steady they were."""
    if times.basis == "estimated":
        text = f"These are estimates for {times.machine}, not measurements."
        others = counted(
            times.unestimated, "op or other delegate call", "ops or other delegate calls"
        )
        return f"{text} They leave out {others} outside the NPU." if times.unestimated else text
    low, high = map(duration_text, times.quartiles)
    runs = f"Medians of {times.runs:,} runs (quartiles {low} and {high})"
    runs = "One run" if times.runs == 1 else runs
    if times.basis == "device":
        return f"{runs}, from {times.machine}. A dump does not name its device, threads or inputs."
    shapes = ", ".join(times.inputs[:_INPUTS_SHOWN])
    shapes += " and others" * (len(times.inputs) > _INPUTS_SHOWN)
    inputs = f"{times.inputs_from}: {shapes}" if shapes else "no inputs"
    text = f"{runs} on {times.machine}, with {counted(times.threads or 1, 'thread')} and {inputs}."
    if times.waited > _BUSY:
        text += (
            f" The machine was busy, so the {percent_text(times.waited)} of the time that was "
            "spent waiting for a core has been subtracted."
        )
    return text


def worth_rows(worths: Sequence[Worth], width: int) -> list[SectionRow]:
    if not worths:
        return [_BLANK, *_wrapped("No optional pass or pattern changed a graph.", "title", width)]
    several = len({each.slowdown.method for each in worths} - {""}) > 1
    cells: list[_Cells] = [
        ((each.name, "matched"), each.slowdown.method * several, *_worth_cells(each))
        for each in worths
    ]
    title = "Time without each pass, as a ratio to the normal program (95% confidence interval)"
    return [*_heading(title), *(SectionRow(line("  ", text)) for text in _table(cells, "<<<<"))]


def verdict_text(worth: Worth) -> str:
    found = worth.slowdown
    if found.problem:
        return f"not measured: {found.problem}"
    if not found.rounds:
        return "no effect: the program is identical"
    text = "no measurable effect"
    if worth.is_measurable:
        text = f"saves {percent_text(1 - 1 / found.ratio)} of the time"
        text = text if found.ratio > 1 else f"adds {percent_text(1 / found.ratio - 1)} to the time"
    return text + "; the results differ without it" * found.results_differ


def _worth_cells(worth: Worth) -> tuple[str, Part]:
    found = worth.slowdown
    ratio = f"{found.ratio:.2f} ({found.low:.2f} to {found.high:.2f})" if found.rounds else ""
    is_alarming = found.problem or found.results_differ
    role: Role = "warning" if is_alarming else "" if worth.is_measurable else "muted"
    return ratio, (verdict_text(worth), role)


def _why_nothing(trace: Trace, was_asked: bool) -> str:
    if not was_asked:
        return "This trace has no times. `passviz profile` records them."
    if trace.outcome and trace.outcome.programs:
        return "Nothing was timed, because a child process built the program. Profile its script."
    if trace.outcome and trace.outcome.status != "done":
        return "The lowering did not finish, so nothing was timed."
    return "The run built no program and compiled no graph, so nothing was timed."


def _resolution_rows(method: MethodProfile, width: int) -> Iterator[SectionRow]:
    """Say so if ops that show no time are the likely reason for much of a delegate call's own."""
    unresolved = [op for op in method.ops if op.time.where == "delegate" and not op.time.seconds]
    if unresolved and sum(op.share for op in method.ops if op.is_delegate_call) > _MUCH_IN_CALLS:
        text = (
            f"{counted(len(unresolved), 'op')} ran too briefly for the delegate's timer, so that "
            "time is counted under the delegate's calls."
        )
        yield from _wrapped(text, "muted", width)


def _cause_rows(method: MethodProfile, width: int, most: int | None) -> Iterator[SectionRow]:
    causes = method.by_cause()
    shown = causes[:most]
    cells = [(*_amount(each.share, each.seconds), counted(len(each.ops), "op")) for each in shown]
    texts = [each.name for each in shown]
    if rest := [op for each in causes[len(shown) :] for op in each.ops]:
        other = Total("", rest)
        cells.append((*_amount(other.share, other.seconds), counted(len(rest), "op")))
        texts.append(f"for {counted(len(causes) - len(shown), 'other cause')}")
    if method.times.basis != "estimated":
        share = method.unattributed / (method.times.seconds or 1)
        cells.append((*_amount(share, method.unattributed), ""))
        texts.append("unattributed")
    yield from _heading("By cause")
    starts = table(cells, ">>>")
    indent = max(map(len, starts))
    for index, (start, text) in enumerate(zip(starts, texts, strict=True)):
        op = shown[index].ops[0] if index < len(shown) else None
        start.pad_right(indent - len(start))
        for piece in textwrap.wrap(text, max(width - indent - 3, 30), break_on_hyphens=False):
            yield _row(line("  ", start, " ", (piece, "" if op else "muted")), op)
            start = line(" " * indent)


def _op_rows(method: MethodProfile, width: int, most: int | None) -> Iterator[SectionRow]:
    shown = method.ops[:most]
    cells: list[_Cells] = [
        (
            *_amount(op.share, op.time.seconds),
            (_PLACES[op.time.where], "warning" if op.reason else ""),
            _cut(line((_op_label(op), "matched")), _WIDEST_LABEL),
            op.module or _value_label(op),
            (op.source.partition(": ")[0], "muted"),
            (
                f"made by {op.made_by.name}" if op.made_by and not op.is_delegate_call else "",
                "muted",
            ),
        )
        for op in shown
    ]
    yield from _heading("Slowest ops")
    for text, op in zip(_table(cells, ">><<<<<"), shown, strict=True):
        yield _row(_cut(line("  ", text), max(width, 80)), op)
    if rest := method.ops[len(shown) :]:
        share = percent_text(sum(op.share for op in rest))
        more = f"  and {len(rest):,} more, {share} in total. `profile --all` lists them."
        yield SectionRow(line((more, "muted")))


def _module_rows(modules: Sequence[Total], width: int, most: int | None) -> Iterator[SectionRow]:
    if not any(each.name for each in modules):
        return
    shown = modules[:most]
    cells: list[_Cells] = [
        (*_amount(each.share, each.seconds), each.name or ("outside any submodule", "muted"))
        for each in shown
    ]
    yield from _heading("By module")
    for text, total in zip(table(cells, ">><"), shown, strict=True):
        yield _row(_cut(line("  ", text), max(width, 80)), total.ops[0])
    if rest := modules[len(shown) :]:
        share = percent_text(sum(each.share for each in rest))
        yield SectionRow(line((f"  and {len(rest):,} more, {share} in total", "muted")))


def _op_label(op: TimedOp) -> str:
    if op.is_delegate_call:
        return f"{op.time.kernel} call"
    if op.node is None:
        return op.time.kernel.partition(" (")[0] if op.time.value else op.time.kernel
    others = list(dict.fromkeys(map(op_text, (op.node, *op.fused))))[1:]
    more = f" + {len(others) - _FUSED_SHOWN} more" * (len(others) > _FUSED_SHOWN)
    return " + ".join((op_text(op.node), *others[:_FUSED_SHOWN])) + more


def _value_label(op: TimedOp) -> str:
    is_weight = op.time.where != "cpu" and not op.is_delegate_call
    return "weight " * is_weight + value_text(op.time.value) if op.time.value else ""


def _amount(share: float, seconds: float) -> tuple[str, str]:
    return percent_text(share), duration_text(seconds)


def _table(cells: Sequence[_Cells], align: str) -> list[Text]:
    """Format a table without the columns that are empty."""
    kept = [i for i in range(len(align)) if any(line(row[i]).plain for row in cells)]
    return table([[row[i] for i in kept] for row in cells], "".join(align[i] for i in kept))


def _cut(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis")
    return text


def _row(text: Text, op: TimedOp | None) -> SectionRow:
    if op is None or op.step is None:
        return SectionRow(text)
    return SectionRow(text, op.step.id, op.graph, op.node.id if op.node else op.time.delegate)


def _heading(text: str) -> list[SectionRow]:
    return [_BLANK, SectionRow(line((text, "title")))]


def _wrapped(text: str, role: Role, width: int) -> list[SectionRow]:
    pieces = textwrap.wrap(text, max(width, 40), break_on_hyphens=False)
    return [SectionRow(line((each, role))) for each in pieces]
