"""Runs a program on a terminal of 200x50, and times its responses to keys.

`python -m benchmarks.viewer_terminal` is the baseline: a Textual app that only repaints.
"""

from __future__ import annotations

import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import ROOT, Cost, reap

_COLUMNS, _ROWS = 200, 50
_CAP_SECONDS = 120
_QUIET_SECONDS = 0.15
_IDLE_CPU_SECONDS = 0.002


class KeyResponse(NamedTuple):
    """The output that a key press caused, and the time until its last byte."""

    wall_ms: float
    cpu_ms: float
    output: bytes


class Terminal:
    """A fresh interpreter on its own pseudo-terminal. Reading its CPU clock needs Linux."""

    def __init__(self, *arguments: str | Path) -> None:
        self._terminal, device = pty.openpty()
        self._start = time.perf_counter()
        size = {"COLUMNS": str(_COLUMNS), "LINES": str(_ROWS)}
        self._process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=os.environ | size | {"TERM": "xterm-256color", "COLORTERM": "truecolor"},
            stdin=device,
            stdout=device,
            stderr=device,
            start_new_session=True,
        )
        os.close(device)

    def wait_for(self, *texts: str) -> None:
        screen = b""
        while not all(text.encode() in screen for text in texts):
            if not (more := self._read(_CAP_SECONDS)):
                raise TimeoutError(f"The screen never showed {texts}")
            screen += more

    def press(self, key: str) -> KeyResponse:
        """Send a key, and return once the program is idle again."""
        output, began = b"", (time.perf_counter(), self._cpu_seconds())
        ended = began
        os.write(self._terminal, key.encode())
        while True:
            spent = self._cpu_seconds()
            if more := self._read(_QUIET_SECONDS):
                output, ended = output + more, (time.perf_counter(), self._cpu_seconds())
            elif self._cpu_seconds() - spent < _IDLE_CPU_SECONDS:
                return KeyResponse(
                    1000 * (ended[0] - began[0]), 1000 * (ended[1] - began[1]), output
                )

    def close(self) -> Cost:
        os.kill(self._process.pid, signal.SIGKILL)
        cost = reap(self._process, self._start)
        os.close(self._terminal)
        return cost

    def _read(self, seconds: float) -> bytes:
        ready = select.select([self._terminal], [], [], seconds)[0]
        return os.read(self._terminal, 1 << 20) if ready else b""

    def _cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid gives.
        return time.clock_gettime(~self._process.pid << 3 | 2)


def _bare_app() -> None:
    from textual.app import App, ComposeResult
    from textual.widgets import Static

    class Bare(App[None]):
        CSS = "Static { width: 100%; height: 100%; }"
        presses = 0

        def compose(self) -> ComposeResult:
            yield Static("ready", markup=False)

        def on_key(self) -> None:
            self.presses += 1
            rows = (f"{self.presses + row:09} " * (_COLUMNS // 10) for row in range(_ROWS))
            self.query_one(Static).update("\n".join(row[:-1] for row in rows), layout=False)

    Bare().run()


if __name__ == "__main__":
    _bare_app()
