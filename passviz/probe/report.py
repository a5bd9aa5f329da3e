"""Where probes put what they find."""

from __future__ import annotations

from typing import Protocol

from passviz.capture.observer import LiveStep
from passviz.trace import Finding


class Report(Protocol):
    """A recorder or a trace writer."""

    def finding(self, finding: Finding) -> None: ...

    def note(self, text: str) -> None: ...


def culprit(step: LiveStep) -> str | None:
    """What happens between passes is the work of none of them."""
    return step.name if step.kind == "pass" else None


def is_shipped(step: LiveStep) -> bool:
    """False for a user's own pass, which cannot lean on what a pipeline does next."""
    package = getattr(step.subject, "__module__", "").partition(".")[0]
    return step.kind != "pass" or package in ("executorch", "torch", "torchao")


def subject(step: LiveStep) -> str:
    return step.name if step.kind == "pass" else f"The step between passes ({step.name})"
