"""Decides when the hooks record, and keeps recorder errors and Ctrl-C from doing harm."""

from __future__ import annotations

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from time import perf_counter
from types import FrameType
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from passviz.diagnostics import is_strict, log
from passviz.errors import RunStopped
from passviz.signals import STOP

DEFERS_INTERRUPTS = True

# This lock is held during all of the recorder's own work, so that the preview thread never sees
# that work half done.
RECORDING_LOCK = threading.RLock()
os.register_at_fork(
    before=RECORDING_LOCK.acquire,
    after_in_parent=RECORDING_LOCK.release,
    after_in_child=RECORDING_LOCK.release,
)


class _Thread(threading.local):
    muted = False  # the code that is running works on a graph that is not the model
    in_pass = False  # inside a recorded pass, and neither muted nor in the recorder's own code
    in_detected = False  # the innermost pass is a function that was noticed while it ran
    busy = False


class RecorderGuard:
    """Holds each thread's recording state, catches the recorder's own errors, and measures its
    time."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.thread = _Thread()
        self.fault: Exception | None = None
        self._note = note
        self.overhead = 0.0
        self._interrupt: Callable[[], object] | None = None
        self.strict = is_strict()

    def clock(self) -> float:
        """Return a time in seconds that leaves out the time spent on recording."""
        return perf_counter() - self.overhead

    @contextmanager
    def muted(self, untimed: bool = False) -> Iterator[None]:
        thread, start = self.thread, perf_counter()
        before = thread.muted, thread.in_pass
        thread.muted, thread.in_pass = True, False
        try:
            yield
        finally:
            thread.muted, thread.in_pass = before
            if untimed and not thread.busy:
                self.overhead += perf_counter() - start

    @contextmanager
    def unmuted(self) -> Iterator[None]:
        """Record again inside a muted block, for code there that works on the model."""
        before, self.thread.muted = self.thread.muted, False
        try:
            yield
        finally:
            self.thread.muted = before

    @contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """Postpone Ctrl-C while the recorder is writing, which would leave the trace
        inconsistent."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, STOP)}
        held = {number: handler for number, handler in handlers.items() if callable(handler)}

        def defer(number: Any, frame: Any) -> None:
            if self.thread.busy or _is_opening_or_closing_a_step(frame):
                self._interrupt = lambda: held[number](number, frame)
            else:
                held[number](number, frame)

        def keep(dropped: Any) -> None:
            # Python discards exceptions raised in finalizers, and the recorder's weak references
            # add many finalizers in which an interrupt could be lost.
            if dropped.exc_type is KeyboardInterrupt:
                self._interrupt = lambda: signal.default_int_handler(signal.SIGINT, None)
            elif dropped.exc_type is RunStopped:
                self._interrupt = lambda: signal.raise_signal(STOP)
            else:
                report(dropped)

        for number in held:
            signal.signal(number, defer)
        report, sys.unraisablehook = sys.unraisablehook, keep
        try:
            yield
        finally:
            # The program may have installed its own handlers in the meantime.
            if sys.unraisablehook is keep:
                sys.unraisablehook = report
            for number, handler in held.items():
                if signal.getsignal(number) is defer:
                    signal.signal(number, handler)

    def run(self, work: Callable[[], Any]) -> Any:
        thread = self.thread
        if thread.busy:
            return work()
        if self.fault:
            return None
        start, in_pass = perf_counter(), thread.in_pass
        thread.busy, thread.in_pass = True, False
        try:
            with RECORDING_LOCK:
                return work()
        except Exception as error:
            if self.strict:
                raise
            self._stop_recording(error)
            return None
        finally:
            thread.busy, thread.in_pass = False, in_pass and not self.fault
            self.overhead += perf_counter() - start

    def deliver_interrupt(self) -> None:
        """Raise a postponed interrupt. Call this only where the pass could be interrupted
        anyway."""
        if self._interrupt and threading.current_thread() is threading.main_thread():
            interrupt, self._interrupt = self._interrupt, None
            interrupt()

    def _stop_recording(self, error: Exception) -> None:
        log.exception("the recorder failed")
        self.fault = error
        where = traceback.extract_tb(error.__traceback__)[-1]
        with suppress(Exception):  # the error may be that the trace cannot be written
            self._note(
                f"The trace is incomplete from here on: the recorder failed with "
                f"{type(error).__name__}: {error} ({os.path.basename(where.filename)}:"
                f"{where.lineno}). The lowering went on unrecorded."
            )


def _is_opening_or_closing_a_step(frame: FrameType | None) -> bool:
    """Return whether `frame` is in a module that opens and closes steps, or in a helper that such a
    module called. These modules set DEFERS_INTERRUPTS, and soon deliver what they postponed."""
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith((__package__, "weakref", "contextlib")):
            return False
        if frame.f_globals.get("DEFERS_INTERRUPTS"):
            return True
        frame = frame.f_back
    return False


class _Guarded(Protocol):
    guard: RecorderGuard


_Self = TypeVar("_Self", bound=_Guarded)
_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")


def guarded(
    method: Callable[Concatenate[_Self, _Arguments], _Result],
) -> Callable[Concatenate[_Self, _Arguments], _Result | None]:
    """Mark a method as the recorder's own work. The hooks ignore what it does, and an exception in
    it ends the recording but not the lowering."""

    @wraps(method)
    def run(self: _Self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | None:
        return self.guard.run(lambda: method(self, *args, **kwargs))

    return run
