"""However the real program ends, it gives the terminal back and leaves no process."""

import os
import signal
from pathlib import Path

import pytest

from tests.processes import is_gone, wait_until
from tests.tui.terminal import in_a_terminal

LEAVES_THE_SCREEN = b"\x1b[?1049l"


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listing in lists for child in listing.read_text().split()]


def test_a_terminal_that_cannot_draw_the_screen_is_told_so(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    with in_a_terminal("demo") as (process, _, shows):
        wait_until(lambda: shows(b"UTF-8"))
        assert process.wait(timeout=120) == 2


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
