"""Takes the faulty method out of a script, with the shortest flow that still shows the fault."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from itertools import count

from msgspec import json
from msgspec.structs import replace

from passviz.analysis.pass_runs import outermost_pass, runs_of
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect import Trials
from passviz.tools.check import Fault
from passviz.tools.reduce.cases import Case, Lowering, faulty_method
from passviz.tools.reduce.flow import Extraction, Flow, candidate_flows
from passviz.tools.reduce.flow_source import trial_script
from passviz.tools.reduce.jobs import Extract, FaultPosition, ScriptModel
from passviz.tools.reduce.shrinking import fewest_needed
from passviz.trace import Trace

_ALTERNATIVES = "`passviz bisect` and `passviz debug` still work on the script."


def case_from_script(
    runner: TrialRunner, whole: Trials, fault: Fault, keep_values: bool
) -> tuple[Case, Trials]:
    """Return the faulty method, lowered by the script's own calls, and the trials of that.

    Raises InputError if the method cannot be taken out, or does not have the fault on its own.
    """
    method, title = faulty_method(whole.baseline, fault), whole.request.recipe.title
    if method is None:
        raise InputError(f"{title} fails before it has any graph: {fault.summary}")
    runner.watcher.say(f"Taking {method.name} out of {title}.")
    extraction = extract(runner, whole.request, whole.baseline, fault)
    if extraction.problem:
        raise InputError(f"{method.name} cannot be reduced. {extraction.problem} {_ALTERNATIVES}")
    search = _FlowSearch(runner, whole, fault, extraction.model)
    for flow in candidate_flows(extraction, fault.culprit):
        if found := search.try_flow(flow, keep_values):
            return found
    result = f"has another fault. {search.other_fault}" if search.other_fault else "has no fault."
    raise InputError(
        f"{method.name} cannot be reduced: lowered by itself, with the script's own calls, it "
        f"{result} So the fault needs something else that the script does, such as another "
        f"method, a patch to a library or an edit outside any pass. {_ALTERNATIVES}"
    )


class _FlowSearch:
    """Runs flows on the extracted model, looking for the script's fault."""

    def __init__(self, runner: TrialRunner, whole: Trials, fault: Fault, model: str) -> None:
        self._runner, self._request, self._model = runner, whole.request, model
        self._fault = fault
        self._numbers = count(1)
        self._found: tuple[Case, Trials] | None = None  # the latest run that had the fault
        self.other_fault = ""  # what the latest run had instead

    def try_flow(self, flow: Flow, keep_values: bool) -> tuple[Case, Trials] | None:
        """Look for the fault with as few of the script's private values as possible."""

        def has_fault(real: Collection[str]) -> bool:
            return self._run(with_real(flow, real))

        hidden = trial_script(flow)
        markers = (each.marker for each in flow.private)
        used = [each for each in markers if trial_script(with_real(flow, [each])) != hidden]
        if keep_values or not used:
            has_fault(used)
        elif not has_fault([]) and has_fault(used):
            fewest_needed([used], has_fault)
        return self._found

    def _run(self, flow: Flow) -> bool:
        script = self._runner.folder / f"flow_{next(self._numbers)}.py"
        script.write_text(trial_script(flow), encoding="utf-8")
        model = ScriptModel(self._model, str(script), flow.kind)
        lowering = Lowering.by_flow(self._request, flow, model)
        try:
            trials = Trials(self._runner, lowering.request)
        except InputError as error:
            self.other_fault = str(error)
            return False
        self.other_fault = trials.fault.summary if trials.fault else ""
        for each in trials.known:
            # A pass that is copied out of the script raises from another file.
            is_same = _anywhere(each).is_same(_anywhere(self._fault))
            if is_same and each.culprit == self._fault.culprit:
                trials.fault = each
                self._found = Case(lowering, trials.baseline, each), trials
                return True
        return False


def extract(runner: TrialRunner, request: Request, trace: Trace, fault: Fault) -> Extraction:
    """Run a script again, and take out the method that has the fault, with its flow."""
    method = faulty_method(trace, fault)
    assert method
    inputs = request.numerics.inputs if request.numerics else None
    answer = runner.folder / "extraction.json"
    answer.unlink(missing_ok=True)
    position = _position(trace, fault)
    task = Extract(method.id, method.name, position, str(answer), inputs, bool(method.role))
    again = runner.lower(replace(request, check=False, numerics=None).with_task(task))
    if answer.exists():
        return json.decode(answer.read_bytes(), type=Extraction)
    ending = again.outcome.message if again.outcome else ""
    return Extraction(problem=f"A second run of the script ended early. {ending}")


def _position(trace: Trace, fault: Fault) -> FaultPosition | None:
    if not fault.step or fault.kind == "runtime":
        return None
    step = trace.step(fault.step)
    earlier = [run for run in runs_of(trace, fault.culprit) if run.id <= step.id]
    step = next((run for run in reversed(earlier) if run.graph == step.graph), step)
    if run := outermost_pass(trace, step):
        return FaultPosition(run.name, run.run)
    passes = (outermost_pass(trace, each) for each in reversed(trace.steps[: step.id]))
    previous = next(filter(None, passes), None)
    return FaultPosition(*((previous.name, previous.run) if previous else ("", 0)), is_after=True)


def with_real(flow: Flow, markers: Collection[str]) -> Flow:
    """Return the flow with the real values of these private values, and stand-ins for the rest."""
    private = (replace(each, is_needed=each.marker in markers) for each in flow.private)
    return replace(flow, private=tuple(private))


def _anywhere(fault: Fault) -> Fault:
    return dataclasses.replace(fault, signature=fault.signature._replace(raised_at=None))
