"""Traces one pattern entry: its match, its `extra_check` and its handler."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from torch import fx
from torch._inductor import pattern_matcher as pm

from passviz.capture.conditions.causes import cause_chain, deciding_statement, rejecting_tests
from passviz.capture.conditions.describe import conditions
from passviz.capture.conditions.scopes import Scope
from passviz.capture.conditions.sites import OUTSIDE
from passviz.capture.conditions.tracer import ConditionTracer
from passviz.capture.locations import is_framework
from passviz.capture.patches import Patches
from passviz.tools.why.live.inductor.alignment import Pairs, is_op
from passviz.tools.why.live.inductor.differences import Failure
from passviz.trace.conditions import Condition


@dataclass
class MatchLog:
    """What the matcher did on one graph, within one call."""

    graph: fx.Graph
    pairs: Pairs = field(default_factory=dict)  # the ops that it reached and matched
    failure: Failure | None = None  # why the latest top-level match failed
    trace_error: str = ""  # why the pattern could not be retraced with the real inputs
    path: list[tuple[Any, Any]] = field(default_factory=list)
    # Keyed by the id of their FailedMatch.
    failures: dict[int, Failure] = field(default_factory=dict)


class MatchLogger:
    """Hooks the one method through which every part of a pattern is compared with a node."""

    def __init__(self, patches: Patches) -> None:
        self._log: MatchLog | None = None
        patches.intercept(pm.MatchContext.match, self._on_match)
        patches.intercept(pm.log_trace_failure, self._on_trace_failure)

    @property
    def is_busy(self) -> bool:
        return self._log is not None

    @contextmanager
    def logging(self, graph: fx.Graph) -> Iterator[MatchLog]:
        log = self._log = MatchLog(graph)
        try:
            yield log
        finally:
            self._log = None

    def _on_match(self, original: Any, context: Any, /, pattern: Any, node: Any) -> Any:
        log = self._log
        if log is None or context.graph is not log.graph:
            return original(context, pattern, node)
        bound, result, raised = context.pattern_to_node.get(pattern), None, False
        log.path.append((pattern, node))
        if is_op(pattern) and bound is None and pattern._match_fns(node):
            log.pairs[pattern] = node
        try:
            result = original(context, pattern, node)
        except pm.FailedMatch as failed:
            result, raised = failed, True
            raise
        finally:
            failure = None
            if isinstance(result, pm.FailedMatch):
                # A list pattern wraps its item's failure in a failure of its own.
                inner = (log.failures.get(id(each)) for each in (result, *result.args))
                failure = next(filter(None, inner), Failure(result, (*log.path,), bound, raised))
                log.failures[id(result)] = failure
            log.path.pop()
            log.failure = failure
        return result

    def _on_trace_failure(self, original: Any, /, search_fn: Any, e: Exception) -> Any:
        if self._log:
            self._log.trace_error = str(e).partition("\n")[0]
        return original(search_fn, e)


class WatchedPattern:
    """A proxy for one entry's pattern. Entries can share a pattern, so it cannot be patched."""

    def __init__(self, pattern: Any, match: Callable[[fx.Node], Any]) -> None:
        self.pattern_itself, self.match = pattern, match

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pattern_itself, name)


class CallTracer:
    """Traces the conditions of one call of a pattern's check or handler."""

    def __init__(self) -> None:
        self._tracer = ConditionTracer(lambda node: True, _is_user_code)

    def start(self, function: Any, match: Any) -> None:
        self._tracer.start()
        self._tracer.callee(function)
        self._scope = self._tracer.open(OUTSIDE, list(match.nodes))

    def stop(self) -> None:
        self._tracer.stop()

    @property
    def is_unreadable(self) -> bool:
        return bool(self._tracer.probes.unreadable)

    @property
    def was_called(self) -> bool:
        return bool(self._scope.calls())

    def refusal(self) -> tuple[Condition, ...]:
        """Return the conditions that made the check return false."""
        verdict = deciding_statement(self._scope.calls()[-1]) if self.was_called else None
        return _chain(verdict)

    def early_exit(self) -> tuple[Condition, ...]:
        """Return the last condition that made the handler skip its work, with its causes."""
        tests = list(rejecting_tests(self._scope, everywhere=False))
        return _chain(tests[-1] if tests else None)


def _chain(statement: Scope | None) -> tuple[Condition, ...]:
    return conditions(cause_chain(statement)) if statement else ()


def _is_user_code(callee: FunctionType | type) -> bool:
    if isinstance(callee, type):
        return False
    is_flag = callee.__qualname__.startswith("config_flag.")  # a check that Inductor builds
    return is_flag or not is_framework(callee.__code__.co_filename)
