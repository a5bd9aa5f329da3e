"""Makes threads take turns at recorded steps, because a trace is a single sequence of steps."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.05
# The thread that is in a step may be waiting for the one that waits for it. The second therefore
# gives up once the first has recorded nothing for this long.
_PATIENCE_SECONDS = 30.0
_PATIENCE_WHILE_BLOCKED = 1.0  # applies while the first waits for a thread, a queue or a future


class StepLock:
    """A re-entrant lock that is held for the length of a step, and that cannot deadlock.

    `progress` returns a value that changes whenever the recorder has done something.
    """

    def __init__(self, progress: Callable[[], object]) -> None:
        self._lock = threading.RLock()
        self._progress = progress
        self._holder: int | None = None
        self._depth = 0
        self._stuck_at: object = None  # the progress at which a thread last gave up

    def acquire(self) -> bool:
        """Wait for the other thread's step to end. Return False if it seems that it never will."""
        if not (self._lock.acquire(blocking=False) or self._wait()):
            return False
        self._holder, self._depth = threading.get_ident(), self._depth + 1
        return True

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._holder = None
        self._lock.release()

    def is_held_by_another(self) -> bool:
        return self._holder not in (None, threading.get_ident())

    def _wait(self) -> bool:
        progress, since = self._progress(), time.monotonic()
        while progress != self._stuck_at:
            if self._lock.acquire(timeout=_POLL_SECONDS):
                return True
            patience = _PATIENCE_WHILE_BLOCKED if self._holder_is_blocked() else _PATIENCE_SECONDS
            if (now := self._progress()) != progress:
                progress, since = now, time.monotonic()
            elif time.monotonic() - since > patience:
                self._stuck_at = progress
        return False

    def _holder_is_blocked(self) -> bool:
        frame = sys._current_frames().get(self._holder or 0)
        return frame is None or frame.f_code.co_filename == threading.__file__
