"""`passviz steps` prints the tree of steps."""

from __future__ import annotations

import re
from pathlib import Path

import click

from passviz.analysis.insertions import insertions_by_op
from passviz.analysis.loops import all_loops
from passviz.analysis.search import parse_query
from passviz.cli.options import json_option, source_argument
from passviz.cli.output import print_json, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened
from passviz.errors import did_you_mean
from passviz.render.documents.runs import insertions_document, loops_document, steps_document
from passviz.render.ink import line, table
from passviz.render.text.catalogue import inserted_kind_line, insertion_line, loop_line
from passviz.render.text.tree import tree_lines
from passviz.trace import Trace

_EXAMPLES = """\b
Examples:
  passviz steps model.pt2 --backend portable
  passviz steps run.passviz --loops
  passviz steps run.passviz --inserted repeat
  passviz steps run.passviz --json | jq '.steps[] | select(.status == "changed") | .key'
"""


@click.command("steps", epilog=_EXAMPLES)
@source_argument
@click.option(
    "--all", "everything", is_flag=True, help="Also list unchanged steps and every rewrite."
)
@click.option("--loops", is_flag=True, help="List the fixpoint loops instead.")
@click.option(
    "--inserted",
    metavar="OP",
    help="List every inserted op of this kind instead; `all` counts each kind.",
)
@json_option
@recording_options
def command(
    source: Path,
    everything: bool,
    loops: bool,
    inserted: str | None,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Print the tree of steps: ● changed, ◌ only meta, · unchanged, ○ skipped, ✗ failed.

    Counts are of nodes: + added, - removed, ~ changed. JSON always has every step.
    """
    if loops and inserted is not None:
        raise click.UsageError("Give either --loops or --inserted, not both.")
    with opened(source, options) as trace:
        if loops:
            _print_loops(trace, as_json)
        elif inserted is not None:
            _print_insertions(trace, inserted, as_json)
        elif as_json:
            print_json(steps_document(trace))
        else:
            print_lines(tree_lines(trace, everything))


def _print_loops(trace: Trace, as_json: bool) -> None:
    if as_json:
        print_json(loops_document(trace))
        return
    rows = [
        [line((str(turns[0].id), "muted")), loop_line(trace, turns)] for turns in all_loops(trace)
    ]
    print_lines(table(rows, "><") or [line("No fixpoint loop changed the graph.")])


def _print_insertions(trace: Trace, op: str, as_json: bool) -> None:
    """Print the inserted nodes that `op` selects. It is an op's short name, or else a search."""
    kinds = insertions_by_op(trace)
    found = sorted((each for kind in kinds.values() for each in kind), key=lambda i: i.step.id)
    if op in kinds:
        found = kinds[op]
    elif op != "all":
        query = parse_query(op if re.match(r"\w+:(?!:)", op) else f"op:{op}")
        found = [each for each in found if query.fits(each.node)]
    if as_json:
        print_json(insertions_document(trace, found))
    elif not found:
        what = "an op" if op == "all" else repr(op)
        print_lines([line(f"No step inserted {what}.{did_you_mean(op, kinds)}")])
    elif op == "all":
        print_lines([inserted_kind_line(trace, *kind) for kind in kinds.items()])
    else:
        rows = [[line((str(i.step.id), "muted")), insertion_line(trace, i)] for i in found]
        print_lines(table(rows, "><"))
