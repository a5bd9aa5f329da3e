"""`passviz SOURCE` opens the TUI."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from passviz.analysis.passes import fusion_result
from passviz.analysis.select import find_graph, find_step
from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import (
    Command,
    graph_option,
    numerics_options,
    source_argument,
    step_option,
)
from passviz.cli.output import check_terminal_is_utf8, has_terminal, note, print_lines
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import opened, resolve
from passviz.cli.theme_option import chosen_theme, theme_option
from passviz.errors import InputError
from passviz.files import write_whole
from passviz.outputs import FUSION_RESULT, check_output
from passviz.protocol.request import Numerics, Request
from passviz.render.text.tree import tree_lines
from passviz.session.recipes import input_files, pass_files
from passviz.switches import parse_option
from passviz.tools import tool_module
from passviz.trace import Trace

_EXAMPLES = """\b
Examples:
  passviz model.pt2 --step FuseBatchNormPass
  passviz model.pt2 --backend none --pass my.py:MyPass --watch
  passviz export.py --watch -- --size small
  passviz model.pt2 --numerics
  passviz run.passviz --theme light
"""


@dataclass(frozen=True)
class ViewOptions:
    """The options of the commands that open the TUI."""

    step: str | None = None
    graph: str | None = None
    theme: str | None = None
    watch: bool = False
    numerics: Numerics | None = None
    tool: str | None = None  # the tool whose panel is recorded and opened first


def view_options(command: Command) -> Command:
    """Add the TUI's options, and pass them to the command as `viewing`."""

    @step_option(purpose="Open at this step")
    @graph_option
    @theme_option
    @click.option(
        "--watch",
        is_flag=True,
        help="Run again when the script, a pass or the switch file is saved.",
    )
    @click.option(
        "--numerics", is_flag=True, help="Check each run as `passviz check --numerics` does."
    )
    @numerics_options
    @wraps(command)
    def gathered(numerics: bool, tolerances: Numerics, **given: Any) -> Any:
        ours = {name: given.pop(name) for name in ("step", "graph", "theme", "watch")}
        wanted = tolerances if numerics or tolerances != Numerics() else None
        return command(viewing=ViewOptions(**ours, numerics=wanted), **given)

    return gathered


@click.command("view", epilog=_EXAMPLES)
@source_argument
@view_options
@yes_option
@recording_options
def command(source: Path, viewing: ViewOptions, yes: bool, options: RecordingOptions) -> None:
    """Step through a lowering. SOURCE is a .pt2 model, a script or a trace.

    The word `view` can be left out. With no terminal, this prints the tree of steps.
    """
    subject = resolve(source, options)
    view(subject, options, viewing, source if isinstance(subject, Trace) else None, yes)


def view(
    subject: Trace | Request,
    options: RecordingOptions,
    viewing: ViewOptions,
    trace_path: Path | None = None,
    yes: bool = False,
) -> None:
    colours, step, graph = chosen_theme(viewing.theme), viewing.step, viewing.graph
    if viewing.watch:
        _check_watchable(subject)
    if isinstance(subject, Trace):
        _check_place(subject, step, graph)
    if not has_terminal():
        if viewing.watch:
            note("--watch needs a terminal, so this runs once.")
        if viewing.numerics:
            note("--numerics has no effect without a terminal. Use `passviz check --numerics`.")
        with opened(subject, options) as trace:
            _check_place(trace, step, graph)
            print_lines(tree_lines(trace))
        return
    check_terminal_is_utf8()
    if viewing.numerics:
        subject = _checking(subject, viewing.numerics, yes)
    unwritten = [options.fusion_result] if options.fusion_result else []
    for path in unwritten:
        check_output(path, FUSION_RESULT, *input_files(subject.recipe), force=options.force)

    def write_fusion_result(trace: Trace) -> None:
        """Write the file once. It describes one run, and the TUI may make many."""
        for path in list(unwritten):
            write_whole(path, json.dumps(fusion_result(trace), indent=4).encode() + b"\n")
            unwritten.remove(path)

    from passviz.tui.app import run
    from passviz.tui.state.runs import Runs

    trace_path = trace_path if isinstance(subject, Trace) else None
    runs = Runs(
        subject, trace_path, step, graph, yes, write_fusion_result, parse_option(options.switch)
    )
    if tool := viewing.tool:
        runs.first_tab, runs.askings[tool] = tool, tool_module(tool, "section").asking
    code = run(runs, colours, viewing.watch)
    for path in unwritten:
        note(f"{path} was not written, because no run with the original switches finished.")
    raise click.exceptions.Exit(code)


def _checking(subject: Trace | Request, numerics: Numerics, yes: bool) -> Trace | Request:
    """Return what to open so that values are checked.

    A trace holds no weights, so it must be recorded again if it lacks that check.
    """
    if isinstance(subject, Trace):
        if subject.ran("values") and numerics == Numerics():
            return subject
        recipe = replace(agreed_recipe(subject.recipe, yes), versions={})
        subject = Request(recipe, method=subject.focus)
    return replace(subject, check=True, numerics=numerics)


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
