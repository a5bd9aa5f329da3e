"""Has the standalone script of a reduced model written, and sees whether it shows the fault."""

from __future__ import annotations

import sys
from pathlib import Path

from passviz.analysis.passes import pass_rows
from passviz.analysis.select import failure
from passviz.errors import InputError
from passviz.files import copy_whole
from passviz.protocol.request import Request
from passviz.session.external_command import run_command
from passviz.session.trial_runner import TrialRunner
from passviz.tools.check import Fault, findings
from passviz.tools.reduce.jobs import SIGNS, ReduceJob, WriteScript
from passviz.trace import Trace
from passviz.trace.step import split_location


def script_path(model: Path) -> Path:
    """Not `model.py`, which is likely to be the user's own."""
    return model.with_name(f"{model.stem}_repro.py")


def write_script(
    runner: TrialRunner, request: Request, trace: Trace, fault: Fault, model: Path
) -> Path:
    """Raises InputError, with the reason, where there can be none."""
    watched = None
    if fault.kind != "crash" and not _shows_at_runtime(trace, fault):
        if fault.kind not in SIGNS or fault.culprit is None:
            raise InputError("Stock ExecuTorch shows no sign of this fault; `passviz check` does.")
        watched = (fault.culprit, fault.kind)
    draft = runner.folder / "script.py"
    off = {
        row.name: row.runs_off if row.enabled else () for row in pass_rows(trace) if row.runs_off
    }
    runs_program = _shows_at_runtime(trace, fault)
    work = WriteScript(str(draft), model.name, fault.summary, off, runs_program, watched)
    if problem := runner.run_job(request, ReduceJob(work)):
        raise InputError(problem)
    copy_whole(draft, script_path(model))
    return script_path(model)


def shows_fault(runner: TrialRunner, script: Path, trace: Trace, fault: Fault) -> bool:
    code, output = run_command(
        [sys.executable, str(script.absolute())], runner.watcher, runner.timeout
    )
    return bool(code) and all(sign in output for sign in signs(trace, fault))


def signs(trace: Trace, fault: Fault) -> list[str]:
    """What the script's output has in it if it fails by this fault, and not by another."""
    failed = failure(trace)
    if fault.kind == "crash" and failed and failed.error:
        label, line = split_location(failed.error.at or "")
        place = [f'{Path(label).name}", line {line},'] if label.endswith(".py") else []
        return [failed.error.type, *place]
    if fault.kind == "crash":
        return ["Fatal Python error"]
    if _shows_at_runtime(trace, fault):
        fails = any(f.symptom == "fails" for f in findings(trace))
        return ["in run_on_runtime" if fails else SIGNS["numerics"]]
    return [SIGNS[fault.kind]]


def _shows_at_runtime(trace: Trace, fault: Fault) -> bool:
    found = (f for f in findings(trace) if f.kind == "runtime" and f.severity != "warning")
    return fault.kind in ("numerics", "runtime") and any(found)
