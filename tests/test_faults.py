"""Trouble from outside: signals, a full disk, a read-only folder, a terminal that changes."""

import fcntl
import os
import resource
import signal
import struct
import termios
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
from click.testing import CliRunner
from executorch.exir import to_edge
from msgspec.structs import replace

import passviz
from passviz import samples
from passviz.cli import main
from passviz.protocol.request import Request
from tests.capture.watching import exported
from tests.processes import is_gone, wait_until
from tests.stories import lowering, saved
from tests.tui.test_leaving import LEAVES_THE_SCREEN, children, in_a_terminal
from tests.tui.user import opened, story

HIDES_THE_CURSOR, SHOWS_THE_CURSOR = b"\x1b[?25l", b"\x1b[?25h"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@contextmanager
def room_for(size):
    """A limit on file size fails a write just as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_before_the_first_step_restores_the_cursor_and_keeps_the_old_trace(ending):
    Path("old.passviz").write_text('{"passviz":2}')
    with in_a_terminal("demo", "fixpoint", "-o", "old.passviz") as (process, _, shows):
        wait_until(lambda: shows(HIDES_THE_CURSOR) and children(process.pid))
        workers = children(process.pid)
        process.send_signal(ending)
        assert process.wait(timeout=120) == 128 + ending
        assert shows(SHOWS_THE_CURSOR) and not shows(b"Traceback")
    wait_until(lambda: all(map(is_gone, workers)))
    assert [path.read_text() for path in Path().iterdir()] == ['{"passviz":2}']


@pytest.mark.parametrize("steps", [1, 10, 20])
def test_an_interrupt_at_any_step_leaves_a_trace_that_opens(runner, steps):
    with runner.start(Request(samples.recipe("convnet"), afresh=True)) as recording:
        wait_until(lambda: recording.trace and len(recording.trace.steps) >= steps, recording)
        recording.stop()
        trace = recording.wait()
        assert passviz.load(recording.path).outcome == trace.outcome
    assert trace.outcome.status in ("stopped", "done")
    assert not trace.notes and not any(step.error for step in trace.steps)


def test_the_screen_outlives_any_size_of_terminal(tmp_path):
    trace = saved(lowering(), tmp_path / "story.passviz")
    with in_a_terminal(str(trace)) as (process, terminal, shows):
        wait_until(lambda: shows(b"to_backend"))
        for rows, columns in [(1, 1), (0, 0), (3, 300), (120, 5), (24, 80)]:
            fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
            process.send_signal(signal.SIGWINCH)
            os.write(terminal, b"n")
        os.write(terminal, b"q")
        wait_until(lambda: shows(LEAVES_THE_SCREEN))
        assert process.wait(timeout=120) == 0


@story
async def test_the_screen_outlives_its_worker(runner, monkeypatch):
    monkeypatch.setattr("passviz.session.background.Runner", lambda: nullcontext(runner))
    Path("mine.py").write_text("import os\ndef die(module):\n    os.kill(os.getpid(), 9)\n")
    recipe = samples.recipe("fixpoint")
    recipe = replace(recipe, passes=(*recipe.passes, f"{Path('mine.py').absolute()}:die"))
    async with opened(Request(recipe), (200, 50)) as user:
        await user.sees("killed during die", "MergeReshapes")
        assert user.ui.runs.exit_code == 1


@pytest.mark.parametrize("room", [400, 3_000, 12_000])
def test_a_full_disk_ends_the_trace_but_not_the_users_lowering(room, monkeypatch):
    def lower():
        return to_edge(exported(lambda x: x.relu() + 1)).to_executorch().buffer

    monkeypatch.delenv("PASSVIZ_STRICT")
    plain = lower()
    with room_for(room), passviz.record("x.passviz"):
        recorded = lower()
    assert recorded == plain
    assert passviz.load("x.passviz").outcome is None


@pytest.mark.parametrize("output", ["old.html", "old.svg", "old.png", "old.dot"])
def test_a_full_disk_leaves_an_old_export_whole(output, tmp_path):
    trace = saved(lowering(), tmp_path / "story.passviz")
    Path(output).write_text("yesterday's")
    with room_for(100):
        result = CliRunner().invoke(main, ["export", str(trace), "-o", output, "--force"])
    assert (result.exit_code, "File too large" in result.stderr) == (2, True), result.output
    assert Path(output).read_text() == "yesterday's"
    assert {path.name for path in Path().iterdir()} == {output, trace.name}


@pytest.mark.parametrize(
    "command",
    [
        "demo fixpoint -o locked/x.passviz",
        "run -o locked/x.passviz -m this",
        "export story.passviz -o locked/x.svg",
        "export story.passviz -o locked/",
        "switches story.passviz -o locked/x.cfg",
    ],
)
def test_a_read_only_folder_is_refused_before_any_work(command, tmp_path, monkeypatch):
    saved(lowering(), tmp_path / "story.passviz")
    Path("locked").mkdir(mode=0o555)
    if os.geteuid() == 0:  # who may write anywhere
        monkeypatch.setattr(os, "access", lambda path, mode: os.stat(path).st_mode >> 6 & mode)
    result = CliRunner().invoke(main, command.split())
    assert (result.exit_code, "read-only" in result.stderr) == (2, True), result.output
