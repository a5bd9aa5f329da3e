"""Starts and ends the process behind a recording: a fresh worker, or a fork of a checkpoint."""

from __future__ import annotations

import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from passviz.diagnostics import log
from passviz.files import tail
from passviz.platforms import connect
from passviz.protocol.messages import AnyReport, BadInput, Broke, Exited, Forked, Job, encoded
from passviz.scratch import REMOVE_FOLDER
from passviz.trace import Trace

# A worker ends itself when the viewer goes, but cannot while a native call holds its interpreter.
_WATCHDOG = f'read -r _; kill -s KILL -- "-$2"; {REMOVE_FOLDER}'
_REPORTS = msgspec.json.Decoder(AnyReport)

# What faulthandler prints as the process dies.
_LAST_FRAME = re.compile(r'Current thread .*\n\s+File "(.*)", line (\d+)')


def starter(module: str) -> str:
    """Return the `python -c` code that runs a module's `main`.

    It drops the current folder from `sys.path`, where a stray file could shadow a real module.
    """
    return f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main()"


def watchdog(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Start a shell script whose input ends when this process does, however that happens."""
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "passviz-watchdog", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


class WorkerProcess:
    """The process of one job. It is a fork of a checkpoint, or else a new worker."""

    def __init__(self, job: Job, checkpoints: Iterable[str] = ()) -> None:
        self.ended = False
        self.code: int | None = None  # as Popen.returncode; unknown if its checkpoint was killed
        self.last_word: BadInput | Broke | None = None
        self._job, self._job_line = job, encoded(job) + b"\n"
        self._checkpoints = iter(checkpoints)
        self._child: subprocess.Popen[bytes] | None = None
        self._pid: int | None = None
        self._unended = b""
        self._watchdog: subprocess.Popen[bytes] | None = None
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
        """Send a signal to the worker and to every process that it started."""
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
        if self._watchdog:
            with self._watchdog:
                self._watchdog.kill()
            self._watchdog = None

    def _start(self) -> None:
        self._connection = self._offer_to_checkpoints() or self._start_fresh()
        self._connection.setblocking(False)

    def _offer_to_checkpoints(self) -> socket.socket | None:
        for address in self._checkpoints:
            connection = socket.socket(socket.AF_UNIX)
            try:
                connect(connection, address)
                self._send_job(connection)
            except OSError:
                connection.close()
            else:
                log.debug("offered %s to the checkpoint at %s", self._job.request, address)
                return connection
        return None

    def _start_fresh(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        parking = self._job.parking
        with theirs, self._job.log.open("ab") as output:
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
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno(), *([parking.lifeline] if parking else [])],
                start_new_session=True,
            )
        self._take_charge_of(self._child.pid)
        log.debug("started worker %d for %s", self._pid, self._job.request)
        with suppress(OSError):  # a worker that is already dead shows in `poll`
            self._send_job(ours)
        return ours

    def _take_charge_of(self, pid: int) -> None:
        self._pid = pid
        self._watchdog = watchdog(_WATCHDOG, self._job.folder, str(pid))

    def _send_job(self, connection: socket.socket) -> None:
        connection.sendall(self._job_line)

    def _read_reports(self) -> bool:
        """Read the pending reports. Return False once the other end has closed."""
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
        log.debug("worker %s reports %s", self._pid, report)
        match report:
            case Forked():
                self._take_charge_of(report.pid)
            case Exited():
                self.code, self.ended = report.code, True
            case _:
                self.last_word = report


def death_notice(code: int | None, trace: Trace | None, output: Path) -> str:
    during = _during(trace)
    if code is None:
        return f"The worker ended {during}, for a reason that is unknown."
    if code >= 0:
        return f"The worker exited with code {code} {during}."
    if -code == signal.SIGKILL:
        return f"The worker was killed {during}. The system does that when memory runs out."
    with output.open("rb") as file:
        frames = _LAST_FRAME.findall(tail(file))
    at = ", at {}:{}".format(*frames[-1]) if frames else ""
    return f"The worker died of signal {-code} ({signal.strsignal(-code)}) {during}{at}."


def _during(trace: Trace | None) -> str:
    if trace is None:
        return "before it began to record"
    running = [s for s in trace.steps if not s.finished and s.kind in ("stage", "pass")]
    return f"during {running[-1].name}" if running else "outside any step"
