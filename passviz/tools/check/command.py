"""The `passviz check` command."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from passviz.analysis.timing import timing
from passviz.cli.consent import agreed_recipe, yes_option
from passviz.cli.options import FILE, json_option, numerics_options
from passviz.cli.output import print_json, print_lines, tell, warn
from passviz.cli.progress import status_line, wait_for
from passviz.cli.recording_options import RecordingOptions, recording_options
from passviz.cli.source import obtain, resolve
from passviz.errors import InputError
from passviz.files import check_writable
from passviz.platforms import usable_cores
from passviz.protocol.request import INTERRUPTED, Numerics, Request
from passviz.session.recording import DIFFERS
from passviz.session.runner import Runner
from passviz.switches import parse_option
from passviz.tools.check.collection import (
    Checked,
    check_all,
    collection_document,
    collection_lines,
    overall_verdict,
)
from passviz.tools.check.culprits import add_findings, confirm_culprits
from passviz.tools.check.result import findings
from passviz.tools.check.text import check_document, findings_lines, timing_lines, verdict_lines
from passviz.tools.check.verdict import EXIT_CODES, Verdict, verdict
from passviz.trace import Trace

_BAD_INPUT = 2
_EXAMPLES = """\b
Examples:
  passviz check model.pt2
  passviz check model.pt2 --numerics --pass my.py:MyPass
  passviz check a.pt2 b.pt2 c.pt2 --numerics
  passviz check model.pt2 --inputs batch.pt --rtol 1e-2 -o checked.passviz
"""


@click.command("check", epilog=_EXAMPLES)
@click.argument("sources", type=FILE, nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--numerics",
    is_flag=True,
    help="Also run the graph after each step, and the finished program, and compare values.",
)
@numerics_options
@click.option(
    "-o", "--output", type=FILE, metavar="TRACE", help="Keep the trace, with its findings."
)
@click.option(
    "--all", "full", is_flag=True, help="Show every note, and everything that was not checked."
)
@click.option(
    "--allow-unchecked",
    is_flag=True,
    help="Exit with 0 instead of 3 if there is no error but something could not be checked.",
)
@click.option("--time", "timed", is_flag=True, help="Also show the wall time of each pass.")
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="How many of several sources to check at once. The default is one for each core.",
)
@yes_option
@json_option
@recording_options
def command(
    sources: tuple[Path, ...],
    numerics: bool,
    tolerances: Numerics,
    output: Path | None,
    full: bool,
    allow_unchecked: bool,
    timed: bool,
    jobs: int | None,
    yes: bool,
    as_json: bool,
    options: RecordingOptions,
) -> None:
    """Name the pass that causes a crash, an invalid graph, a stale shape or wrong numbers.

    Exits with 0 if the lowering is clean, 1 if there is an error, and 3 if there is no error but
    something could not be checked. --inputs, --atol and --rtol imply --numerics. Several
    sources are checked side by side, and get one summary.
    """
    wanted = tolerances if numerics or tolerances != Numerics() else None
    if sources[1:]:
        single = {"-o": output, "--time": timed, "--fusion-result": options.fusion_result}
        if flags := [flag for flag, value in single.items() if value]:
            raise InputError(f"Name one source, or drop {' and '.join(flags)}.")
        subject_of = partial(_subject, options=options, wanted=wanted, yes=yes)
        results = _check_several(sources, subject_of, options, jobs, full, as_json)
        answer = overall_verdict(results)
        if answer != "error" and any(each.problem for each in results):
            raise click.exceptions.Exit(_BAD_INPUT)
        _exit(answer, allow_unchecked)
        return
    (source,) = sources
    subject = _subject(source, options, wanted, yes)
    if isinstance(subject, Trace):
        if output:
            raise InputError(f"{source} is already a trace. Drop -o, or name its source.")
        trace = obtain(subject, options)
    else:
        if output:
            check_writable(output, source, tolerances.inputs)
        trace = _checked(subject, options, output)
    found = findings(trace)
    if as_json:
        print_json(check_document(trace, found, timing(trace)))
    else:
        time = timing_lines(timing(trace)) if timed else []
        summary = verdict_lines(trace, found, full)
        print_lines([*time, *findings_lines(trace, found, full), *summary])
    _exit(verdict(trace, found), allow_unchecked)


def _exit(answer: Verdict, allow_unchecked: bool) -> None:
    if answer == "error" or (answer == "inconclusive" and not allow_unchecked):
        raise click.exceptions.Exit(EXIT_CODES[answer])


def _subject(
    source: Path, options: RecordingOptions, wanted: Numerics | None, yes: bool
) -> Trace | Request:
    subject = resolve(source, options)
    if isinstance(subject, Trace) and _lacks(subject, wanted):
        subject = _again(subject, yes)
    return subject if isinstance(subject, Trace) else replace(subject, check=True, numerics=wanted)


def _check_several(
    sources: Sequence[Path],
    subject_of: Callable[[Path], Trace | Request],
    options: RecordingOptions,
    jobs: int | None,
    full: bool,
    as_json: bool,
) -> list[Checked]:
    """Check the sources and print their summary. After Ctrl-C, it says which were not reached."""
    named = {str(source): source for source in sources}
    done: dict[str, Checked] = {}
    subjects = {}
    for name, source in named.items():
        try:
            subjects[name] = subject_of(source)
        except InputError as error:
            done[name] = Checked(name, problem=str(error))
    if not subjects:
        raise InputError("\n".join(dict.fromkeys(each.problem for each in done.values())))
    typed = parse_option(options.switch)
    try:
        with (
            Runner() as runner,
            status_line(f"0 of {len(named)} checked") as show,
            closing(check_all(runner, subjects, jobs or usable_cores(), typed)) as checks,
        ):
            for each in checks:
                done[each.source] = each
                show(f"{len(done)} of {len(named)} checked")
    except KeyboardInterrupt:
        _print_summary(named, done, full, as_json)
        raise
    # A pass may run on only some of the models.
    complaints = [each.unknown_switch for each in done.values() if each.document]
    if complaints and all(complaints):
        raise InputError(complaints[0])
    _print_summary(named, done, full, as_json)
    return list(done.values())


def _print_summary(
    sources: Iterable[str], done: dict[str, Checked], full: bool, as_json: bool
) -> None:
    results = [done.get(source) or Checked(source, problem=INTERRUPTED) for source in sources]
    if as_json:
        print_json(collection_document(results))
    else:
        print_lines(collection_lines(results, full))


def _lacks(trace: Trace, wanted: Numerics | None) -> bool:
    return wanted is not None and (wanted != Numerics() or not trace.ran("values"))


def _again(trace: Trace, yes: bool) -> Request:
    tell("A trace holds no weights, so the lowering is recorded again to compare values.")
    return Request(replace(agreed_recipe(trace.recipe, yes), versions={}))


def _checked(request: Request, options: RecordingOptions, output: Path | None) -> Trace:
    with Runner() as runner:
        # Few checks need a second run, so the first leaves no checkpoints.
        trace = obtain(request, options, output)
        runner.expect(trace)

        def rerun(again: Request) -> Trace:
            off = again.recipe.option_switches.items() - request.recipe.option_switches.items()
            tell(f"Lowering again with {', '.join(name for name, _ in off)} off")
            with runner.start(again) as recording:
                trace = wait_for(recording)
            if recording.differs:
                warn(DIFFERS)
            return trace.focused_on(options.method)

        return add_findings(trace, list(confirm_culprits(trace, request, rerun)), output)
