"""Builds the request for a re-run that answers a question, and reads the answer from its trace."""

from __future__ import annotations

from msgspec.structs import replace

from passviz.analysis.lineage import events
from passviz.protocol.request import Request
from passviz.tools.delegation import asking
from passviz.tools.why.from_trace import examine
from passviz.tools.why.lookup import Case
from passviz.tools.why.result import DIVERGED, Answer, Question, Reply
from passviz.trace import Recipe, Trace


def why_request(recipe: Recipe, question: Question, timeout: float | None = None) -> Request:
    """Return a request whose run stops once it has the answer, so its trace is incomplete."""
    request = Request(recipe, timeout=timeout).with_task(question)
    return asking(request) if question.asks_partitioners else request


def read_answer(rerun: Trace) -> Answer:
    replies = rerun.results(Reply)
    if not replies:
        return _no_answer(rerun)
    question, answer = replies[-1].question, replies[-1].answer
    if question.asks_partitioners:
        answer = _partitioner_answer(rerun, question)
    answer = replace(answer or _no_answer(rerun), is_compiled=bool(question.nodes))
    return replace(answer, method=question.method, graph=question.graph)


def _partitioner_answer(rerun: Trace, question: Question) -> Answer | None:
    """Examine the re-run's trace, which now includes the partitioners' decisions."""
    method = next((g for g in rerun.graphs.values() if g.name == question.method), None)
    if method is None or not any(step.name == "partition" for step in rerun.steps):
        return None
    firsts = (history.first.nodes.get(question.node) for history in rerun.histories.values())
    versions = [*filter(None, firsts), *(event.node for event in events(rerun, question.node))]
    node = next((each for each in versions if each.target == question.target), None)
    answer = examine(rerun, Case(node, None, method.id)) if node else DIVERGED
    return answer if isinstance(answer, Answer) else None


def _no_answer(rerun: Trace) -> Answer:
    outcome = rerun.outcome
    if outcome and outcome.status == "done":
        return Answer(
            "unknown",
            "The re-run never reached that step. If the model, a pass or a package has changed "
            "since the trace was made, record it again.",
        )
    return Answer(
        "unknown", f"The re-run ended without an answer. {outcome.message if outcome else ''}"
    )
