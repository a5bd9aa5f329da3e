"""However the real program ends, it gives the terminal back and leaves no process."""

import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.processes import is_gone, wait_until

LEAVES_THE_SCREEN = b"\x1b[?1049l"


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listing in lists for child in listing.read_text().split()]


@contextmanager
def in_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    program = "from passviz.cli import main; main()"
    process = subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    shown = bytearray()

    def shows(text):
        with suppress(OSError):
            while select.select([ours], [], [], 0)[0]:
                shown.extend(os.read(ours, 1 << 16))
        return text in shown

    try:
        yield process, ours, shows
    finally:
        process.kill()
        process.wait()
        with suppress(OSError):
            os.close(ours)


@pytest.mark.parametrize(("ending", "code"), [("q", 0), ("terminate", 143), ("hang up", 129)])
def test_the_screen_is_up_before_torch_and_its_worker_ends_with_it(ending, code):
    with in_a_terminal("demo", "fixpoint") as (process, terminal, shows):
        wait_until(lambda: shows(b"Loading torch") and children(process.pid))
        workers = children(process.pid)
        if ending == "q":
            os.write(terminal, b"q")
        elif ending == "terminate":
            process.terminate()
        else:
            os.close(terminal)
            process.send_signal(signal.SIGHUP)
        wait_until(lambda: ending == "hang up" or shows(LEAVES_THE_SCREEN))
        assert process.wait(timeout=120) == code
        assert all(map(is_gone, workers))
