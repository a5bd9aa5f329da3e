"""Follows one run of a worker by reading the trace as it is written."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from msgspec.structs import replace

from passviz import signals
from passviz.analysis.divergence import starts_differently
from passviz.errors import InputError
from passviz.files import copy_whole
from passviz.protocol.messages import BadInput, Job, Parking
from passviz.protocol.request import Request
from passviz.scratch import scratch_folder
from passviz.session.process import WorkerProcess, death_notice
from passviz.trace import Outcome, Trace, TraceReader, records
from passviz.trace.writer import line_of

DIFFERS = (
    "This run of the script started from different graphs or weights than the previous run, even "
    "with the same random seed. Unless you edited the script, the two runs cannot be compared."
)

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 5.0  # for a stopped worker to write its last steps
_MAX_LOG_BYTES = 64 << 20


class Recording:
    """One run of a worker, and its trace so far. Call `close` when you are done with it.

    It starts at once, and only `wait` blocks. However the worker ends, a trace that has begun gets
    an outcome that says how.
    """

    def __init__(
        self,
        request: Request,
        parking: Parking | None = None,
        checkpoints: Iterable[str] = (),
        earlier: Trace | None = None,  # an earlier run of the script, to compare the start with
        remark: str = "",  # a note to add to the trace
    ) -> None:
        self.request = request
        self.started_at = time.time_ns()
        self.trace: Trace | None = None
        self.done = False
        self.problem: str | None = None  # set where bad input kept the lowering from starting
        self.died = False  # the worker did not end its own trace
        self.differs = False  # it started from other graphs or weights than the earlier run
        self._earlier, self._remark = earlier, remark
        self._reader = TraceReader("The recording")
        self._whole_bytes = 0  # of the trace file, up to the last line that was read
        self._began: float | None = None
        self._stopped_at: float | None = None
        try:
            # Checkpoints outlive the run, and clear their folder even if this process is killed.
            self._folder = scratch_folder(parking.folder if parking else None)
            job = Job(request, self._folder.name, os.getcwd(), parking)
            self.path, self.log_path, self._program = job.trace, job.log, job.program
            self.log_path.touch()
            self._file = self.path.open("w+b", buffering=0)
            self._process = WorkerProcess(job, checkpoints)
        except OSError as error:
            raise InputError(
                f"Cannot start a worker: {error}. If the disk is full, set TMPDIR to another."
            ) from error

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def resumed(self) -> bool:
        """Whether it runs in a fork of a checkpoint, and not in a fresh worker."""
        return self._process.resumed

    @property
    def closed(self) -> bool:
        return self._file.closed

    def poll(self) -> bool:
        """Update `trace`, `done` and `problem`, and return whether any of them changed."""
        if self.done:
            return False
        self._process.poll()
        grew = self._read()
        if self._process.ended:
            self._finish()
        else:
            self._enforce_limits()
        return grew or self.done

    def wait(self, progress: Callable[[Trace | None], None] = lambda trace: None) -> Trace:
        """Block until the run ends. The first Ctrl-C stops the lowering and keeps its trace."""
        with _deferred_interrupts() as interrupts:
            while not self.done:
                if interrupts and (self.trace is None or len(interrupts) > 1):
                    raise signals.Interrupted(interrupts[-1])
                if interrupts:
                    self.stop()
                if self.poll():
                    self._untimed(progress)
                time.sleep(0 if self.done else _POLL_SECONDS)
        return self.result()

    def result(self) -> Trace:
        """Return the trace of a finished run. Raises InputError if there was a `problem`."""
        if self.trace is None or self.problem:
            raise InputError(self.problem)
        return self.trace

    def stop(self) -> None:
        """Interrupt the lowering. The trace then ends with the step that was running."""
        if self._stopped_at is None and not self.done:
            self._stopped_at = time.monotonic()
            self._process.signal(signals.STOP)

    def close(self) -> None:
        """End the worker and all that it started, and delete the scratch files."""
        self._process.close()
        self._file.close()
        self._folder.cleanup()
        self.done = True

    def _untimed(self, progress: Callable[[Trace | None], None]) -> None:
        """Call `progress` with the timeout paused, since it blocks while a debugger has the
        terminal.
        """
        start = time.monotonic()
        progress(self.trace)
        if self._began and self._stopped_at is None:
            self._began += time.monotonic() - start

    def _read(self) -> bool:
        self._file.seek(self._whole_bytes)
        data = self._file.read()
        lines = data[: data.rfind(b"\n") + 1]
        if not lines:
            return False
        try:
            self._reader.feed(lines)
        except InputError as error:
            self.problem = str(error)
            self._process.close()
            return True
        self._whole_bytes += len(lines)
        self._began = self._began or time.monotonic()
        self.trace = self._reader.trace()
        return True

    def _enforce_limits(self) -> None:
        now, timeout = time.monotonic(), self.request.timeout
        if self._stopped_at is not None:
            if self.trace is None or now > self._stopped_at + _GRACE_SECONDS:
                self._process.close()
        elif self._began and timeout is not None and now > self._began + timeout:
            self.stop()
        with suppress(OSError):
            if self.log_path.stat().st_size > _MAX_LOG_BYTES:
                self.log_path.write_text("[Earlier output was dropped: there was too much.]\n")

    def _finish(self) -> None:
        self._process.close()
        last_word = self._process.last_word
        if isinstance(last_word, BadInput):
            self.problem = last_word.message
        elif self.trace is None:
            self.problem = self.problem or self._outcome().message
        elif self.trace.outcome is None and not self.problem:
            self.died = True
            self._append(records.End(self._outcome()))
        self._deliver_program()
        if self.trace and self._earlier and starts_differently(self._earlier, self.trace):
            self.differs = True
            self._append(records.Note(DIFFERS))
        if self.trace and self._remark:
            self._append(records.Note(self._remark))
        self.done = True

    def _deliver_program(self) -> None:
        if self.request.program and self.trace and self.trace.outcome and self._program.exists():
            try:
                copy_whole(self._program, Path(self.request.program))
            except InputError as error:  # the trace is still worth having
                failed = replace(self.trace.outcome, status="failed", message=str(error))
                self._append(records.End(replace(failed, program_size=None, program_sha256=None)))

    def _append(self, record: records.AnyRecord) -> None:
        line = line_of(record, self._reader.record_count + 1)
        self._reader.feed(line)
        self.trace = self._reader.trace()
        with suppress(OSError):  # on a full disk the file stays a trace that is cut short
            self._file.truncate(self._whole_bytes)
            self._file.seek(self._whole_bytes)
            self._whole_bytes += self._file.write(line)

    def _outcome(self) -> Outcome:
        """Return the outcome of a worker that did not write one."""
        now = time.monotonic()
        began = self._began or now
        if self._stopped_at is not None:
            return replace(
                self.request.stopped_after(self._stopped_at - began), seconds=now - began
            )
        if self._process.last_word:
            return Outcome("failed", now - began, self._process.last_word.message)
        notice = death_notice(self._process.code, self.trace, self.log_path)
        return Outcome("failed", now - began, notice)


def _deferred_interrupts() -> AbstractContextManager[list[int]]:
    """Collect each Ctrl-C and SIGTERM, which would leave the reader half updated if raised."""
    if threading.current_thread() is not threading.main_thread():
        return signals.collecting()
    raising = (signal.default_int_handler, signals.interrupt)
    return signals.collecting(*(n for n in signals.ENDINGS if signal.getsignal(n) in raising))
