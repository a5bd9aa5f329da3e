"""Sets up the trial runs of `bisect` and `reduce`, and shows their progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from passviz.cli.consent import agreed_recipe
from passviz.cli.output import tell
from passviz.cli.progress import progress_line
from passviz.cli.recording_options import RecordingOptions
from passviz.cli.report import report_printed, report_unknown_switches
from passviz.cli.source import exit_if_failed, is_trace, resolve_target
from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.session.recording import Recording
from passviz.session.runner import Runner
from passviz.session.trial_runner import TrialListener, TrialRunner
from passviz.trace import Recipe, Trace, load


def request_for(source: Path, options: RecordingOptions, yes: bool, numerics: Numerics) -> Request:
    """Return the request for SOURCE. For a trace, the options are added to its recipe."""
    if is_trace(source, options):
        request = options.request(agreed_recipe(load(source).recipe, yes))
    else:
        request = resolve_target(source, options)
    return replace(request, numerics=numerics)


@contextmanager
def trial_runner(recipe: Recipe, options: RecordingOptions) -> Iterator[TrialRunner]:
    if options.fusion_result:
        raise InputError("--fusion-result is for a single lowering. Use it with `passviz record`.")
    with Runner() as runner, ExitStack() as shown:
        watcher = _OnStderr(recipe, shown, options)
        with TrialRunner(runner, watcher) as trials:
            yield trials


def end_search(request: Request, trace: Trace, stopped: bool) -> None:
    """Exit with the code of an interruption or a failed lowering, after the result is printed."""
    if stopped:
        raise KeyboardInterrupt
    exit_if_failed(request, trace)


class _OnStderr(TrialListener):
    """Prints a search's messages on stderr, with the progress line kept below them."""

    def __init__(self, recipe: Recipe, shown: ExitStack, options: RecordingOptions) -> None:
        self._recipe, self._shown, self._options = recipe, shown, options
        self._progress: Callable[[Trace | None], None] | None = None

    def say(self, text: str) -> None:
        self._make_way()
        tell(text)

    def waiting(self, trace: Trace | None) -> None:
        if self._progress is None:
            self._progress = self._shown.enter_context(progress_line(self._recipe, "working"))
        self._progress(trace)

    def first_run_ends(self, recording: Recording) -> None:
        self._make_way()
        report_printed(recording, self._recipe, self._options.verbose)
        if recording.trace and not recording.problem:
            report_unknown_switches(recording.trace, self._options.switch)

    def _make_way(self) -> None:
        self._shown.close()
        self._progress = None
