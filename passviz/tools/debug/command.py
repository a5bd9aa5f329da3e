"""The `passviz debug` command."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import click
from msgspec.structs import replace

from passviz.analysis.select import find_step
from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import source_argument, step_option
from passviz.cli.output import tell
from passviz.cli.progress import progress_line, wait_for
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.report import report_printed, report_trace
from passviz.cli.source import exit_if_failed, resolve
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.session.runner import Runner
from passviz.session.terminal import Terminal
from passviz.tools.debug.stop import Stop, stop_at
from passviz.trace import Trace

_EXAMPLES = """\b
Examples:
  passviz debug model.pt2 --step FuseActivationPass
  passviz debug model.pt2 --pass my.py:MyPass --step 44
  passviz debug model.pt2 --pass my.py:MyPass
"""


@click.command("debug", epilog=_EXAMPLES)
@source_argument
@step_option(purpose="Where to stop")
@click.option(
    "--before",
    is_flag=True,
    help="Stop at the start of a failing step, instead of after its exception.",
)
@yes_option
@recording_options
def command(
    source: Path, step: str | None, before: bool, yes: bool, options: RecordingOptions
) -> None:
    """Stop in pdb inside a pass, an iteration or a rewrite, with access to the live graph.

    For a step that fails, this opens a post-mortem. Without --step, it stops at your own
    breakpoint() calls and after a crash. Set PYTHONBREAKPOINT to use another debugger.
    """
    if before and step is None:
        raise click.UsageError("--before needs --step.")
    subject = resolve(source, options)
    with Runner() as runner, Terminal() as terminal:
        stop = Stop()
        if step is not None:
            known = subject if isinstance(subject, Trace) else _record_until(step, subject, runner)
            stop = stop_at(known, find_step(known, step), before)
        request = (
            subject if isinstance(subject, Request) else Request(agreed_recipe(subject.recipe, yes))
        )
        with runner.start(replace(request, terminal=terminal.address).with_task(stop)) as recording:
            trace = wait_for(recording, terminal)
            if not terminal.was_lent:
                report_printed(recording, request.recipe, options.verbose)
    if terminal.was_lent and _was_quit(trace):
        return
    report_trace(trace, ran_here=True)
    exit_if_failed(request, trace)
    if terminal.was_lent:
        tell("The lowering finished.")
    elif step is None:
        tell(
            "The lowering finished without reaching a breakpoint() or crashing. "
            "To stop inside a step, add --step S."
        )
    else:
        raise InputError(f"This run never reached {step}. If a file has changed, record it again.")


def _record_until(step: str, request: Request, runner: Runner) -> Trace:
    """Record just far enough to know which step `step` refers to."""
    with runner.start(request) as recording, progress_line(request.recipe) as progress:

        def look(trace: Trace | None) -> None:
            progress(trace)
            with suppress(InputError):
                if trace and _is_settled(trace, step):
                    recording.stop()

        return recording.wait(look)


def _is_settled(trace: Trace, text: str) -> bool:
    """Return whether the rest of the run can no longer change which step `text` refers to.

    A bare name means the first run that changes the graph, which may still be to come.
    """
    found = find_step(trace, text)
    is_final = text.strip() != found.name or found.status == "changed"
    return is_final and found.finished


def _was_quit(trace: Trace) -> bool:
    outcome = trace.outcome
    return bool(outcome and outcome.status == "stopped")
