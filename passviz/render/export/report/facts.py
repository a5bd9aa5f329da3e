"""What the page's side panel says of the trace, a step and a node."""

from __future__ import annotations

from typing import Any

from passviz.render import labels
from passviz.render.ink import counted, seconds_text
from passviz.render.labels import Namer
from passviz.render.text.details import location
from passviz.render.text.titles import run_facts
from passviz.trace import Node, Step, Trace

Facts = list[tuple[str, str]]


def headline(trace: Trace) -> str:
    parts = run_facts(trace)
    if trace.outcome is None:
        parts.append("the trace was cut short")
    elif trace.outcome.status != "done":
        parts.append(f"the lowering {trace.outcome.status}")
    return labels.printable(" · ".join(parts))


def step_facts(trace: Trace, step: Step) -> Facts:
    error = step.error
    return _stated(
        ("error", error and f"{error.type}: {error.message}"),
        ("raised at", error and error.at and location(trace, error.at).plain),
        ("step", f"{step.id}: {step.key}"),
        ("code", step.at),
        ("time", seconds_text(step.seconds)),
        ("claimed", step.claimed_modified is not None and f"modified={step.claimed_modified}"),
        ("skipped", step.skip_reason),
        ("pattern", step.match and step.match.pattern),
        *(("note", note) for note in step.notes),
        ("traceback", error and error.traceback),
    )


def node_facts(node: Node, name_of: Namer) -> dict[str, Any]:
    value, binding = node.val, node.binding
    constant = binding.constant if binding else None
    return {
        "id": node.id,
        "name": labels.printable(node.name),
        "op": labels.printable(node.target if node.is_call else node.op),
        "value": labels.value_text(value),
        "module": labels.printable(node.origin.module),
        "facts": _stated(
            ("args", labels.arguments_text(node, name_of)),
            ("dialect", node.call.dialect),
            ("strides", value and value.strides and list(value.strides)),
            *(value.ranges if value else ()),
            ("holds", binding and f"{binding.role} {binding.key}"),
            ("size", constant and counted(constant.size, "byte")),
            ("range", constant and constant.low and f"{constant.low}..{constant.high}"),
            ("source", node.origin.source),
            ("made at", node.origin.made_at),
            *node.meta,
        ),
    }


def _stated(*facts: tuple[str, object]) -> Facts:
    return [
        (labels.printable(name), "\n".join(labels.printable_lines(str(fact))))
        for name, fact in facts
        if fact
    ]
