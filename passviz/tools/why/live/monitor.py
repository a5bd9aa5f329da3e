"""Waits for the pass or partitioner that a request asks about, and writes the answer."""

from __future__ import annotations

from typing import Any, NoReturn

from msgspec.structs import replace
from torch import fx
from torch.export import ExportedProgram

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import IdOf, LiveGraph, LiveStep
from passviz.capture.patches import Patches
from passviz.capture.tracebacks import failure_text
from passviz.errors import RunStopped
from passviz.tools.why.live.by_pass import PassInquiry
from passviz.tools.why.result import Answer, Question

_STRAYED = Answer(
    "unknown",
    "This run did not come the way that the trace did. If the model, a pass or a package has "
    "changed since, record it again.",
)


class WhyMonitor(Monitor):
    """Starts an inquiry when the pass or partitioner comes, and ends the run with its answer."""

    def __init__(self, context: MonitorContext) -> None:
        question = context.request.task(Question)
        assert question
        self._question = question
        self._writer, self._stop = context.writer, context.stop
        self._patches = Patches()
        self._id_of: IdOf | None = None
        self._listening: PassInquiry | None = None

    def graph_appears(self, graph: LiveGraph) -> None:
        if self._id_of is None and self._question.by is None:
            self._patches.after_import("executorch.exir.backend.partitioner", self._hook)
        self._id_of = graph.id_of

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        if self._is_asked(step.name, step.run):
            node = self._node_in(graph.module)
            if node is not None and node.name != self._question.name:
                self._conclude(_STRAYED)
        self.inner_pass_begins(step.name, step.run, step.subject)

    def inner_pass_begins(self, name: str, run: int, subject: Any) -> None:
        if self._is_asked(name, run) and self._id_of:
            self._listening = PassInquiry(self._patches, self._question, self._id_of, subject)

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        self.inner_pass_ends(step.name, step.run, error)

    def inner_pass_ends(self, name: str, run: int, error: BaseException | None) -> None:
        if not (self._listening and self._is_asked(name, run)):
            return
        self._patches.remove()
        if isinstance(error, KeyboardInterrupt | RunStopped):
            return
        if error and not self._question.fails:
            what = failure_text(error, "pass")
            self._conclude(Answer("unknown", f"This time the pass failed. {what}"))
        self._conclude(self._listening.answer())

    def recording_ends(self, error: BaseException | None) -> None:
        self._patches.remove()

    def _hook(self, module: Any) -> None:
        call = module.Partitioner.__call__
        self._patches.set(
            module.Partitioner, "__call__", lambda *args: self._partition(call, *args)
        )

    def _is_asked(self, name: str, run: int) -> bool:
        return (name, run) == (self._question.by, self._question.run)

    def _node_in(self, module: fx.GraphModule) -> fx.Node | None:
        graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
        nodes = (node for graph in graphs for node in graph.nodes)
        return next(
            (n for n in nodes if self._id_of and self._id_of(n) == self._question.node), None
        )

    def _partition(self, call: Any, partitioner: Any, program: ExportedProgram) -> Any:
        from passviz.tools.why.live.by_partitioner import PartitionerInquiry

        node = self._node_in(program.graph_module)
        if node is None or self._id_of is None:
            return call(partitioner, program)
        if node.name != self._question.name:
            self._conclude(_STRAYED)
        inquiry = PartitionerInquiry(self._patches, self._question, self._id_of, partitioner)
        call(partitioner, program)
        self._patches.remove()
        return self._conclude(inquiry.answer(node))

    def _conclude(self, answer: Answer) -> NoReturn:
        details = (*answer.details, *self._question.asides)
        self._writer.result(replace(answer, details=details))
        self._writer.flush()
        self._stop("tool")  # the rest of the lowering is of no use


MONITOR = WhyMonitor
