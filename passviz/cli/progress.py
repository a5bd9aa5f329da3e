"""Waits for a recording, and shows its progress in one line on stderr."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from passviz import signals
from passviz.analysis.pass_runs import owning_step
from passviz.render.labels import printable
from passviz.session.recording import Recording
from passviz.session.terminal import Terminal
from passviz.trace import Recipe, Trace
from passviz.trace.tool_result import Activity

_STDIN, _STDERR = 0, 2


@contextmanager
def progress_line(
    recipe: Recipe, at_first: str = "starting"
) -> Iterator[Callable[[Trace | None], None]]:
    with status_line(f"{recipe.title}: {at_first}") as show:

        def update(trace: Trace | None) -> None:
            if trace and (activities := trace.results(Activity)):
                show(activities[-1].text)
            elif trace and trace.steps:
                last = trace.steps[-1]
                show(f"step {last.id}: {owning_step(trace, last).key}")

        yield update


@contextmanager
def status_line(at_first: str = "") -> Iterator[Callable[[str], None]]:
    """Show a spinner and the time on a terminal. Yield a function that sets their text."""
    console = Console(stderr=True)
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True))
    bar = Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        text,
        console=console,
        transient=True,
        refresh_per_second=5,
        disable=not console.is_terminal,
    )
    task = bar.add_task(printable(at_first), total=None)
    try:
        # A display that is interrupted as it starts cannot be stopped, and hides the cursor.
        with signals.collecting(*signals.ENDINGS) as held_back:
            bar.start()
        for number in held_back:
            signal.raise_signal(number)
        yield lambda text: bar.update(task, description=printable(text))
    finally:
        bar.stop()


def terminal_if_any() -> AbstractContextManager[Terminal | None]:
    """Return the terminal to lend to a `breakpoint()`. Stdout is kept for the result."""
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
