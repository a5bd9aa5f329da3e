"""Listens to a partitioner, and says why it left the node out."""

from __future__ import annotations

from typing import Any

from executorch.exir.backend import utils
from executorch.exir.backend.canonical_partitioners.config_partitioner import format_target_name
from torch import fx
from torch.fx.passes.operator_support import OperatorSupportBase

from passviz.capture.hooks.installer import with_subclasses
from passviz.capture.observer import IdOf
from passviz.capture.pass_code import code_of
from passviz.capture.patches import Patches
from passviz.capture.snapshots.calls import target_name
from passviz.tools.why.live.causes import explained
from passviz.tools.why.live.conditions import conditions, sentence
from passviz.tools.why.live.deciding import Refusal, Weight, decide
from passviz.tools.why.live.scopes import Scope
from passviz.tools.why.live.tracer import ConditionTracer
from passviz.tools.why.result import Answer, Question

_LOGGERS = {"WhyNoPartition": "__call__", "WhyNoPartitionReporter": "report_reject"}


class PartitionerInquiry:
    """Traces a partitioner's conditions on one node, and answers from them."""

    def __init__(self, patches: Patches, question: Question, id_of: IdOf, partitioner: Any) -> None:
        self._partitioner, self._name = partitioner, type(partitioner).__name__
        self._is_it = lambda node: id_of(node) == question.node
        self._tracer = ConditionTracer(patches, self._is_it)
        self._files = code_of(partitioner).ranks
        self._logged: list[tuple[str, Scope | None]] = []
        self._tracer.swapper.pass_(partitioner)
        # torch's own partitioner calls these, so no call in the backend's source leads to them.
        for kind in with_subclasses(OperatorSupportBase):
            self._tracer.callee(vars(kind).get("is_node_supported"))
        for name, method in _LOGGERS.items():
            if logger := getattr(utils, name, None):
                patches.set(logger, method, self._listening(getattr(logger, method)))

    def answer(self, node: fx.Node) -> Answer:
        looks = [look for look in self._tracer.looks if look.is_own]
        own = [decision for decision in map(decide, looks) if decision.weight > Weight.PASSED]
        chain = max(own, key=self._rank).chain if own else []
        said, test = self._logged[0] if self._logged else ("", None)
        if test and test not in chain:
            chain = explained(test)
        found = conditions(chain)
        configs = getattr(self._partitioner, "target_partitioner_configs", None)
        op = target_name(node.target)[0]
        if (
            found
            and configs is not None
            and format_target_name(getattr(node.target, "__name__", op)) not in configs
        ):
            reason = f"{self._name} has no config for this op, {op}."
            return Answer("no-config", reason, found[-1].at, found, by=self._name)
        if found:
            methods = [each.function for each in found if "." in each.function]
            judge = methods[-1].partition(".")[0] if methods else self._name
            reason = f"{judge} refused it: {sentence(found[-1:])}."
            reason += f' Its own words: "{said}"' if said else ""
            return Answer("declined", reason, found[-1].at, found, by=self._name)
        if said:
            return Answer("declined", f'{self._name} refused it: "{said}"', by=self._name)
        if looks:
            reason = (
                f"No check of {self._name} turned it down, yet it is in none of its partitions."
            )
            return Answer("unknown", reason, by=self._name)
        return Answer("not-looked-at", f"{self._name} never looked at it.", by=self._name)

    def _rank(self, decision: Refusal) -> tuple[object, ...]:
        """Among equals the first counts: having judged a node, a partitioner only passes it by."""
        site = decision.look.scope.site
        if site.kind == "function" and site.text == "is_node_supported":
            return True, True, decision.weight
        return False, site.path in self._files, min(decision.weight, Weight.SORTING)

    def _listening(self, log: Any) -> Any:
        def listen(logger: Any, node: Any, reason: Any) -> Any:
            if isinstance(node, fx.Node) and self._is_it(node):
                self._logged.append((" ".join(str(reason).split()), self._last_test()))
            return log(logger, node, reason)

        return listen

    def _last_test(self) -> Scope | None:
        """In the call that logs, or in the one that called a function for logging."""
        around = (scope for scope in self._tracer.top.outwards() if scope.look)
        return next((tests[-1] for scope in around if (tests := [*scope.statements("test")])), None)
