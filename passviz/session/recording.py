"""One run of a worker, followed through the trace that it writes."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from passviz.errors import InputError
from passviz.session.sources import fingerprinted
from passviz.trace import Recipe, Trace, TraceReader
from passviz.trace.request import BAD_INPUT, Request

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 5.0  # for a stopped worker to write its last steps


class Recording:
    """Starts at once and never blocks, except in `wait`. Call `close` when done with it."""

    def __init__(self, request: Request) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="passviz-")
        folder = Path(self._folder.name)
        self.path = folder / "trace.passviz"
        self.log_path = folder / "output.txt"  # all that the passes printed
        self.problem_path = folder / "problem.txt"
        self.trace: Trace | None = None
        self.done = False
        self.problem: str | None = None  # set where bad input kept the lowering from starting
        self._request = msgspec.structs.replace(
            request, trace=str(self.path), problem=str(self.problem_path)
        )
        self.path.touch()
        self._file = self.path.open("rb")
        self._reader = TraceReader("The recording")
        self._kill_at: float | None = None
        self._process = self._start(folder / "request.json")

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def poll(self) -> bool:
        """Read what is new into `trace`, `done` and `problem`. True if any of them changed."""
        if self.done:
            return False
        if self._kill_at is not None and time.monotonic() > self._kill_at:
            self._signal(signal.SIGKILL)
        code = self._process.poll()
        data = self._file.read()
        if data:
            self._reader.feed(data)
            self.trace = self._reader.trace()
        if code is not None:
            self._finish(code)
        return bool(data) or self.done

    def wait(self, progress: Callable[[Trace | None], None] = lambda trace: None) -> Trace:
        """Block until the end. A first Ctrl-C stops the lowering and keeps its trace."""
        while not self.done:
            try:
                if self.poll():
                    progress(self.trace)
                time.sleep(0 if self.done else _POLL_SECONDS)
            except KeyboardInterrupt:
                if self._kill_at is not None or self.trace is None:
                    raise
                self.stop()
        if self.trace is None or self.problem:
            raise InputError(self.problem)
        return self.trace

    def stop(self) -> None:
        """Interrupt the lowering. The trace then ends with the step that was running."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + _GRACE_SECONDS
            self._signal(signal.SIGINT)

    def close(self) -> None:
        """End the worker and all that it started, and delete the scratch files."""
        self._signal(signal.SIGKILL)
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()
        self._file.close()
        self._folder.cleanup()
        self.done = True

    def _start(self, request_path: Path) -> subprocess.Popen[bytes]:
        request_path.write_bytes(msgspec.json.encode(self._request))
        with self.log_path.open("wb") as log:
            # The worker watches its stdin, and leaves when this process is gone.
            return subprocess.Popen(
                [sys.executable, "-m", "passviz.worker", str(request_path)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def _finish(self, code: int) -> None:
        if code == BAD_INPUT and self.problem_path.exists():
            self.problem = self.problem_path.read_text()
        elif self.trace is None:
            self.problem = f"The worker ended with code {code} before it began to record."
        self.done = True


def record(recipe: Recipe) -> Recording:
    return Recording(Request(fingerprinted(recipe)))
