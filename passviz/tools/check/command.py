"""The `passviz check` command."""

from __future__ import annotations

from pathlib import Path

import click
from msgspec.structs import replace

from passviz.analysis.timing import timing
from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import FILE, json_option, numerics_options, source_argument
from passviz.cli.output import print_json, print_lines, tell, warn
from passviz.cli.progress import wait_for
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import obtain, resolve
from passviz.errors import InputError
from passviz.files import check_writable
from passviz.protocol.request import Numerics, Request
from passviz.session.recording import DIFFERS
from passviz.session.runner import Runner
from passviz.tools.check.culprits import add_findings, confirm_culprits
from passviz.tools.check.result import findings
from passviz.tools.check.text import check_document, findings_lines, timing_lines, verdict_lines
from passviz.tools.check.verdict import EXIT_CODES, verdict
from passviz.trace import Trace

_EXAMPLES = """\b
Examples:
  passviz check model.pt2
  passviz check model.pt2 --numerics --pass my.py:MyPass
  passviz check model.pt2 --inputs batch.pt --rtol 1e-2 -o checked.passviz
"""


@click.command("check", epilog=_EXAMPLES)
@source_argument
@click.option(
    "--numerics",
    is_flag=True,
    help="Also run the graph after each step, and the finished program, and compare values.",
)
@numerics_options
@click.option(
    "-o", "--output", type=FILE, metavar="TRACE", help="Keep the trace, with its findings."
)
@click.option(
    "--all", "full", is_flag=True, help="Show every note, and everything that was not checked."
)
@click.option(
    "--allow-unchecked",
    is_flag=True,
    help="Exit with 0 instead of 3 if there is no error but something could not be checked.",
)
@click.option("--time", "timed", is_flag=True, help="Also show the wall time of each pass.")
@yes_option
@json_option
@recording_options
def command(
    source: Path,
    numerics: bool,
    tolerances: Numerics,
    output: Path | None,
    full: bool,
    allow_unchecked: bool,
    timed: bool,
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Name the pass that causes a crash, an invalid graph, a stale shape or wrong numbers.

    Exits with 0 if the lowering is clean, 1 if there is an error, and 3 if there is no error but
    something could not be checked. --inputs, --atol and --rtol imply --numerics.
    """
    wanted = tolerances if numerics or tolerances != Numerics() else None
    subject = resolve(source, options)
    if isinstance(subject, Trace) and _lacks(subject, wanted):
        subject = _again(subject, yes)
    if isinstance(subject, Trace):
        if output:
            raise InputError(f"{source} is already a trace. Drop -o, or name its source.")
        trace = obtain(subject, options)
    else:
        if output:
            check_writable(output, source, tolerances.inputs)
        trace = _checked(replace(subject, check=True, numerics=wanted), options, output)
    found = findings(trace)
    if as_json:
        print_json(check_document(trace, found, timing(trace)))
    else:
        time = timing_lines(timing(trace)) if timed else []
        summary = verdict_lines(trace, found, full)
        print_lines([*time, *findings_lines(trace, found, full), *summary])
    answer = verdict(trace, found)
    if answer == "error" or (answer == "inconclusive" and not allow_unchecked):
        raise click.exceptions.Exit(EXIT_CODES[answer])


def _lacks(trace: Trace, wanted: Numerics | None) -> bool:
    return wanted is not None and (wanted != Numerics() or not trace.ran("values"))


def _again(trace: Trace, yes: bool) -> Request:
    tell("A trace holds no weights, so the lowering is recorded again to compare values.")
    return Request(replace(agreed_recipe(trace.recipe, yes), versions={}))


def _checked(request: Request, options: RecordingOptions, output: Path | None) -> Trace:
    with Runner() as runner:
        # Few checks need a second run, so the first leaves no checkpoints.
        trace = obtain(request, options, output)
        runner.expect(trace)

        def rerun(again: Request) -> Trace:
            off = again.recipe.option_switches.items() - request.recipe.option_switches.items()
            tell(f"Lowering again with {', '.join(name for name, _ in off)} off")
            with runner.start(again) as recording:
                trace = wait_for(recording)
            if recording.differs:
                warn(DIFFERS)
            return trace.focused_on(options.method)

        return add_findings(trace, list(confirm_culprits(trace, request, rerun)), output)
