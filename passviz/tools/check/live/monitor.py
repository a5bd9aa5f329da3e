"""Watches a lowering for `passviz check`, and passes each live graph to the checks."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from passviz.capture.failures import is_stop
from passviz.capture.monitor import Monitor, MonitorContext
from passviz.capture.observer import LiveGraph, LiveProgram, LiveStep, Observer
from passviz.diagnostics import is_strict, log
from passviz.interpret.frozen import BrokenGraph, FrozenGraph
from passviz.interpret.method_inputs import MethodInputs
from passviz.interpret.rewrites import EditedNodes
from passviz.interpret.text import error_text
from passviz.tools.check.live import conditions
from passviz.tools.check.live.graph_check import GraphCheck
from passviz.tools.check.live.inductor.compiles import Compiles
from passviz.tools.check.live.method import MethodCheck
from passviz.tools.check.live.model_lines import ModelLines
from passviz.tools.check.live.validity import Ending, ValidityCheck
from passviz.tools.check.live.value_faults import GraphHistory, find_stuck
from passviz.trace import Finding, GraphInfo
from passviz.trace.coverage import Coverage

_OPS_KEPT = 200_000  # of past graphs, in which to look for the cause of a crash
_METHODS_KEPT = 16  # a test suite may lower thousands, whose values must be freed


class CheckMonitor(Monitor):
    """Checks the structure of every graph after each step and, if asked to, its values."""

    def __init__(self, context: MonitorContext) -> None:
        request, self._writer, self._refuse = context.request, context.writer, context.refuse
        self._numerics = request.numerics
        self._compiles = Compiles(request, self._writer)
        self._edits = EditedNodes()
        self._inputs = MethodInputs(self._numerics.inputs if self._numerics else None)
        self._lines = ModelLines()
        # Without a backend, nothing comes after the last pass to repair its graph.
        self._ending: Ending = "graph" if request.recipe.backend in ("none", "") else "program"
        self._validity = ValidityCheck(self._writer)
        self._past: deque[tuple[int, LiveStep | None, FrozenGraph | None]] = deque()
        self._ops_kept = 0
        self._checks: dict[int, GraphCheck] = {}  # by method
        self._owners: dict[int, int] = {}  # the method of each method and partition
        self._stuck: list[Finding] = []  # graphs that no longer ran when a step failed
        self._has_failed = False  # a step raised an exception
        self._given: Any = None  # the module that the running pass was given
        self._branches: dict[Any, Any] = {}  # by a branch's module, what passes have made of it
        self._broken = False
        self._writer.coverage(Coverage("graphs"))
        if self._numerics:
            self._writer.coverage(Coverage("values", span=(0, 0)))  # says that they were asked for

    def observers(self) -> Sequence[Observer]:
        return [self, self._compiles, *[self._edits] * bool(self._numerics)]

    def graph_appears(self, graph: LiveGraph) -> None:
        info, graph = graph.info, _with_a_module(graph)
        with self._harmlessly(info.name):
            self._owners[info.id] = self._owners.get(info.parent or 0, info.id)
            if info.kind == "method":
                self._add(graph)
            if check := self._check_of(info.id):
                plan = self._freeze(None, graph, check)
                self._validity.graph_appears(graph, plan, check.rules)
                check.graph_appears(graph, plan)

    def graph_renamed(self, info: GraphInfo) -> None:
        if check := self._check_of(info.id):
            check.rename(info)

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        self._given, graph = graph.module, _with_a_module(graph)
        if not self._broken and (check := self._check_of(graph.info.id)):
            with self._harmlessly(step.name):
                check.pass_begins(graph)

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        if self._broken:
            return
        with self._harmlessly(step.name):
            own, graph = graph, _with_a_module(graph)
            if graph.info.id in self._owners:
                self._branches.clear()
            else:
                graph = self._around(graph) or graph
            rewrites = self._edits.take(step.parts, dict(self._branches))
            check = self._check_of(graph.info.id)
            if check is None:
                if changed:
                    reason = "its method is no longer followed, as too many were lowered after it"
                    gap = Coverage("graphs", "skipped", reason, graph.info.name, (step.name,))
                    self._writer.coverage(gap)
                return
            if error is not None:
                self._explain_failure(step, graph, check, error)
                return
            if step.kind == "pass" and own.module is not self._given:
                conditions.check_result(step, own, self._writer)
            plan = self._freeze(step, graph, check) if changed else None
            check.saw(graph)
            cause = self._validity.size_specializer(graph.info.id)
            check.follow_sizes(step, plan if graph.info.kind == "method" else None, cause)
            if changed:
                new = [now for was, now in self._branches.items() if now is not was]
                self._validity.graph_changes(step, graph, plan, new)
                check.graph_changes(step, graph, plan, rewrites)

    def program_finished(self, program: LiveProgram) -> None:
        # This imports ExecuTorch, which a script of plain fx passes need not have.
        from passviz.tools.check.live.program.finished import check_program

        self._ending = "program"
        if self._broken:
            return
        with self._harmlessly("the finished program"):
            found = {name: self._check_of(info.id) for name, info in program.methods.items()}
            checks = {name: each for name, each in found.items() if isinstance(each, MethodCheck)}
            check_program(program, checks, self._numerics, self._writer)

    def recording_ends(self, error: BaseException | None) -> None:
        self._inputs.close()
        self._lines.close()
        if isinstance(error, SystemExit) and not (error.code and self._has_failed):
            error = None  # the script chose to end
        with self._harmlessly("the end"):
            self._validity.finish("early" if error else self._ending)
            for finding in self._stuck:
                self._writer.finding(finding)
            for check in self._checks.values():
                if not check.is_finished:
                    check.finish(crashed=isinstance(error, Exception | SystemExit))
        if self._inputs.misfits and not self._inputs.samples:
            self._refuse(next(iter(self._inputs.misfits.values())))

    def _add(self, graph: LiveGraph) -> None:
        check: GraphCheck
        if graph.compile:
            check = self._compiles.check_of(graph)
        else:
            lines = self._lines.of(graph)
            check = MethodCheck(graph, self._inputs, lines, self._numerics, self._writer)
        self._checks = {key: each for key, each in self._checks.items() if not each.is_finished}
        self._checks[graph.info.id] = check
        if len(self._checks) > _METHODS_KEPT:
            self._checks.pop(next(iter(self._checks))).finish(crashed=False)

    def _around(self, branch: LiveGraph) -> LiveGraph | None:
        """Return the method of a branch that a pass was given by itself.

        The step is checked as a change of that method, with the pass's result as the branch.
        """
        held = next((was for was, now in self._branches.items() if now is self._given), self._given)
        for check in reversed(self._checks.values()):
            if held in check.live.module.modules():
                self._branches[held] = branch.module
                return check.live
        return None

    def _explain_failure(
        self, step: LiveStep, graph: LiveGraph, check: GraphCheck, error: BaseException
    ) -> None:
        self._has_failed = True
        conditions.explain_failure(step, error, self._history(graph.info.id), self._writer)
        # With values, each graph has been run already. A graph inherits its source's faults.
        suspect = None if self._numerics or is_stop(error) else graph.info.id
        while suspect and (owner := self._check_of(suspect)):
            past = self._history(suspect)
            if stuck := find_stuck(past, owner.inputs_of):
                assert past[-1][1]
                self._stuck.append(stuck.finding(past[-1][1]))
            suspect = None if stuck else owner.info.source
        check.step_fails(graph)

    def _check_of(self, graph: int) -> GraphCheck | None:
        return self._checks.get(self._owners.get(graph, 0))

    def _freeze(
        self, step: LiveStep | None, graph: LiveGraph, check: GraphCheck
    ) -> FrozenGraph | None:
        try:
            plan = check.freeze(graph, self._branches)
        except BrokenGraph:
            plan = None
        self._past.append((graph.info.id, step, plan))
        self._ops_kept += len(plan.ops) if plan else 0
        while self._ops_kept > _OPS_KEPT and len(self._past) > 2:
            oldest = self._past.popleft()[2]
            self._ops_kept -= len(oldest.ops) if oldest else 0
        return plan

    def _history(self, graph: int) -> GraphHistory:
        return [(step, plan) for each, step, plan in self._past if each == graph]

    @contextmanager
    def _harmlessly(self, where: str) -> Iterator[None]:
        """Keep a check's random numbers and its exceptions from reaching the lowering.

        After an exception the checks stop, since they would blame one step's changes on the next.
        """
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        except Exception as error:
            if is_strict():
                raise
            log.exception("a check crashed at %s", where)
            self._broken = True
            self._writer.coverage(Coverage("graphs", "crashed", error_text(error), steps=(where,)))


def _with_a_module(graph: LiveGraph) -> LiveGraph:
    """A pass may be given a bare graph, which has no attributes to refer to."""
    if graph.module is not None:
        return graph
    module: Any = torch.nn.Module()
    module.graph = graph.graph
    return replace(graph, module=module)


MONITOR = CheckMonitor
