"""Watches a lowering for `passviz check`, and hands each graph to the checks that need it live."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from passviz.capture.observer import LiveGraph, LiveStep
from passviz.probe.base import Probe
from passviz.probe.numerics.closeness import Tolerance
from passviz.probe.numerics.inputs import inputs_for, model_inputs
from passviz.probe.numerics.replays import Replays
from passviz.probe.numerics.stuck import find_stuck
from passviz.probe.plan import BrokenGraph, Plan, freeze
from passviz.probe.runtime.execution import Judge
from passviz.probe.runtime.program import RuntimeCheck
from passviz.probe.runtime.state import Stateful
from passviz.probe.validity import conditions
from passviz.probe.validity.episodes import Ending, Validity
from passviz.probe.wording import error_text
from passviz.protocol.request import Request
from passviz.trace.coverage import GRAPHS_CHECKED, NOT_CHECKED, NUMERICS_CHECKED
from passviz.trace.writer import TraceWriter

_OPS_KEPT = 200_000  # of past graphs, in which to look for the cause of a crash


class LiveChecks(Probe):
    def __init__(self, request: Request, program: Any, writer: TraceWriter) -> None:
        self._writer, self._numerics = writer, request.numerics
        self._ending: Ending = "graph" if request.recipe.backend == "none" else "program"
        self._inputs = model_inputs(program, self._numerics.inputs if self._numerics else None)
        self._output_count = len(program.graph_signature.user_outputs)
        self._validity = Validity(writer)
        self._past: deque[tuple[int, LiveStep | None, Plan | None]] = deque()
        self._ops_kept = 0
        self._method: int | None = None
        self._final: Plan | None = None
        self._failed: int | None = None  # the graph of the latest step to fail
        self._given: Any = None  # the module that the running pass was given
        self._replays: dict[int, Replays] = {}
        self._values: dict[str, Any] = {}  # the method's, by name, to feed partitions
        self._stateful: Stateful | None = None
        self._broken = False
        writer.note(GRAPHS_CHECKED)
        if self._numerics:
            self._tolerance = Tolerance(self._numerics.atol, self._numerics.rtol)
            writer.note(NUMERICS_CHECKED)

    def graph_appears(self, graph: LiveGraph) -> None:
        with self._harmlessly(graph.info.name):
            self._method = self._method or graph.info.id
            plan = self._freeze(None, graph)
            self._validity.graph_appears(graph, plan)
            if self._numerics and plan:
                inputs = self._inputs_of(graph.info.id, plan)
                replays = Replays(graph.info.name, plan, inputs, self._tolerance, self._writer)
                self._replays[graph.info.id] = replays
                self._follow_method(graph, plan)

    def pass_begins(self, step: LiveStep, graph: LiveGraph) -> None:
        self._given = graph.module

    def step_ends(
        self, step: LiveStep, graph: LiveGraph, changed: bool, error: BaseException | None
    ) -> None:
        if self._broken:
            return
        with self._harmlessly(step.name):
            if error is not None:
                self._failed = graph.info.id
                conditions.explain_failure(step, error, self._moments(graph.info.id), self._writer)
                return
            if step.kind == "pass" and graph.module is not self._given:
                conditions.check_result(step, graph, self._writer)
            if changed:
                plan = self._freeze(step, graph)
                self._validity.graph_changes(step, graph, plan)
                if graph.info.id in self._replays:
                    self._replays[graph.info.id].graph_changes(step, plan)
                    self._follow_method(graph, plan)

    def recording_ends(self, error: BaseException | None) -> None:
        crashed = isinstance(error, Exception)
        with self._harmlessly("the end"):
            self._validity.finish("early" if error else self._ending)
            for replays in self._replays.values():
                replays.finish(crashed)
            if crashed and not self._numerics and self._failed and not self._broken:
                past = self._moments(self._failed)
                last = past[-1][1] if past else None
                if last and (found := find_stuck(past, self._inputs_of(self._failed, last))):
                    self._writer.finding(found)

    def run_program(self, program: bytes) -> None:
        method = self._replays.get(self._method or 0)
        if not (self._numerics and method and self._final):
            return
        with self._harmlessly("the finished program"):
            RuntimeCheck(
                method,
                [replays for replays in self._replays.values() if replays is not method],
                self._final,
                self._stateful,
                self._output_count,
                Judge(self._tolerance, method.loss),
                self._numerics.narrow,
                self._writer,
            ).run(program)

    def _freeze(self, step: LiveStep | None, graph: LiveGraph) -> Plan | None:
        try:
            plan = freeze(graph)
        except BrokenGraph:
            plan = None
        self._past.append((graph.info.id, step, plan))
        self._ops_kept += len(plan.ops) if plan else 0
        while self._ops_kept > _OPS_KEPT and len(self._past) > 2:
            oldest = self._past.popleft()[2]
            self._ops_kept -= len(oldest.ops) if oldest else 0
        return plan

    def _moments(self, graph: int) -> conditions.Moments:
        return [(step, plan) for each, step, plan in self._past if each == graph]

    def _inputs_of(self, graph: int, plan: Plan) -> Sequence[Any]:
        return self._inputs if graph == self._method else inputs_for(plan, self._values)

    def _follow_method(self, graph: LiveGraph, plan: Plan | None) -> None:
        if graph.info.id != self._method or plan is None:
            return
        replays, self._final = self._replays[graph.info.id], plan
        if replays.last:
            self._values |= {op.name: value for op, value in replays.last.values.items()}
        if self._stateful is None or replays.eager is replays.last:
            self._stateful = Stateful.of(plan, graph.program)

    @contextmanager
    def _harmlessly(self, where: str) -> Iterator[None]:
        """Neither a check's random draws nor its own faults may reach the lowering. After a
        fault the checks stop, since they would lay one step's changes to the next."""
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        except Exception as error:
            self._broken = True
            self._writer.note(f"{NOT_CHECKED}from {where} on: a check raised {error_text(error)}")
