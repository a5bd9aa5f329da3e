"""What the commands that lower a model many times share: their runs, and their progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from passviz.cli.consent import agreed_recipe
from passviz.cli.options import RecordingOptions
from passviz.cli.output import tell
from passviz.cli.progress import progress_line
from passviz.cli.report import report_printed, report_unknown_switches
from passviz.cli.source import resolve_model
from passviz.errors import InputError
from passviz.session.corner.lab import Lab, Watcher
from passviz.session.recording import Recording
from passviz.session.runner import Runner
from passviz.session.sources import source_kind
from passviz.trace import Recipe, Trace, load
from passviz.trace.request import Numerics, Request


def request_for(source: Path, options: RecordingOptions, yes: bool, numerics: Numerics) -> Request:
    """A trace stands for its recipe, which the options add to."""
    if source_kind(source) == "trace":
        request = options.request(agreed_recipe(load(source).recipe, yes))
    else:
        request = resolve_model(source, options)
    return replace(request, numerics=numerics)


@contextmanager
def laboratory(recipe: Recipe, options: RecordingOptions) -> Iterator[Lab]:
    if options.fusion_result:
        raise InputError("--fusion-result is for a single lowering. Use it with `passviz record`.")
    with (
        Runner() as runner,
        progress_line(recipe) as progress,
        Lab(runner, _OnStderr(progress, options.verbose)) as lab,
    ):
        yield lab


class _OnStderr(Watcher):
    def __init__(self, progress: Callable[[Trace | None], None], verbose: bool) -> None:
        self._progress, self._verbose = progress, verbose

    def say(self, text: str) -> None:
        tell(text)

    def waiting(self, trace: Trace | None) -> None:
        self._progress(trace)

    def first_run_ends(self, recording: Recording) -> None:
        report_printed(recording, recording.request.recipe, self._verbose)
        if recording.trace and not recording.problem:
            report_unknown_switches(recording.trace)
