"""The worker's end of its connection to the viewer."""

from __future__ import annotations

import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import msgspec
from msgspec.structs import replace

from passviz.isolation import Isolation
from passviz.protocol.messages import Broke, Job, Report
from passviz.scratch import remove_folder

THREAD_NAME = "passviz"  # of threads that only wait, and so do not make a fork unsafe


class ViewerConnection:
    """A worker's socket and its job. A fork of a checkpoint replaces both with `attach`."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.job = receive_job(connection)
        self.isolation: Isolation | None = None

    def isolate(self) -> None:
        """Prepare the isolation, which needs a process without threads, and take up the job."""
        os.chdir(self.job.directory)
        self.isolation = Isolation(Path(self.job.folder))
        self.attach(self.connection, self.job)

    def end_with(self, connection: socket.socket, scratch: str) -> None:
        """Once the viewer is gone, remove its scratch folder and end all that this run started."""

        def wait_and_end() -> None:
            with suppress(OSError):
                connection.recv(1)
            with suppress(OSError):
                if self.isolation:
                    self.isolation.leave()  # inside the view, the folder is a mount point
                remove_folder(scratch)
            os.killpg(0, signal.SIGKILL)

        in_background(wait_and_end)

    def disconnect(self) -> None:
        """Close the connection in a checkpoint.

        Its descriptor stays in use, so that it is never mistaken for one of the script's.
        """
        with open(os.devnull) as nowhere:
            os.dup2(nowhere.fileno(), self.connection.fileno(), inheritable=False)

    def attach(self, connection: socket.socket, job: Job) -> None:
        if connection is not self.connection:
            with connection:
                os.dup2(connection.fileno(), self.connection.fileno())
        # A worker cannot write the user's files, so the viewer copies the program to its place.
        program = job.request.program and str(job.program)
        self.job = replace(job, request=replace(job.request, program=program))
        self.connection.set_inheritable(False)
        self.end_with(self.connection, job.folder)

    def open_trace(self) -> BinaryIO:
        return io.BufferedWriter(_TraceFile(self))

    def leave(self, report: Report | None = None) -> NoReturn:
        """Exit at once, without waiting for threads that a pass left running."""
        if report is not None:
            send(self.connection, report)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(0 if report is None else 1)


class _TraceFile(io.FileIO):
    """The trace file. If it cannot be written, the worker reports that and exits."""

    def __init__(self, link: ViewerConnection) -> None:
        super().__init__(link.job.trace, "r+")
        self._link = link

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            folder = self._link.job.folder
            advice = "Make room there, or set TMPDIR to another folder."
            self._link.leave(
                Broke(f"Cannot write the trace in {folder}: {error.strerror}. {advice}")
            )


def receive_job(connection: socket.socket) -> Job:
    with connection.makefile("rb") as lines:
        return msgspec.json.decode(lines.readline(), type=Job)


def send(connection: socket.socket, report: Report) -> None:
    with suppress(OSError):
        connection.sendall(msgspec.json.encode(report) + b"\n")


def in_background(wait: Callable[[], None]) -> None:
    threading.Thread(target=wait, name=THREAD_NAME, daemon=True).start()
