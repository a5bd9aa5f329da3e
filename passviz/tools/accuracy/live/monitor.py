"""Watches a lowering for `passviz accuracy`.

It measures only after the lowering has ended, so that measuring cannot affect it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import LiveGraph, LiveStep
from passviz.diagnostics import is_strict, log
from passviz.errors import InputError
from passviz.interpret.samples_file import SamplesFile
from passviz.interpret.text import error_text, tensor_text
from passviz.tools.accuracy.live.method import QuantizedMethod, accuracy_of
from passviz.tools.accuracy.live.quantization import (
    ModuleCopier,
    Quantization,
    QuantizationWatcher,
    frozen,
)
from passviz.tools.accuracy.result import (
    Accuracy,
    AccuracyTask,
    MethodAccuracy,
    MethodState,
    is_method,
)
from passviz.trace import GraphInfo
from passviz.worker.model import load_file


class AccuracyMonitor(Monitor):
    """Keeps each method's float and quantized graphs, and stores the results of comparing them."""

    def __init__(self, context: MonitorContext) -> None:
        self._context = context
        self._task = context.request.task(AccuracyTask) or AccuracyTask()
        self._infos: dict[int, GraphInfo] = {}
        self._results: dict[int, MethodAccuracy] = {}  # provisional until the methods are measured
        self._quantized: dict[int, QuantizedMethod] = {}
        # The current graph and its latest step.
        self._latest: tuple[LiveGraph, int | None] | None = None
        self._watcher = QuantizationWatcher(self._converted)

    def graph_appears(self, graph: LiveGraph) -> None:
        self._latest = graph, None
        if not is_method(graph.info):
            return
        self._infos[graph.info.id] = graph.info
        is_quantized = _is_quantized(graph.module)
        state: MethodState = "no-reference" if is_quantized else "float"
        self._results[graph.info.id] = MethodAccuracy(graph.info.id, state)
        if is_quantized and self._task.against:
            program = graph.program
            module = program.module(check_guards=False) if program else graph.module
            self._quantized[graph.info.id] = QuantizedMethod(
                graph.info.id,
                None,
                ModuleCopier().copy(module),
                None,
                {node.name: graph.id_of(node) for node in graph.module.graph.nodes},
                self._watcher.example_of(module),
            )

    def graph_renamed(self, info: GraphInfo) -> None:
        self._infos[info.id] = info

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        self._latest = graph, step.id
        known = self._results.get(graph.info.id)
        if known and known.state == "float" and known.step is None and step.stage == "quantize":
            self._results[known.graph] = MethodAccuracy(known.graph, "unconverted")

    def _converted(self, each: Quantization, converted: fx.GraphModule) -> None:
        if self._latest is None or not is_method(self._latest[0].info):
            return
        (graph, step), number = self._latest, self._latest[0].info.id
        ids = {node.name: graph.id_of(node) for node in converted.graph.nodes}
        if not _is_quantized(converted):
            self._results[number] = MethodAccuracy(number, "float", step)
        elif each.converted is None or each.prepared is None:
            self._results[number] = MethodAccuracy(number, "failed", step, each.error)
        else:
            self._results[number] = MethodAccuracy(number, "no-reference", step)
            self._quantized[number] = QuantizedMethod(
                number, step, each.converted, each.prepared, ids, each.example, each
            )

    def recording_ends(self, error: BaseException | None) -> None:
        self._watcher.is_watching = False
        if error is not None and not isinstance(error, Exception | SystemExit):
            return  # the user interrupted the lowering, and does not want to wait for measuring
        focus = self._context.request.method
        wanted = [m for m in self._quantized.values() if focus in (None, self._name(m))]
        try:
            methods = self._with_references(wanted)
            samples = self._samples_for(methods)
        except InputError as refusal:
            self._context.refuse(str(refusal))
        for method in methods:
            self._results[method.graph] = self._measured(method, samples.get(method.graph, []))
        kept = (
            each for each in self._results.values() if focus in (None, self._infos[each.graph].name)
        )
        self._context.writer.result(Accuracy(tuple(kept)))

    def _name(self, method: QuantizedMethod) -> str:
        return self._infos[method.graph].name

    def _measured(self, method: QuantizedMethod, samples: list[Any]) -> MethodAccuracy:
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                return accuracy_of(method, samples, self._task.trials)
        except Exception as error:
            if is_strict():
                raise
            log.exception("accuracy crashed on %s", self._name(method))
            return MethodAccuracy(method.graph, "failed", method.step, error_text(error))

    def _with_references(self, methods: list[QuantizedMethod]) -> list[QuantizedMethod]:
        """Give each method that was already quantized its float model from --against, if any."""
        lacking = [method for method in methods if method.reference is None]
        path = self._task.against
        if not (path and lacking):
            return methods
        programs = load_file(path)
        found, mismatches = [m for m in methods if m.reference is not None], []
        for method in lacking:
            only = next(iter(programs.values())) if len(programs) == 1 else None
            program = programs.get(self._name(method), only)
            if mismatch := _why_no_reference(program, method):
                mismatches.append(
                    f"{path} cannot be the float model of {self._name(method)}: {mismatch}."
                )
            elif program:
                found.append(replace(method, reference=program.module(check_guards=False)))
        if len(mismatches) == len(lacking):
            raise InputError(f"{mismatches[0]} Save the model from just before it is quantized.")
        return found

    def _samples_for(self, methods: list[QuantizedMethod]) -> dict[int, list[Any]]:
        if not (self._task.inputs and methods):
            return {}
        file, samples, mismatches = SamplesFile(self._task.inputs), {}, []
        for method in methods:
            placeholders = method.quantized.graph.find_nodes(op="placeholder")
            inputs = {node.target: node.meta.get("val") for node in placeholders}
            try:
                samples[method.graph] = file.samples(self._name(method), inputs)
            except InputError as mismatch:  # it may be meant for another method
                mismatches.append(mismatch)
        if not samples:
            raise mismatches[0]
        return samples


def _is_quantized(module: fx.GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    calls = (node for graph in graphs for node in graph.nodes if node.op == "call_function")
    return any("quantize" in getattr(node.target, "__name__", "") for node in calls)


def _why_no_reference(program: ExportedProgram | None, method: QuantizedMethod) -> str:
    if program is None:
        return "it has no method of that name"
    if _is_quantized(program.graph_module):
        return "it is also quantized"
    ours, theirs = frozen(method.quantized), frozen(program.module(check_guards=False))
    if len(ours.inputs) != len(theirs.inputs) or len(ours.outputs) != len(theirs.outputs):
        return "it has a different number of inputs or outputs"
    ends = zip((*ours.inputs, *ours.outputs), (*theirs.inputs, *theirs.outputs), strict=True)
    for mine, other in ends:
        a, b = (getattr(op, "meta", {}).get("val") for op in (mine, other))
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and not _alike(a, b):
            has, wanted = tensor_text(b.dtype, b.shape), tensor_text(a.dtype, a.shape)
            return f"it has {has} where the quantized model has {wanted}"
    return ""


def _alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    sizes = [
        pair for pair in zip(a.shape, b.shape, strict=False) if all(type(n) is int for n in pair)
    ]
    return (a.dtype, a.ndim) == (b.dtype, b.ndim) and all(m == n for m, n in sizes)


MONITOR = AccuracyMonitor
