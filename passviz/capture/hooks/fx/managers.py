"""Hooks on pass managers: their rounds, and the plain functions in their lists."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

from torch.fx.passes.infra.pass_manager import pass_result_wrapper

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.pass_objects import (
    first_argument,
    handle_of,
    has_class_hook,
    same,
    unwrapped_pass,
)
from passviz.capture.pass_steps import PassSteps

_WRAPPER_CODE = pass_result_wrapper(same).__code__


def install(installer: HookInstaller, flow: FlowSteps, passes: PassSteps) -> None:
    loss = "functions in its list show as changes between passes"
    hook = partial(manage, flow, passes)
    installer.hook("torch.fx.passes.infra.pass_manager:PassManager.__call__", loss, hook)
    installer.hook("torch.fx.passes.pass_manager:PassManager.__call__", None, hook)


def manage(
    flow: FlowSteps, passes: PassSteps, original: Any, manager: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Run a pass manager's `__call__`, recording its rounds and the functions in its list."""
    with flow.recording() as is_recorded:
        track = flow.locate(handle_of(first_argument(args, kwargs))) if is_recorded else None
        # The switches still apply after the recorder has failed.
        if not (track or flow.guard.fault) or isinstance(manager.passes, _Watched):
            return original(manager, *args, **kwargs)
        legacy = not hasattr(manager, "solve_constraints")
        if not legacy and not manager._validated:
            manager.solve_constraints()  # if it ran later, it would replace the watched list
        listed, depth = manager.passes, len(flow.scopes)
        turns = getattr(manager, "steps", 1)
        rounds = _Rounds(flow, passes, track, type(manager).__name__, turns)
        manager.passes = _Watched(
            listed, original.__code__, rounds, partial(_watch, passes, legacy)
        )
        flow.managers += 1
        flow.settled = not flow.journal.passes
        try:
            result = original(manager, *args, **kwargs)
        except BaseException as error:
            flow.close(depth, error)
            raise
        finally:
            manager.passes = listed
            flow.managers -= 1
            flow.settled = False
        flow.locate(handle_of(result))
        rounds.end()
        return result


def _watch(passes: PassSteps, legacy: bool, runnable: Any) -> Any:
    if has_class_hook(unwrapped_pass(runnable)) or has_class_hook(runnable):
        return runnable
    # The wrapper reports a change for a function that returns nothing, but the function itself
    # reported none.
    wrapped = getattr(runnable, "__code__", None) is _WRAPPER_CODE
    inner = runnable.__wrapped__ if wrapped else runnable

    @wraps(inner)
    def watched(given: Any) -> Any:
        return passes.call(inner, given, legacy)

    watched.__name__ = getattr(runnable, "__name__", type(runnable).__name__)
    return pass_result_wrapper(watched) if wrapped else watched


class _Rounds:
    """Writes a step for each round of a pass manager that may repeat its passes."""

    def __init__(self, flow: FlowSteps, passes: PassSteps, track: Any, name: str, limit: int):
        self._flow, self._passes, self._track = flow, passes, track
        self._name, self._depth, self._limit = name, len(flow.scopes), limit
        self._count = self._claims = 0

    def begin(self) -> None:
        if self._limit > 1:
            self._flow.close(self._depth)
            self._count += 1
            self._claims = self._passes.claims
            name = f"round {self._count}"
            self._flow.open("round", name, self._track, loop=self._name, turn=self._count)

    def end(self) -> None:
        if len(self._flow.scopes) > self._depth:
            ran_out = self._count == self._limit and self._passes.claims > self._claims
            self._flow.scopes[-1].fields["loop_end"] = "limit" if ran_out else "converged"
            self._flow.close(self._depth)


class _Watched(list[Any]):
    """Replaces a manager's list of passes while it runs. Only the manager's own loop sees wrapped
    passes in it."""

    def __init__(self, listed: Any, loop: Any, rounds: _Rounds, watch: Callable[[Any], Any]):
        super().__init__(listed)
        self._loop, self._rounds, self._watch = loop, rounds, watch

    def __iter__(self) -> Iterator[Any]:
        if sys._getframe(1).f_code is not self._loop:
            return super().__iter__()
        self._rounds.begin()
        return map(self._watch, super().__iter__())
