"""Waits for the pass that a question is about, and writes the answer to the trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec.structs import replace
from torch import fx

from passviz.capture.hooks.inductor.entries import is_matcher
from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import IdOf, LiveGraph, LivePattern, LiveStep
from passviz.capture.tracebacks import failure_text
from passviz.errors import RunStopped, did_you_mean
from passviz.tools.why.live.explainer import PassExplainer
from passviz.tools.why.result import DIVERGED, Answer, Question, Reply

if TYPE_CHECKING:
    from passviz.tools.why.live.inductor.explainer import InductorExplainer


class WhyMonitor(Monitor):
    """Traces the pass in question when it runs, then stores the answer and ends the run.

    `delegation` traces the partitioners, so for those this monitor only ends the run afterwards.
    """

    def __init__(self, context: MonitorContext) -> None:
        question = context.request.task(Question)
        assert question
        self._question = question
        self._writer, self._stop, self._refuse = context.writer, context.stop, context.refuse
        self._patterns: InductorExplainer | None = None
        self._passes: list[tuple[str, int]] = []  # the running passes, outermost first
        self._pass_names: set[str] = set()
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
                self._conclude(DIVERGED)
            if step.already_running:
                reason = (
                    f"passviz noticed {step.name} only after it had started, so its conditions "
                    "cannot be traced. Make it a module-level function that takes the graph."
                )
                self._conclude(Answer("unknown", reason))
        self.inner_pass_begins(step.name, step.run, step.subject)

    def inner_pass_begins(self, name: str, run: int, subject: Any) -> None:
        self._passes.append((name, run))
        self._pass_names.add(name)
        if self._is_asked(name, run) and self._id_of and not is_matcher(subject):
            self._explainer = PassExplainer(self._question, self._id_of, subject)

    def matcher_begins(self, matcher: Any, graph: fx.Graph) -> None:
        question, id_of = self._question, self._id_of
        is_asked = question.by is None or (question.by, question.run) in self._passes
        if not (question.nodes and id_of and is_asked):
            return
        if self._explainer and not self._explainer.note_search(graph):
            return
        if self._patterns is None:
            # Importing Inductor takes seconds, and an ExecuTorch lowering does not need it.
            from passviz.tools.why.live.inductor.explainer import InductorExplainer

            nodes = set(question.nodes)
            self._patterns = InductorExplainer(lambda n: id_of(n) in nodes, question.pattern)
        self._patterns.matcher_begins(matcher, graph, self._passes[-1])

    def pattern_begins(self, pattern: LivePattern) -> None:
        if self._patterns:
            self._patterns.pattern_begins(pattern)

    def pattern_ends(
        self, pattern: LivePattern, touched: Sequence[fx.Node], error: BaseException | None
    ) -> None:
        if self._patterns:
            self._patterns.pattern_ends(pattern, touched, error is not None)

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        if step.kind != "pass":
            return
        self.inner_pass_ends(step.name, step.run, error)
        question = self._question
        if question.nodes and question.by is None and step.id >= question.last_step:
            self._stop_tracing()
            self._conclude(self._answer())

    def inner_pass_ends(self, name: str, run: int, error: BaseException | None) -> None:
        del self._passes[-1:]
        if not self._is_asked(name, run):
            return
        self._stop_tracing()
        if isinstance(error, KeyboardInterrupt | RunStopped):
            return
        if error and not self._question.fails:
            what = failure_text(error, "pass")
            self._conclude(Answer("unknown", f"The pass failed in the re-run. {what}"))
        self._conclude(self._answer())

    def recording_ends(self, error: BaseException | None) -> None:
        self._stop_tracing()

    def _stop_tracing(self) -> None:
        if self._patterns:
            self._patterns.stop()
        if self._explainer:
            self._explainer.stop()

    def _answer(self) -> Answer:
        patterns, wanted = self._patterns, self._question.pattern
        if patterns and (nearest := patterns.nearest()):
            return nearest
        known = patterns.names if patterns else set()
        if wanted and wanted not in known:
            hint = did_you_mean(wanted, sorted(known | self._pass_names))
            self._refuse(
                f"No pass or pattern named {wanted!r} ran in this compilation.{hint} Without --by, "
                "`why` lists the patterns that came closest."
            )
        own = self._explainer.answer() if self._explainer else None
        if patterns and (own is None or (patterns.had_node and own.verdict == "not-looked-at")):
            return patterns.none_near()
        return own or Answer("not-looked-at", "No pattern was tried on its graph.")

    def _is_asked(self, name: str, run: int) -> bool:
        return (name, run) == (self._question.by, self._question.run)

    def _node_in(self, live: LiveGraph) -> fx.Node | None:
        graphs = (m.graph for m in live.module.modules() if isinstance(m, fx.GraphModule))
        nodes = (node for graph in graphs for node in graph.nodes)
        return next((node for node in nodes if live.id_of(node) == self._question.node), None)

    def _conclude(self, answer: Answer) -> NoReturn:
        details = (*answer.details, *self._question.notes)
        self._writer.result(Reply(self._question, replace(answer, details=details)))
        self._writer.flush()
        self._stop("tool")  # the rest of the lowering is not needed


MONITOR = WhyMonitor
