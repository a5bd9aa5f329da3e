"""Writes the model and the test of each fault, with the writer of `reduce`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from passviz.errors import InputError
from passviz.files import check_writable, copy_whole
from passviz.session.trial_runner import TrialRunner
from passviz.tools.check import Fault, faults
from passviz.tools.fuzz.jobs import Confirmed
from passviz.tools.fuzz.setups import Setup
from passviz.tools.reduce import Case, Flow, ReproFiles, candidate_flows
from passviz.trace import Trace, load

_COPIED_LINE = re.compile(r"(?:/\S*/)?\bflow_\d+\.py:(\d+)")


@dataclass
class Finding:
    """One fault, as it is reported."""

    setup: Setup
    confirmed: Confirmed
    fault: Fault
    trace: Trace
    model: Path | None = None
    test: Path | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, setup: Setup, confirmed: Confirmed) -> Finding:
        trace, target = load(Path(confirmed.trace)), confirmed.cause.target
        symptom = confirmed.cause.symptom
        if confirmed.fault is not None:
            fault = faults(trace)[confirmed.fault]
        elif symptom.kind == "hang":
            fault = Fault("hang", f"{target} does not finish.")
        else:
            fault = Fault("crash", f"{target} ends the process with {symptom.detail}.")
        return cls(setup, confirmed, fault, trace)

    @property
    def target(self) -> str:
        return self.confirmed.cause.target

    @property
    def pass_name(self) -> str:
        """The target or, if that is a pattern, the pass that applied it."""
        runs = (step for step in self.trace.steps if self.target in step.patterns)
        return next((step.name for step in runs), self.target)

    @property
    def pattern(self) -> str | None:
        return self.target if self.pass_name != self.target else self.fault.pattern

    @property
    def message(self) -> str:
        summary = in_users_files(self.fault.summary, self.setup)
        if self.target in summary:
            return summary
        if culprit := self.fault.culprit:
            if culprit != self.target and summary.startswith(culprit):  # the pass that holds it
                return f"{self.target}, in {culprit},{summary.removeprefix(culprit)}"
            return f"{sentence(summary)} The cause is in {self.target}."
        return f"{sentence(summary)} That does not happen with {self.target} off."

    @property
    def difference(self) -> str:
        if not (changes := self.confirmed.changes):
            return "The seed itself has this fault."
        return f"It differs from the healthy seed in that {', and '.join(changes)}."


def sentence(text: str) -> str:
    """End a text with a full stop, unless it ends with an exception's own punctuation."""
    text = text.rstrip(".")
    return text if text.endswith(("!", "?")) else f"{text}."


def check_folder(folder: Path) -> None:
    """Raise InputError unless the folder can be written, or can be made."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"-o {folder} is a file. Name a folder.")
    check_writable(folder / ".test" if folder.exists() else folder)


def write_files(runner: TrialRunner, finding: Finding, folder: Path, keep_values: bool) -> None:
    """Write a fault's model and test, under names that no file has yet."""
    setup, file = finding.setup, Path(finding.confirmed.model)
    case = Case(setup.lowering.of(file), finding.trace, finding.fault)
    files = ReproFiles(runner, case, finding.target, keep_values, list(_shorter_flows(finding)))
    try:
        files.write(*_free_names(folder, finding.target), script=False)
    finally:
        finding.model, finding.test = files.model, files.test.path if files.test else None
        finding.notes = tuple(files.notes)
    if finding.test and not files.draft_showed_fault:
        finding.notes += ("The test did not fail when it was tried, though the lowering did.",)


def keep_model(finding: Finding, folder: Path) -> None:
    """Write only the model, if that needs no worker."""
    if finding.model is None and finding.setup.lowering.is_exported:
        finding.model = _free_names(folder, finding.target)[0]
        copy_whole(finding.confirmed.model, finding.model)


def in_users_files(text: str, setup: Setup) -> str:
    """Replace each place in the copy of a script's pass by the same place in the script."""
    flow, model = setup.lowering.flow, setup.lowering.model
    if not (flow and flow.script and model):
        return text
    script, copy = Path(flow.script.path), Path(model.trial_script)
    files = [each.read_text(encoding="utf-8", errors="replace") for each in (script, copy)]

    def moved(found: re.Match[str]) -> str:
        for definition in (each.text for each in flow.definitions if each.in_script):
            start, copied_start = (_lines_before(definition, file) for file in files)
            offset = int(found[1]) - copied_start
            if min(start, copied_start) >= 0 and 0 < offset <= len(definition.splitlines()):
                return f"{script.name}:{start + offset}"
        return script.name

    return _COPIED_LINE.sub(moved, text)


def _lines_before(part: str, text: str) -> int:
    """Return how many lines of a text come before a part of it, or -1 if it is not there."""
    part, text = ("\n".join(map(str.rstrip, each.splitlines())) for each in (part, text))
    return text.count("\n", 0, text.index(part)) if part in text else -1


def _shorter_flows(finding: Finding) -> Iterator[Flow]:
    """Yield the flows to try for the test first. They have stand-ins for the private values."""
    if extraction := finding.setup.extraction:
        flow = extraction.flow
        if flow.compile:
            yield replace(flow, compile=replace(flow.compile, dynamic=False))
        else:
            yield from candidate_flows(extraction, finding.pass_name)


def _free_names(folder: Path, target: str) -> tuple[Path, Path]:
    folder.mkdir(exist_ok=True)
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", target).lower().strip("_")
    names = ((folder / f"{words}_{n}.pt2", folder / f"test_{words}_{n}.py") for n in count(1))
    return next(pair for pair in names if not any(e.exists() or e.is_symlink() for e in pair))
