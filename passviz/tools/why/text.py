"""The text and the JSON that `passviz why` prints."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

from passviz.render.documents import Document
from passviz.render.ink import Role, counted, line
from passviz.render.labels import printable_lines
from passviz.tools.why.drawing import drawing_lines
from passviz.tools.why.lookup import Case, FoundNode
from passviz.tools.why.result import Answer, NearPattern
from passviz.trace.conditions import Condition

_ROLES: dict[str, Role] = {"changed": "added", "delegated": "added", "unknown": "warning"}
_OTHERS_SHOWN = 6


def why_lines(case: Case, answer: Answer) -> list[Text]:
    node, step = case.node, case.step
    several = len(answer.partitioners) > 1
    who = counted(len(answer.partitioners), "partitioner") if several else answer.by
    if answer.is_compiled:
        who = case.pattern or answer.pattern or "the patterns"
    if step:
        part = f", {case.iteration.name}" if case.iteration else ""
        who = f"{step.name}#{step.run}{part} (step {(case.iteration or step).id})"
    where = f", in {answer.graph}" if answer.graph not in ("", "forward") else ""
    lines = [
        line(
            (node.name, "title"),
            (f" (node {node.id}, {node.target}{where})", "muted"),
            " and ",
            (who or "the partitioner", "title"),
        )
    ]
    role = _ROLES.get(answer.verdict, "")
    if answer.patterns:
        lines.append(
            _pattern_line(answer.patterns[0], "" if case.pattern else "The closest pattern is ")
        )
    lines += [line((text, role)) for text in printable_lines(answer.reason)]
    if answer.drawing:
        lines += [line(), *drawing_lines(answer.drawing)]
    elif answer.at and not (answer.conditions or answer.patterns):
        lines.append(line((f"at {answer.at}", "muted")))
    if answer.verdict == "delegated":
        lines += [line(f"Earlier, {each.label}: {each.reason}") for each in answer.partitioners]
    else:
        lines += _chain_lines(answer.partitioners if several else [answer])
    for index, near in enumerate(answer.patterns[1:]):
        at = f" [{near.answer.at}]" if near.answer.conditions else ""
        lines += [line()] * (index == 0)
        reason = (
            "The reason is the same." if near.answer.reason == answer.reason else near.answer.reason
        )
        lines += [_pattern_line(near, "Next closest: "), line("  ", reason, (at, "muted"))]
    if answer.details:
        lines += [line(), *(line((detail, "muted")) for detail in answer.details)]
    return lines


def other_nodes_text(chosen: FoundNode, others: Sequence[FoundNode]) -> str:
    """Say which of several matching nodes was chosen, and how to choose another."""
    across = any(each.method != chosen.method for each in others)

    def named(found: FoundNode) -> str:
        method = f" in {found.method.name}" if across else ""
        return f"{found.node.name}{method} (node {found.node.id})"

    listed = [*map(named, others[:_OTHERS_SHOWN]), *["…"] * (len(others) > _OTHERS_SHOWN)]
    return (
        f"{len(others) + 1:,} nodes match. Showing {named(chosen)}. To choose another, give "
        f"{'--method or ' if across else ''}its id: {', '.join(listed)}"
    )


def other_nodes_document(others: Sequence[FoundNode]) -> list[Document]:
    return [{"node": node.id, "name": node.name, "method": method.name} for node, method in others]


def _pattern_line(near: NearPattern, opening: str) -> Text:
    place = ", ".join(filter(None, (near.at, f"in {near.pass_name}#{near.run}")))
    has = f"{near.agreeing} of its {near.size} ops"
    if near.agreeing == near.size:
        has = {1: "its one op", 2: "both of its ops"}.get(near.size, f"all {near.size} of its ops")
    return line(
        opening, (near.name, "matched"), (f" ({place})", "muted"), f": the graph has {has}."
    )


def _chain_lines(answers: Sequence[Answer]) -> list[Text]:
    """Show each chain of conditions once, under the names of the partitioners that share it."""
    labels: dict[tuple[Condition, ...], list[str]] = {}
    for answer in answers:
        labels.setdefault(answer.conditions, []).append(answer.label)
    lines = []
    for chain, names in labels.items():
        for index, condition in enumerate(chain):
            heading = [line((", ".join(names), "title"))] if len(labels) > 1 and not index else []
            lines += [line(), *heading, *_condition_lines(condition, is_cause=index > 0)]
    return lines


def _condition_lines(condition: Condition, is_cause: bool) -> list[Text]:
    lines = [
        line(
            ("because of " if is_cause else "", "muted"),
            (condition.at, "title"),
            (f" in {condition.function}", "muted"),
        )
    ]
    for number, code in enumerate(condition.code, condition.first_line):
        role: Role = "matched" if condition.at.endswith(f":{number}") else ""
        lines.append(line((f"{number:>5} │ ", "muted"), (code.expandtabs(4), role)))
    outcome = ", ".join(filter(None, (" and ".join(condition.facts), condition.effect)))
    lines.append(line(" " * 8, (outcome, "changed")))
    return lines + [
        line(" " * 8, (f"{name} = ", "muted"), value) for name, value in condition.values
    ]


def why_document(case: Case, answer: Answer) -> Document:
    nearest = answer.patterns[0] if answer.patterns else None
    return {
        "pass": case.step.name if case.step else answer.by,
        "node": case.node.id,
        "reason": answer.reason,
        "at": answer.at,
        "name": case.node.name,
        "step": case.step.id if case.step else None,
        "iteration": case.iteration.id if case.iteration else None,
        "verdict": answer.verdict,
        "conditions": [*map(_condition_document, answer.conditions)],
        "details": list(answer.details),
        "method": answer.method,
        "graph": answer.graph,
        "partitioners": [{"pass": each.label, **_brief(each)} for each in answer.partitioners],
        "replacements": [
            {"node": each.node, "name": each.name, "target": each.target, **_brief(each.answer)}
            for each in answer.replacements
        ],
        "pattern": nearest.name if nearest else answer.pattern or case.pattern or None,
        "patterns": [*map(_pattern_document, answer.patterns)],
    }


def _pattern_document(near: NearPattern) -> Document:
    return {
        "pattern": near.name,
        "pass": near.pass_name,
        "defined_at": near.at,
        "agreeing": near.agreeing,
        "ops": near.size,
        **_brief(near.answer),
        "difference": [
            {"pattern": op.pattern or None, "graph": op.graph or None, "state": op.state}
            for op in near.answer.drawing
        ],
    }


def _brief(answer: Answer) -> Document:
    return {
        "verdict": answer.verdict,
        "reason": answer.reason,
        "at": answer.at,
        "conditions": [*map(_condition_document, answer.conditions)],
    }


def _condition_document(condition: Condition) -> Document:
    return {
        "at": condition.at,
        "path": condition.path,
        "function": condition.function,
        "code": "\n".join(condition.code),
        "facts": list(condition.facts),
        "values": dict(condition.values),
    }
