"""Traces a partitioner on all nodes at once, and finds the condition that rejected each one."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from executorch.exir.backend import utils
from executorch.exir.backend.canonical_partitioners.config_partitioner import format_target_name
from msgspec.structs import replace
from torch import fx
from torch.fx.passes import operator_support
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner

from passviz.capture.conditions.causes import (
    PATTERN_CHECK_FILE,
    Specificity,
    cause_chain,
    deciding_statement,
    guard_of,
    only_checks_op,
    rejecting_tests,
    rejection,
    returned,
)
from passviz.capture.conditions.describe import conditions
from passviz.capture.conditions.scopes import NodeVisit, Scope
from passviz.capture.conditions.tracer import ConditionTracer
from passviz.capture.locations import is_framework
from passviz.capture.observer import IdOf
from passviz.capture.snapshots.tracked_graph import read_meta
from passviz.ownership import is_installed
from passviz.tools.delegation.live.privacy import WeightFilter
from passviz.trace.conditions import Refusal, RefusalKind

TAG = "delegation_tag"

_SUPPORT_CHECK = "is_node_supported"
_LOGGERS = {"WhyNoPartition": "__call__", "WhyNoPartitionReporter": "report_reject"}
_EXIR = os.path.join("executorch", "exir", "")
# The rest of `exir` only merges partitions or lowers patterns, and is slow to trace.
_EXIR_CHECKS = ("config_partitioner.py", "all_node_partitioner.py", PATTERN_CHECK_FILE)
_EXIR_DEMOS = os.path.join(_EXIR, "backend", "test", "")


class _Candidate(NamedTuple):
    """A condition that rejected a node in one of the partitioner's own loops."""

    refusal: Refusal
    route: tuple[object, ...]  # identifies the code path, and is equal for all nodes that took it
    rank: tuple[bool, Specificity]


@dataclass
class _Evidence:
    """Everything that was observed about one node."""

    untagged: Refusal | None = None
    unsupported: Refusal | None = None  # by the last operator-support check
    supported: bool = False
    candidates: list[_Candidate] = field(default_factory=list)
    # The routes of every candidate that it has had.
    routes: set[tuple[object, ...]] = field(default_factory=set)
    passed: bool = False  # some loop visited it without rejecting it
    logged: str = ""


class PartitionerTracer(ConditionTracer):
    """Traces one partitioner run at a time.

    Each visit is reduced to evidence as soon as it ends, which keeps memory low on large graphs.
    """

    def __init__(self, id_of: IdOf) -> None:
        super().__init__(lambda node: True, self._follows)
        self._id_of = id_of
        self._packages: set[str] = set()
        self._evidence: dict[int | None, _Evidence] = defaultdict(_Evidence)
        # The nearby nodes that were tagged when a statement about tags began.
        self._tagged: dict[Scope, list[fx.Node]] = {}
        self._untagging: list[tuple[Scope, fx.Node]] = []
        self._weights = WeightFilter()

    def run(self, partitioner: Any, call: Callable[[], Any], *callers: FunctionType) -> Any:
        """Return `call()`, tracing the partitioner's code and the functions in `callers`."""
        self._packages = {kind.__module__.partition(".")[0] for kind in type(partitioner).__mro__}
        self._evidence.clear()
        self._tagged.clear()
        self._untagging.clear()
        self._weights = WeightFilter()
        self.start()
        try:
            self.probes.add_class(partitioner)
            self.patches.intercept(CapabilityBasedPartitioner.__init__, self._on_capabilities)
            for name, method in _LOGGERS.items():
                if logger := getattr(utils, name, None):
                    self.patches.intercept(getattr(logger, method), self._on_log)
            for function in callers:
                self.probes.add(function)
            return call()
        finally:
            self.stop()

    def refusals(self, partitioner: Any, result: Any) -> Iterator[tuple[int, Refusal]]:
        """Yield (node id, refusal) for each op that the partitioner did not tag."""
        self._read_all()
        module = result.tagged_exported_program.graph_module
        graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
        ops = {
            node_id: node
            for graph in graphs
            for node in graph.nodes
            if node.op.startswith("call_") and (node_id := self._id_of(node))
        }
        taken = {i for i, node in ops.items() if read_meta(node).get(TAG) in result.partition_tags}
        benign_routes = {route for i in taken for route in self._evidence[i].routes}
        entered = {ops[i].graph for i in ops if i in self._evidence or i in taken}
        for node_id, node in ops.items():
            if node_id in taken:
                continue
            if node_id in self._evidence:
                refusal = _chosen(self._evidence[node_id], benign_routes)
            elif node.graph is not module.graph and node.graph not in entered:
                refusal = Refusal("in-branch" if module.graph in entered else "not-looked-at")
            else:
                refusal = Refusal("not-looked-at")
            if self.probes.unreadable and not (refusal.conditions or refusal.words):
                refusal = Refusal("unreadable")
            if refusal.kind == "declined" and _lacks_config(partitioner, node):
                refusal = replace(refusal, kind="no-config")
            yield node_id, self._weights.apply(refusal)

    def filter_refusals(self) -> Iterator[tuple[int, Refusal]]:
        """Yield (node id, refusal) for each op that failed the `ops_to_not_decompose` filter."""
        self._read_all()
        for node_id, evidence in self._evidence.items():
            for each in evidence.candidates:
                # Drop the first condition, which is ExecuTorch's call of the filter.
                if node_id and (filters := each.refusal.conditions[1:]):
                    yield node_id, self._weights.apply(replace(each.refusal, conditions=filters))

    def add_visit(self, visit: NodeVisit) -> None:
        under_way = [scope.visit for scope in self.top.outwards()]
        for earlier in self.visits:
            if earlier not in under_way:
                self._read(earlier)
        self.visits = [*(each for each in self.visits if each in under_way), visit]

    def side_effect_begins(self, scope: Scope) -> None:
        if TAG in scope.site.text:
            nodes = next((each.nodes for each in scope.outwards() if each.nodes), ())
            near = (n for node in nodes for n in (node, *node.users, *node.all_input_nodes))
            self._tagged[scope] = [node for node in near if TAG in read_meta(node)]

    def side_effect_ends(self, scope: Scope) -> None:
        lost = (node for node in self._tagged.pop(scope, ()) if TAG not in read_meta(node))
        self._untagging += [(scope, node) for node in lost]

    def operand_ends(self, scope: Scope) -> None:
        self._weights.observe(scope.raw)

    def _follows(self, callee: FunctionType | type) -> bool:
        if isinstance(callee, type):
            return False  # passes that the partitioner runs do not decide on delegation
        path = callee.__code__.co_filename
        if path == operator_support.__file__:
            return True
        if _EXIR in path:
            checks_nodes = path.endswith(_EXIR_CHECKS) or _EXIR_DEMOS in path
            return checks_nodes or callee.__name__ == _SUPPORT_CHECK
        package = str(callee.__module__).partition(".")[0]
        return not is_framework(path) and (package in self._packages or not is_installed(path))

    def _on_capabilities(self, original: Any, partitioner: Any, /, *args: Any, **named: Any) -> Any:
        """Instrument the support check. Only torch calls it, so following calls would miss it."""
        original(partitioner, *args, **named)
        self.callee(partitioner.operator_support.is_node_supported)

    def _on_log(self, original: Any, logger: Any, /, node: Any, reason: Any) -> Any:
        if type(node) is fx.Node and type(reason) is str:
            words = " ".join(reason.split())
            evidence = self._evidence[self._id_of(node)]
            evidence.logged = evidence.logged or words
            if call := next((s for s in self.top.outwards() if s.site.kind in ("do", "log")), None):
                call.log_message = words
        return original(logger, node, reason)

    def _read_all(self) -> None:
        for visit in self.visits:
            self._read(visit)
        for statement, node in self._untagging:
            self._evidence[self._id_of(node)].untagged = self._why_untagged(statement, node)
        self.visits, self._untagging = [], []

    def _read(self, visit: NodeVisit) -> None:
        ops = [node for node in visit.nodes if node.op.startswith("call_")]
        if not ops:
            return
        scope, site = visit.scope, visit.scope.site
        evidences = [self._evidence[self._id_of(node)] for node in ops]
        if site.kind == "function" and site.text == _SUPPORT_CHECK:
            self._read_support_check(visit, evidences[0])
            return
        tests = list(rejecting_tests(scope, everywhere=False))
        if site.kind == "function" and any(scope.statements("return")):
            verdict = deciding_statement(scope) if returned(scope) is False else None
            tests = [verdict] if verdict else []
        candidates = []
        for test in tests:
            _, chain, specificity = rejection(visit, test)
            route = test.site, test.truth, chain[-1].site
            rank = test.truth in test.site.exits, specificity
            candidates.append(_Candidate(self._refusal("declined", chain, visit), route, rank))
        for evidence in evidences:
            evidence.candidates += candidates
            evidence.routes.update(each.route for each in candidates)
            evidence.passed |= not candidates

    def _read_support_check(self, visit: NodeVisit, evidence: _Evidence) -> None:
        result = returned(visit.scope)
        evidence.supported, evidence.unsupported = bool(result), None
        if result:
            # Earlier rejections did not exclude it.
            evidence.candidates, evidence.passed = [], False
        elif verdict := deciding_statement(visit.scope):
            chain = cause_chain(verdict)
            by_pattern = chain[-1].site.path.endswith(PATTERN_CHECK_FILE)
            kind: RefusalKind = "no-pattern" if by_pattern else "declined"
            evidence.unsupported = self._refusal(kind, chain, visit)

    def _why_untagged(self, statement: Scope, node: fx.Node) -> Refusal:
        """Explain a removed tag by the nearest enclosing test that is not about the tag itself."""
        guards = filter(None, map(guard_of, statement.outwards()))
        guard = next((each for each in guards if TAG not in each.site.text), None)
        beside = statement.parent.inside if statement.parent else []
        words = next(
            (
                s.log_message
                for s in beside
                if s.log_message and s.site.guard is statement.site.guard
            ),
            "",
        )
        return Refusal("untagged", conditions(cause_chain(guard)) if guard else (), words)

    def _refusal(self, kind: RefusalKind, chain: list[Scope], visit: NodeVisit) -> Refusal:
        if words := _unlisted_message(chain):
            return Refusal(kind, words=words)
        chain = [link for link in chain if link.site.path != operator_support.__file__] or chain
        words = ""
        for depth in reversed(range(len(chain))):
            if words := _log_message_of(chain[depth]):
                # The author logged a reason here, so drop deeper causes that concern another node.
                asked = chain[depth + 1].call().nodes if depth + 1 < len(chain) else ()
                if asked and not set(asked) & set(visit.nodes):
                    chain = chain[: depth + 1]
                break
        read = (
            n for link in chain for operand in link.deciding_operands() for n in operand.read_nodes
        )
        others = (self._id_of(node) for node in read if node not in visit.nodes)
        return Refusal(kind, conditions(chain), words, tuple(dict.fromkeys(filter(None, others))))


def configured_ops(partitioner: Any) -> tuple[str, ...]:
    """Return the ops that a config-based partitioner has configs for, such as "add.Tensor"."""
    return tuple(vars(partitioner).get("target_partitioner_configs", ()))


def _unlisted_message(chain: list[Scope]) -> str:
    """Return what a partitioner logged when none of its alternative checks was for the node's op.

    No single one of those checks rejected the node, so none of them should be cited.
    """
    tested = [site.text for each in chain[-1].deciding_operands() for site, _ in each.values]
    is_setting = bool(tested) and all("self." in text for text in tested)
    if not (is_setting or only_checks_op(chain[-1])):
        return ""
    for depth, link in enumerate(chain):
        is_choice = any(each.site.text.startswith("any(") for each in link.deciding_operands())
        if is_choice and link.site.path == operator_support.__file__:
            if any(map(_log_message_of, chain[depth:])):
                return ""  # one of the checks gave a reason of its own
            return next(filter(None, map(_log_message_of, reversed(chain[:depth]))), "")
    return ""


def _log_message_of(link: Scope) -> str:
    """Return what was logged under a test, or between it and its function's `return False`."""
    refuses = returned(link.call()) is False and link.parent is link.call()
    logs = (each for each in link.later() if each.log_message)
    return next((each.log_message for each in logs if refuses or each.site.guard is link.site), "")


def _chosen(evidence: _Evidence, benign_routes: set[tuple[object, ...]]) -> Refusal:
    """Pick the refusal to report for a node.

    `benign_routes` are the routes that delegated nodes took too, so they do not explain a
    rejection.
    """
    if evidence.untagged:
        return evidence.untagged
    if evidence.unsupported and evidence.unsupported.kind == "declined":
        return evidence.unsupported
    candidates = [each for each in evidence.candidates if each.route not in benign_routes]
    if not (candidates or evidence.passed or evidence.supported):
        # The delegated nodes may have been tagged along with a neighbour.
        candidates = evidence.candidates
    if candidates:
        return max(candidates, key=lambda each: each.rank).refusal
    if evidence.logged:
        return Refusal("declined", words=evidence.logged)
    return evidence.unsupported or Refusal("dropped" if evidence.supported else "unknown")


def _lacks_config(partitioner: Any, node: fx.Node) -> bool:
    configs = configured_ops(partitioner)
    name = format_target_name(getattr(node.target, "__name__", str(node.target)))
    return bool(configs) and name not in configs
