"""`passviz bisect`: the first pass, and then the first rewrite, that brings a fault."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.cli.consent import yes_option
from passviz.cli.options import FILE, json_option, numerics_options
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.trials import end_search, request_for, trial_runner
from passviz.protocol.request import Numerics
from passviz.session.external_command import parse_test
from passviz.tools.bisect.search import bisect
from passviz.tools.bisect.text import bisection_document, bisection_lines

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
    help="Run this on each .pte, given last or in place of {}. It exits with 0 for good, 125 for "
    "'cannot tell', and anything else for the fault.",
)
@numerics_options
@yes_option
@json_option
@recording_options
def command(
    model: Path,
    test: str | None,
    tolerances: Numerics,
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Find the first pass, and then the single rewrite, that brings a fault.

    The fault is a crash, else wrong numbers, or the failure of --test. The switch that avoids it
    is tried before it is printed. Ctrl-C prints what is known so far.
    """
    words = [] if test is None else parse_test(test)
    request = request_for(model, options, yes, tolerances)
    with trial_runner(request.recipe, options) as runner:
        found = bisect(runner, request, words)
    if as_json:
        print_json(bisection_document(found))
    else:
        print_lines(bisection_lines(found))
    end_search(request, found.trace, found.stopped)
