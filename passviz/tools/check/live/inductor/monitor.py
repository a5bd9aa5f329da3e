"""Watches each compile for `passviz check`, and hands its graphs to their checks."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx

from passviz.capture.failures import is_stop
from passviz.capture.hooks.inductor.entries import pattern_code
from passviz.capture.monitor import MonitorContext
from passviz.capture.observer import LiveCompile, LiveGraph, LivePattern, LiveStep, Observer
from passviz.capture.tracebacks import real_cause
from passviz.interpret.closeness import Tolerance
from passviz.interpret.semantics.base import NotComparable
from passviz.interpret.text import error_text, step_text
from passviz.tools.check.compared import Compared
from passviz.tools.check.live.inductor.generated import check_generated
from passviz.tools.check.live.inductor.inputs import CompileInputs
from passviz.tools.check.live.inductor.running import GraphRunner
from passviz.tools.check.live.inductor.stage import Edit, StageCheck, Suspicion, Verdicts
from passviz.tools.check.live.inductor.versions import (
    GraphVersion,
    MalformedGraph,
    MatchedOps,
    VersionTaker,
)
from passviz.trace import Finding
from passviz.trace.coverage import Coverage

_COMPILES_KEPT = 256  # that wait for their backward graphs, each with its saved values
_MAKERS = {"joint": "AOTAutograd's trace, with its decompositions,", "forward": "The partitioner"}


@dataclass
class _CheckedCompile:
    inputs: CompileInputs
    verdicts: Verdicts
    checks: dict[int, StageCheck] = field(default_factory=dict)  # by graph
    autocast: torch.dtype | None = None


@dataclass
class _WatchedStage:
    graph: LiveGraph
    compile: _CheckedCompile
    taker: VersionTaker
    first: GraphVersion
    runner: GraphRunner | str  # or why there is none
    check: StageCheck | None = None
    steps: list[tuple[LiveStep, list[Edit]]] = field(default_factory=list)  # not yet run
    edits: list[Edit] = field(default_factory=list)  # of the step under way
    matched: MatchedOps | None = None
    latest: GraphVersion | None = None


class CompileMonitor(Observer):
    """Checks the form of each graph of Inductor's after every step and, if asked to, its values.
    Otherwise the graphs are run only to explain a crash."""

    def __init__(self, context: MonitorContext) -> None:
        self._writer, self._numerics = context.writer, context.request.numerics
        self._is_script = bool(context.request.recipe.script)
        self._compiles: dict[LiveCompile, _CheckedCompile] = {}
        self._stages: list[_WatchedStage] = []  # of the latest compile
        self._failed_pattern: str | None = None
        self._crash: Finding | None = None  # the first

    def compile_begins(self, compile: LiveCompile) -> None:
        self._leave_stages()
        numerics = self._numerics
        tolerance = Tolerance(numerics.atol, numerics.rtol) if numerics else Tolerance()
        checked = _CheckedCompile(CompileInputs(compile.inputs), Verdicts(tolerance))
        if torch.is_autocast_enabled("cpu"):
            checked.autocast = torch.get_autocast_dtype("cpu")
        self._compiles[compile] = checked
        if numerics and numerics.inputs and self._is_script:
            why = "a compile is checked on the inputs of its own call, and not on --inputs"
            self._skip("values", why, compile.name, ("its start",))
        if len(self._compiles) > _COMPILES_KEPT:
            self._settle(self._compiles.pop(next(iter(self._compiles))))

    def graph_appears(self, graph: LiveGraph) -> None:
        if graph.compile is None or graph.info.kind != "method":
            return
        checked = self._compiles.get(graph.compile)
        if checked is None:
            self._skip("values", "its forward graph is no longer at hand", graph.info.name)
            return
        if self._stages and self._stages[-1].compile is not checked:
            self._leave_stages()
        taker = VersionTaker(graph.id_of)
        first = taker.take(graph.module.graph, graph.module)
        runner: GraphRunner | str
        try:
            autocast = checked.autocast if graph.info.role == "pre-grad" else None
            outputs = checked.inputs.outputs_of(graph.module.graph)
            runner = GraphRunner(checked.inputs.of(graph), outputs, autocast)
        except NotComparable as reason:
            runner = str(reason)
        stage = _WatchedStage(graph, checked, taker, first, runner, latest=first)
        self._stages.append(stage)
        if self._numerics:
            self._run_steps(stage)

    def matcher_begins(self, matcher: Any, graph: fx.Graph) -> None:
        self._add_edit(None)

    def pattern_begins(self, pattern: LivePattern) -> None:
        if self._stages and type(pattern.entry).__name__ == "LoweringPatternEntry":
            stage = self._stages[-1]
            stage.matched = stage.taker.matched(pattern.name, pattern.match, pattern.node)

    def pattern_ends(
        self, pattern: LivePattern, touched: Sequence[fx.Node], error: BaseException | None
    ) -> None:
        if self._stages and (stage := self._stages[-1]).matched:
            stage.taker.stand_in(stage.matched, touched)
            stage.matched = None
        self._failed_pattern = pattern.name if error else None
        if touched and error is None:
            self._add_edit(pattern)

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        stage = self._stages[-1] if self._stages else None
        if stage is None or graph.compile is not stage.graph.compile:
            return
        if error is None:
            if graph.info.kind == "method":
                stage.graph = graph
            self._add_edit(None, changed)
        edits, stage.edits = stage.edits, []
        if error is not None:
            for each in self._stages:
                self._run_steps(each)
            self._settle(stage.compile)
            self._note_crash(step, error)
        elif edits:
            stage.steps.append((step, edits))
            if self._numerics:
                self._run_steps(stage)
            else:
                self._check_form(step, edits)

    def graph_compiled(self, graph: LiveGraph, compiled: Any) -> None:
        stage = self._stages[-1] if self._stages else None
        if stage is None or stage.graph.info.id != graph.info.id:
            return
        checked = stage.compile
        if stage.check:
            stage.check.close_gap()
            for each in check_generated(stage.check, compiled, checked.verdicts):
                if isinstance(each, Finding):
                    self._writer.finding(each)
                else:
                    self._writer.coverage(each)
        elif self._numerics:
            self._skip("code", "its graph cannot be run in eager", graph.info.name)
        self._leave_stages()
        awaits_backward = graph.info.role == "forward" and any(
            output.is_saved or not output.is_returned
            for check in checked.checks.values()
            for output in check.runner.outputs
        )
        if awaits_backward:
            checked.inputs.keep_only_saved()
        elif graph.compile and (graph.info.role == "backward" or self._numerics):
            self._settle(self._compiles.pop(graph.compile))

    def recording_ends(self, error: BaseException | None) -> None:
        self._leave_stages()
        for checked in self._compiles.values():
            self._settle(checked)
        goes_on = error is None or (isinstance(error, SystemExit) and not error.code)
        if self._crash and goes_on:
            self._writer.finding(self._crash)

    def _note_crash(self, step: LiveStep, error: BaseException) -> None:
        """For where the program catches it, or has Dynamo fall back to eager."""
        if self._crash is None and not is_stop(error):
            pattern, cause = self._failed_pattern, error_text(real_cause(error))
            who = f"{step.name}, in its pattern {pattern}," if pattern else step_text(step)
            message = f"{who} raised {cause}\nThe program went on without the compiled graph."
            self._crash = Finding("crash", "error", message, step.id, step.culprit, pattern=pattern)

    def _add_edit(self, pattern: LivePattern | None, may_differ: bool = True) -> None:
        if not (self._stages and may_differ):
            return
        stage = self._stages[-1]
        graph = stage.graph
        version = stage.taker.take(graph.graph or graph.module.graph, graph.module)
        if version is not stage.latest:
            stage.latest = version
            line = pattern_code(pattern.entry).at if pattern else None
            at = f"{os.path.basename(line[0])}:{line[1]}" if line else ""
            stage.edits.append(Edit(version, pattern.name if pattern else None, at))

    def _check_form(self, step: LiveStep, edits: Sequence[Edit]) -> None:
        """Running a graph finds the same faults, so this is only for where none is run."""
        try:
            _ = edits[-1].version.order
        except MalformedGraph:
            for stage in self._stages:
                self._run_steps(stage)

    def _run_steps(self, stage: _WatchedStage) -> None:
        info, checked = stage.graph.info, stage.compile
        if isinstance(stage.runner, str):
            if self._numerics and stage.runner:
                self._skip("values", stage.runner, info.name)
            stage.runner = ""
            return
        if stage.check is None:
            source = checked.checks.get(info.source or 0)
            seeds = source.good.run.seeds if source and source.good and info.role != "joint" else {}
            stage.check = StageCheck(info, stage.first, stage.runner, checked.verdicts, seeds)
            checked.checks[info.id] = stage.check
            self._begin(stage, stage.check, source)
        while stage.steps:
            stage.check.step_ends(*stage.steps.pop(0))

    def _begin(self, stage: _WatchedStage, check: StageCheck, source: StageCheck | None) -> None:
        """Holds a new graph against the one that it was made from."""
        info, verdicts = check.info, stage.compile.verdicts
        if check.good is None:
            return
        run = check.good.run
        if info.role == "pre-grad":
            verdicts.allowed = run.aliases
            shapes = {name: getattr(value, "shape", ()) for name, value in run.results.items()}
            stage.compile.inputs.shapes = shapes
        elif info.role == "forward":
            saved = zip(stage.first.outputs, check.runner.outputs, strict=False)
            stage.compile.inputs.saved = {
                stage.first.instructions[node].name: run.results[output.name]
                for node, output in saved
                if isinstance(node, fx.Node)
            }
        if source is None or source.good is None or source.good.version is not source.latest:
            return
        baseline = replace(source.baseline(), allowed=None)
        # AOTAutograd changes layouts outside its graphs, and a half leaves out the other's writes.
        was = baseline.run
        found = baseline.mismatch(
            run, was.reshaped if info.role == "joint" else was.written ^ run.written
        )
        if found is None or found.is_rounding:
            return
        is_made_up = any(each.is_made_up for each in check.runner.inputs.values())
        if is_made_up or (info.role == "joint" and was.seeds):
            why = "AOTAutograd's trace draws its random numbers in another way"
            why = "some of its inputs had to be made up" if is_made_up else why
            self._writer.coverage(Coverage("values", "skipped", why, info.name, ("its start",)))
            return
        maker = _MAKERS.get(info.role, _MAKERS["forward"])
        message = (
            f"{maker} {found.effect}.\nNo pass is at fault: {info.name} is wrong from its start."
        )
        finding = Finding("numerics", "error", message, graph=info.id)
        verdicts.suspicions.append(Suspicion(finding, found))

    def _leave_stages(self) -> None:
        for stage in self._stages if self._numerics else ():
            if check := stage.check:
                check.close_gap()
                for steps, reason in check.gaps:
                    self._skip("values", reason, check.info.name, steps)
                tally = Compared(
                    "values", check.info.id, ("",), check.compared, tuple(check.missed)
                )
                self._writer.result(tally)
        if not self._numerics:
            for stage in self._stages:
                stage.compile.inputs.keep_only_saved()
        self._stages = []

    def _settle(self, checked: _CheckedCompile) -> None:
        for finding in filter(None, (each.settled() for each in checked.verdicts.suspicions)):
            if self._numerics or finding.kind == "invalid-graph":
                self._writer.finding(finding)
        checked.verdicts.suspicions.clear()

    def _skip(self, check: Any, reason: str, graph: str, steps: Sequence[str] = ()) -> None:
        self._writer.coverage(Coverage(check, "skipped", reason, graph, tuple(steps)))
