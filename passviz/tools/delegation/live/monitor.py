"""Traces each partitioner of a lowering, and stores why it rejected each op."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from torch import fx

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import IdOf, LiveGraph
from passviz.capture.patches import Patches
from passviz.capture.snapshots.tracked_graph import read_meta
from passviz.tools.delegation.result import PartitionerRun, PartitionerRuns
from passviz.trace import GraphInfo
from passviz.trace.conditions import Refusal

if TYPE_CHECKING:
    from passviz.tools.delegation.live.tracer import PartitionerTracer

_PRESERVE_OPS = "_replace_aten_ops_with_transformed_ops"
_TORCH_FRAME = re.compile(r'File "(?:[^"]*/)?torch/(?:[^"]*/)?([^"/]+)", line (\d+)')


class DelegationMonitor(Monitor):
    """Hooks the two places where ExecuTorch consults a partitioner.

    One asks it to tag nodes. The other, earlier one asks which ops to preserve from decomposition.
    """

    def __init__(self, context: MonitorContext) -> None:
        self._writer = context.writer
        self._patches = Patches()
        self._id_of: IdOf | None = None
        self._info_of: Callable[[fx.Graph], GraphInfo | None] = lambda graph: None
        self._tracer: PartitionerTracer | None = None
        self._busy = threading.Lock()  # one partitioner may call another
        self._writer.result(PartitionerRuns())

    def graph_appears(self, graph: LiveGraph) -> None:
        if self._id_of is None:
            self._id_of, self._info_of = graph.id_of, graph.info_of
            self._patches.after_import("executorch.exir.backend.partitioner", self._hook_tagging)
            self._patches.after_import("executorch.exir.program._program", self._hook_filter)

    def recording_ends(self, error: BaseException | None) -> None:
        self._patches.remove()

    def _hook_tagging(self, module: ModuleType) -> None:
        original = module.Partitioner.__call__

        def call(partitioner: Any, exported_program: Any) -> Any:
            proceed = partial(original, partitioner, exported_program)
            with self._tracing(exported_program) as traced:
                if traced is None:
                    return proceed()
                tracer, method = traced
                result = tracer.run(partitioner, proceed)
                refusals = tracer.refusals(partitioner, result)
                self._store(partitioner, method, refusals, _torch_lines(exported_program.graph))
                return result

        self._patches.set(module.Partitioner, "__call__", call)

    def _hook_filter(self, module: ModuleType) -> None:
        original = getattr(module, _PRESERVE_OPS)

        def preserve_ops(name: str, program: Any, partitioner: dict[str, list[Any]]) -> Any:
            proceed = partial(original, name, program, partitioner)
            with self._tracing(program) as traced:
                if traced is None or len(partitioner.get(name) or ()) != 1:
                    return proceed()
                (tracer, method), [asked] = traced, partitioner[name]
                result = tracer.run(asked, proceed, original)
                self._store(asked, method, tracer.filter_refusals(), before_decomposing=True)
                return result

        self._patches.set(module, _PRESERVE_OPS, preserve_ops)

    @contextmanager
    def _tracing(self, program: Any) -> Iterator[tuple[PartitionerTracer, GraphInfo] | None]:
        """Yield the tracer and the program's method, or None if this call should not be traced.

        That is the case for nested calls, and for graphs that are not methods, such as a pattern
        that a pass lowers.
        """
        from passviz.tools.delegation.live.tracer import PartitionerTracer

        method = self._info_of(program.graph)
        if not (self._id_of and method and method.kind == "method" and self._busy.acquire(False)):
            yield None
            return
        try:
            self._tracer = self._tracer or PartitionerTracer(self._id_of)
            yield self._tracer, method
        finally:
            self._busy.release()

    def _store(
        self,
        partitioner: Any,
        method: GraphInfo,
        refusals: Iterable[tuple[int, Refusal]],
        torch_lines: tuple[str, ...] = (),
        before_decomposing: bool = False,
    ) -> None:
        from passviz.tools.delegation.live.tracer import configured_ops

        nodes: dict[Refusal, list[int]] = {}
        for node, refusal in refusals:
            nodes.setdefault(refusal, []).append(node)
        refused = tuple((refusal, tuple(ids)) for refusal, ids in nodes.items())
        configs = () if before_decomposing else configured_ops(partitioner)
        name = type(partitioner).__name__
        run = PartitionerRun(name, method.id, refused, configs, before_decomposing, torch_lines)
        self._writer.result(PartitionerRuns((run,)))
        self._writer.flush()


def _torch_lines(graph: fx.Graph) -> tuple[str, ...]:
    stacks = {str(read_meta(node).get("stack_trace")) for node in graph.nodes}
    frames = {frame for stack in stacks for frame in _TORCH_FRAME.findall(stack)}
    return tuple(sorted(f"{file}:{line}" for file, line in frames))


MONITOR = DelegationMonitor
