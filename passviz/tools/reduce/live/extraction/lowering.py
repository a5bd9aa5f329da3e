"""Takes one method out of a script's run: the model, and the calls that lower it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import fx, nn
from torch.export import ExportedProgram

from passviz.capture.monitor import MonitorContext
from passviz.capture.observer import LiveGraph, LiveStep
from passviz.capture.pass_objects import handle_of
from passviz.capture.snapshots.constants import outside_modes
from passviz.interpret.frozen import BrokenGraph, FrozenGraph, freeze
from passviz.interpret.method_inputs import MethodInputs
from passviz.tools.reduce.flow import Extraction, Flow, FlowCall
from passviz.tools.reduce.jobs import Extract
from passviz.tools.reduce.live.extraction import executorch_calls
from passviz.tools.reduce.live.extraction.call_writer import CallWriter
from passviz.tools.reduce.live.extraction.extractor import Extractor, name_users_parts, problem_text
from passviz.tools.reduce.live.extraction.saved_models import (
    Origins,
    operator_names,
    save_module,
    save_program,
)
from passviz.tools.reduce.live.extraction.user_calls import UserCall

_OUTSIDE_CALLS = (
    "The fault does not come from a pass or a lowering call that can be repeated. If the "
    "script edits the graph itself, put that in a function that takes the graph module."
)
_NO_INPUTS = "The graph has no example inputs, and the script never calls it. Call it once."


@dataclass(eq=False)
class _SeenCall:
    """A call in the script's run, which may turn out to work on the method."""

    call: FlowCall | None = None
    problem: str = ""
    direct: UserCall | None = None  # set if the script calls a pass or a manager directly
    file: Path | None = None  # the exported model that it was given
    module: fx.GraphModule | None = None  # a copy of the plain module that it was given
    operators: frozenset[str] = frozenset()


class LoweringExtractor(Extractor):
    """Extracts the method and the step that its task names, from an ExecuTorch or fx script."""

    def __init__(self, context: MonitorContext, task: Extract) -> None:
        super().__init__(context, task)
        self._inputs, self._origins = MethodInputs(task.inputs), Origins(self._patches)
        self._source = CallWriter(self._calls, self._origins, task.method, self._private)
        self._graphs = {task.graph}  # the method, and its partitions
        self._chain: list[_SeenCall] = []
        self._current: _SeenCall | None = None
        self._faulty: _SeenCall | None = None
        self._is_past_fault = False
        self._fault_is_next = bool(task.position and not task.position.name)
        self._first: tuple[LiveGraph, FrozenGraph] | None = None
        self._modules: list[Any] = []  # every module that has held the method so far
        self._saved = 0
        for stage in executorch_calls.STAGES:
            self._hooks.hook(stage.path, None, partial(self._run_stage, stage))
        self._calls.start()

    def graph_appears(self, graph: LiveGraph) -> None:
        if graph.info.parent in self._graphs:
            self._graphs.add(graph.info.id)
        elif graph.info.id == self._task.graph:
            self._keep_script()
            with suppress(BrokenGraph):
                self._first = graph, freeze(graph)

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        if graph.info.id not in self._graphs:
            return
        if self._current and self._current.direct and self._current.direct.is_over:
            self._current = None
        seen = self._current or self._direct_call(step, graph)
        self._add_to_chain(seen, step, graph)
        if self._is_faulty(step):
            self._write(self._extraction)  # the pass may end the process

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        if graph.info.id in self._graphs:
            seen = self._current
            if seen and seen.direct and seen.direct.is_over:
                seen = None
            last = self._chain[-1] if error and self._chain else None
            self._add_to_chain(seen or last, step, graph)
        self._fault_is_next |= self._is_at_position(step)

    def recording_ends(self, error: BaseException | None) -> None:
        self._calls.stop()
        self._write(self._extraction)
        self._inputs.close()

    def _is_at_position(self, step: LiveStep) -> bool:
        position = self._task.position
        return position is not None and (step.name, step.run) == (position.name, position.run)

    def _is_faulty(self, step: LiveStep) -> bool:
        is_after = self._task.position and self._task.position.is_after
        return self._fault_is_next if is_after else self._is_at_position(step)

    def _add_to_chain(self, seen: _SeenCall | None, step: LiveStep, graph: LiveGraph) -> None:
        if graph.info.id == self._task.graph and graph.module not in self._modules:
            self._modules.append(graph.module)
        if seen and seen not in self._chain:
            self._chain.append(seen)
        if self._is_faulty(step) and not self._is_past_fault:
            self._faulty, self._is_past_fault = seen or self._faulty, True

    def _run_stage(
        self, stage: executorch_calls.Stage, original: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        current = self._current
        if current and not (current.direct and current.direct.is_over):
            return original(*args, **kwargs)
        with self._calls.paused():
            seen = self._current = _SeenCall()
            with _noting_problems(seen), outside_modes():
                given, seen.call = self._source.stage_call(stage, args, kwargs)
                if stage.starts and not self._is_past_fault:
                    self._keep_model(seen, given)
            try:
                return original(*args, **kwargs)
            finally:
                self._current = None
                if seen.file and seen not in self._chain:
                    seen.file.unlink()

    def _direct_call(self, step: LiveStep, graph: LiveGraph) -> _SeenCall:
        seen = _SeenCall()
        # A function is noticed at its first edit, which may be inside a further call.
        running = self._calls.running[::-1]
        own = next((each for each in running if each.runs(step.subject)), None)
        made = own or next(iter(running), None)
        if own and own.args and _is_untraced(own.args[0]):
            own.args[0] = graph.module  # the function traces a model itself, so it can trace this
        given = self._source.model_given(made, step.subject) if made else None
        with _noting_problems(seen):
            if made and given is not None:
                seen.direct, self._current, self._calls.ignored_within = made, seen, made
                seen.call = self._source.direct_call(made, step)
            elif own or step.subject is None:  # it gets the graph in some other way
                seen.problem = _OUTSIDE_CALLS
            else:  # a library calls the pass
                given = graph.module
                seen.call = self._source.pass_call(step, given)
            if not (self._chain or seen.problem):
                self._keep_model(seen, given)
        return seen

    def _keep_model(self, seen: _SeenCall, given: Any) -> None:
        held = handle_of(given)
        if held is None:
            return
        origin = self._origins.of(held.module)
        program = given if isinstance(given, ExportedProgram) else origin and origin[0]
        seen.operators = frozenset(operator_names(held.module))
        if program:
            self._saved += 1
            path = self._folder / f"method-{self._saved}"
            save_program(program, path, self._task.inputs)
            seen.file = path
        else:
            seen.module = copy.deepcopy(held.module)

    def _extraction(self) -> Extraction:
        chain = self._chain
        faulty = self._faulty if self._task.position else next(reversed(chain), None)
        if faulty is None:
            return Extraction(problem=_OUTSIDE_CALLS)
        so_far = chain[: chain.index(faulty) + 1]
        first = next(
            (each for each in reversed(so_far) if each.call and each.call.starts), chain[0]
        )
        chain = chain[chain.index(first) :]
        # The calls after the faulty one are needed only if the fault does not show without them.
        broken = next((each for each in chain if each.problem), None)
        if broken and chain.index(broken) <= chain.index(faulty):
            return Extraction(problem=broken.problem)
        chain = chain[: chain.index(broken)] if broken else chain
        is_exported, file = True, first.file
        if file is None:
            inputs = self._first_inputs()
            if inputs is None or first.module is None:
                return Extraction(problem=_NO_INPUTS)
            file = self._folder / "method"
            is_exported = save_module(first.module, inputs, file)
            name_users_parts(first.module, self._source.expressions.names)
        calls = tuple(self._source.finished(e.call, e.direct) for e in chain if e.call)
        if first.module and not is_exported:
            calls = self._source.with_shapes(calls, first.module)
        flow = Flow("exported" if is_exported else "fx", calls)
        flow = self._completed(flow, self._source.expressions.names, first.operators)
        return Extraction(str(file), flow, chain.index(faulty))

    def _first_inputs(self) -> Any:
        if self._first is None:
            return None
        graph, plan = self._first
        return self._inputs.of(graph, plan) or self._inputs.of_a_call(self._modules, plan)


def _is_untraced(value: Any) -> bool:
    return isinstance(value, nn.Module) and not isinstance(value, fx.GraphModule)


@contextmanager
def _noting_problems(seen: _SeenCall) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        seen.problem = problem_text(error)
