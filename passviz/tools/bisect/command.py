"""The `passviz bisect` command."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.cli.consent import yes_option
from passviz.cli.options import FILE, json_option, numerics_options
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.trials import request_for, trial_runner
from passviz.protocol.request import Numerics
from passviz.session.external_command import parse_test
from passviz.tools.bisect.search import bisect
from passviz.tools.bisect.text import bisection_document, bisection_lines
from passviz.tools.check import EXIT_CODES

_EXAMPLES = """\b
Examples:
  passviz bisect model.pt2
  passviz bisect model.pt2 --backend portable --pass my.py:PASSES
  passviz bisect model.pt2 --test 'python on_device.py --model {}'
"""


@click.command("bisect", epilog=_EXAMPLES)
@click.argument("model", type=FILE)
@click.option(
    "--test",
    metavar="COMMAND",
    help="Run this command on each .pte, whose path is added last or in place of {}. It must exit "
    "with 0 if the program is good, 125 if it cannot tell, and any other code for the fault.",
)
@click.option(
    "--allow-unchecked",
    is_flag=True,
    help="Exit with 0 instead of 3 if no fault is found but something could not be checked.",
)
@numerics_options
@yes_option
@json_option
@recording_options
def command(
    model: Path,
    test: str | None,
    allow_unchecked: bool,
    tolerances: Numerics,
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Find the first pass, and then the single rewrite, that causes a fault.

    The fault is a crash, wrong numbers, or a failure of --test. A switch that avoids it is tried
    before it is recommended. Ctrl-C prints what is known so far. Exits with 0 if there is no
    fault, 1 if there is one, and 3 if none was found but something could not be checked.
    """
    words = [] if test is None else parse_test(test)
    request = request_for(model, options, yes, tolerances)
    with trial_runner(request.recipe, options) as runner:
        found = bisect(runner, request, words)
    if as_json:
        print_json(bisection_document(found))
    else:
        print_lines(bisection_lines(found))
    if found.stopped:
        raise KeyboardInterrupt
    if not (allow_unchecked and found.verdict == "inconclusive"):
        raise click.exceptions.Exit(EXIT_CODES[found.verdict])
