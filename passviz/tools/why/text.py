"""What `passviz why` prints."""

from __future__ import annotations

from rich.text import Text

from passviz.render.documents import Document
from passviz.render.ink import Role, line
from passviz.render.labels import printable_lines
from passviz.tools.why.from_trace import Case
from passviz.tools.why.result import Answer, Condition

_ROLES: dict[str, Role] = {"changed": "added", "delegated": "added", "unknown": "warning"}


def why_lines(case: Case, answer: Answer) -> list[Text]:
    node, step = case.node, case.step
    who = f"{step.name}#{step.run} (step {step.id})" if step else answer.by or "the partitioner"
    lines = [
        line(
            (node.name, "title"),
            (f" (node {node.id}, {node.target})", "muted"),
            " and ",
            (who, "title"),
        )
    ]
    lines += [
        line((text, _ROLES.get(answer.verdict, ""))) for text in printable_lines(answer.reason)
    ]
    if answer.at and not answer.conditions:
        lines.append(line((f"at {answer.at}", "muted")))
    for index, condition in enumerate(answer.conditions):
        lines += [line(), *_condition_lines(condition, is_cause=index > 0)]
    if answer.details:
        lines += [line(), *(line((detail, "muted")) for detail in answer.details)]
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
    return {
        "pass": case.step.name if case.step else answer.by,
        "node": case.node.id,
        "reason": answer.reason,
        "at": answer.at,
        "name": case.node.name,
        "step": case.step.id if case.step else None,
        "verdict": answer.verdict,
        "conditions": [
            {
                "at": each.at,
                "path": each.path,
                "function": each.function,
                "code": "\n".join(each.code),
                "facts": list(each.facts),
                "values": dict(each.values),
            }
            for each in answer.conditions
        ],
        "details": list(answer.details),
    }
