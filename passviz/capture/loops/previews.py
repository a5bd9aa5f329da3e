"""Writes the steps so far of a slow pass, so that they can be viewed while it runs.

A pass that hangs in a native call triggers no hook, so a thread does the timing. That thread exists
only while passes run, and `threading` does not list it.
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

PATIENCE = 1.0  # seconds before a pass's first preview, and the minimum between two previews
_SHARE = 0.03  # the largest fraction of a pass's time that may be spent on previews


class Previews:
    """Previews the outermost pass whenever it has run for a while and has something new."""

    def __init__(self, journal: Journal, sources: Sources, writer: TraceWriter) -> None:
        self._journal, self._sources, self._writer = journal, sources, writer
        self._watched_in: int | None = None  # the id of the process that runs the thread
        self._due = 0.0
        self._shown = 0  # the journal's version at the last preview

    def pass_begins(self) -> None:
        """Start timing a pass. The caller must hold the recording lock."""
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
            log.exception("a preview failed")  # the pass is still written in full when it ends
        self._due = time.monotonic() + max(PATIENCE, (time.thread_time() - start) / _SHARE)


def _so_far(journal: Journal) -> NestedStep:
    """Return a copy of the outermost pass that includes the unfinished turns and passes.

    The pass keeps running meanwhile, but without the lock it can only add turns that change
    nothing.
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
