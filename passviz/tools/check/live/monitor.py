"""Watches a lowering for `passviz check`, and hands each graph to the checks that need it live."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import LiveGraph, LiveProgram, LiveStep, Observer
from passviz.diagnostics import is_strict, log
from passviz.interpret.frozen import BrokenGraph, FrozenGraph, freeze
from passviz.interpret.method_inputs import MethodInputs
from passviz.interpret.text import error_text
from passviz.tools.check.live import conditions
from passviz.tools.check.live.inductor.monitor import CompileMonitor
from passviz.tools.check.live.method import MethodCheck
from passviz.tools.check.live.model_lines import ModelLines
from passviz.tools.check.live.unrunnable import find_unrunnable
from passviz.tools.check.live.validity import Ending, ValidityCheck
from passviz.trace import GraphInfo
from passviz.trace.coverage import Coverage

_OPS_KEPT = 200_000  # of past graphs, in which to look for the cause of a crash
_METHODS_KEPT = 16  # a test suite may lower thousands, whose values must be freed


class CheckMonitor(Monitor):
    """Checks the form of every graph after each step and, if asked to, each method's values."""

    def __init__(self, context: MonitorContext) -> None:
        request, self._writer, self._refuse = context.request, context.writer, context.refuse
        self._numerics = request.numerics
        self._compiles = CompileMonitor(context)
        self._inputs = MethodInputs(self._numerics.inputs if self._numerics else None)
        self._lines = ModelLines()
        # Without a backend, nothing comes after the last pass to put its graph right.
        self._ending: Ending = "graph" if request.recipe.backend in ("none", "") else "program"
        self._validity = ValidityCheck(self._writer)
        self._past: deque[tuple[int, LiveStep | None, FrozenGraph | None]] = deque()
        self._ops_kept = 0
        self._methods: dict[int, MethodCheck] = {}
        self._owners: dict[int, int] = {}  # each graph's method
        self._failed: int | None = None  # the graph of the latest step to fail
        self._given: Any = None  # the module that the running pass was given
        self._branches: dict[Any, Any] = {}  # by a branch's module, what passes have made of it
        self._broken = False
        self._writer.coverage(Coverage("graphs"))
        if self._numerics:
            self._writer.coverage(Coverage("values"))

    def observers(self) -> Sequence[Observer]:
        return [self, self._compiles]

    def graph_appears(self, graph: LiveGraph) -> None:
        info = graph.info
        if info.role:  # Inductor's graphs have checks of their own
            return
        with self._harmlessly(info.name):
            self._owners[info.id] = self._owners.get(info.parent or 0, info.id)
            plan = self._freeze(None, graph)
            self._validity.graph_appears(graph, plan)
            if info.kind == "method":
                self._methods[info.id] = MethodCheck(
                    graph, self._inputs, self._lines.of(graph), self._numerics, self._writer
                )
                if len(self._methods) > _METHODS_KEPT:
                    self._methods.pop(next(iter(self._methods))).finish(crashed=False)
            if method := self._method_of(info.id):
                method.graph_appears(graph, plan)

    def graph_renamed(self, info: GraphInfo) -> None:
        if method := self._method_of(info.id):
            method.rename(info)

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        self._given = graph.module
        if method := self._method_of(graph.info.id):
            with self._harmlessly(step.name):
                method.follow_sizes(None, None, None)

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        if self._broken or graph.info.role:
            return
        with self._harmlessly(step.name):
            own = graph
            if graph.info.id in self._owners:
                self._branches.clear()
            elif whole := self._around(graph):
                graph = whole
            else:
                reason = "it was run on a branch whose method is out of reach"
                gap = Coverage("graphs", "skipped", reason, graph.info.name, (step.name,))
                self._writer.coverage(gap)
                return
            if error is not None:
                self._failed = graph.info.id
                conditions.explain_failure(step, error, self._history(graph.info.id), self._writer)
                return
            if step.kind == "pass" and own.module is not self._given:
                conditions.check_result(step, own, self._writer)
            plan = self._freeze(step, graph) if changed else None
            if method := self._method_of(graph.info.id):
                method.saw(graph)
                misleader = self._validity.size_misleader(graph.info.id)
                method.follow_sizes(step, plan if graph.info.kind == "method" else None, misleader)
            if changed:
                new = [now for was, now in self._branches.items() if now is not was]
                self._validity.graph_changes(step, graph, plan, new)
                if method:
                    method.graph_changes(step, graph, plan, self._branches)

    def program_finished(self, program: LiveProgram) -> None:
        # It imports ExecuTorch, which a script of plain fx passes need not have.
        from passviz.tools.check.live.program.finished import check_program

        self._ending = "program"
        if self._broken:
            return
        with self._harmlessly("the finished program"):
            found = {name: self._method_of(info.id) for name, info in program.methods.items()}
            checks = {name: method for name, method in found.items() if method}
            check_program(program, checks, self._numerics, self._writer)

    def recording_ends(self, error: BaseException | None) -> None:
        self._inputs.close()
        self._lines.close()
        if isinstance(error, SystemExit) and not (error.code and self._failed):
            error = None  # the script has ended by its own will
        crashed = isinstance(error, Exception | SystemExit)
        with self._harmlessly("the end"):
            self._validity.finish("early" if error else self._ending)
            for method in self._methods.values():
                method.finish(crashed)
            if crashed and not self._numerics and not self._broken:
                self._look_for_unrunnable()
        if misfit := self._inputs.misfit():
            self._refuse(misfit)

    def _around(self, branch: LiveGraph) -> LiveGraph | None:
        """The method of a branch that a pass was given by itself. The step is checked as a change
        of that method, with the pass's result in the branch's place."""
        held = next((was for was, now in self._branches.items() if now is self._given), self._given)
        for method in reversed(self._methods.values()):
            if held in method.live.module.modules():
                self._branches[held] = branch.module
                return method.live
        return None

    def _look_for_unrunnable(self) -> None:
        past = self._history(self._failed or 0)
        method, last = self._method_of(self._failed or 0), past[-1][1] if past else None
        inputs = method.inputs_of(self._failed or 0, last) if method and last else None
        if inputs is not None and (found := find_unrunnable(past, inputs)):
            self._writer.finding(found)

    def _method_of(self, graph: int) -> MethodCheck | None:
        return self._methods.get(self._owners.get(graph, 0))

    def _freeze(self, step: LiveStep | None, graph: LiveGraph) -> FrozenGraph | None:
        try:
            plan = freeze(graph, branches=self._branches)
        except BrokenGraph:
            plan = None
        self._past.append((graph.info.id, step, plan))
        self._ops_kept += len(plan.ops) if plan else 0
        while self._ops_kept > _OPS_KEPT and len(self._past) > 2:
            oldest = self._past.popleft()[2]
            self._ops_kept -= len(oldest.ops) if oldest else 0
        return plan

    def _history(self, graph: int) -> conditions.GraphHistory:
        return [(step, plan) for each, step, plan in self._past if each == graph]

    @contextmanager
    def _harmlessly(self, where: str) -> Iterator[None]:
        """Neither a check's random draws nor its own faults may reach the lowering. After a
        fault the checks stop, since they would lay one step's changes to the next."""
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        except Exception as error:
            if is_strict():
                raise
            log.exception("a check crashed at %s", where)
            self._broken = True
            self._writer.coverage(Coverage("graphs", "crashed", error_text(error), steps=(where,)))


MONITOR = CheckMonitor
