"""`passviz SOURCE`: the TUI."""

from __future__ import annotations

from pathlib import Path

import click

from passviz.analysis.select import find_graph, find_step
from passviz.cli.options import Command, graph_option, source_argument, step_option
from passviz.cli.output import has_terminal, note, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import obtain, opened, resolve
from passviz.cli.theme_option import chosen_theme, theme_option
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.render.text.tree import tree_lines
from passviz.session.recipes import pass_files
from passviz.trace import Trace

_EXAMPLES = """\b
Examples:
  passviz model.pt2 --step FuseBatchNormPass
  passviz model.pt2 --backend none --pass my.py:MyPass --watch
  passviz export.py --watch -- --size small
  passviz run.passviz --theme light
"""


def view_options(command: Command) -> Command:
    watch = click.option(
        "--watch",
        is_flag=True,
        help="Run again when the script, a pass or the switch file is saved.",
    )
    return step_option(purpose="Open at this step")(graph_option(theme_option(watch(command))))


@click.command("view", epilog=_EXAMPLES)
@source_argument
@view_options
@recording_options
def command(
    source: Path,
    step: str | None,
    graph: str | None,
    theme: str | None,
    watch: bool,
    options: RecordingOptions,
) -> None:
    """Step through a lowering. SOURCE is a .pt2 model, a script or a trace.

    The word `view` can be left out. With no terminal, this prints the tree of steps.
    """
    subject = resolve(source, options)
    trace_path = source if isinstance(subject, Trace) else None
    view(subject, options, step, graph, theme, watch, trace_path)


def view(
    subject: Trace | Request,
    options: RecordingOptions,
    step: str | None,
    graph: str | None,
    theme: str | None,
    watch: bool,
    trace_path: Path | None = None,
) -> None:
    colours = chosen_theme(theme)
    if watch:
        _check_watchable(subject)
    if isinstance(subject, Trace):
        _check_place(subject, step, graph)
    if not has_terminal():
        if watch:
            note("--watch needs a terminal, so this runs once.")
        with opened(subject, options) as trace:
            _check_place(trace, step, graph)
            print_lines(tree_lines(trace))
        return
    if options.fusion_result:
        # The file describes one run, and the TUI may make many.
        obtain(subject, options)
    from passviz.tui.app import run

    code = run(subject, trace_path=trace_path, step=step, graph=graph, theme=colours, watch=watch)
    raise click.exceptions.Exit(code)


def _check_place(trace: Trace, step: str | None, graph: str | None) -> None:
    found = find_step(trace, step) if step else None
    if graph:
        find_graph(trace, graph, found)


def _check_watchable(subject: Trace | Request) -> None:
    if isinstance(subject, Trace):
        raise InputError("--watch records again, so name the model or script, not its trace.")
    if not (pass_files(subject.recipe) or subject.recipe.switch_file or subject.recipe.script):
        raise InputError(
            "--watch has no file to watch. Add --pass FILE.py:Name or --fusion-switch-file FILE."
        )
