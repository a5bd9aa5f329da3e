"""`passviz why`: what kept a pass, or the partitioner, from a node."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import json_option, source_argument
from passviz.cli.output import print_json, print_lines, warn
from passviz.cli.progress import wait_for
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import exit_if_failed, obtain, resolve
from passviz.session.recording import DIFFERS
from passviz.session.runner import Runner
from passviz.tools.why.from_trace import examine, find_case
from passviz.tools.why.rerun import read_answer, why_request
from passviz.tools.why.result import Question
from passviz.tools.why.text import why_document, why_lines
from passviz.trace import Trace

_EXAMPLES = """\b
Examples:
  passviz why model.pt2 aten_relu_default_1 --by FuseActivationPass
  passviz why model.pt2 aten_cat_default
  passviz why run.passviz 42 --by MyPass#2 --yes --json
"""


@click.command("why", epilog=_EXAMPLES)
@source_argument
@click.argument("node")
@click.option("--by", metavar="S", help="The pass to ask: an id, a name, Name#K or a key.")
@yes_option
@json_option
@recording_options
def command(
    source: Path, node: str, by: str | None, yes: bool, as_json: bool, options: RecordingOptions
) -> None:
    """Show the condition in a pass's source that turned a node down, with the values in it.

    Without --by, show why the partitioner left it out. NODE is an id, or a name as that pass or
    the partitioner finds it.
    """
    subject = resolve(source, options)
    with Runner() as runner:
        trace = obtain(subject, options, runner=runner)
        case = find_case(trace, node, by)
        answer = examine(trace, case)
        if isinstance(answer, Question):
            recipe = (
                agreed_recipe(trace.recipe, yes) if isinstance(subject, Trace) else subject.recipe
            )
            runner.expect(trace)
            request = why_request(recipe, answer, options.timeout)
            with runner.start(request) as recording:
                answer = read_answer(wait_for(recording))
            if recording.differs:
                warn(DIFFERS)
    if as_json:
        print_json(why_document(case, answer))
    else:
        print_lines(why_lines(case, answer))
    exit_if_failed(subject, trace)
