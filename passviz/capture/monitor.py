"""The base class of a tool's observer. A tool's `live/monitor.py` exports one as MONITOR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from passviz.capture.observer import Observer
from passviz.protocol.request import Request
from passviz.trace.recipe import StopCause
from passviz.trace.writer import TraceWriter

if TYPE_CHECKING:  # that module imports torch, which a script must be the first to do
    from passviz.capture.injected import InjectedPass


@dataclass(frozen=True)
class MonitorContext:
    """What a monitor is built from. It is the same for a model and for a script."""

    request: Request
    writer: TraceWriter  # for the monitor's findings, coverage and results
    stop: Callable[[StopCause], NoReturn]  # ends the run here, and keeps its trace
    refuse: Callable[[str], NoReturn]  # ends the run with a message on the user's bad input
    injected: Sequence[InjectedPass] = ()  # the user's passes that run inside the pipeline


class Monitor(Observer):
    """An observer that a tool builds from a `MonitorContext`, once torch has been imported."""

    def observers(self) -> Sequence[Observer]:
        return [self]
