"""Parks forks of a worker along its run, from which later runs start.

A checkpoint listens on a socket. For each job it forks again, and that fork carries on from
where the checkpoint was parked as though the job had been its own from the start.
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from passviz.capture.observer import Observer
from passviz.protocol.messages import Asked, Checkpoint, Exited, Forked, Holds, Parking
from passviz.trace.writer import header_line
from passviz.worker.forking import can_fork, fork
from passviz.worker.link import Link, end_with, in_background, receive_job, send
from passviz.worker.loaded_files import LoadedFiles
from passviz.worker.run import Run

# A resumed run repeats at most this share of the work, imports included, before it reaches the
# pass that it is about. So checkpoints grow sparser as a run goes on, and their number slowly.
_SPACING = 1 / 25
_STDOUT, _STDERR = 1, 2


class Checkpoints:
    """Does nothing for a job that has no parking."""

    def __init__(self, link: Link, files: LoadedFiles) -> None:
        self._link, self._files = link, files
        self._parking = link.job.parking
        self._parked_at = 0.0
        self._inherited_work = 0.0  # a fork's CPU clock starts again at zero
        if self._parking:
            os.set_inheritable(self._parking.lifeline, False)

    def park_warm(self, holds: Holds, warm_up: Callable[[], object] | None = None) -> None:
        """Before any model or code of the user's is loaded. The job may be another afterwards."""
        self._park(holds, [], warm_up)

    def observers(self, run: Run) -> list[Observer]:
        return [_BeforePasses(partial(self._park_if_due, run))] if self._parking else []

    def _park_if_due(self, run: Run) -> None:
        work = self._work()
        if work - self._parked_at < work * _SPACING:
            return
        run.writer.flush()
        trace = run.writer.file.fileno()
        began = time.monotonic()
        # The run's files are deleted when its recording is closed, but these stay readable.
        with _SoFar(self._link.job.trace) as steps, _SoFar(self._link.job.log) as output:
            if not self._park("lowering", run.switches_asked):
                return
            run.resume(self._link.job.request, time.monotonic() - began)
            with open(self._link.job.trace, "r+b") as new:
                new.write(header_line(run.header()) + steps.content().partition(b"\n")[2])
                new.flush()
                os.dup2(new.fileno(), trace, inheritable=False)
            os.write(_STDOUT, output.content())

    def _park(
        self, holds: Holds, asked: list[Asked], warm_up: Callable[[], object] | None = None
    ) -> bool:
        """Returns False in the process that called it, and True once in each resumed run."""
        if self._parking is None or not can_fork():
            return False
        work = self._work()
        since, self._parked_at = self._parked_at, work
        try:
            if fork():
                return False
        except OSError:
            return False
        try:
            self._link.connection.close()
            request = self._link.job.request
            stamps = self._files.stamps(request if holds == "lowering" else None)
            files = msgspec.Raw(msgspec.json.encode(stamps))
            listing = Checkpoint(os.getpid(), request, holds, asked, work, since, files)
            inbox = self._open(self._parking, listing)
            self._serve(inbox, warm_up)
        except BaseException:
            # Without this checkpoint, runs start from an earlier one.
            os._exit(1)
        self._inherited_work = work
        return True

    def _open(self, parking: Parking, listing: Checkpoint) -> socket.socket:
        self._lifeline = socket.socket(fileno=os.dup(parking.lifeline))
        end_with(self._lifeline, parking.folder)
        stem = Path(parking.folder, str(listing.pid))
        inbox = socket.create_server(f"{stem}.sock", family=socket.AF_UNIX)
        stem.write_bytes(msgspec.json.encode(listing))
        stem.rename(f"{stem}.json")
        return inbox

    def _serve(self, inbox: socket.socket, warm_up: Callable[[], object] | None) -> None:
        """Returns only in a fork, which has then taken a job."""
        earlier: list[socket.socket] = []
        while True:
            connection, _ = inbox.accept()
            job = receive_job(connection)
            if warm_up:
                warm_up()
            pid = fork()
            if pid == 0:
                break
            earlier.append(connection)
            in_background(partial(_report_exit, connection, pid))
        for inherited in (inbox, self._lifeline, *earlier):
            inherited.close()
        self._files.loading_resumes()
        log = os.open(job.log, os.O_WRONLY | os.O_APPEND)
        os.dup2(log, _STDOUT)
        os.dup2(log, _STDERR)
        os.close(log)
        self._link.attach(connection, job)
        send(connection, Forked(os.getpid()))

    def _work(self) -> float:
        return self._inherited_work + time.process_time()


class _BeforePasses(Observer):
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def pass_due(self, name: str, run: int) -> None:
        self._call()


class _SoFar:
    """What a growing file holds now, to be read later."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._size = os.fstat(self._descriptor).st_size

    def __enter__(self) -> _SoFar:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._descriptor)

    def content(self) -> bytes:
        return os.pread(self._descriptor, self._size, 0)


def _report_exit(connection: socket.socket, pid: int) -> None:
    with connection, suppress(OSError):
        send(connection, Exited(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
