"""A model that has the fault, and how others are lowered alike: by a recipe, or a script's flow."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from passviz.analysis.pass_runs import outermost_pass, runs_of
from passviz.analysis.select import failure
from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect import Trials
from passviz.tools.check import Fault, findings
from passviz.tools.reduce.flow import ScriptFlow, variants
from passviz.tools.reduce.flow_source import trial_script
from passviz.tools.reduce.jobs import (
    Cut,
    Extract,
    ReduceJob,
    RunDraft,
    RunTrial,
    ScriptModel,
    WriteScript,
)
from passviz.trace import GraphInfo, Trace
from passviz.trace.step import split_location

# The built-in flows that do slow work on first use, which a warm worker has behind it.
_WARM_FLOWS = {"XnnpackPartitioner": "xnnpack"}
_INSTEAD = "`passviz bisect` and `passviz debug` still work on the script."


@dataclass(frozen=True)
class Lowering:
    """A saved model, and the request that lowers it."""

    request: Request
    flow: ScriptFlow | None = None  # where it was taken out of a script
    model: ScriptModel | None = None  # likewise
    method: str | None = None  # where the file has several

    @property
    def file(self) -> str:
        return self.model.file if self.model else self.request.recipe.model or ""

    @property
    def is_exported(self) -> bool:
        return self.model is None or self.model.kind == "exported"

    def of(self, file: Path) -> Lowering:
        """The same lowering of another model, which holds its own inputs."""
        numerics = replace(self.request.numerics or Numerics(), inputs=None)
        request = replace(self.request, numerics=numerics, afresh=True, method=None)
        if self.flow and self.model:
            return _by_flow(request, self.flow, replace(self.model, file=str(file)))
        recipe = replace(request.recipe, model=str(file), model_sha256=None, sample=None)
        return Lowering(replace(request, recipe=recipe))

    def run(self, runner: TrialRunner, work: Cut | WriteScript | RunDraft) -> str:
        """Has a worker do a job on the model. Gives why it failed, or an empty string."""
        return runner.run_job(self.request, ReduceJob(work, self.model, self.method))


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
    """Where the fault does not tell, the method that was worked on last. Under `torch.compile`,
    the graph that its frame began as."""
    own = (f.graph for f in findings(trace) if f.message.partition("\n")[0] == fault.summary)
    steps = reversed(trace.focused_steps[: fault.step])
    graphs = (trace.step(fault.step).graph if fault.step else None, *own)
    graph = next(filter(None, graphs), None) or next((s.graph for s in steps if s.graph), None)
    graph = graph or min(trace.graphs, default=None)
    method = trace.method_of_graph(graph) if graph else None
    while method and method.source:
        method = trace.graphs[method.source]
    return method


def out_of_script(runner: TrialRunner, whole: Trials, fault: Fault) -> tuple[Case, Trials]:
    """The faulty method, lowered as the script lowers it. Raises InputError where that cannot be
    done, or where it does not bring the same fault."""
    method, title = faulty_method(whole.baseline, fault), whole.request.recipe.title
    if method is None:
        raise InputError(f"{title} fails before it has any graph: {fault.summary}")
    runner.watcher.say(f"Taking {method.name} out of {title}.")
    flow = _extracted(runner, whole, fault, method)
    if flow.problem:
        raise InputError(f"{method.name} cannot be reduced. {flow.problem} {_INSTEAD}")
    wanted, instead = _by_source(whole.baseline, fault), ""
    for number, variant in enumerate(variants(flow, fault.culprit), 1):
        script = runner.folder / f"flow_{number}.py"
        script.write_text(trial_script(variant), encoding="utf-8")
        numerics = replace(whole.request.numerics or Numerics(), inputs=None)
        request = replace(whole.request, numerics=numerics, afresh=True, method=None)
        lowering = _by_flow(request, variant, ScriptModel(flow.model, str(script), flow.kind))
        try:
            trials = Trials(runner, lowering.request)
        except InputError as error:
            instead = str(error)
            continue
        for each in trials.known:
            if wanted.is_same(_by_source(trials.baseline, each)) and each.culprit == fault.culprit:
                trials.fault = each
                return Case(lowering, trials.baseline, each), trials
        instead = trials.fault.summary if trials.fault else ""
    raise InputError(
        f"{method.name} cannot be reduced: lowered by itself, with the script's own calls, it "
        + (f"has another fault. {instead}" if instead else "has no fault.")
        + " So the fault needs something else that the script does, such as another method, a "
        f"patch to a library or an edit outside any pass. {_INSTEAD}"
    )


def _extracted(runner: TrialRunner, whole: Trials, fault: Fault, method: GraphInfo) -> ScriptFlow:
    trace, step = whole.baseline, None
    if fault.step and fault.kind != "runtime":
        step = trace.step(fault.step)
        earlier = [run for run in runs_of(trace, fault.culprit) if run.id <= step.id]
        step = next((run for run in reversed(earlier) if run.graph == step.graph), step)
        step = outermost_pass(trace, step) or step
    inputs = whole.request.numerics.inputs if whole.request.numerics else None
    task = Extract(method.id, method.name, step.id if step else None, str(runner.folder), inputs)
    task = replace(task, is_compiled=bool(method.role))
    again = runner.lower(replace(whole.request, check=False, numerics=None).with_task(task))
    flows = again.results(ScriptFlow)
    ending = again.outcome.message if again.outcome else ""
    return flows[-1] if flows else ScriptFlow(problem=f"A second run ended early. {ending}")


def _by_flow(request: Request, flow: ScriptFlow, model: ScriptModel) -> Lowering:
    text = " ".join(argument.text for call in flow.calls for argument in call.arguments)
    backend = next((name for mark, name in _WARM_FLOWS.items() if mark in text), "")
    backend = "inductor" if flow.compile else backend
    if any(each.kind == "setup" for each in flow.definitions):  # it must come before the imports
        backend = ""
    script = () if backend else (model.trial_script, model.file)
    recipe = replace(request.recipe, script=script, backend=backend)
    if flow.compile:  # which a built-in flow may have led to
        recipe = replace(recipe, model=None, model_sha256=None, sample=None, passes=(), imports=())
    request = replace(request, recipe=recipe)
    return Lowering(
        request.with_task(ReduceJob(RunTrial(), model) if backend else None), flow, model
    )


def raising_line(trace: Trace) -> str:
    """The source of the line that a failed lowering raised at, where the trace has it."""
    failed = failure(trace)
    return source_line(trace, failed.error.at if failed and failed.error else None)


def source_line(trace: Trace, at: str | None) -> str:
    label, line = split_location(at or "")
    lines = trace.sources[label].text.splitlines() if label in trace.sources else []
    return lines[line - 1].strip() if 0 < line <= len(lines) else ""


def _by_source(trace: Trace, fault: Fault) -> Fault:
    """A pass that is copied out of a script raises at the same source, in another file."""
    failed, line = failure(trace), raising_line(trace)
    at = failed.error.at if failed and failed.error else None
    return dataclasses.replace(fault, signature=fault.signature._replace(raised_at=line or at))
