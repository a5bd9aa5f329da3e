"""Hooks on pass managers: their rounds, and the plain functions in their lists."""

from __future__ import annotations

from functools import partial
from typing import Any

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.hooks.fx.pass_lists import LEGACY_MANAGER, MANAGER, is_watched, watching
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.pass_objects import (
    first_argument,
    handle_of,
)
from passviz.capture.pass_steps import PassSteps


def install(installer: HookInstaller, flow: FlowSteps, passes: PassSteps) -> None:
    loss = "functions in its list show as changes between passes"
    hook = partial(manage, flow, passes)
    installer.hook(MANAGER, loss, hook)
    installer.hook(LEGACY_MANAGER, None, hook)


def manage(
    flow: FlowSteps, passes: PassSteps, original: Any, manager: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Run a pass manager's `__call__`, recording its rounds and the functions in its list."""
    with flow.recording() as is_recorded:
        track = flow.locate(handle_of(first_argument(args, kwargs))) if is_recorded else None
        # The switches still apply after the recorder has failed.
        if not (track or flow.guard.fault) or is_watched(manager):
            return original(manager, *args, **kwargs)
        depth, turns = len(flow.scopes), getattr(manager, "steps", 1)
        rounds = _Rounds(flow, passes, track, type(manager).__name__, turns)
        flow.managers += 1
        flow.settled = not flow.journal.passes
        try:
            with watching(manager, original.__code__, passes, rounds.begin):
                result = original(manager, *args, **kwargs)
        except BaseException as error:
            flow.close(depth, error)
            raise
        finally:
            flow.managers -= 1
            flow.settled = False
        flow.locate(handle_of(result))
        rounds.end()
        return result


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
