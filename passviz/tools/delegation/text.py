"""The report that `passviz delegation` prints."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from passviz.analysis.pass_runs import owning_step
from passviz.render.ink import Role, counted, line
from passviz.render.labels import value_text
from passviz.render.section import SectionRow
from passviz.tools.delegation.origins import EarlierStep
from passviz.tools.delegation.reasons import cause_text, earlier_text, evidence
from passviz.tools.delegation.summary import (
    CauseGroup,
    CpuOp,
    DelegationSummary,
    OpGroup,
    summarize,
)
from passviz.trace import Trace

_INDENT = "    "
_STEPS_SHOWN = 2
_SCREEN_ROWS = 23
_CAUSES_SHOWN = 8
_BLANK = SectionRow(line())


def cpu_reasons(trace: Trace) -> dict[int, str]:
    """Map the id of each op on the CPU to why it was not delegated, where that was recorded."""
    known = (each for each in summarize(trace).causes if each.cause.kind != "not-recorded")
    return {op.node.id: text for each in known for text in [cause_text(each)] for op in each.ops}


def headline(trace: Trace, summary: DelegationSummary) -> str:
    ending = _ending(trace, summary)
    if not summary.methods:
        if any(info.role for info in trace.graphs.values()):
            return (
                "This is a run of torch.compile, which has no delegates, so there is nothing to "
                "report. `passviz why` explains why a pattern did not match a node."
            )
        if ending:
            return f"{ending} before anything was partitioned, so there is nothing to report."
        return "Nothing was lowered for ExecuTorch, so there is nothing to report."
    cpu, partitions = summary.cpu_ops, counted(summary.partitions, "partition")
    total = counted(cpu + summary.delegated_ops, "op")
    if not any(method.partitioned for method in summary.methods):
        text = f"No partitioner ran, so nothing is delegated: the CPU runs {total}."
    elif cpu == 0:
        text = f"Fully delegated: {total} in {partitions}, and none on the CPU."
    elif summary.partitions == 0:
        text = f"Nothing was delegated: the CPU runs {total}."
    else:
        stay, take = ("stays", "takes") if cpu == 1 else ("stay", "take")
        text = f"{cpu:,} of {total} {stay} on the CPU."
        if summary.seconds:
            share = share_text(summary.cpu_seconds or 0, summary.seconds)
            text = f"{text[:-1]}, and {take} {share} of the measured time."
        splitting = sum(op.splits for group in summary.groups for op in group.ops)
        text += f" The others are in {partitions}"
        text += f", separated by {counted(splitting, 'CPU op')}." if splitting else "."
    return f"{ending}. Until then: {text}" if ending else text


def delegation_rows(
    trace: Trace, summary: DelegationSummary, width: int, every_op: bool
) -> list[SectionRow]:
    """Return the report. Unless `every_op` is set, it is cut down to about one screen."""
    rows = [SectionRow(line((headline(trace, summary), "title")))]
    for method in summary.methods if len(summary.methods) > 1 else ():
        counts = f"{counted(method.cpu_ops, 'op')} on the CPU, {method.delegated_ops:,} in "
        rows.append(
            SectionRow(line(f"  {method.name}: {counts}", counted(method.partitions, "partition")))
        )
    if summary.lacks_reasons:
        text = "This trace does not include the partitioners' reasons. Record again to get them."
        rows.append(SectionRow(line((text, "warning"))))
    if any(method.cpu_ops and not method.is_emitted for method in summary.methods):
        text = "No program was finished, so later passes could still remove some of these ops."
        rows.append(SectionRow(line((text, "muted"))))
    causes = [_CauseRows(trace, summary, cause, width) for cause in summary.causes]
    if every_op:
        return rows + [row for cause in causes for row in (_BLANK, *cause.in_full())]
    brief = [cause.one_line() for cause in causes[:_CAUSES_SHOWN]]
    # The headline may wrap, and two rows go to the closing hint and the gap before the brief rows.
    room = _SCREEN_ROWS - len(rows[0].text.plain) // width - 2
    for index, cause in enumerate(causes[:_CAUSES_SHOWN]):
        block = [_BLANK, *cause.explained()]
        if index and len(rows) + len(block) + len(brief) - 1 > room:
            break
        rows, brief = rows + block, brief[1:]
    if causes:
        rest = len(causes) - _CAUSES_SHOWN
        text = f"… and {counted(rest, 'more cause')}. " if rest > 0 else ""
        hint = SectionRow(line((f"{text}--all lists every op, with its evidence.", "muted")))
        rows += [_BLANK, *brief, hint]
    return rows


class _CauseRows:
    """Formats one cause, at three levels of detail."""

    def __init__(
        self, trace: Trace, summary: DelegationSummary, cause: CauseGroup, width: int
    ) -> None:
        self._trace, self._summary, self._cause = trace, summary, cause
        self._width = max(width, 40)
        self._ops = cause.ops
        self._title = f"{counted(len(self._ops), 'op')}{self._share(self._ops)}"

    def one_line(self) -> SectionRow:
        text = f"{self._title} ({self._op_counts(numbers=False)}): {cause_text(self._cause)}"
        return self._cut(text, self._ops[0], "")

    def explained(self) -> Iterator[SectionRow]:
        example = next((op for op in self._ops if op.source), self._ops[0])
        yield from self._heading()
        yield self._cut(self._op_counts(), self._ops[0], _INDENT, "matched")
        if place := example.source or _module_text(example):
            yield self._cut(place, example, _INDENT)
        yield from self._remedy()
        # A missing config adds nothing to the heading, so show the first condition, if any.
        tested = (
            g
            for g in self._cause.groups
            if any(r.refusal.kind != "no-config" for r in g.ops[0].refusals)
        )
        if group := next(tested, None):
            yield from self._evidence(group)

    def in_full(self) -> Iterator[SectionRow]:
        yield from self._heading()
        yield from self._remedy()
        for group in self._cause.groups:
            title = f"{len(group.ops):,} × {group.target}"
            title += f" in {group.method}" if len(self._summary.methods) > 1 else ""
            title += self._share(group.ops)
            if splitting := sum(op.splits for op in group.ops):
                title += f", {splitting:,} between partitions"
            yield from self._wrapped(title, group.ops[0], "  ", "changed")
            yield from self._evidence(group)
            for earlier, *alike in _earlier_steps(group)[:_STEPS_SHOWN]:
                them = "them" if len(alike) + 1 == len(group.ops) else f"{len(alike) + 1:,} of them"
                text = earlier_text(earlier, them if len(group.ops) > 1 else "it")
                for row in self._wrapped(text, group.ops[0], _INDENT, "muted"):
                    yield SectionRow(row.text, earlier.step.id, row.graph, earlier.after.id)
            yield from (_op_row(self._trace, op) for op in group.ops)

    def _heading(self) -> Iterator[SectionRow]:
        return self._wrapped(f"{self._title}: {cause_text(self._cause)}", self._ops[0], "", "title")

    def _remedy(self) -> Iterator[SectionRow]:
        remedy = self._cause.cause.remedy
        return self._wrapped(remedy and f"Untried remedy: {remedy}", self._ops[0], _INDENT, "added")

    def _evidence(self, group: OpGroup) -> Iterator[SectionRow]:
        text, at = evidence(group, cause_text(self._cause)) or ("", None)
        parts = text, at and f"[{at}]"
        return self._wrapped(" ".join(filter(None, parts)), group.ops[0], _INDENT, "muted")

    def _op_counts(self, numbers: bool = True) -> str:
        counts = Counter[str]()
        for group in self._cause.groups:
            counts[group.target.split(".")[-2:][0]] += len(group.ops)
        if not numbers:
            return ", ".join([*counts][:2] + ["…"] * (len(counts) > 2))
        return ", ".join(f"{count:,} × {name}" for name, count in counts.items())

    def _share(self, ops: Sequence[CpuOp]) -> str:
        whole = self._summary.seconds
        return f", {share_text(sum(op.seconds for op in ops), whole)} of the time" if whole else ""

    def _wrapped(self, text: str, op: CpuOp, indent: str, role: Role) -> Iterator[SectionRow]:
        parts = textwrap.wrap(
            text,
            self._width,
            initial_indent=indent,
            subsequent_indent=_INDENT,
            break_on_hyphens=False,
        )
        return (SectionRow(line((part, role)), op.step.id, op.graph, op.node.id) for part in parts)

    def _cut(self, text: str, op: CpuOp, indent: str, role: Role = "") -> SectionRow:
        row = line(indent, (text, role))
        row.truncate(self._width, overflow="ellipsis")
        return SectionRow(row, op.step.id, op.graph, op.node.id)


def _module_text(op: CpuOp) -> str:
    return f"in the module {op.node.origin.module}" if op.node.origin.module else ""


def _ending(trace: Trace, summary: DelegationSummary) -> str:
    if summary.status == "done":
        return ""
    step = summary.failed_in and owning_step(trace, summary.failed_in)
    where = f" in {step.name} (step {step.id})" if step else ""
    return f"The lowering {'failed' if summary.status == 'failed' else 'was stopped'}{where}"


def share_text(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    if part and share < 0.1:
        return "<0.1%"
    return f"{share:.1f}%" if 0 < share < 9.95 or 99.5 <= share < 100 else f"{share:.0f}%"


def _op_row(trace: Trace, op: CpuOp) -> SectionRow:
    node, info = op.node, trace.graphs[op.graph]
    places = (info.name if info.kind == "branch" else "", node.origin.module, op.source)
    text = line(
        _INDENT,
        (node.name, "matched"),
        f": {value_text(node.val)}",
        ("".join(f"  {place}" for place in places if place), "muted"),
    )
    return SectionRow(text, op.step.id, op.graph, node.id)


def _earlier_steps(group: OpGroup) -> list[list[EarlierStep]]:
    """Group the earlier steps that made the same kind of change. Passes come first."""
    kinds: dict[object, list[EarlierStep]] = {}
    for each in filter(None, (op.earlier for op in group.ops)):
        kind = each.step.id, each.change, each.of_input, each.before and each.before.target
        # That a node first appeared in a new export says nothing about it.
        if each.before or each.step.kind == "pass":
            kinds.setdefault(kind, []).append(each)
    return sorted(kinds.values(), key=lambda alike: (alike[0].step.kind != "pass", -len(alike)))
