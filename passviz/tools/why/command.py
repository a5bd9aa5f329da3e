"""The `passviz why` command."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import json_option, source_argument
from passviz.cli.output import note, print_json, print_lines, warn
from passviz.cli.progress import wait_for
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import exit_if_failed, obtain, resolve
from passviz.session.recording import DIFFERS
from passviz.session.runner import Runner
from passviz.tools.delegation import asking
from passviz.tools.why.from_trace import examine
from passviz.tools.why.lookup import FoundNode, find_cases, method_of
from passviz.tools.why.rerun import read_answer, why_request
from passviz.tools.why.result import Question
from passviz.tools.why.text import other_nodes_document, other_nodes_text, why_document, why_lines
from passviz.trace import Trace

_EXAMPLES = """\b
Examples:
  passviz why model.pt2 aten_relu_default_1 --by FuseActivationPass
  passviz why model.pt2 aten_cat_default
  passviz why export.py op:softmax --method decode
  passviz why train.py op:softmax --by _sfdp_pattern_1
  passviz why run.passviz 42 --by MyPass#2 --yes --json
"""


@click.command("why", epilog=_EXAMPLES)
@source_argument
@click.argument("node")
@click.option(
    "--by",
    metavar="S",
    help="The pass to explain (a step id, name, Name#K or key), one of its iterations (a step id "
    "or key), or an Inductor pattern.",
)
@yes_option
@json_option
@recording_options
def command(
    source: Path, node: str, by: str | None, yes: bool, as_json: bool, options: RecordingOptions
) -> None:
    """Show the condition in a pass's source that rejected a node, and the values it tested.

    Without --by, show why each partitioner rejected the node or, under torch.compile, which
    patterns came closest to matching it. NODE is an id, a name, or a search such as op:softmax or
    module:layers.2.
    """
    subject = resolve(source, options)
    if by is None and not isinstance(subject, Trace):
        subject = asking(subject)  # record the partitioners' reasons, to save a second run
    with Runner() as runner:
        trace = obtain(subject, options, runner=runner)
        case, *rest = find_cases(trace, node, by)
        chosen, *others = (FoundNode(each.node, method_of(trace, each)) for each in (case, *rest))
        if others:
            note(other_nodes_text(chosen, others))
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
        print_json({**why_document(case, answer), "others": other_nodes_document(others)})
    else:
        print_lines(why_lines(case, answer))
    exit_if_failed(subject, trace)
