"""The `passviz fuzz` command."""

from __future__ import annotations

import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from passviz.cli.consent import yes_option
from passviz.cli.options import FILE, json_option, numerics_options
from passviz.cli.output import complain, print_json, print_lines, tell
from passviz.cli.progress import status_line
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.trials import request_for, trial_runner
from passviz.errors import InputError
from passviz.platforms import forks_safely, usable_cores
from passviz.protocol.request import Numerics, Request
from passviz.session.trial_runner import TrialRunner
from passviz.tools.check import EXIT_CODES
from passviz.tools.fuzz.campaign import Budget, Totals, run_campaign
from passviz.tools.fuzz.findings import Finding, check_folder, keep_model, write_files
from passviz.tools.fuzz.report import Report, progress_text, report_document, report_lines
from passviz.tools.fuzz.setups import Setups

_DEFAULT_SECONDS, _DEFAULT_FOLDER = 60.0, Path("fuzz-findings")
_DEMO_BUDGET = Budget(seconds=600, variants=300, random_seed=0, jobs=1)
_LOG_SECONDS = 15.0
_EXAMPLES = """\b
Examples:
  passviz fuzz model.pt2 --pass my.py:MyPass --target MyPass
  passviz fuzz a.pt2 b.pt2 --target FuseActivationPass --seconds 300
  passviz fuzz -m pytest --target MyPass -o tests/fuzzed -- tests/test_my_pass.py
"""


@click.command("fuzz", epilog=_EXAMPLES)
@click.argument("sources", type=FILE, nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--target",
    "targets",
    metavar="PASS",
    multiple=True,
    required=True,
    help="The pass or Inductor pattern to test, as `passviz switches` names it. Repeatable.",
)
@click.option("--seconds", type=float, metavar="N", help="How long to search. The default is 60.")
@click.option(
    "--variants", type=click.IntRange(1), metavar="N", help="Stop after about this many variants."
)
@click.option("--seed", type=int, default=0, metavar="S", help="The random seed. The default is 0.")
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="How many processes search. The default is one for each core.",
)
@click.option(
    "-o",
    "--output",
    type=FILE,
    default=_DEFAULT_FOLDER,
    metavar="FOLDER",
    help=f"Where to write each fault's model and test. The default is {_DEFAULT_FOLDER}.",
)
@click.option(
    "--keep-values", is_flag=True, help="Keep your real weights in the seeds, and so in the files."
)
@numerics_options
@yes_option
@json_option
@recording_options
def command(
    sources: tuple[Path, ...],
    targets: tuple[str, ...],
    seconds: float | None,
    variants: int | None,
    seed: int,
    jobs: int | None,
    output: Path,
    keep_values: bool,
    tolerances: Numerics,
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Search for models on which a pass goes wrong, near those in SOURCE that it rewrites.

    Exits with 1 if it finds a fault, and with 3 if no variant exercised the pass. Ctrl-C reports
    what has been found so far.
    """
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"--seconds {seconds:g} is no time limit. Give seconds, above 0.")
    seconds = seconds or (1e9 if variants else _DEFAULT_SECONDS)
    requests = [request_for(source, options, yes, tolerances) for source in sources]
    budget = Budget(seconds, variants, seed, jobs or usable_cores())
    fuzz(requests, list(dict.fromkeys(targets)), budget, output, options, keep_values, as_json)


def demo(request: Request, options: RecordingOptions) -> None:
    """Fuzz the sample's pass, and leave the files in a new temporary folder."""
    folder = Path(tempfile.mkdtemp(prefix="passviz-fuzz-"))
    fuzz([request], ["FuseClamps"], _DEMO_BUDGET, folder, options)


def fuzz(
    requests: Sequence[Request],
    targets: Sequence[str],
    budget: Budget,
    folder: Path,
    options: RecordingOptions,
    keep_values: bool = False,
    as_json: bool = False,
) -> None:
    """Run a search, print its report, and exit with its code."""
    if not forks_safely():
        raise InputError("`passviz fuzz` forks a process for its variants, which is unsafe here.")
    check_folder(folder)
    with trial_runner(requests[0].recipe, options) as runner:
        setups = Setups(runner, targets, keep_values)
        for request in requests:
            setups.add(request)
        setups.check_names()
        totals = _search(runner, setups, budget) if setups.all else Totals()
        findings = [Finding.of(*each) for each in totals.found]
        try:
            for number, finding in enumerate(findings, 1):
                runner.watcher.say(f"Writing the test for fault {number} of {len(findings)}.")
                write_files(runner, finding, folder, keep_values)
        except KeyboardInterrupt:
            totals.is_stopped = True
            for finding in findings:
                keep_model(finding, folder)
        report = Report(targets, setups, totals, findings, budget)
        document, lines = report_document(report), report_lines(report)
    if totals.failure:
        complain(f"The search ended early. {totals.failure}")
    print_json(document) if as_json else print_lines(lines)
    if totals.is_stopped:
        raise KeyboardInterrupt
    if code := EXIT_CODES[report.verdict]:
        raise click.exceptions.Exit(code)


def _search(runner: TrialRunner, setups: Setups, budget: Budget) -> Totals:
    """Run the search. Show progress on a status line, or print it regularly without a terminal."""
    runner.watcher.say("Preparing the seeds.")
    logged = 0.0
    with status_line() as status:

        def show(totals: Totals) -> None:
            nonlocal logged
            status(progress_text(totals))
            if totals.seconds > logged + _LOG_SECONDS and not sys.stderr.isatty():
                logged = totals.seconds
                tell(f"{logged:.0f} s: {progress_text(totals)}")

        return run_campaign(runner.runner, setups.all, budget, runner.folder, show)
