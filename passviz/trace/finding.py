"""Something wrong with a lowering, or worth knowing about it."""

from typing import Literal

from passviz.trace.node import Data

FindingKind = Literal[
    "crash",
    "runtime",
    "invalid-graph",
    "stale-meta",
    "numerics",
    "postcondition",
    "iteration-limit",
    "oscillation",
    "unreported-change",
    "discarded",
    "false-modified",
    "undone",
]
Severity = Literal["error", "warning", "note"]


class Finding(Data, frozen=True):
    kind: FindingKind
    severity: Severity
    message: str
    step: int | None = None
    culprit: str | None = None  # the pass that brought the fault; None where none can be shown to
    node: int | None = None
