"""Tells the viewer how each forked run ended, which only the run's parent can learn."""

from __future__ import annotations

import os
import socket
import sys
import threading
from functools import partial
from typing import NoReturn

import msgspec

from passviz.protocol.messages import Exited
from passviz.worker.link import in_background, send

_CODE = 987654321  # stands for the exit code in a report
# Its arguments: that report, then a pid and a descriptor for each run.
_WAITER = f"""
import contextlib, os, sys
waiting = dict(zip(map(int, sys.argv[2::2]), map(int, sys.argv[3::2])))
while waiting:
    pid, status = os.wait()
    report = sys.argv[1].replace("{_CODE}", str(os.waitstatus_to_exitcode(status)))
    with contextlib.suppress(KeyError, OSError):
        os.write(waiting.pop(pid), report.encode() + b"\\n")
"""


class ExitReporter:
    """Waits for the runs that one checkpoint has forked."""

    def __init__(self) -> None:
        self.connections: dict[int, socket.socket] = {}  # by the pid of each run that is going
        self._reporting = threading.Lock()

    def watch(self, pid: int, connection: socket.socket) -> None:
        self.connections[pid] = connection
        in_background(partial(self._report, pid))

    def leave(self) -> NoReturn:
        """Exit, freeing the checkpoint's memory.

        If runs are still going, a minimal Python process takes over as their parent.
        """
        with self._reporting:
            if not self.connections:
                os._exit(0)
            words = [msgspec.json.encode(Exited(_CODE)).decode()]
            for pid, connection in self.connections.items():
                connection.set_inheritable(True)
                words += [str(pid), str(connection.fileno())]
            os.execv(sys.executable, [sys.executable, "-I", "-S", "-c", _WAITER, *words])

    def _report(self, pid: int) -> None:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with self._reporting, self.connections.pop(pid) as connection:
            send(connection, Exited(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
