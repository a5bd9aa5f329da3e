"""Starts the recordings of one debugging session."""

from __future__ import annotations

from passviz.session.recording import Recording
from passviz.trace.request import Request


class Runner:
    """Whoever records the same model more than once starts every run here."""

    def __init__(self) -> None:
        self._recordings: list[Recording] = []

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self, request: Request) -> Recording:
        """Never blocks. Close the recording to cancel it."""
        self._recordings.append(Recording(request))
        return self._recordings[-1]

    def close(self) -> None:
        while self._recordings:
            self._recordings.pop().close()
