"""Runs a user's program under the recorder, on this terminal, and waits for it."""

from __future__ import annotations

import signal
import subprocess
import sys
from pathlib import Path

from passviz import signals
from passviz.protocol.messages import encoded
from passviz.protocol.request import Request
from passviz.session.process import starter

_GRACE_SECONDS = 5.0  # for a stopped program to write its last steps
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP)


def run_script(request: Request, trace: Path) -> int:
    """The program's exit code, as a shell would report it."""
    asked = encoded(request).decode()
    command = [sys.executable, "-c", starter("passviz.worker.in_process"), str(trace), asked]
    # The terminal sends Ctrl-C to the program too, and what it means is the program's call.
    with subprocess.Popen(command) as program, signals.collecting(signal.SIGINT):
        passed_on = dict.fromkeys(_PASSED_ON, lambda number, frame: program.send_signal(number))
        with signals.handling(passed_on):
            code = _wait(program, request.timeout)
    return code if code >= 0 else signals.exit_code(-code)


def _wait(program: subprocess.Popen[bytes], timeout: float | None) -> int:
    for seconds, then in ((timeout, signal.SIGINT), (_GRACE_SECONDS, signal.SIGKILL)):
        try:
            return program.wait(seconds)
        except subprocess.TimeoutExpired:
            program.send_signal(then)
    return program.wait()
