"""Asks a re-run of the lowering what a trace alone cannot say."""

from __future__ import annotations

from passviz.protocol.request import Request
from passviz.protocol.why import Answer, Question, answer_among
from passviz.trace import Recipe, Trace


def why_request(recipe: Recipe, question: Question, timeout: float | None = None) -> Request:
    """Its run ends as soon as it has the answer. Its trace is of no other use."""
    return Request(recipe, timeout=timeout, why=question)


def read_answer(rerun: Trace) -> Answer:
    if answer := answer_among(rerun.notes):
        return answer
    outcome = rerun.outcome
    if outcome and outcome.status == "done":
        return Answer(
            "unknown",
            "This run never came to that step. If the model, a pass or a package has changed "
            "since the trace was made, record it again.",
        )
    return Answer("unknown", f"The run ended with no answer. {outcome.message if outcome else ''}")
