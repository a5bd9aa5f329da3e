"""Describes a model that has the fault, and how to lower other models in the same way."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from msgspec import json
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.session.trial_runner import TrialRunner
from passviz.tools.check import Fault
from passviz.tools.reduce.flow import Flow
from passviz.tools.reduce.jobs import ReduceJob, RunTrial, ScriptModel, Work
from passviz.trace import GraphInfo, Trace

# A flow that uses one of these does slow work on first use, which the backend's warm worker has
# already done.
_WARM_BACKENDS = {"XnnpackPartitioner": "xnnpack"}

_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Lowering:
    """A saved model, and the request that lowers it."""

    request: Request
    flow: Flow | None = None  # set if the model was taken out of a script
    model: ScriptModel | None = None  # set along with `flow`
    method: str | None = None  # set if the file has several

    @classmethod
    def by_flow(cls, request: Request, flow: Flow, model: ScriptModel) -> Lowering:
        """Return the lowering of a script's model by its trial script."""
        request = _for_another_model(request)
        names = {each.name for each in flow.definitions}
        backend = next((warm for name, warm in _WARM_BACKENDS.items() if name in names), "")
        backend = "inductor" if flow.compile else backend
        if flow.sets_environment_first:
            backend = ""
        script = () if backend else (model.trial_script, model.file)
        recipe = replace(request.recipe, script=script, backend=backend)
        if flow.compile:  # the frame may have come from a model under --backend inductor
            recipe = replace(
                recipe, model=None, model_sha256=None, sample=None, passes=(), imports=()
            )
        job = ReduceJob(RunTrial(), model) if backend else None
        return cls(replace(request, recipe=recipe).with_task(job), flow, model)

    @property
    def file(self) -> str:
        return self.model.file if self.model else self.request.recipe.model or ""

    @property
    def is_exported(self) -> bool:
        return self.model is None or self.model.kind == "exported"

    def of(self, file: Path) -> Lowering:
        """Return the same lowering of another model."""
        if self.flow and self.model:
            return Lowering.by_flow(self.request, self.flow, replace(self.model, file=str(file)))
        request = _for_another_model(self.request)
        recipe = replace(request.recipe, model=str(file), model_sha256=None, sample=None)
        return Lowering(replace(request, recipe=recipe))

    def ask(self, runner: TrialRunner, work: Work, answer: type[_Answer]) -> _Answer:
        """Have a worker do a job on the model. Raises InputError if the job fails."""
        file = runner.folder / "answer.json"
        file.unlink(missing_ok=True)
        job = ReduceJob(work, self.model, self.method, str(file))
        if (problem := runner.run_job(self.request, job)) or not file.exists():
            raise InputError(problem or "The worker ended without an answer.")
        return json.decode(file.read_bytes(), type=answer)


@dataclass(frozen=True)
class Case:
    """A lowering that was seen to have the fault."""

    lowering: Lowering
    trace: Trace
    fault: Fault

    @property
    def graph(self) -> GraphInfo | None:
        return faulty_method(self.trace, self.fault)


def faulty_method(trace: Trace, fault: Fault) -> GraphInfo | None:
    """Return the method that has the fault, or else the one that was worked on last.

    Under `torch.compile`, this is the first graph of the faulty frame.
    """
    earlier = (step.graph for step in reversed(trace.focused_steps[: fault.step]))
    graphs = (trace.step(fault.step).graph if fault.step else None, fault.graph, *earlier)
    graph = next(filter(None, graphs), None) or min(trace.graphs, default=None)
    method = trace.method_of_graph(graph) if graph else None
    while method and method.source:
        method = trace.graphs[method.source]
    return method


def _for_another_model(request: Request) -> Request:
    """Drop what fits only the user's model. A smaller one brings its own inputs."""
    recipe = replace(request.recipe, calibration=None, calibration_sha256=None)
    numerics = replace(request.numerics or Numerics(), inputs=None)
    return replace(request, recipe=recipe, numerics=numerics, afresh=True, method=None)
