"""Lowers a model again without some passes or rewrites, and reports what became of its fault."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.session.external_command import Exit, run_command, with_path
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect.result import Skip
from passviz.tools.check import Fault, Trial, TrialVerdict, faults, judge
from passviz.trace import Trace

CANNOT_TELL = 125  # the exit code of a test that cannot tell, as in `git bisect run`
_TEST_REPEATS = 2
_NAMES_SHOWN = 2
_VERDICT_TEXT = {"kept": "the fault is there", "gone": "the fault is gone", "other": "cannot tell"}


class FlakyResult(Exception):
    """Raised when the same trial gives two different results."""


class Trials:
    """Runs and caches the trials of one search. The constructor runs the checked baseline."""

    def __init__(self, runner: TrialRunner, request: Request) -> None:
        self._runner = runner
        self.request = replace(request, check=True, numerics=request.numerics or Numerics())
        self._results: dict[tuple[frozenset[str], Skip | None], Trial] = {}
        self.baseline = runner.lower(self.request)
        self.known = faults(self.baseline)
        self.fault = next(iter(self.known), None)
        self._results[frozenset(), None] = Trial("kept", self.baseline)

    def without(self, names: Sequence[str], skip: Skip | None = None, label: str = "") -> Trial:
        """Return the trial with these switches off. `label` describes it in the progress output."""
        key = (frozenset(names), skip)
        if key not in self._results:
            label = label or f"without {listed(names)}"
            self._results[key] = self._try(self.request.without(names).with_task(skip), label)
        return self._results[key]

    def verdict(self, names: Sequence[str]) -> TrialVerdict:
        return self.without(names).verdict

    def is_kept_without(self, name: str) -> bool:
        """Return whether a trial with only this pass off has been run, and had the fault."""
        trial = self._results.get((frozenset([name]), None))
        return trial is not None and trial.verdict == "kept"

    def switches_with(self, verdict: TrialVerdict) -> list[str]:
        """Return the switches that were off in trials with this verdict. "kept" takes priority."""
        tried = [(off, trial.verdict) for (off, skip), trial in self._results.items() if not skip]
        found = {name for off, each in tried if each == verdict for name in off}
        kept = {name for off, each in tried if each == "kept" for name in off}
        return sorted(found if verdict == "kept" else found - kept)

    def smallest_workaround(self) -> tuple[str, ...]:
        results = self._results.items()
        found = (off for (off, skip), trial in results if trial.verdict == "gone" and not skip)
        return tuple(sorted(min(found, key=len, default=())))

    def repeat_baseline(self) -> None:
        """Run the baseline again, and raise FlakyResult if its result differs."""
        trial = self._try(replace(self.request, afresh=True), "the same as run 1")
        if trial.verdict != ("kept" if self.fault else "gone"):
            again = trial.trouble or f"{_VERDICT_TEXT[trial.verdict].capitalize()}."
            raise FlakyResult(f"The same lowering gave a different result when run again. {again}")

    def _try(self, request: Request, label: str) -> Trial:
        try:
            trial = self._judge(request)
        except InputError as error:  # such as a --pass that cannot be built in this lowering
            trial = Trial("other", self.baseline, str(error))
        word = (
            "no fault"
            if trial.verdict == "gone" and not self.fault
            else _VERDICT_TEXT[trial.verdict]
        )
        self._runner.watcher.say(
            f"run {self._runner.runs}, {label}: {word}. {trial.trouble}".strip()
        )
        return trial

    def _judge(self, request: Request) -> Trial:
        fault = self.fault or Fault("test", "")  # a fault that no run can have
        return judge(self._runner.lower(request), fault, self.baseline, self.known)


class CommandTrials(Trials):
    """Trials that are judged by the user's --test command. Its first exit code is the fault."""

    def __init__(self, runner: TrialRunner, request: Request, test: Sequence[str]) -> None:
        self._test, self._seconds = test, request.timeout
        self._program = runner.folder / f"{Path(request.recipe.model or 'program').stem}.pte"
        self._exits: dict[str | None, Exit] = {}  # by the program's hash
        super().__init__(runner, replace(request, program=str(self._program)))
        self.fault, self.exit = None, Exit(None, "")

    def test_baseline(self) -> None:
        self.exit = self._run_test(self.baseline)
        if self.exit.code not in (0, None, CANNOT_TELL):
            self.fault = Fault("test", f"The test {self.exit}.")
        for _ in range(_TEST_REPEATS):
            self._run_test(self.baseline)

    def _judge(self, request: Request) -> Trial:
        # The test alone gives the verdict. The checks only decide whether a switch is recommended.
        if request.task(Skip):
            request = replace(request, check=False, numerics=None)
        trace = self._runner.lower(request)
        if not (trace.outcome and trace.outcome.program_sha256):
            ending = trace.outcome.message if trace.outcome else ""
            return Trial("other", trace, next((f.summary for f in faults(trace)), ending))
        ended = self._run_test(trace)
        if ended.code == 0:
            self._run_test(trace)
            return Trial("gone", trace)
        if ended.code == self.exit.code:
            return Trial("kept", trace)
        return Trial("other", trace, f"The test {ended}.")

    def _run_test(self, trace: Trace) -> Exit:
        program = self._program.read_bytes()
        ended = run_command(
            with_path(self._test, self._program), self._runner.watcher, self._seconds
        )
        self._program.write_bytes(program)  # a test may move or edit what it is given
        digest = trace.outcome.program_sha256 if trace.outcome else None
        first = self._exits.setdefault(digest, ended)
        if first.code != ended.code:
            raise FlakyResult(f"On the same .pte, the test {first}, and then {ended}.")
        return ended


def listed(names: Sequence[str]) -> str:
    if len(names) <= _NAMES_SHOWN + 1:
        return ", ".join(names)
    return f"{', '.join(names[:_NAMES_SHOWN])} and {len(names) - _NAMES_SHOWN} more"
