"""Runs or skips each pass as a program's switches say.

The recorder tells the model from a helper graph, such as a pattern, by following every node. That
is too slow for production, so the hooks here mute the calls that build helper graphs instead.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from torch.export import ExportedProgram

from passviz.capture.injected import InjectedPass, anchored_at, run_around
from passviz.capture.locations import frames_from
from passviz.capture.pass_objects import GraphHandle, handle_of, name_of, programs_of
from passviz.capture.pass_runner import PassFacts, PassRunner, Skip
from passviz.capture.required import is_required
from passviz.ownership import is_upstream
from passviz.switches.program import ProgramSwitches


class _Thread(threading.local):
    subject: Any = None  # the innermost pass that is running
    is_function = False  # that pass is a plain function, so the functions that it calls are passes
    muted = False  # the running code works on a graph that is not the model
    lowering = False  # a partitioner or a backend is at work
    compiling = False  # `torch.compile` is at work


class SwitchingRunner(PassRunner):
    """Consults the switches before each pass that runs on the model, and runs the extras that are
    placed beside it."""

    def __init__(self, program: ProgramSwitches, extras: Sequence[InjectedPass]) -> None:
        self.program, self._extras = program, extras
        self.thread = _Thread()

    @property
    def is_idle(self) -> bool:
        return self.thread.subject is None

    @property
    def takes_helpers(self) -> bool:
        return not (self.is_idle or self.thread.is_function)

    def run(
        self,
        subject: Any,
        given: Any,
        proceed: Callable[[], Any],
        skip: Skip,
        facts: PassFacts | None = None,
    ) -> Any:
        # A compile's own passes have other hooks. Whatever else torch runs there builds graphs.
        if self.thread.compiling and self.is_idle and is_upstream(subject):
            return proceed()
        return self.switch(subject, given, proceed, skip, facts or PassFacts(name_of(subject)))

    def switch(
        self, subject: Any, given: Any, proceed: Callable[[], Any], skip: Skip, facts: PassFacts
    ) -> Any:
        current, handle = self.thread.subject, handle_of(given)
        is_same = current is subject or (isinstance(subject, MethodType) and subject == current)
        if is_same or self.thread.muted or handle is None:
            return proceed()
        required = facts.required or is_required(facts.name, subject, handle.module)
        is_on = self.program.decide_pass(facts.name, required, bool(skip)).enabled

        def run_or_skip(_: GraphHandle) -> Any:
            if skip and not is_on:
                return skip()
            is_function = facts.is_function or isinstance(subject, FunctionType)
            with self.setting(subject=subject, is_function=is_function):
                return proceed()

        if not (extras := anchored_at(self._extras, facts.name, self.program.runs[facts.name])):
            return run_or_skip(handle)
        handle = handle._replace(programs=programs_of(subject) + handle.programs)
        return run_around(extras, handle, run_or_skip, self.call, partial(_callers_program, handle))

    @contextmanager
    def setting(self, **state: Any) -> Iterator[None]:
        """Change this thread's state for the length of a block."""
        outer = {name: getattr(self.thread, name) for name in state}
        vars(self.thread).update(state)
        try:
            yield
        finally:
            vars(self.thread).update(outer)


def _callers_program(handle: GraphHandle) -> ExportedProgram | None:
    """Return the program that the pipeline is lowering, which only its own variables tell."""
    values = (value for frame in frames_from(sys._getframe(1)) for value in frame.f_locals.values())
    programs = [value for value in values if isinstance(value, ExportedProgram)]
    owners = [each for each in programs if each.graph_module is handle.module]
    return next(iter(owners or programs), None)
