"""Waits for a recording with a progress line, and stands aside when it enters a debugger."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, ExitStack, nullcontext

from passviz.cli.progress import progress_line
from passviz.session.recording import Recording
from passviz.session.terminal import Terminal
from passviz.trace import Trace

_STDIN, _STDERR = 0, 2


def terminal_at_hand() -> AbstractContextManager[Terminal | None]:
    """For a `breakpoint()` under a text command, whose stdout is kept for its result."""
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        return Terminal((_STDIN, _STDERR, _STDERR))
    return nullcontext()


def wait_for(recording: Recording, terminal: Terminal | None = None) -> Trace:
    with ExitStack() as showing:
        progress = showing.enter_context(progress_line(recording.request.recipe))

        def attend(trace: Trace | None) -> None:
            progress(trace)
            if terminal:
                terminal.lend_if_asked(clear=showing.close)

        return recording.wait(attend)
