"""Measures how long a re-run takes to reach a pass that was switched off, against a plain run.

`python -m benchmarks.toggle [xnnpack | ethos-u55 | script]`. These are wall times, which is
what a user waits for, so run it on an idle machine.
"""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from benchmarks.measure import Table
from benchmarks.models import model_path
from benchmarks.plain import plain_cost
from passviz.protocol.request import Request
from passviz.session.checkpoints import default_budget
from passviz.session.runner import Runner
from passviz.session.sources import fingerprinted
from passviz.trace import Recipe, Trace

_QUANTIZES = {"xnnpack": False, "ethos-u55": True}
_SCRIPT = """
import sys
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

edge = to_edge_transform_and_lower(torch.export.load(sys.argv[1]), None, [XnnpackPartitioner()])
edge.to_executorch().save(sys.argv[2])
"""


def smoke() -> None:
    main(["xnnpack"], "tiny")


def main(backends: list[str], model_name: str = "resnet18") -> int:
    table, model = Table(), model_path(model_name)
    if "script" in backends:
        backends.remove("script")
        _script(table, str(model))
    for backend in backends:
        quantize = _QUANTIZES[backend]
        recipe = fingerprinted(Recipe(model=str(model), backend=backend, quantize=quantize))
        plain = _plain_seconds(recipe)
        with Runner() as runner:
            with runner.start(Request(recipe)) as recording:
                names = _early_middle_and_late(recording.wait())
            for name in names:
                seconds = _until_skipped(runner, recipe, name)
                table.row(f"{backend}: {name} off", seconds, plain, "s", 0.1)
            assert runner.checkpoints, "this system has no checkpoints"
            runner.checkpoints.trim()
            count, used = len(runner.checkpoints.parked()), runner.checkpoints.memory()
            table.row(
                f"{backend}: {count} checkpoints", used >> 20, default_budget() >> 20, "MiB", 1
            )
    return table.exit_code


def _script(table: Table, model: str) -> None:
    with tempfile.TemporaryDirectory() as folder, Runner() as runner:
        script = Path(folder, "export.py")
        script.write_text(_SCRIPT)
        words = (str(script), model, str(Path(folder, "model.pte")))
        recipe = Recipe(script=words, backend="")
        plain = _plain_seconds(recipe)
        with runner.start(Request(recipe)) as recording:
            names = _early_middle_and_late(recording.wait())
        for name in ("RemoveNoopPass#1", *names):
            seconds = _until_skipped(runner, recipe, name)
            table.row(f"script: {name} off", seconds, plain, "s", 0.1)


def _plain_seconds(recipe: Recipe) -> float:
    cost = plain_cost(recipe)
    return min(cost.wall_seconds, cost.cpu_seconds)  # or a busy machine would inflate the baseline


def _early_middle_and_late(trace: Trace) -> list[str]:
    """Return the first, middle and last backend passes that change the graph, as Name#K."""
    names = [
        f"{step.name}#{step.run}"
        for step in trace.steps
        if step.kind == "pass" and step.status == "changed" and step.key.startswith("to_backend/")
    ]
    return list(dict.fromkeys([names[0], names[len(names) // 2], names[-1]]))


def _until_skipped(runner: Runner, recipe: Recipe, name: str) -> float:
    start = time.perf_counter()
    with runner.start(Request(replace(recipe, option_switches={name: False}))) as recording:
        while not recording.done:
            if recording.poll() and recording.trace and _has_skipped(recording.trace):
                return time.perf_counter() - start
            time.sleep(0.01)
    raise RuntimeError(f"{name} was never skipped")


def _has_skipped(trace: Trace) -> bool:
    return any(step.status == "skipped" for step in trace.steps)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [*_QUANTIZES, "script"]))
