"""Runs a user's program under the recorder, on this terminal, and waits for it."""

from __future__ import annotations

import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from passviz.protocol.request import Request

# Python puts the working folder first for -c, where a stray file could shadow passviz's imports.
_STARTER = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from passviz.worker.script import main; main()"
)
_GRACE_SECONDS = 5.0  # for a stopped program to write its last steps
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP)


def run_script(request: Request, trace: Path) -> int:
    """The program's exit code, as a shell would report it."""
    recipe = msgspec.json.encode(request.recipe).decode()
    with subprocess.Popen([sys.executable, "-c", _STARTER, str(trace), recipe]) as program:
        handlers = {n: signal.signal(n, lambda n, _: program.send_signal(n)) for n in _PASSED_ON}
        # The terminal sends Ctrl-C to the program too, and what it means is the program's call.
        handlers[signal.SIGINT] = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            code = _wait(program, request.timeout)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return code if code >= 0 else 128 - code


def _wait(program: subprocess.Popen[bytes], timeout: float | None) -> int:
    for seconds, then in ((timeout, signal.SIGINT), (_GRACE_SECONDS, signal.SIGKILL)):
        try:
            return program.wait(seconds)
        except subprocess.TimeoutExpired:
            program.send_signal(then)
    return program.wait()
