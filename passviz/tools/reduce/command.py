"""`passviz reduce`: the smallest model with the same fault, and a script that shows it."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.cli.consent import yes_option
from passviz.cli.options import FILE, json_option, numerics_options
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.trials import end_search, request_for, trial_runner
from passviz.errors import InputError
from passviz.files import check_writable
from passviz.protocol.request import Numerics
from passviz.session.recipes import input_files
from passviz.tools.reduce.repro import is_written_by_reduce, script_path
from passviz.tools.reduce.search import reduce
from passviz.tools.reduce.text import reduction_document, reduction_lines

_EXAMPLES = """\b
Examples:
  passviz reduce model.pt2 -o small.pt2
  passviz reduce model.pt2 --backend ethos-u55 --quantize --random-weights -o small.pt2
  passviz reduce export.py --pytest tests/test_my_pass.py -- --size small
"""


@click.command("reduce", epilog=_EXAMPLES)
@click.argument("model", type=FILE)
@click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="OUT.pt2",
    help="The reduced model. Its script goes beside it, as OUT_repro.py.",
)
@click.option(
    "--pytest",
    "test",
    type=FILE,
    metavar="FILE.py",
    help="A regression test that holds the reduced model as source.",
)
@click.option(
    "--random-weights", is_flag=True, help="Leave your weights out, if the fault survives that."
)
@click.option("--no-verify", is_flag=True, help="Do not try the script or test in a fresh process.")
@numerics_options
@yes_option
@json_option
@recording_options
def command(
    model: Path,
    output: Path | None,
    test: Path | None,
    random_weights: bool,
    no_verify: bool,
    tolerances: Numerics,
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Shrink a model, or a script's faulty method, while the same fault, in the same pass, remains.

    -o also writes a script that shows the fault without passviz. Ctrl-C keeps the smallest model
    so far.
    """
    request = request_for(model, options, yes, tolerances)
    recipe = request.recipe
    taken = (model, tolerances.inputs, *input_files(recipe))
    _check_outputs(output, test, taken)
    with trial_runner(recipe, options) as runner:
        reduced = reduce(runner, request, output, random_weights, not no_verify, test)
    if as_json:
        print_json(reduction_document(reduced))
    else:
        print_lines(reduction_lines(reduced))
    end_search(request, reduced.trace, reduced.stopped)


def _check_outputs(
    output: Path | None, test: Path | None, taken: tuple[str | Path | None, ...]
) -> None:
    if not (output or test):
        raise InputError("Say what to write: -o OUT.pt2, --pytest FILE.py, or both.")
    if output:
        check_writable(output, *taken)
        if output.suffix != ".pt2":
            raise InputError(f"torch loads a model only by the name *.pt2. Try -o {output}.pt2.")
        check_writable(script_path(output), *taken)
    if test:
        check_writable(test, *taken, output and script_path(output))
        if test.suffix != ".py":
            raise InputError(f"pytest runs only files named *.py. Try --pytest {test}.py.")
        if test.exists() and not is_written_by_reduce(test):
            raise InputError(f"{test} is there already, and would be lost. Name a new file.")
