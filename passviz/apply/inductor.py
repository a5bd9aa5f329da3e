"""Switches Inductor's passes and named patterns."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from passviz.apply.runner import SwitchingRunner
from passviz.capture.hooks.inductor.entries import entries_of, pattern_name
from passviz.capture.hooks.inductor.pass_calls import InductorPassCalls, is_required, matcher_name
from passviz.capture.pass_runner import PassFacts, Skip


class InductorSwitching(InductorPassCalls):
    """Hands each of Inductor's passes to the runner, and disables the patterns that are off."""

    def __init__(self, runner: SwitchingRunner) -> None:
        self._runner = runner
        self._enabled: dict[int, tuple[Any, bool]] = {}  # by id, because entries are not hashable

    def _run(
        self,
        name: str,
        subject: Any,
        given: Any,
        proceed: Callable[[], Any],
        skip: Skip,
        nests: bool = False,
    ) -> Any:
        if not (nests or self._runner.is_idle):
            return proceed()
        facts = PassFacts(name, is_required(name, subject))
        return self._runner.switch(subject, given, proceed, skip, facts)

    def _apply(self, original: Any, matcher: Any, /, gm: Any) -> Any:
        if self._runner.thread.muted:
            return original(matcher, gm)
        with ExitStack() as restore:
            for entry in entries_of(matcher):
                if not self._is_enabled(entry):
                    restore.callback(setattr, entry, "extra_check", entry.extra_check)
                    entry.extra_check = lambda match: False
            proceed = partial(original, matcher, gm)
            return self._run(matcher_name(matcher), matcher, gm, proceed, lambda: 0)

    def _joint_begins(self, module: Any) -> None:
        """Switches do not depend on the stage."""

    def _is_enabled(self, entry: Any) -> bool:
        if id(entry) not in self._enabled:
            decision = self._runner.program.decide_pattern(pattern_name(entry))
            self._enabled[id(entry)] = entry, decision.enabled
        return self._enabled[id(entry)][1]
