"""Has the files of a reduced model written, and sees whether its script and test show the fault."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Iterator
from itertools import count, product
from pathlib import Path

from passviz.analysis.passes import pass_rows
from passviz.errors import InputError
from passviz.files import copy_whole
from passviz.session.external_command import run_command
from passviz.session.trial_runner import TrialRunner
from passviz.tools.reduce.cases import Case
from passviz.tools.reduce.jobs import TEST_MARK, Cut, RunDraft, WriteScript
from passviz.tools.reduce.result import Repro
from passviz.tools.reduce.script_checks import script_checks

# It needs no pytest, and reads no conftest.py. Any other exception leaves the last line out.
_RUN_TEST = """
import runpy, sys, traceback
try:
    runpy.run_path(sys.argv[1])[sys.argv[2]]()
except AssertionError:
    traceback.print_exc()
    sys.exit("It failed by assertion.")
"""


def script_path(model: Path) -> Path:
    """Not `model.py`, which is likely to be the user's own."""
    return model.with_name(f"{model.stem}_repro.py")


def is_written_by_reduce(test: Path) -> bool:
    return test.is_file() and TEST_MARK.encode() in test.read_bytes()


class ReproFiles:
    """The files that are written of one case. What could not be written has a note."""

    def __init__(self, runner: TrialRunner, case: Case, culprit: str | None) -> None:
        self._runner, self._case = runner, case
        self._test_name = _test_name(case.fault.kind, culprit)
        self._numbers = count(1)
        self.model: Path | None = None
        self.script: Repro | None = None
        self.test: Repro | None = None
        self.notes: list[str] = []

    def write(self, model: Path | None, test: Path | None) -> None:
        if model:
            self._write_model(model)
            beside = model.name if self._case.lowering.is_exported else ""
            self.script = self._written("script", script_path(model), beside, "")
        if test:
            self.test = self._written("test", test, "", self._test_name)

    def verify(self) -> None:
        if self.script:
            self.script = self._run(self.script, [str(self.script.path.absolute())])
        if self.test:
            words = ["-c", _RUN_TEST, str(self.test.path.absolute()), self._test_name]
            self.test = self._run(self.test, words, "It failed by assertion.")

    def _run(self, repro: Repro, words: list[str], *signs: str) -> Repro:
        runner = self._runner
        runner.watcher.say(f"Running {repro.path.name} in a fresh process.")
        code, output = run_command([sys.executable, *words], runner.watcher, runner.timeout)
        shown = bool(code) and all(sign in output for sign in (*repro.signs, *signs))
        return dataclasses.replace(repro, verified=shown)

    def _write_model(self, path: Path) -> None:
        lowering, file = self._case.lowering, self._case.lowering.file
        if not lowering.is_exported:
            file = str(self._runner.folder / "exported.pt2")
            if problem := lowering.run(self._runner, Cut(exported=True, path=file)):
                self.notes.append(f"There is no {path}: torch cannot export the graph. {problem}")
                return
            self.notes.append(
                f"The script holds the model as source. {path} is that model exported, so its ops "
                "are ATen's and the fault was not tried on it."
            )
        copy_whole(file, path)
        self.model = path

    def _written(self, what: str, path: Path, model: str, test: str) -> Repro | None:
        try:
            draft = self._chosen(list(self._drafts(path, model, test)))
        except InputError as error:
            self.notes.append(f"There is no {what}. {error}")
            return None
        copy_whole(draft.path, path)
        text = Path(draft.path).read_text(encoding="utf-8")
        copied = [
            each.name
            for each in (draft.flow.definitions if draft.flow and test else ())
            if each.text.startswith(("class ", "def ", "@")) and each.text in text
        ]
        if copied:
            self.notes.append(
                f"The test holds a copy of {', '.join(copied)}, which it cannot import. Move that "
                "to the top level of a module and import it there, or a fix will not reach it."
            )
        return Repro(path, draft.check.signs)

    def _drafts(self, path: Path, model: str, test: str) -> Iterator[WriteScript]:
        """The most readable first."""
        case, flow = self._case, self._case.lowering.flow
        rows = (row for row in pass_rows(case.trace) if row.runs_off)
        off = {row.name: row.runs_off if row.enabled else () for row in rows}
        checks = [
            each for each in script_checks(case) if test or not each.apart or each.kind == "crash"
        ]
        links = (True, False) if test and flow else (False,)
        for linked, check, exact in product(links, checks, (True,) if model else (False, True)):
            draft = str(self._runner.folder / f"draft_{next(self._numbers)}.py")
            facts = (case.fault.summary, check, model, off, flow, test, exact, linked)
            yield WriteScript(draft, str(path.absolute()), *facts)

    def _chosen(self, drafts: list[WriteScript]) -> WriteScript:
        """The first that shows the fault in a warm worker, or else the last that can be written."""
        lowering, runner = self._case.lowering, self._runner
        problem = (
            f"Only passviz can see a fault of the kind {self._case.fault.kind}: run "
            "`passviz check --numerics` on the reduced model."
        )
        written: dict[str, WriteScript] = {}
        for draft in drafts:
            if failed := lowering.run(runner, draft):
                problem = failed
                continue
            text = Path(draft.path).read_text(encoding="utf-8")
            if text not in written:
                written[text] = draft
                if len(drafts) == 1 or not lowering.run(runner, RunDraft(draft)):
                    return draft
        if not written:
            raise InputError(problem)
        return list(written.values())[-1]


def _test_name(kind: str, culprit: str | None) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", culprit or "the_lowering").lower().strip("_")
    claim = {
        "crash": "does_not_fail",
        "numerics": "keeps_the_results",
        "runtime": "keeps_the_results",
        "dynamic-size": "keeps_sizes_dynamic",
        "oscillation": "settles",
        "iteration-limit": "settles",
    }.get(kind, "leaves_a_sound_graph")
    return f"test_{words}_{claim}"
