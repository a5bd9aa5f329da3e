import pytest

from passviz.protocol.request import Request
from passviz.session.terminal import Terminal


@pytest.fixture
def debug(runner, tmp_path):
    """Returns what the debugger printed, and the run's trace."""

    def debug(recipe, stop, *commands):
        typed, screen = tmp_path / "typed", tmp_path / "screen"
        typed.write_text("".join(f"{command}\n" for command in commands))
        with (
            typed.open() as keys,
            screen.open("w") as out,
            Terminal((keys.fileno(), out.fileno(), out.fileno())) as terminal,
            runner.start(Request(recipe, terminal=terminal.address).with_task(stop)) as recording,
        ):
            trace = recording.wait(lambda _: terminal.lend_if_asked())
        return screen.read_text(), trace

    return debug
