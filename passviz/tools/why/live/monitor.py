"""Waits for the pass that a request asks about, and writes the answer."""

from __future__ import annotations

from typing import Any, NoReturn

from msgspec.structs import replace
from torch import fx

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import IdOf, LiveGraph, LiveStep
from passviz.capture.tracebacks import failure_text
from passviz.errors import RunStopped
from passviz.tools.why.live.explainer import PassExplainer
from passviz.tools.why.result import STRAYED, Answer, Question, Reply


class WhyMonitor(Monitor):
    """Traces the pass when it comes, and ends the run with its answer.

    Partitioners are traced by `delegation`, so for those it only ends the run once they are done.
    """

    def __init__(self, context: MonitorContext) -> None:
        question = context.request.task(Question)
        assert question
        self._question = question
        self._writer, self._stop = context.writer, context.stop
        self._id_of: IdOf | None = None
        self._explainer: PassExplainer | None = None
        self._writer.result(Reply(question))

    def graph_appears(self, graph: LiveGraph) -> None:
        self._id_of = graph.id_of

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        if 0 < self._question.last_step < step.id:
            self._stop("tool")
        if self._is_asked(step.name, step.run):
            node = self._node_in(graph)
            if node is not None and node.name != self._question.name:
                self._conclude(STRAYED)
        self.inner_pass_begins(step.name, step.run, step.subject)

    def inner_pass_begins(self, name: str, run: int, subject: Any) -> None:
        if self._is_asked(name, run) and self._id_of:
            self._explainer = PassExplainer(self._question, self._id_of, subject)

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        self.inner_pass_ends(step.name, step.run, error)

    def inner_pass_ends(self, name: str, run: int, error: BaseException | None) -> None:
        if not (self._explainer and self._is_asked(name, run)):
            return
        self._explainer.stop()
        if isinstance(error, KeyboardInterrupt | RunStopped):
            return
        if error and not self._question.fails:
            what = failure_text(error, "pass")
            self._conclude(Answer("unknown", f"This time the pass failed. {what}"))
        self._conclude(self._explainer.answer())

    def recording_ends(self, error: BaseException | None) -> None:
        if self._explainer:
            self._explainer.stop()

    def _is_asked(self, name: str, run: int) -> bool:
        return (name, run) == (self._question.by, self._question.run)

    def _node_in(self, live: LiveGraph) -> fx.Node | None:
        graphs = (m.graph for m in live.module.modules() if isinstance(m, fx.GraphModule))
        nodes = (node for graph in graphs for node in graph.nodes)
        return next((node for node in nodes if live.id_of(node) == self._question.node), None)

    def _conclude(self, answer: Answer) -> NoReturn:
        details = (*answer.details, *self._question.asides)
        self._writer.result(Reply(self._question, replace(answer, details=details)))
        self._writer.flush()
        self._stop("tool")  # the rest of the lowering is of no use


MONITOR = WhyMonitor
