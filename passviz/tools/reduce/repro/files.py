"""Writes the files of a reduced case, and verifies that its script and test show the fault."""

from __future__ import annotations

import dataclasses
import os
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

from passviz.errors import InputError
from passviz.files import copy_whole
from passviz.isolation import isolated_command
from passviz.outputs import OutputKind, check_output
from passviz.session.external_command import run_command
from passviz.session.trial_runner import TrialRunner
from passviz.tools.reduce.cases import Case
from passviz.tools.reduce.flow import Flow
from passviz.tools.reduce.flow_source import unused_name
from passviz.tools.reduce.jobs import (
    MODEL_MARK,
    Cut,
    DescribeFlows,
    DescribeModel,
    Draft,
    ModelCode,
    ModelDescription,
    ModelTensors,
)
from passviz.tools.reduce.repro.assertions import assertions
from passviz.tools.reduce.repro.writer import (
    SCRIPT_TITLE,
    TEST_TITLE,
    Access,
    ReproWriter,
    is_unedited,
)
from passviz.tools.reduce.result import Repro

# This runs a test without pytest, which may not be installed and would run any conftest.py.
_FAILED_ASSERTION = "It failed by assertion."
_RUN_TEST = f"""
import runpy, sys, traceback
try:
    runpy.run_path(sys.argv[1])[sys.argv[2]]()
except AssertionError:
    traceback.print_exc()
    sys.exit({_FAILED_ASSERTION!r})
"""


def _is_reduced_model(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.endswith(f"/extra/{MODEL_MARK}") for name in archive.namelist())
    return False


def _is_generated(title: str, path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace")
    return text.startswith(title) and is_unedited(text)


_MODEL = OutputKind("a model that `passviz reduce` wrote", _is_reduced_model)
_SCRIPT = OutputKind(
    "an unedited script from `passviz reduce`", partial(_is_generated, SCRIPT_TITLE)
)
_TEST = OutputKind("an unedited test from `passviz reduce`", partial(_is_generated, TEST_TITLE))


def check_model_output(path: Path, *inputs: str | Path | None, force: bool = False) -> None:
    """Raise InputError unless the reduced model and its script may be written."""
    check_output(path, _MODEL, *inputs, force=force)
    if path.suffix != ".pt2":
        raise InputError(f"torch loads a model only from a file named *.pt2. Try -o {path}.pt2.")
    check_output(script_path(path), _SCRIPT, *inputs, force=force)


def check_test_output(path: Path, *inputs: str | Path | None, force: bool = False) -> None:
    """Raise InputError unless the test may be written."""
    check_output(path, _TEST, *inputs, force=force)
    if path.suffix != ".py":
        raise InputError(f"pytest runs only files named *.py. Try --pytest {path}.py.")


def script_path(model: Path) -> Path:
    """Return the path of a model's script. `model.py` would be likely to be the user's own."""
    return model.with_name(f"{model.stem}_repro.py")


class _Candidate(NamedTuple):
    """One way to write a script or a test."""

    text: str
    writer: ReproWriter
    signs: tuple[str, ...]
    aborts: bool = False
    needs_passviz: bool = False


class ReproFiles:
    """Writes the files of one case. `notes` says what could not be written, and why."""

    def __init__(
        self,
        runner: TrialRunner,
        case: Case,
        culprit: str | None,
        keep_values: bool,
        shorter_flows: Sequence[Flow] = (),  # to try before the case's own
    ) -> None:
        self._runner, self._case, self._culprit = runner, case, culprit
        self._keep_values, self._shorter_flows = keep_values, shorter_flows
        self._numbers = count(1)
        self.model: Path | None = None
        self.script: Repro | None = None
        self.test: Repro | None = None
        self.notes: list[str] = []
        self.draft_showed_fault = False  # the latest script or test did, in a warm worker

    def write(self, model: Path | None, test: Path | None, script: bool = True) -> None:
        if model:
            self._write_model(model)
        if model and script:
            saved = model.name if self._case.lowering.is_exported else ""
            self.script = self._write_source("script", script_path(model), saved)
        if test:
            self.test = self._write_source("test", test, "")

    def verify(self) -> None:
        if self.script:
            self.script = self._verified(self.script, [])
        if self.test:
            self.test = self._verified(self.test, ["-c", _RUN_TEST], _FAILED_ASSERTION)

    def _verified(self, repro: Repro, options: list[str], *signs: str) -> Repro:
        runner, draft = self._runner, repro.draft
        runner.watcher.say(f"Running {repro.path.name} in a fresh process.")
        python = [sys.executable, "-B", *options, draft.destination, draft.test]
        words = isolated_command(python, runner.folder)
        search_path = filter(None, (os.environ.get("PYTHONPATH"), *draft.folders))
        environment = os.environ | draft.environment | {"PYTHONPATH": os.pathsep.join(search_path)}
        directory = self._case.lowering.request.recipe.directory
        code, output = run_command(words, runner.watcher, runner.timeout, directory, environment)
        shown = bool(code) and all(sign in output for sign in (*draft.signs, *signs))
        return dataclasses.replace(repro, verified=shown)

    def _write_model(self, path: Path) -> None:
        lowering, file = self._case.lowering, self._case.lowering.file
        if not lowering.is_exported:
            file = str(self._runner.folder / "exported.pt2")
            try:
                lowering.ask(self._runner, Cut(exported=True, path=file), ModelTensors)
            except InputError as error:
                self.notes.append(f"{path} was not written: torch cannot export the graph. {error}")
                return
            self.notes.append(
                "The fault was found on the model as source. The .pt2 is an export of that model, "
                "so it has ATen ops, and the fault was not tested on it."
            )
        copy_whole(file, path)
        self.model = path

    def _write_source(self, what: str, path: Path, saved_model: str) -> Repro | None:
        try:
            candidate, draft = self._choose(path, what == "test", saved_model)
        except InputError as error:
            self.notes.append(f"No {what} was written. {error}")
            return None
        copy_whole(draft.path, path)
        notes = candidate.writer.notes
        if candidate.needs_passviz:
            notes.append(f"The {what} needs passviz, since no plain assertion shows this fault.")
        self.notes += [note for note in dict.fromkeys(notes) if note not in self.notes]
        return Repro(path, draft)

    def _choose(self, path: Path, is_test: bool, saved_model: str) -> tuple[_Candidate, Draft]:
        """Return the first candidate that shows the fault in a warm worker, or else the last."""
        tried: dict[str, tuple[_Candidate, Draft]] = {}
        for candidate in self._candidates(path, is_test, saved_model):
            if candidate.text in tried:
                continue
            file, writer = self._runner.folder / f"draft_{next(self._numbers)}.py", candidate.writer
            file.write_text(candidate.text, encoding="utf-8")
            draft = Draft(
                str(file),
                str(path.absolute()),
                candidate.signs,
                writer.test_name,
                candidate.aborts,
                tuple(writer.folders),
                writer.environment,
            )
            tried[candidate.text] = candidate, draft
            self.draft_showed_fault = self._shows_fault(draft)
            if self.draft_showed_fault:
                return candidate, draft
        if not tried:
            raise InputError(self._description.problem)
        return list(tried.values())[-1]

    def _shows_fault(self, draft: Draft) -> bool:
        if self._case.fault.kind == "hang":  # only waiting for its time limit would show it
            return True
        try:
            return self._case.lowering.ask(self._runner, draft, bool)
        except InputError:  # the worker died
            return draft.aborts

    def _candidates(self, path: Path, is_test: bool, saved_model: str) -> Iterator[_Candidate]:
        """Yield the ways to write the file, starting with the most readable."""
        case, model = self._case, self._description
        new_writer = partial(
            ReproWriter, case, self._culprit, model, path, is_test, self._keep_values
        )
        codes: tuple[ModelCode | str, ...] = (saved_model,) if saved_model else model.code
        for flow in self._flows:
            for access in _ways_to_access(flow, is_test):
                for assertion, code in product(assertions(case, flow, model), codes):
                    writer = new_writer()
                    text = writer.with_flow(flow, assertion, code, access)
                    needs_passviz = "\nimport passviz\n" in text
                    yield _Candidate(text, writer, assertion.signs, assertion.aborts, needs_passviz)
        for code in () if case.lowering.flow else codes:
            writer = new_writer()
            signs = ("AssertionError", case.fault.kind, self._culprit or "")
            yield _Candidate(writer.with_command(code), writer, signs, needs_passviz=True)

    @cached_property
    def _description(self) -> ModelDescription:
        taken = (each.name for flow in self._flows for each in flow.definitions)
        work = DescribeModel(unused_name("Model", taken))
        return self._case.lowering.ask(self._runner, work, ModelDescription)

    @cached_property
    def _flows(self) -> tuple[Flow, ...]:
        lowering = self._case.lowering
        if lowering.flow:
            return (*self._shorter_flows, lowering.flow)
        return lowering.ask(self._runner, DescribeFlows(self._culprit), tuple[Flow, ...])


def _ways_to_access(flow: Flow, is_test: bool) -> tuple[Access, ...]:
    """A test should use the script's own pass, so that a fix reaches it. A script is sent alone."""
    if not (is_test and flow.script):
        return ("copy",)
    return ("import", "load", "copy") if flow.script.is_importable else ("load", "copy")
