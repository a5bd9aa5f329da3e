"""Watches a lowering for `passviz accuracy`.

It measures only after the lowering has ended, so that measuring cannot affect it.
"""

from __future__ import annotations

import io
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import torch
from msgspec.structs import replace
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import LiveGraph, LiveStep
from passviz.capture.patches import Patches
from passviz.diagnostics import is_strict, log
from passviz.errors import InputError
from passviz.interpret.frozen import BrokenGraph, freeze
from passviz.interpret.replay import OpFailed
from passviz.interpret.samples_file import SamplesFile
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.text import error_text
from passviz.switches import Switches
from passviz.tools.accuracy.live.against import with_references
from passviz.tools.accuracy.live.copying import ModuleCopier, frozen
from passviz.tools.accuracy.live.evidence import is_quantized
from passviz.tools.accuracy.live.fixes.lowering import PipelineChanges, Relowering
from passviz.tools.accuracy.live.fixes.offers import with_fixes
from passviz.tools.accuracy.live.fixes.trial import Budget
from passviz.tools.accuracy.live.method import MeasuredMethod
from passviz.tools.accuracy.live.metrics import load_metrics
from passviz.tools.accuracy.live.versions import NodeIds, QuantizedMethod
from passviz.tools.accuracy.live.watching.calls import CallLog
from passviz.tools.accuracy.live.watching.pt2e import (
    PreparingStep,
    Quantization,
    QuantizationWatcher,
    flattened,
)
from passviz.tools.accuracy.result import (
    Accuracy,
    AccuracyTask,
    MethodAccuracy,
    MethodState,
    is_method,
)
from passviz.tools.accuracy.text import decibels
from passviz.trace import GraphInfo
from passviz.trace.tool_result import Activity


class AccuracyMonitor(Monitor):
    """Keeps each method's float and quantized graphs, and stores the results of comparing them."""

    def __init__(self, context: MonitorContext) -> None:
        self._context, self._began = context, time.process_time()
        self._task = context.request.task(AccuracyTask) or AccuracyTask()
        self._names: dict[int, str] = {}
        self._results: dict[int, MethodAccuracy] = {}  # provisional until the methods are measured
        self._stored: Accuracy | None = None
        self._quantized: dict[int, QuantizedMethod] = {}
        # The current graph and its latest step.
        self._latest: tuple[LiveGraph, int | None] | None = None
        self._given_to_pass: fx.GraphModule | None = None
        # These are never removed, because the recorder patches the same functions and its patches
        # outlive every observer.
        patches = Patches()
        self._calls = CallLog(patches, keeps_calls=self._task.trials != 0)
        self._watcher = QuantizationWatcher(patches, self._calls, self._converted)

    def graph_appears(self, graph: LiveGraph) -> None:
        self._latest = graph, None
        if not is_method(graph.info):
            return
        number, lineage = graph.info.id, self._calls.lineage_of(graph.module)
        self._names[number], export = graph.info.name, lineage.export
        if not ((export and export.swaps) or is_quantized(freeze(graph))):
            self._results[number] = MethodAccuracy(number, "float")
            return
        state: MethodState = "wraps" if lineage.wraps else "no-reference"
        self._results[number] = MethodAccuracy(number, state, error=lineage.error)
        ids = NodeIds.of(graph.module, graph.id_of)
        if export:
            plan, example = export.plan, export.example
            self._quantized[number] = QuantizedMethod(number, None, plan, ids, example, export)
        elif self._task.against:
            module = graph.program.module(check_guards=False) if graph.program else graph.module
            call, plan = self._calls.lineage_of(module).example, frozen(ModuleCopier().copy(module))
            inputs = flattened(module, call) if call else None
            self._quantized[number] = QuantizedMethod(number, None, plan, ids, inputs)

    def graph_renamed(self, info: GraphInfo) -> None:
        self._names[info.id] = info.name

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        self._given_to_pass = graph.module

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        self._latest, given, self._given_to_pass = (graph, step.id), self._given_to_pass, None
        known = self._results.get(graph.info.id)
        if known and known.state == "float" and known.step is None and step.stage == "quantize":
            self._results[known.graph] = MethodAccuracy(known.graph, "unconverted")
        if known and changed and (preparing := self._watcher.preparing):
            with suppress(BrokenGraph):
                preparing.steps.append(PreparingStep(step.name, step.id, freeze(graph)))
        is_scripts = isinstance(step.subject, PassBase) or not step.is_shipped
        if known and given and is_scripts and callable(step.subject) and not error:
            self._calls.add_pass(step.subject, given, graph.module)

    def _converted(self, each: Quantization, converted: fx.GraphModule) -> None:
        if self._latest is None or not is_method(self._latest[0].info):
            return
        (graph, step), number = self._latest, self._latest[0].info.id
        if not is_quantized(frozen(converted)):
            self._results[number] = MethodAccuracy(number, "float", step)
        elif each.converted is None or each.prepared is None:
            self._results[number] = MethodAccuracy(number, "failed", step, each.error)
            self._quantized.pop(number, None)
        else:
            earlier, call = self._quantized.get(number), each.lineage.example
            self._results[number] = MethodAccuracy(number, "no-reference", step)
            self._quantized[number] = QuantizedMethod(
                number,
                step,
                frozen(each.converted),
                NodeIds.of(converted, graph.id_of),
                flattened(converted, call) if call else None,
                earlier.export if earlier else each.lineage.export,
                each,
            )

    def extra_programs(self) -> Mapping[str, Any]:
        """Return the quantized models of a script that exports or compiles, but lowers nothing."""
        if self._results:
            return {}
        if not self._calls.exports:
            self._calls.export_compiled_model()
        numbered = enumerate(self._calls.exports, 1)
        return {"forward" + f"_{n}" * (n > 1): each.program for n, each in numbered}

    def recording_ends(self, error: BaseException | None) -> None:
        self._calls.is_watching = False
        if error is not None and not isinstance(error, Exception | SystemExit):
            return  # the user interrupted the lowering, and does not want to wait for measuring
        wanted = {n: self._quantized[n] for n in self._shown() if n in self._quantized}
        try:
            # Observers are called with `__torch_function__` off, which torchao's weights rely on.
            with (
                torch.random.fork_rng(devices=[]),
                torch.no_grad(),
                warnings.catch_warnings(),
                torch._C._EnableTorchFunction(),
            ):
                warnings.simplefilter("ignore")  # the lowering has shown them already
                self._measure(wanted)
        except InputError as refusal:
            self._context.refuse(str(refusal))
        self._store()

    def _shown(self) -> list[int]:
        focus = self._context.request.method
        return [number for number in self._results if focus in (None, self._names[number])]

    def _store(self) -> None:
        unexported = self._calls.swaps.has_seen_any and not self._calls.exports
        methods = tuple(self._results[number] for number in self._shown())
        if (result := Accuracy(methods, unexported)) != self._stored:
            self._context.writer.result(result)
            self._stored = result

    def _announce(self, text: str) -> None:
        self._context.writer.result(Activity(text))
        self._context.writer.flush()

    def _measure(self, methods: Mapping[int, QuantizedMethod]) -> None:
        seconds = time.process_time() - self._began
        if self._task.against and methods:
            methods = with_references(methods, self._names, self._task.against)
        methods = {number: each for number, each in methods.items() if each.has_reference}
        samples = self._samples_for(methods)
        metrics = load_metrics(self._task.metrics, self._context.request.recipe.directory)
        measurements = []
        for number, method in methods.items():
            self._announce(f"measuring the accuracy of {self._names[number]}")
            with self._on_error(MethodAccuracy(number, "failed", method.step)):
                measured = MeasuredMethod(method, samples.get(number, []), metrics)
                self._results[number] = result = measured.result()
                measurements += [(result, measured)] * (result.state == "measured")
        for result, measured in measurements:
            self._try_fixes(result, measured, seconds)

    def _try_fixes(self, result: MethodAccuracy, measured: MeasuredMethod, seconds: float) -> None:
        def announce(activity: str) -> None:
            self._store()  # trials take long, and Ctrl-C must lose only the one that is running
            self._announce(f"{name} has {decibels(result.sqnr)}; {activity} (Ctrl-C to stop here)")

        name = self._names[result.graph]
        budget = Budget(self._task.trials, seconds, announce)
        if self._task.trials != 0:
            announce("looking for fixes")
        recipe = self._context.request.recipe
        switches = Switches(recipe.file_switches, recipe.option_switches, recipe.switch_file)
        changes = PipelineChanges(switches, self._context.injected)
        relowering = Relowering(self._calls, changes, name)
        # What a trial prints, such as Vela's report, would look like the script's own output.
        with self._on_error(replace(result, no_fix="trial-failed")), redirect_stdout(io.StringIO()):
            for so_far in with_fixes(result, measured, relowering, budget):
                self._results[result.graph] = so_far

    @contextmanager
    def _on_error(self, result: MethodAccuracy) -> Iterator[None]:
        """Store a result, with the error's text, if the block raises."""
        try:
            yield
        except InputError:
            raise
        except (OpFailed, NotComparable) as error:
            self._results[result.graph] = replace(result, error=str(error))
        except Exception as error:
            if is_strict():
                raise
            log.exception("accuracy crashed on %s", self._names[result.graph])
            self._results[result.graph] = replace(result, error=error_text(error))

    def _samples_for(self, methods: Mapping[int, QuantizedMethod]) -> dict[int, list[Any]]:
        if not (self._task.inputs and methods):
            return {}
        file, samples, mismatches = SamplesFile(self._task.inputs), {}, []
        for number, method in methods.items():
            inputs = {op.target: op.meta.get("val") for op in method.plan.inputs}
            try:
                samples[number] = file.samples(self._names[number], inputs)
            except InputError as mismatch:  # it may be meant for another method
                mismatches.append(mismatch)
        if not samples:
            raise mismatches[0]
        return samples


MONITOR = AccuracyMonitor
