"""Writes the steps so far of a pass that takes long, so that they can be seen while it runs.

A pass that hangs in a native call runs no hook, so a thread keeps the time. It exists only while
passes do, and `threading` does not list it.
"""

from __future__ import annotations

import _thread
import os
import time

from msgspec.structs import replace

from passviz.capture.guard import RECORDING_LOCK
from passviz.capture.loops.events import Event, Loop, NestedStep
from passviz.capture.loops.journal import Journal
from passviz.capture.loops.step_builder import StepBuilder
from passviz.capture.sources import Sources
from passviz.diagnostics import log
from passviz.trace.writer import TraceWriter

PATIENCE = 1.0  # seconds that a pass runs before its first preview, and at least between two
_SHARE = 0.03  # of a pass's time, at most, goes into previews


class Previews:
    """Previews the outermost pass whenever it has run for a while and has something new."""

    def __init__(self, journal: Journal, sources: Sources, writer: TraceWriter) -> None:
        self._journal, self._sources, self._writer = journal, sources, writer
        self._watched_in: int | None = None  # the process that has the thread
        self._due = 0.0
        self._shown = 0  # the journal's version

    def pass_begins(self) -> None:
        """Call while holding the recording lock."""
        self._due, self._shown = time.monotonic() + PATIENCE, self._journal.version
        if self._watched_in != os.getpid():
            self._watched_in = os.getpid()
            _thread.start_new_thread(self._watch, ())

    def _watch(self) -> None:
        journal = self._journal
        while True:
            time.sleep(PATIENCE / 4)
            with RECORDING_LOCK:
                if not journal.spans or journal.guard.fault:
                    self._watched_in = None
                    return
                if time.monotonic() >= self._due and journal.version != self._shown:
                    self._write()

    def _write(self) -> None:
        self._shown, start = self._journal.version, time.thread_time()
        try:
            run = _so_far(self._journal)
            draft = StepBuilder(run, self._sources, self._journal.tracks.names).draft()
            with self._writer.preview() as writer:
                draft.write(writer, opened_as=0)
        except Exception:
            log.exception("a preview failed")  # the pass is still written whole when it ends
        self._due = time.monotonic() + max(PATIENCE, (time.thread_time() - start) / _SHARE)


def _so_far(journal: Journal) -> NestedStep:
    """A copy of the outermost pass, with the turns and passes that are under way put in place.

    The pass goes on meanwhile, but without the lock it can only add turns that change nothing.
    """
    inner: list[Event] = []
    original: Loop | None = None
    for span in journal.spans[::-1]:
        events = [event for event in span.events[:] if event is not original]
        place = span.events.index(original) if original in span.events else len(events)
        events[place:place] = inner
        if isinstance(span, NestedStep):
            step = replace(span.step, finished=False)
            inner, original = [replace(span, step=step, events=events)], None
        else:
            original = span.loop
            turns = [turn for turn in original.turns[:] if turn.tick < span.tick]
            turns.append(replace(span, events=events))
            inner = [replace(original, turns=turns, running=True)]
    (run,) = inner
    assert isinstance(run, NestedStep)
    return run
