"""The `passviz reduce` command."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.cli.consent import yes_option
from passviz.cli.options import FILE, json_option, numerics_options
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.trials import end_search, request_for, trial_runner
from passviz.errors import InputError
from passviz.protocol.request import Numerics
from passviz.session.recipes import input_files
from passviz.tools.reduce.repro.files import check_model_output, check_test_output, script_path
from passviz.tools.reduce.search import reduce
from passviz.tools.reduce.text import reduction_document, reduction_lines

_EXAMPLES = """\b
Examples:
  passviz reduce model.pt2 -o small.pt2
  passviz reduce model.pt2 --backend ethos-u55 --quantize -o small.pt2
  passviz reduce export.py --pytest tests/test_my_pass.py -- --size small
"""


@click.command("reduce", epilog=_EXAMPLES)
@click.argument("model", type=FILE)
@click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="OUT.pt2",
    help="Write the reduced model, and beside it OUT_repro.py, a script that shows the fault.",
)
@click.option(
    "--pytest",
    "test",
    type=FILE,
    metavar="FILE.py",
    help="Write a regression test that contains the reduced model as source.",
)
@click.option(
    "--keep-values/--random-weights",
    help="Write your real weights, inputs and script arguments. By default, weights and inputs are "
    "random unless the fault needs them, and arguments are left out.",
)
@click.option("--no-verify", is_flag=True, help="Do not run the script or test afterwards.")
@numerics_options
@yes_option
@json_option
@recording_options
def command(
    model: Path,
    output: Path | None,
    test: Path | None,
    keep_values: bool,
    no_verify: bool,
    tolerances: Numerics,
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Find the smallest part of a model that still has the same fault.

    MODEL may also be a script or a trace. Ctrl-C writes the smallest model found so far.
    """
    request = request_for(model, options, yes, tolerances)
    recipe = request.recipe
    if not (output or test):
        raise InputError("Say what to write: -o OUT.pt2, --pytest FILE.py, or both.")
    inputs = (model, tolerances.inputs, *input_files(recipe))
    if output:
        check_model_output(output, *inputs, force=options.force)
    if test:
        check_test_output(test, *inputs, output and script_path(output), force=options.force)
    with trial_runner(recipe, options) as runner:
        reduced = reduce(runner, request, output, test, keep_values, verify=not no_verify)
    if as_json:
        print_json(reduction_document(reduced))
    else:
        print_lines(reduction_lines(reduced))
    end_search(request, reduced.trace, reduced.stopped)
