"""Leaves checkpoints along a worker's run, from which later runs can resume.

A checkpoint is a paused fork that listens on a socket. For each job it forks again, and that fork
continues the lowering as though the job had been its own from the start.
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from passviz.capture.observer import Observer
from passviz.diagnostics import log
from passviz.isolation import View
from passviz.isolation.snapshot import Snapshot, TooLarge
from passviz.platforms import anonymous_memory, listening_socket
from passviz.protocol.messages import Asked, Checkpoint, Forked, Holds, Parking
from passviz.trace.writer import header_line
from passviz.worker.containment import Containment
from passviz.worker.exit_reports import ExitReporter
from passviz.worker.files_read import FilesRead
from passviz.worker.forking import appended_files, fork, reopen, why_not_forkable
from passviz.worker.link import ViewerConnection, receive_job, send
from passviz.worker.loaded_files import LoadedFiles
from passviz.worker.run import Run

# A resumed run repeats at most this share of the work, imports included, before it reaches the
# switched pass. Checkpoints therefore get sparser as a run goes on.
_SPACING = 1 / 25
_STDOUT, _STDERR = 1, 2


class CheckpointMaker:
    """Creates the checkpoints of one worker. It does nothing for a job without `parking`."""

    def __init__(self, link: ViewerConnection, files: LoadedFiles) -> None:
        self._link, self._files = link, files
        self._parking = link.job.parking
        self._parked_at = self._tried_at = 0.0
        self._snapshot: Snapshot | None = None
        self._inherited_work = 0.0  # a fork's CPU clock starts again at zero
        if self._parking:
            os.set_inheritable(self._parking.lifeline, False)

    def park_warm(self, holds: Holds, warm_up: Callable[[], object] | None = None) -> None:
        """Leave a checkpoint before any model or user code is loaded.

        After this returns, the process may be a fork that has taken a different job.
        """
        self._park(holds, [], warm_up)

    def observers(self, run: Run, opened: FilesRead) -> list[Observer]:
        return [_BeforePasses(partial(self._park_if_due, run, opened))] if self._parking else []

    def _park_if_due(self, run: Run, opened: FilesRead) -> None:
        work = self._work()
        if work - self._tried_at < work * _SPACING:
            return
        assert Containment.active and self._parking
        view = Containment.active.view
        reason = why_not_forkable() or run.why_not_forkable() or self._why_too_large()
        if reason := reason or self._update_snapshot(view):
            self._tried_at = work
            if run.recorder:
                run.recorder.note(
                    f"Switching a pass may run this lowering again from the start, since {reason}."
                )
            return
        run.writer.flush()
        trace = run.writer.file.fileno()
        began, folder, logs = time.monotonic(), os.getcwd(), appended_files()
        numerics = run.request.numerics
        read = [
            *run.target.files_read(),
            # The worker itself reads the list of checkpoints, which is no input of the lowering.
            *(path for path in opened.paths if os.path.dirname(path) != self._parking.folder),
            *view.copied_paths(),
            numerics.inputs if numerics else None,
        ]
        # The run's files are deleted when its recording is closed, but these stay readable.
        with _SoFar(self._link.job.trace) as steps, _SoFar(self._link.job.log) as output:
            if not self._park("lowering", run.switches_asked, None, list(filter(None, read)), view):
                return
            os.chdir(folder)
            reopen(logs)
            run.resume(self._link.job.request, time.monotonic() - began)
            with open(self._link.job.trace, "r+b") as new:
                new.write(header_line(run.header()) + steps.content().partition(b"\n")[2])
                new.flush()
                os.dup2(new.fileno(), trace, inheritable=False)
            os.write(_STDOUT, output.content())

    def _update_snapshot(self, view: View) -> str:
        """Save the run's private files if they have changed. Return why not, if that fails."""
        try:
            if not (self._snapshot and self._snapshot.is_current(view.changes)):
                self._snapshot = Snapshot(view.changes)
        except TooLarge as error:
            return str(error)
        except OSError as error:
            return f"the files that it has written cannot be copied ({error.strerror or error})"
        return ""

    def _park(
        self,
        holds: Holds,
        asked: list[Asked],
        warm_up: Callable[[], object] | None = None,
        read: Sequence[str] = (),
        view: View | None = None,
    ) -> bool:
        """Leave a checkpoint. Return False in the calling process, and True in each resumed run."""
        if self._parking is None or why_not_forkable():
            return False
        work = self._tried_at = self._work()
        size = anonymous_memory(os.getpid())[0]
        if self._parking.memory_parked() + size > self._parking.budget:
            log.debug("no room for a checkpoint of %d bytes", size)
            return False
        since, self._parked_at = self._parked_at, work
        try:
            if fork():
                return False
        except OSError:
            return False
        try:
            request = self._link.job.request
            self._link.disconnect()
            if view:
                view.park()
            files = msgspec.Raw(
                msgspec.json.encode(self._files.stamps(read, view.real_path if view else str))
            )
            listing = Checkpoint(os.getpid(), request, holds, asked, work, since, size, files)
            log.debug("parked, holding %s, after %.1f s of work", holds, work)
            inbox = self._open(self._parking, listing)
            self._serve(inbox, warm_up, view)
        except BaseException:
            # Without this checkpoint, runs start from an earlier one.
            log.exception("a checkpoint is given up")
            os._exit(1)
        self._inherited_work = work
        return True

    def _open(self, parking: Parking, listing: Checkpoint) -> socket.socket:
        self._lifeline = socket.socket(fileno=os.dup(parking.lifeline))
        self._link.end_with(self._lifeline, parking.folder)
        stem = Path(parking.folder, str(listing.pid))
        inbox = listening_socket(f"{stem}.sock")
        stem.write_bytes(msgspec.json.encode(listing))
        stem.rename(f"{stem}.json")
        return inbox

    def _serve(
        self, inbox: socket.socket, warm_up: Callable[[], object] | None, view: View | None
    ) -> None:
        """Wait for jobs. This returns only in a fork, which has then taken one."""
        exits = ExitReporter()
        while True:
            connection, _ = inbox.accept()
            try:
                job = receive_job(connection)
            except (OSError, msgspec.DecodeError):
                exits.leave()
            if warm_up:
                warm_up()
            pid = fork()
            if pid == 0:
                break
            exits.watch(pid, connection)
        for inherited in (inbox, self._lifeline, *exits.connections.values()):
            inherited.close()
        self._files.loading_resumes()
        if view and self._snapshot:
            view.resume(self._snapshot, Path(job.folder))
        output = os.open(job.log, os.O_WRONLY | os.O_APPEND)
        os.dup2(output, _STDOUT)
        os.dup2(output, _STDERR)
        os.close(output)
        self._link.attach(connection, job)
        send(self._link.connection, Forked(os.getpid()))

    def _why_too_large(self) -> str:
        assert self._parking
        if anonymous_memory(os.getpid())[1] <= self._parking.budget:
            return ""
        return f"it holds more than the {self._parking.budget >> 20:,} MiB that checkpoints may use"

    def _work(self) -> float:
        return self._inherited_work + time.process_time()


class _BeforePasses(Observer):
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def pass_due(self, name: str, run: int) -> None:
        self._call()


class _SoFar:
    """Keeps the current content of a growing file readable, even after the file is deleted."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._size = os.fstat(self._descriptor).st_size

    def __enter__(self) -> _SoFar:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._descriptor)

    def content(self) -> bytes:
        return os.pread(self._descriptor, self._size, 0)
