"""Lends the user's terminal to a worker that enters a debugger.

A worker normally prints to a log and has no input. When it asks, it receives the terminal's own
descriptors, so line editing and full-screen debuggers work in fresh and forked workers alike.
"""

from __future__ import annotations

import os
import signal
import socket
import termios
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from passviz import signals
from passviz.errors import InputError
from passviz.platforms import listening_socket
from passviz.scratch import scratch_folder


class Terminal:
    """Lends the user's terminal to a worker.

    Put `address` in a request, and call `lend_if_asked` whenever its trace has grown.
    """

    def __init__(self, descriptors: Sequence[int] = (0, 1, 2)) -> None:
        self.was_lent = False
        self._descriptors = descriptors
        self._folder = scratch_folder()
        self.address = os.path.join(self._folder.name, "terminal")
        try:
            self._inbox = listening_socket(self.address)
        except OSError as error:
            raise InputError(
                f"Cannot listen at {self.address}: {error}. Shorten TMPDIR."
            ) from error
        self._inbox.setblocking(False)

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *exception: object) -> None:
        self._inbox.close()
        self._folder.cleanup()

    def lend_if_asked(self, clear: Callable[[], object] = lambda: None) -> None:
        """If a worker has asked for the terminal, lend it and block until it is given back.

        `clear` is called first, to take the viewer's output off the screen.
        """
        try:
            connection, _ = self._inbox.accept()
        except BlockingIOError:
            return
        clear()
        self.was_lent = True
        connection.setblocking(True)
        with connection, suppress(ConnectionError), connection.makefile("rb") as lines:
            if pid := lines.readline():
                with _relaying_keys(int(pid)), _keeping_modes(self._descriptors[0]):
                    socket.send_fds(connection, [b"."], self._descriptors)
                    lines.read()


def _relaying_keys(pid: int) -> AbstractContextManager[None]:
    """Forward Ctrl-C, Ctrl-Z and resizes to the worker, which is in another session."""

    def relay(number: int, frame: object = None) -> None:
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    def suspend(number: int, frame: object) -> None:
        relay(signal.SIGSTOP)
        with _keeping_modes(0):
            os.kill(os.getpid(), signal.SIGSTOP)
        relay(signal.SIGCONT)

    return signals.handling({signal.SIGINT: relay, signal.SIGWINCH: relay, signal.SIGTSTP: suspend})


@contextmanager
def _keeping_modes(descriptor: int) -> Iterator[None]:
    """Restore the terminal's modes afterwards, since a worker that dies at a prompt leaves echo
    off.
    """
    modes = termios.tcgetattr(descriptor) if os.isatty(descriptor) else None
    try:
        yield
    finally:
        if modes:
            with suppress(termios.error):
                termios.tcsetattr(descriptor, termios.TCSADRAIN, modes)
