"""Times each program and each compiled graph that a recording produces."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import IdOf, LiveCompile, LiveGraph, LiveProgram, LiveStep
from passviz.capture.patches import Patches
from passviz.diagnostics import is_strict, log
from passviz.errors import InputError
from passviz.interpret.inputs import model_inputs
from passviz.interpret.isolation import ChildFailed, isolated
from passviz.interpret.samples_file import SamplesFile
from passviz.interpret.text import error_text
from passviz.interpret.timing.alternation import slowdown
from passviz.interpret.timing.runtime import RuntimeMethod
from passviz.interpret.timing.workloads import TIMEOUT_SECONDS, CannotRun, Workload, inputs_text
from passviz.pte.program import program_of
from passviz.tools.profile.live import inductor, programs
from passviz.tools.profile.live.instructions import EmissionWatcher
from passviz.tools.profile.task import TimeProgram
from passviz.trace.timings import MethodTimes, Slowdown, Timings

if TYPE_CHECKING:
    from torch import fx

_MOST_INPUTS_LISTED = 64


class ProfileMonitor(Monitor):
    """Follows nodes into instructions and kernels, times those, and stores the results."""

    def __init__(self, context: MonitorContext) -> None:
        self._context = context
        self._task = task = context.request.task(TimeProgram) or TimeProgram()
        self._threads = task.threads or 1
        self._focus = context.request.method
        self._tracked_id: IdOf = lambda node: None
        self._patches = Patches()
        self._emission = EmissionWatcher(self._patches, self._id_of)
        self._kernels = inductor.KernelWatcher(self._patches, self._id_of)
        self._times: dict[object, MethodTimes] = {}
        self._for_dump: list[programs.FinishedMethod] = []
        self._workloads: dict[str, Workload] = {}  # kept only for --worth
        self._misfits: list[InputError] = []  # for each method that --inputs does not fit
        self._inputs_used = False
        self._examples: dict[int, tuple[Any, list[Any]]] = {}  # as given and flat, by graph id
        try:  # bad files are refused before the lowering, which may be long
            self._samples = SamplesFile(task.inputs) if task.inputs else None
            self._dump = programs.read_dump(task.etdump) if task.etdump else None
        except InputError as error:
            context.refuse(str(error))

    def _id_of(self, node: fx.Node) -> int | None:
        return self._tracked_id(node)

    def graph_appears(self, graph: LiveGraph) -> None:
        self._tracked_id = graph.id_of
        self._note_examples(graph)

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        self._note_examples(graph)

    def _note_examples(self, graph: LiveGraph) -> None:
        """Keep a method's latest example inputs, which the finished program no longer has."""
        given = getattr(graph.program, "example_inputs", None)
        if given is None or graph.info.kind != "method":
            return
        if given is not self._examples.get(graph.info.id, (None,))[0]:
            self._examples[graph.info.id] = given, model_inputs(graph.program, None)

    def program_finished(self, program: LiveProgram) -> None:
        emitted = self._emission.take(program.manager.executorch_program.execution_plan)
        files = program_of(program.manager)
        for name, info in program.methods.items():
            method = programs.FinishedMethod(MethodTimes(name, info.id), emitted[name])
            if self._dump:
                self._for_dump.append(method)
            elif self._focus in (None, name, info.name):
                inputs, origin = self._inputs(program.manager.exported_program(name), name, info.id)
                workload = RuntimeMethod.of(files, name, inputs)
                self._keep(info.name, workload)
                if not self._task.baseline:
                    times = programs.time_here(method, workload, self._threads)
                    self._times[object()] = replace(times, inputs_from=origin)

    def compile_begins(self, compile: LiveCompile) -> None:
        if self._task.threads:
            from torch._inductor import config

            config.cpp.threads = self._task.threads  # the count is written into each kernel

    def graph_compiled(self, graph: LiveGraph, compiled: Any) -> None:
        """Time the graph at its first call, which is when its real inputs are known."""
        kernels, info = self._kernels.take(), graph.info
        call = getattr(compiled, "current_callable", None)
        if self._focus not in (None, info.name):
            return
        problem = "it was never called" if call else "it was compiled ahead of time"
        self._times[info.id] = MethodTimes(info.name, info.id, problem=problem)

        def first_call(inputs: list[Any]) -> Any:
            if compiled.current_callable is first_call:
                compiled.current_callable = call
                self._times[info.id] = self._time_compiled(info.id, compiled, inputs, kernels)
            return compiled.current_callable(inputs)

        if call:
            compiled.current_callable = first_call

    def backend_returned(self, graph: LiveGraph, compiled: Any) -> None:
        problem = "only Inductor's kernels can be timed, and another backend compiled it"
        self._times[graph.info.id] = MethodTimes(graph.info.name, graph.info.id, problem=problem)

    def recording_ends(self, error: BaseException | None) -> None:
        self._patches.remove()
        task, times = self._task, list(self._times.values())
        try:
            if self._misfits and not self._inputs_used:
                raise self._misfits[0]
            if task.etdump and self._dump and (self._for_dump or times):
                times = self._times_on_device(task.etdump, self._dump)
        except InputError as refusal:
            self._context.refuse(str(refusal))
        if task.save_to:
            Path(task.save_to).write_bytes(pickle.dumps(self._workloads))
        slowdowns = self._slowdowns(task.baseline) if task.baseline and error is None else []
        self._context.writer.result(Timings(tuple(times), tuple(slowdowns)))

    def _times_on_device(self, path: str, calls: Sequence[Any]) -> list[MethodTimes]:
        if not self._for_dump:
            raise InputError("--etdump is for ExecuTorch, and this is a run of torch.compile.")
        rate = self._task.tick_rate
        return programs.times_on_device(self._for_dump, path, calls, rate, self._focus)

    def _inputs(self, exported: Any, name: str, graph: int) -> tuple[list[Any], str]:
        _, examples = self._examples.get(graph, (None, None))
        try:
            chosen = programs.chosen_inputs(exported, name, self._samples, examples)
        except InputError as error:  # the file may be meant for another method
            self._misfits.append(error)
            return programs.chosen_inputs(exported, name, None, examples)
        self._inputs_used = True
        return chosen

    def _keep(self, name: str, workload: Workload) -> None:
        if self._task.save_to or self._task.baseline:
            self._workloads[name] = workload

    def _time_compiled(
        self, graph: int, compiled: Any, inputs: list[Any], kernels: Sequence[inductor.Kernel]
    ) -> MethodTimes:
        """Time a compiled graph. This runs inside the script's call, so it must not raise."""
        times = replace(
            self._times[graph],
            problem="",
            inputs=inputs_text(inputs[:_MOST_INPUTS_LISTED]),
            inputs_from="the inputs and weights of its first call",
        )
        if self._samples and self._context.request.recipe.script:
            self._misfits.append(
                InputError("A compiled graph is timed on the script's own call. Omit --inputs.")
            )
        try:
            workload = inductor.compiled_graph(compiled, inputs)
            self._keep(times.method, workload)
            if self._task.baseline:
                return times
            call = compiled.current_callable
            return inductor.time_kernels(times, call, workload, kernels, self._threads)
        except CannotRun as reason:
            return replace(times, problem=str(reason))
        except Exception as error:
            if is_strict():
                raise
            log.exception("timing %s failed", times.method)
            return replace(times, problem=f"repeating its call raised {error_text(error)}")

    def _slowdowns(self, path: str) -> list[Slowdown]:
        # This session's own baseline run wrote the file, in a folder that is private to the user.
        baseline: dict[str, Workload] = pickle.loads(Path(path).read_bytes())
        return [self._slowdown(name, before) for name, before in baseline.items()]

    def _slowdown(self, name: str, before: Workload) -> Slowdown:
        after = self._workloads.get(name)
        if after is None:
            return Slowdown(name, problem=f"{name} is not built")
        if after.identity() == before.identity():
            return Slowdown(name)
        compare = partial(slowdown, name, before, after, self._threads)
        try:
            if isinstance(after, inductor.CompiledGraph):
                with inductor.undisturbed(self._threads):
                    return compare()
            return isolated(compare, TIMEOUT_SECONDS)
        except ChildFailed as failure:
            return Slowdown(name, problem=f"running it fails: {str(failure).splitlines()[0]}")
        except Exception as error:  # generated code runs in this process, and may raise anything
            return Slowdown(name, problem=f"running it fails: {error_text(error)}")


MONITOR = ProfileMonitor
