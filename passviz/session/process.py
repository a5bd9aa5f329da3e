"""The process behind a recording: a fresh worker, or a fork of a checkpoint."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from passviz.protocol.messages import AnyReport, BadInput, Broke, Exited, Forked, Job

_REPORTS = msgspec.json.Decoder(AnyReport)


def starter(module: str) -> str:
    """For `python -c`. Python looks in the current folder first, where a stray file could stand in
    for a real module."""
    return f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main()"


class WorkerProcess:
    """Offers the job to each checkpoint in turn, and starts a fresh worker if none takes it."""

    def __init__(self, job: Job, checkpoints: Iterable[str] = ()) -> None:
        self.ended = False
        self.code: int | None = None  # as Popen.returncode; unknown if its checkpoint went first
        self.last_word: BadInput | Broke | None = None
        self._job = job
        self._checkpoints = iter(checkpoints)
        self._child: subprocess.Popen[bytes] | None = None
        self._pid: int | None = None
        self._unended = b""
        self._start()

    @property
    def resumed(self) -> bool:
        return self._child is None

    def poll(self) -> None:
        if self.ended:
            return
        if self._child and (code := self._child.poll()) is not None:
            self.code, self.ended = code, True
        if self._read_reports() or self._child:
            return
        if self._pid is None and not self.ended:
            self._connection.close()
            self._start()
        else:
            self.ended = True

    def signal(self, number: int) -> None:
        """To the worker and all that it started."""
        if self._pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        # This also cancels a job that a checkpoint has yet to take.
        self._connection.close()
        if self._child:
            self._child.wait()
        self._pid, self.ended = None, True

    def _start(self) -> None:
        self._connection = self._offer_to_checkpoints() or self._start_fresh()
        self._connection.setblocking(False)

    def _offer_to_checkpoints(self) -> socket.socket | None:
        for address in self._checkpoints:
            connection = socket.socket(socket.AF_UNIX)
            try:
                connection.connect(address)
                self._send_job(connection)
            except OSError:
                connection.close()
            else:
                return connection
        return None

    def _start_fresh(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        parking = self._job.parking
        with theirs, self._job.log.open("ab") as log:
            self._child = subprocess.Popen(
                # Unbuffered, so that what a pass prints survives a crash.
                [
                    sys.executable,
                    "-u",
                    "-c",
                    starter("passviz.worker.serving"),
                    str(theirs.fileno()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno(), *([parking.lifeline] if parking else [])],
                start_new_session=True,
            )
        self._pid = self._child.pid
        with suppress(OSError):  # a worker that is already dead shows in `poll`
            self._send_job(ours)
        return ours

    def _send_job(self, connection: socket.socket) -> None:
        connection.sendall(msgspec.json.encode(self._job) + b"\n")

    def _read_reports(self) -> bool:
        """False once the other end has closed."""
        try:
            while data := self._connection.recv(1 << 16):
                *lines, self._unended = (self._unended + data).split(b"\n")
                for line in lines:
                    self._take(_REPORTS.decode(line))
        except BlockingIOError:
            return True
        except ConnectionResetError:
            pass
        return False

    def _take(self, report: AnyReport) -> None:
        match report:
            case Forked():
                self._pid = report.pid
            case Exited():
                self.code, self.ended = report.code, True
            case _:
                self.last_word = report
