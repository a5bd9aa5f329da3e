"""The jobs of `reduce`: a file that is made from a model, or a run of one that it has made."""

from __future__ import annotations

import gc
import sys
import tempfile
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import torch
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.interpret.inputs import model_inputs
from passviz.interpret.text import error_text
from passviz.protocol.request import Request
from passviz.tools.reduce.flow_source import COMPILE_RUN
from passviz.tools.reduce.jobs import Cut, ReduceJob, RunDraft, RunTrial, ScriptModel, WriteScript
from passviz.tools.reduce.live.compiled.models import RunFunction, traced_model
from passviz.tools.reduce.live.cutting.exported import save_cut
from passviz.tools.reduce.live.cutting.plain import save_plain_cut
from passviz.tools.reduce.live.extraction.saved_models import load_plain
from passviz.tools.reduce.live.repro.writer import ReproWriter
from passviz.tools.reduce.live.source.literals import Unspellable
from passviz.trace import Outcome
from passviz.trace.writer import TraceWriter
from passviz.worker.run import Run
from passviz.worker.script_target import RehearsedScript


def run_job(request: Request, file: BinaryIO) -> None:
    """But for a trial, its trace has no steps, only an outcome."""
    job = request.task(ReduceJob)
    assert job
    if isinstance(job.work, RunTrial):
        assert job.model
        _record_trial(request, job.model, file)
        return
    writer = TraceWriter(file, request.recipe)
    try:
        if isinstance(job.work, RunDraft):
            _run_draft(job.work.script)
        else:
            _make_file(request, job, job.work)
    except Unspellable as error:
        advice = "Try --random-weights, or -o for a .pt2."
        writer.end(Outcome("failed", message=f"The model holds {error}. {advice}"))
    except Exception as error:
        traceback.print_exc()
        writer.end(Outcome("failed", message=error_text(error)))
    else:
        writer.end(Outcome("done"))


def _make_file(request: Request, job: ReduceJob, work: Cut | WriteScript) -> None:
    inputs_file = request.numerics.inputs if request.numerics else None
    model, inputs = _loaded(request, job)
    if isinstance(work, WriteScript):
        inputs = model_inputs(model, inputs_file) if inputs is None else inputs
        text = ReproWriter(request, work, model, inputs).text()
        Path(work.path).write_text(text, encoding="utf-8")
    elif inputs is None:
        save_cut(model, inputs_file, work)
    else:
        save_plain_cut(model, inputs, work, _compile_run())


def _loaded(request: Request, job: ReduceJob) -> tuple[Any, Any]:
    """An exported program and None, or a plain fx module and its inputs."""
    if job.model is None:
        from passviz.worker.model import load_program  # which may import ExecuTorch

        return load_program(request.recipe, job.method), None
    sys.argv = [job.model.trial_script]  # with no model, it only defines what a model may need
    _run(job.model.trial_script, "__main__", job.model.trial_script)
    if run := _compile_run():
        return traced_model(run, job.model.file)
    if job.model.kind == "fx":
        return load_plain(job.model.file)
    with open(job.model.file, "rb") as file:
        return torch.export.load(file), None


def _compile_run() -> RunFunction | None:
    """What a trial script for `torch.compile` defines."""
    return vars(sys.modules["__main__"]).get(COMPILE_RUN)


def _run(path: str, name: str, known_as: str) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = known_as
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)


def _run_draft(script: WriteScript) -> None:
    gc.unfreeze()  # a script looks for its passes among all objects
    try:
        if script.test and not script.check.apart:
            _run(script.path, "draft", script.destination)[script.test]()
        else:
            _run(script.path, "__main__", script.destination)
    except Exception as error:
        said = traceback.format_exc()
        is_fit = isinstance(error, AssertionError) or not script.test
        if is_fit and all(sign in said for sign in script.check.signs):
            return
        raise
    raise InputError("It does not fail.")


def _record_trial(request: Request, model: ScriptModel, file: BinaryIO) -> None:
    recipe = replace(request.recipe, script=(model.trial_script, model.file), backend="")
    tasks = {tool: task for tool, task in request.tasks.items() if tool != ReduceJob.tool}
    request = replace(request, recipe=recipe, tasks=tasks, job=None)
    scratch = Path(tempfile.mkdtemp(dir=Path(model.trial_script).parent))
    Run(request, file, RehearsedScript(recipe, scratch)).record()
