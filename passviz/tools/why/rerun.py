"""Asks a re-run of the lowering what a trace alone cannot say."""

from __future__ import annotations

from passviz.protocol.request import Request
from passviz.tools.why.result import Answer, Question
from passviz.trace import Recipe, Trace


def why_request(recipe: Recipe, question: Question, timeout: float | None = None) -> Request:
    """Its run ends as soon as it has the answer. Its trace is of no other use."""
    return Request(recipe, timeout=timeout).with_task(question)


def read_answer(rerun: Trace) -> Answer:
    if answers := rerun.results(Answer):
        return answers[0]
    outcome = rerun.outcome
    if outcome and outcome.status == "done":
        return Answer(
            "unknown",
            "This run never came to that step. If the model, a pass or a package has changed "
            "since the trace was made, record it again.",
        )
    return Answer("unknown", f"The run ended with no answer. {outcome.message if outcome else ''}")
