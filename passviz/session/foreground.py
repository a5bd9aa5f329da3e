"""Runs a user's program under the recorder, on this terminal, and waits for it."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile

from passviz import signals
from passviz.protocol.messages import encoded
from passviz.protocol.request import Request
from passviz.session.process import starter, watchdog

_GRACE_SECONDS = 5.0  # for a stopped program to write its last steps
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP)
# This shell script kills the program when its input ends, which happens when this process exits,
# even by SIGKILL.
_WATCHDOG = 'read -r _; kill -s KILL "$1"'


def run_script(request: Request) -> tuple[int, bytes]:
    """Return the program's exit code, as a shell would report it, and its trace."""
    # The trace has no name until the end, so the program cannot delete it.
    with tempfile.TemporaryFile() as trace:
        arguments = [str(trace.fileno()), encoded(request).decode()]
        command = [sys.executable, "-c", starter("passviz.worker.in_process"), *arguments]
        os.set_inheritable(trace.fileno(), True)
        # As under Python, the program gets the descriptors that the shell opened for it. The
        # terminal sends it Ctrl-C too, and what that means is for the program to decide.
        with (
            subprocess.Popen(command, close_fds=False) as program,
            signals.collecting(signal.SIGINT),
        ):
            passed_on = dict.fromkeys(_PASSED_ON, lambda number, frame: program.send_signal(number))
            with signals.handling(passed_on), watchdog(_WATCHDOG, str(program.pid)) as guard:
                try:
                    code = _wait(program, request.timeout)
                finally:
                    guard.kill()
        trace.seek(0)
        return code if code >= 0 else signals.exit_code(-code), trace.read()


def _wait(program: subprocess.Popen[bytes], timeout: float | None) -> int:
    for seconds, then in ((timeout, signal.SIGINT), (_GRACE_SECONDS, signal.SIGKILL)):
        try:
            return program.wait(seconds)
        except subprocess.TimeoutExpired:
            program.send_signal(then)
    return program.wait()
