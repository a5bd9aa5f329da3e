"""Installs signal handlers for the duration of a block."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NoReturn

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
STOP = signal.SIGUSR1  # asks a worker to end its run; a script may have its own use for SIGINT


@contextmanager
def handling(handlers: Mapping[signal.Signals, Callable[[int, object], object]]) -> Iterator[None]:
    with ExitStack() as undo:
        for number, handler in handlers.items():
            undo.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield


@contextmanager
def collecting(*numbers: signal.Signals) -> Iterator[list[int]]:
    """Yield a list of the signals received, for the caller to act on when that is safe."""
    received: list[int] = []
    with handling(dict.fromkeys(numbers, lambda number, frame: received.append(number))):
        yield received


def exit_code(number: int) -> int:
    """Return the exit code that a shell reports for a program that this signal ended."""
    return 128 + number


def unwind(number: int, frame: object) -> NoReturn:
    """Handle a signal by exiting through the program's `finally` blocks."""
    sys.exit(exit_code(number))


class Interrupted(KeyboardInterrupt):
    """A signal such as SIGTERM, which passviz treats as it does Ctrl-C."""

    def __init__(self, number: int) -> None:
        self.number = number


def interrupt(number: int, frame: object) -> NoReturn:
    """Handle a signal by raising Interrupted."""
    raise Interrupted(number)
