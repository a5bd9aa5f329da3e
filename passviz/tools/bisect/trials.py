"""Lowers a model again with passes or rewrites left out, and says what became of its fault."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.protocol.request import Numerics, Request
from passviz.session.external_command import Exit, given, run_command
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect.result import Skip
from passviz.tools.check import Fault, Trial, TrialVerdict, faults, judge
from passviz.trace import Trace

CANNOT_TELL = 125  # the exit code by which a test says so, as under `git bisect run`
_TEST_REPEATS = 2
_NAMES_SHOWN = 2
_WORDS = {"kept": "the fault is there", "gone": "the fault is gone", "other": "cannot tell"}


class FlakyResult(Exception):
    """The same experiment had two results. The message says which."""


class Trials:
    """The trials of one search, each run once. Making it runs the baseline, under every check."""

    def __init__(self, runner: TrialRunner, request: Request) -> None:
        self._runner = runner
        self.request = replace(request, check=True, numerics=request.numerics or Numerics())
        self._results: dict[tuple[frozenset[str], Skip | None], Trial] = {}
        self.baseline = runner.lower(self.request)
        self.known = faults(self.baseline)
        self.fault = next(iter(self.known), None)
        self._results[frozenset(), None] = Trial("kept", self.baseline)

    def without(self, names: Sequence[str], skip: Skip | None = None, what: str = "") -> Trial:
        """`names` are switches to turn off. `what` describes the trial, where they do not."""
        key = (frozenset(names), skip)
        if key not in self._results:
            label = what or f"without {listed(names)}"
            self._results[key] = self._try(self.request.without(names).with_task(skip), label)
        return self._results[key]

    def verdict(self, names: Sequence[str]) -> TrialVerdict:
        return self.without(names).verdict

    def is_kept_without(self, name: str) -> bool:
        """As far as the trials so far tell."""
        trial = self._results.get((frozenset([name]), None))
        return trial is not None and trial.verdict == "kept"

    def switches_with(self, verdict: TrialVerdict) -> list[str]:
        """Those of the trials that ended so. Another trial's "kept" settles an unknown one."""
        tried = [(off, trial.verdict) for (off, skip), trial in self._results.items() if not skip]
        found = {name for off, each in tried if each == verdict for name in off}
        kept = {name for off, each in tried if each == "kept" for name in off}
        return sorted(found if verdict == "kept" else found - kept)

    def smallest_cure(self) -> frozenset[str]:
        cures = (
            off for (off, skip), t in self._results.items() if t.verdict == "gone" and not skip
        )
        return min(cures, key=len, default=frozenset())

    def repeat(self) -> None:
        """Raises FlakyResult unless the baseline's result comes again."""
        trial = self._try(replace(self.request, afresh=True), "as at first")
        if trial.verdict != ("kept" if self.fault else "gone"):
            again = trial.trouble or f"{_WORDS[trial.verdict].capitalize()}."
            raise FlakyResult(f"The same lowering, run again, ends otherwise. {again}")

    def _try(self, request: Request, label: str) -> Trial:
        try:
            trial = self._judge(request)
        except InputError as error:  # such as a --pass that cannot be built in this lowering
            trial = Trial("other", self.baseline, str(error))
        word = "no fault" if trial.verdict == "gone" and not self.fault else _WORDS[trial.verdict]
        self._runner.watcher.say(
            f"run {self._runner.runs}, {label}: {word}. {trial.trouble}".strip()
        )
        return trial

    def _judge(self, request: Request) -> Trial:
        fault = self.fault or Fault("test", "")  # which no run has
        return judge(self._runner.lower(request), fault, self.baseline, self.known)


class CommandTrials(Trials):
    """Trials whose fault is the exit code that the user's test has on the baseline's program."""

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
        # The test alone judges, but a switch is offered only if its run passed the checks too.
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
        ended = run_command(given(self._test, self._program), self._runner.watcher, self._seconds)
        self._program.write_bytes(program)  # a test may move or edit what it is given
        digest = trace.outcome.program_sha256 if trace.outcome else None
        first = self._exits.setdefault(digest, ended)
        if first.code != ended.code:
            raise FlakyResult(f"On the very same .pte the test {first}, and then {ended}.")
        return ended


def listed(names: Sequence[str]) -> str:
    if len(names) <= _NAMES_SHOWN + 1:
        return ", ".join(names)
    return f"{', '.join(names[:_NAMES_SHOWN])} and {len(names) - _NAMES_SHOWN} more"
