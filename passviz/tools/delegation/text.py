"""The text and the JSON that `passviz delegation` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from passviz.analysis.pass_runs import owning_step
from passviz.analysis.subgraphs import graph_path
from passviz.render.documents import Document
from passviz.render.ink import Role, counted, line
from passviz.render.labels import value_text
from passviz.render.section import SectionRow
from passviz.tools.delegation.decisions import NodeRefusal
from passviz.tools.delegation.origins import EarlierStep
from passviz.tools.delegation.summary import CpuOp, DelegationSummary, OpGroup, summarize
from passviz.trace import Trace
from passviz.trace.conditions import Refusal, sentence

_INDENT = " " * 7
_ALTERNATIVES_SHOWN = 3
_STEPS_SHOWN = 2
_UNREFUSED = {
    "no-partitioner": "No partitioner ran on this method.",
    "made-later": "No partitioner saw it: it was created after partitioning.",
    "unknown": "The reason is unknown: passviz did not see any partitioner examine it.",
}
_WITHOUT_CONDITION = {
    "no-config": "{name} has no config for this op{target}.",
    "no-pattern": "It is not part of any pattern that {name} matched.",
    "in-branch": "It is inside a branch or a loop body that {name} did not enter.",
    "not-looked-at": "{name} never looked at it.",
    "dropped": "The checks of {name} accepted it, but it was not put in a partition.",
    "unreadable": "The source of {name} is missing or differs from the loaded code, so the "
    "reason is unknown.",
    "unknown": "No check of {name} rejected it, but it was not put in a partition.",
}


def refusal_text(name: str, refusal: Refusal, target: str = "") -> str:
    if refusal.kind in _WITHOUT_CONDITION:
        return _WITHOUT_CONDITION[refusal.kind].format(name=name, target=target and f", {target}")
    did = "tagged it, then removed the tag" if refusal.kind == "untagged" else "rejected it"
    if not refusal.conditions:
        return f'{name} {did}: "{refusal.words}"' if refusal.words else f"{name} {did}."
    methods = [each.function for each in refusal.conditions if "." in each.function]
    checker = methods[-1].partition(".")[0] if methods else name
    words = f' It logged: "{refusal.words}"' if refusal.words else ""
    return f"{checker} {did}: {sentence(refusal.conditions[-1:])}.{words}"


def attributed(partitioner: str, text: str) -> str:
    """Prefix a reason with its partitioner's name, unless it starts with that name already."""
    return text if text.startswith(f"{partitioner} ") else f"{partitioner}: {text}"


def earlier_text(earlier: EarlierStep, it: str = "it") -> str:
    before, after = earlier.before, earlier.after
    at = f", {earlier.at}" if earlier.at else ""
    step = f"{earlier.step.name} (step {earlier.step.id}{at})"
    if earlier.of_input:
        it = f"its input {after.name}" if it == "it" else f"the input of {it}"
    if before is None:
        return f"{step} created {it}."
    if earlier.change == "dtype" and before.val and after.val:
        return f"{step} changed {it} from {before.val.dtype} to {after.val.dtype}."
    if earlier.change == "arguments":
        return f"{step} changed the arguments of {it}."
    made = f"{step} created {it} from {before.target}"
    if earlier.filtered:
        name, _, refusal = earlier.filtered
        made += f", which {name} did not preserve from decomposition"
        if earlier.same_test:
            return f"{made}, because of the same condition."
        return f"{made} ({refusal.at}). {refusal_text(name, refusal)}"
    if earlier.config_in:
        return f"{made}, which {earlier.config_in} has a config for."
    return f"{made}."


def cpu_reasons(trace: Trace) -> dict[int, str]:
    """Map the id of each op on the CPU to why it was not delegated, where that is known."""
    reasons = ((g, " ".join(text for text, _ in _reasons(g))) for g in summarize(trace).groups)
    return {op.node.id: text for group, text in reasons if text for op in group.ops}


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
        share = _share(summary.cpu_work, summary.work)
        stay = "stays" if cpu == 1 else "stay"
        text = f"{cpu:,} of {total} {stay} on the CPU, with {share} of the estimated work."
        splitting = sum(op.splits for group in summary.groups for op in group.ops)
        text += f" The others are in {partitions}"
        text += f", separated by {counted(splitting, 'CPU op')}." if splitting else "."
    return f"{ending}. Until then: {text}" if ending else text


def delegation_rows(
    trace: Trace, summary: DelegationSummary, width: int, every_op: bool
) -> list[SectionRow]:
    rows = [SectionRow(line((headline(trace, summary), "title")))]
    several = len(summary.methods) > 1
    for method in summary.methods if several else ():
        counts = f"{counted(method.cpu_ops, 'op')} on the CPU, {method.delegated_ops:,} in "
        rows.append(
            SectionRow(line(f"  {method.name}: {counts}", counted(method.partitions, "partition")))
        )
    if summary.lacks_reasons:
        text = "This trace does not include the partitioners' reasons. Record again to get them."
        rows.append(SectionRow(line((text, "warning"))))
    for group in summary.groups:
        rows.append(SectionRow(line()))
        rows += _group_rows(trace, group, summary.work, several, width)
        rows += [_op_row(trace, op) for op in (group.ops if every_op else group.ops[:1])]
    if not every_op and summary.cpu_ops > len(summary.groups):
        text = "Only the costliest node of each group is shown. --all lists every node."
        rows += [SectionRow(line()), SectionRow(line((text, "muted")))]
    return rows


def delegation_document(trace: Trace, summary: DelegationSummary) -> Document:
    return {
        "partitions": summary.partitions,
        "undelegated": [_group_document(trace, group) for group in summary.groups],
        "answer": headline(trace, summary),
        "status": summary.status,
        "has_reasons": not summary.lacks_reasons,
        "cpu_ops": summary.cpu_ops,
        "delegated_ops": summary.delegated_ops,
        "cpu_work": summary.cpu_work,
        "work": summary.work,
        "methods": [
            {
                "method": method.name,
                "partitions": method.partitions,
                "cpu_ops": method.cpu_ops,
                "delegated_ops": method.delegated_ops,
            }
            for method in summary.methods
        ],
    }


def _ending(trace: Trace, summary: DelegationSummary) -> str:
    if summary.status == "done":
        return ""
    step = summary.failed_in and owning_step(trace, summary.failed_in)
    where = f" in {step.name} (step {step.id})" if step else ""
    return f"The lowering {'failed' if summary.status == 'failed' else 'was stopped'}{where}"


def _share(part: int, whole: int) -> str:
    share = 100 * part / whole if whole else 0
    if part and share < 0.1:
        return "<0.1%"
    return f"{share:.1f}%" if 0 < share < 9.95 or 99.5 <= share < 100 else f"{share:.0f}%"


def _group_rows(
    trace: Trace, group: OpGroup, work: int, names_method: bool, width: int
) -> Iterator[SectionRow]:
    first, splitting = group.ops[0], sum(op.splits for op in group.ops)
    splits = "between partitions"
    if splitting < len(group.ops):
        splits = f"{splitting:,} {splits}" if splitting else ""
    title = line(
        (f"{_share(group.work, work):>5}  ", "changed"),
        (f"{len(group.ops):,} × {group.target}", "title"),
        f" in {group.method}" if names_method else "",
        (f"  {splits}" if splits else "", "warning"),
    )
    yield SectionRow(title, first.step.id, first.graph, first.node.id)

    def wrapped(text: str, role: Role, step: int, node: int) -> Iterator[SectionRow]:
        for part in textwrap.wrap(text, max(width - len(_INDENT), 20), break_on_hyphens=False):
            yield SectionRow(line(_INDENT, (part, role)), step, first.graph, node)

    for reason, at in _reasons(group):
        yield from wrapped(f"{reason} [{at}]" if at else reason, "", first.step.id, first.node.id)
    for earlier, *alike in _earlier_steps(group)[:_STEPS_SHOWN]:
        them = "them" if len(alike) + 1 == len(group.ops) else f"{len(alike) + 1:,} of them"
        text = earlier_text(earlier, them if len(group.ops) > 1 else "it")
        role: Role = "" if earlier.step.kind == "pass" or earlier.filtered else "muted"
        yield from wrapped(text, role, earlier.step.id, earlier.after.id)


def _op_row(trace: Trace, op: CpuOp) -> SectionRow:
    node, info = op.node, trace.graphs[op.graph]
    places = (info.name if info.kind == "branch" else "", node.origin.module, node.origin.source)
    text = line(
        _INDENT,
        (node.name, "matched"),
        f": {value_text(node.val)}",
        ("".join(f"  {place}" for place in places if place), "muted"),
    )
    return SectionRow(text, op.step.id, op.graph, node.id)


def _reasons(group: OpGroup) -> list[tuple[str, str | None]]:
    """Return each partitioner's reason, with the file and line of its condition."""
    if group.unrefused:
        return [(_UNREFUSED[group.unrefused], None)] if group.unrefused in _UNREFUSED else []
    texts: dict[tuple[str, str | None], list[str]] = {}
    refusals = _group_refusals(group)
    for name, label, refusal in refusals:
        texts.setdefault((refusal_text(name, refusal), refusal.at), []).append(label)
    if len(texts) == 1:
        return list(texts)
    return [(attributed(", ".join(labels), text), at) for (text, at), labels in texts.items()]


def _group_refusals(group: OpGroup) -> list[NodeRefusal]:
    """Return one refusal per partitioner, merged so that it is true of every op in the group."""
    columns = zip(*(op.refusals for op in group.ops), strict=True)
    return [each[0]._replace(refusal=_merged([r.refusal for r in each])) for each in columns]


def _merged(refusals: Sequence[Refusal]) -> Refusal:
    first = refusals[0]
    words = _alternatives((each.words for each in refusals if each.words), '" or "', 1)
    if not first.conditions:
        return first
    seen = [dict(each.conditions[-1].values) for each in refusals]
    values = tuple(
        (name, _alternatives((each[name] for each in seen), " or ", _ALTERNATIVES_SHOWN))
        for name in seen[0]
        if all(name in each for each in seen)
    )
    last = replace(first.conditions[-1], values=values)
    return replace(first, conditions=(*first.conditions[:-1], last), words=words)


def _alternatives(texts: Iterable[str], joint: str, most: int) -> str:
    distinct = list(dict.fromkeys(texts))
    return joint.join([*distinct[:most], *["…"] * (len(distinct) > most)])


def _earlier_steps(group: OpGroup) -> list[list[EarlierStep]]:
    """Group the earlier steps that made the same kind of change. Passes come first."""
    kinds: dict[object, list[EarlierStep]] = {}
    for each in filter(None, (op.earlier for op in group.ops)):
        kind = each.step.id, each.change, each.of_input, each.before and each.before.target
        kinds.setdefault(kind, []).append(each)
    return sorted(kinds.values(), key=lambda alike: (alike[0].step.kind != "pass", -len(alike)))


def _group_document(trace: Trace, group: OpGroup) -> Document:
    reasons, refusals = _reasons(group), _group_refusals(group)
    located = [each.refusal for each in refusals if each.refusal.at]
    declined = [each for each in located if each.kind != "no-config"] or located
    return {
        "method": group.method,
        "target": group.target,
        "count": len(group.ops),
        "nodes": [op.node.id for op in group.ops],
        "reason": " ".join(text for text, _ in reasons) or None,
        "at": declined[-1].at if declined else None,
        "work": group.work,
        "splitting": sum(op.splits for op in group.ops),
        "partitioners": [
            {
                "partitioner": label,
                "kind": refusal.kind,
                "reason": refusal_text(name, refusal),
                "at": refusal.at,
            }
            for name, label, refusal in refusals
        ],
        "ops": [_op_document(trace, op) for op in group.ops],
    }


def _op_document(trace: Trace, op: CpuOp) -> Document:
    earlier = op.earlier
    return {
        "node": op.node.id,
        "name": op.node.name,
        "graph": graph_path(trace, op.graph),
        "module": op.node.origin.module or None,
        "model_source": op.node.origin.source or None,
        "work": op.work,
        "splits": op.splits,
        "earlier": earlier
        and {
            "step": earlier.step.id,
            "name": earlier.step.name,
            "at": earlier.at,
            "from": earlier.before and earlier.before.target,
            "text": earlier_text(earlier),
        },
    }
