"""Formats the details of a step other than its diff, such as its error and its partitions."""

from __future__ import annotations

from collections import Counter

from rich.text import Text

from passviz.analysis.loops import Cycle, cycle
from passviz.analysis.subgraphs import delegation, graph_path, left_on_cpu, new_orphans
from passviz.render.ink import counted, line
from passviz.render.labels import namer, op_text, printable_lines
from passviz.render.steps import numbered, summary_parts
from passviz.render.text.titles import method_label
from passviz.trace import Step, Trace
from passviz.trace.step import split_location

_OPS_NAMED = 6


def step_title(trace: Trace, step: Step) -> Text:
    summary = summary_parts(trace, step) or [("no change", "muted")]
    method = f" in {name}" if (name := method_label(trace, step)) else ""
    return line((f"step {step.id} ", "muted"), (step.key + method, "title"), "  ", *summary)


def step_details(trace: Trace, step: Step) -> list[Text]:
    raised_at = step.error.at if step.error else None
    if not step.at or step.at == raised_at:
        return step_remarks(trace, step)
    return [line(("at ", "muted"), location(trace, step.at)), *step_remarks(trace, step)]


def step_remarks(trace: Trace, step: Step) -> list[Text]:
    """Return the details of a step, without its source location."""
    lines = [*_error(trace, step), *_modified_flag(step), *_pattern(step)]
    if (trace.pass_of(step) or step.kind == "round") and (found := cycle(trace, step)):
        lines.append(line((_cycle_text(found), "warning")))
    for graph in sorted(new_orphans(trace, step)):
        lines.append(line((f"No node refers to {graph_path(trace, graph)} any more.", "warning")))
    lines += delegation_lines(trace, step)
    return lines + [line(("note: ", "muted"), note) for note in step.notes]


def _cycle_text(found: Cycle) -> str:
    return (
        f"The loop cycles every {counted(found.length, found.first.kind)}: "
        f"the graph after {numbered(found.again)} is the same as before {numbered(found.first)}."
    )


def delegation_lines(trace: Trace, step: Step) -> list[Text]:
    """Return lines for the ops that a step left on the CPU and for each partition it created."""
    ops: dict[int, Counter[str]] = {}
    for node_id, info in delegation(trace, step).items():
        node = trace.histories[info.id].first.nodes[node_id]
        ops.setdefault(info.id, Counter())[op_text(node)] += 1
    lines = []
    parents = sorted({trace.graphs[graph].parent or 0 for graph in ops})
    for parent in parents:
        left = Counter(map(op_text, left_on_cpu(trace, step, parent)))
        where = f" in {graph_path(trace, parent)}" if len(parents) > 1 else ""
        if left:
            stayed = f"{counted(left.total(), 'op')} left on the CPU{where}: "
            lines.append(line((stayed, "warning"), _most_common(left)))
        else:
            lines.append(line(f"No op is left on the CPU{where}."))
    for graph, counts in sorted(ops.items()):
        info = trace.graphs[graph]
        backend = f" ({info.backend})" if info.backend else ""
        took = f"{backend} took {counted(counts.total(), 'node')}: "
        lines.append(line((info.name, "title"), took, (_most_common(counts), "muted")))
    return lines


def _most_common(ops: Counter[str]) -> str:
    named = ", ".join(f"{number} {op}" for op, number in ops.most_common(_OPS_NAMED))
    return named + (", …" if len(ops) > _OPS_NAMED else "")


def source_line(trace: Trace, at: str | None) -> str:
    """Return the source line at a location such as `fuse.py:57`, or "" if the trace lacks that
    file.
    """
    label, number = split_location(at or "")
    lines = trace.sources[label].text.split("\n") if label in trace.sources else []
    return lines[number - 1].strip() if 0 < number <= len(lines) else ""


def location(trace: Trace, at: str) -> Text:
    text = source_line(trace, at)
    return line((f"{at}{': ' if text else ''}", "muted"), text)


def _modified_flag(step: Step) -> list[Text]:
    if step.claimed_modified and step.status == "unchanged":
        return [line(("It reported modified=True but changed nothing.", "muted"))]
    if step.claimed_modified is False and step.status == "changed":
        return [line(("It reported modified=False but changed the graph.", "warning"))]
    return []


def _pattern(step: Step) -> list[Text]:
    if step.match and step.match.pattern:
        return [line(("pattern ", "muted"), (step.match.pattern, "matched"))]
    return []


def _error(trace: Trace, step: Step) -> list[Text]:
    error = step.error
    if error is None:
        return []
    first, *rest = printable_lines(error.message.strip())
    lines = [line((f"{error.type}: ", "failed"), first), *map(line, rest)]
    if error.at:
        lines.append(line(("raised at ", "muted"), location(trace, error.at)))
    if error.node is not None:
        graphs = dict.fromkeys((step.graph, *trace.touched_graphs(step)))
        name_of = namer(*(side(step, g) for g in graphs for side in (trace.after, trace.before)))
        lines.append(line(("current node ", "muted"), name_of(error.node)))
    return lines
