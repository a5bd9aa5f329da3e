"""Runs the jobs of `reduce` in a worker. `passviz.tools.reduce.jobs` describes each of them."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import torch
from msgspec.structs import replace

from passviz.interpret.inputs import model_inputs
from passviz.interpret.text import error_text
from passviz.protocol.request import Request
from passviz.tools.reduce.flow_source import RUN_MODEL, TRIAL_FUNCTION
from passviz.tools.reduce.jobs import (
    Cut,
    DescribeFlows,
    DescribeModel,
    Draft,
    ReduceJob,
    RunTrial,
    ScriptModel,
)
from passviz.tools.reduce.live.answers import write_answer
from passviz.tools.reduce.live.compiled.models import RunFunction, traced_model
from passviz.tools.reduce.live.cutting.exported import save_cut
from passviz.tools.reduce.live.cutting.plain import save_plain_cut
from passviz.tools.reduce.live.extraction.saved_models import load_plain
from passviz.tools.reduce.live.source.description import describe_model
from passviz.trace import Outcome
from passviz.trace.writer import TraceWriter
from passviz.worker.isolated_script import IsolatedScript
from passviz.worker.run import Run


def run_job(request: Request, file: BinaryIO) -> None:
    """Do the request's job. Unless it is a trial, its trace has only an outcome."""
    job = request.task(ReduceJob)
    assert job
    if isinstance(job.work, RunTrial):
        assert job.model
        _record_trial(request, job.model, file)
        return
    writer = TraceWriter(file, request.recipe)
    try:
        write_answer(job.answer, _answer(request, job))
    except Exception as error:
        traceback.print_exc()
        writer.end(Outcome("failed", message=error_text(error)))
    else:
        writer.end(Outcome("done"))


def load_flow(model: ScriptModel) -> Callable[[str], None]:
    """Run a trial script's definitions. Return a function that lowers the model in a file."""
    namespace = _definitions(model.trial_script)

    def lower(file: str) -> None:
        sys.argv = [model.trial_script, file]
        exec(RUN_MODEL[model.kind], namespace)

    return lower


def _definitions(script: str) -> dict[str, Any]:
    sys.argv = [script]  # given no model, it only defines what a model may need
    return _run_file(script, "__main__", script)


def _answer(request: Request, job: ReduceJob) -> object:
    work, inputs_file = job.work, request.numerics.inputs if request.numerics else None
    if isinstance(work, Draft):
        return _shows_fault(work, request.recipe.directory)
    model, inputs, run = _load_model(request, job)
    if isinstance(work, DescribeFlows):
        # This imports ExecuTorch, which a script of plain fx passes does not need.
        from passviz.tools.reduce.live.extraction.built_in import built_in_flows

        return built_in_flows(request.recipe, model, work.culprit)
    if isinstance(work, DescribeModel):
        inputs = model_inputs(model, inputs_file) if inputs is None else inputs
        return describe_model(model, inputs, work.class_name, run)
    assert isinstance(work, Cut)
    if inputs is None:
        return save_cut(model, inputs_file, work)
    return save_plain_cut(model, inputs, work, run)


def _load_model(request: Request, job: ReduceJob) -> tuple[Any, Any, RunFunction | None]:
    """Return the model, its inputs unless it is exported, and its `torch.compile` call if any."""
    if job.model is None:
        from passviz.worker.model import load_program  # this may import ExecuTorch

        return load_program(request.recipe, job.method), None, None
    run = _definitions(job.model.trial_script)[TRIAL_FUNCTION]
    if job.model.kind == "compiled":
        return *traced_model(run, job.model.file), run
    if job.model.kind == "fx":
        return *load_plain(job.model.file), None
    with open(job.model.file, "rb") as file:
        return torch.export.load(file), None, None


def _run_file(path: str, name: str, known_as: str) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = known_as
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)


def _shows_fault(draft: Draft, directory: str | None) -> bool:
    os.chdir(directory or ".")
    os.environ.update(draft.environment)
    sys.argv = [draft.destination]
    sys.path += draft.folders
    try:
        if draft.test and not draft.aborts:
            _run_file(draft.path, "draft", draft.destination)[draft.test]()
        else:
            sys.path.insert(0, os.path.dirname(draft.destination))
            _run_file(draft.path, "__main__", draft.destination)
    except Exception as error:
        output = traceback.format_exc()
        is_expected_type = isinstance(error, AssertionError) or not draft.test
        return is_expected_type and all(sign in output for sign in draft.signs)
    return False


def _record_trial(request: Request, model: ScriptModel, file: BinaryIO) -> None:
    recipe = replace(request.recipe, script=(model.trial_script, model.file), backend="")
    tasks = {tool: task for tool, task in request.tasks.items() if tool != ReduceJob.tool}
    request = replace(request, recipe=recipe, tasks=tasks, job=None)
    Run(request, file, IsolatedScript(recipe)).record()
