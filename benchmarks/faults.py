"""How often `passviz check --numerics` names the right pass, and what it costs.

    python -m benchmarks.faults [--faults 48] [--seed 0] [--only planted|clean|speed]

It plants faults at random places in real pipelines, then checks clean lowerings for false alarms.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from msgspec.structs import replace

from benchmarks.measure import Table, best_of
from benchmarks.models import model_path
from benchmarks.planting import PLANTS, pass_option
from passviz.analysis.pass_runs import outermost_pass
from passviz.protocol.request import Numerics, Request
from passviz.session.runner import Runner
from passviz.tools.check.culprits import add_findings, confirm_culprits
from passviz.tools.check.result import findings
from passviz.trace import Finding, Recipe, Trace
from tests import models

PIPELINES = [
    (models.classifier, "xnnpack", False),
    (models.classifier, "xnnpack", True),
    (models.padded, "xnnpack", False),
    (models.transformer, "xnnpack", False),
    (models.transformer, "portable", False),
    (models.recurrent, "portable", False),
    (models.dynamic_batch, "xnnpack", False),
    (models.branching, "portable", False),
    (models.stateful, "portable", False),
    (models.padded, "arm-tosa", False),
]
CLEAN = [
    *((model, "xnnpack", False) for model in models.VARIED),
    *((model, "xnnpack", True) for model in (models.classifier, models.audio, models.transformer)),
    *((model, "portable", False) for model in (models.branching, models.mixed_types)),
    (models.classifier, "arm-tosa", False),
    (models.classifier, "ethos-u55", True),
    (models.audio, "vulkan", False),
]
_RIGHT_SHARE = 0.95
_ASIDES = ("false-modified", "undone")
_PLAIN_LOWERING = """
import sys, torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
torch.set_num_threads(1)
program = torch.export.load(sys.argv[1])
to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch().buffer
"""


@dataclass(frozen=True)
class Planted:
    recipe: Recipe  # with the fault in it
    name: str  # of the pass that plants it
    kinds: tuple[str, ...]
    anchor: str
    clean: Trace  # the same lowering without it


def recipe_for(pipeline: tuple, folder: Path) -> Recipe:
    model, backend, quantize = pipeline
    path = folder / f"{model.__name__}.pt2"
    if not path.exists():
        torch.manual_seed(0)
        models.saved(model(), path)
    return Recipe(model=str(path), backend=backend, quantize=quantize)


def checked(runner: Runner, recipe: Recipe) -> Trace:
    """What the command does."""

    def record(request: Request) -> Trace:
        with runner.start(request) as recording:
            return recording.wait()

    request = Request(recipe, check=True, numerics=Numerics())
    trace = record(request)
    return add_findings(trace, list(confirm_culprits(trace, request, record)))


def plantings(runner: Runner, folder: Path, seed: int) -> Iterator[Planted]:
    """Endless. The kinds take turns; the pipeline, the place and the node are drawn."""
    draw = random.Random(seed)
    clean: dict[int, Trace] = {}
    while True:
        for kind, plant in PLANTS.items():
            index = draw.randrange(len(PIPELINES))
            recipe = recipe_for(PIPELINES[index], folder)
            if index not in clean:
                clean[index] = checked(runner, recipe)
            anchor = draw.choice(_anchors(clean[index], "numerics" in plant.kinds))
            name = f"{kind}_{draw.randrange(1000)}"
            planted = replace(recipe, passes=(pass_option(name, anchor),))
            yield Planted(planted, name, plant.kinds, anchor, clean[index])


def took_root(trace: Trace, name: str) -> bool:
    """False where the graph had no node that the fault fits."""
    runs = [step for step in trace.steps if step.kind == "pass" and step.name == name]
    return any(step.status != "unchanged" or trace.children(step) for step in runs)


def _anchors(trace: Trace, needs_values: bool) -> list[str]:
    names: dict[str, None] = {}
    for step in trace.steps:
        if step.kind == "pass" and outermost_pass(trace, step) is step:
            # Nothing can run a graph that holds TOSA operators.
            if needs_values and any("tosa." in node.target for node in trace.after(step)):
                break
            names[step.name] = None
    return list(names)


def _accusations(trace: Trace) -> list[Finding]:
    return [f for f in findings(trace) if f.culprit and f.kind not in _ASIDES]


def measure_planted(runner: Runner, folder: Path, count: int, seed: int) -> bool:
    print("| fault | model | backend | after | verdict |\n|---|---|---|---|---|")
    verdicts: list[str] = []
    for planted in plantings(runner, folder, seed):
        trace = checked(runner, planted.recipe)
        if not took_root(trace, planted.name):
            continue
        known = {(f.kind, f.culprit) for f in _accusations(planted.clean)}
        new = [f for f in _accusations(trace) if (f.kind, f.culprit) not in known]
        others = sorted({f"{f.culprit} ({f.kind})" for f in new if f.culprit != planted.name})
        named = any(f.kind in planted.kinds for f in new)
        verdicts.append(f"WRONG: {', '.join(others)}" if others else "right" if named else "missed")
        recipe = planted.recipe
        backend = recipe.backend + ", quantized" * recipe.quantize
        row = (planted.name, recipe.title, backend, planted.anchor, verdicts[-1])
        print(f"| {' | '.join(row)} |", flush=True)
        if len(verdicts) == count:
            break
    right, wrong = verdicts.count("right"), sum(v.startswith("WRONG") for v in verdicts)
    print(f"\nOf {count} faults, the right pass for {right} and a wrong one for {wrong}.\n")
    return right >= _RIGHT_SHARE * count and not wrong


def measure_clean(runner: Runner, folder: Path) -> bool:
    print("| model | backend | errors |\n|---|---|---|")
    alarms = 0
    for pipeline in CLEAN:
        recipe = recipe_for(pipeline, folder)
        errors = [f for f in findings(checked(runner, recipe)) if f.severity == "error"]
        alarms += len(errors)
        listed = "; ".join(f.message.splitlines()[0] for f in errors) or "none"
        backend = recipe.backend + ", quantized" * recipe.quantize
        print(f"| {recipe.title} | {backend} | {listed} |", flush=True)
    print(f"\n{alarms} errors in {len(CLEAN)} clean lowerings.\n")
    return not alarms


def measure_speed() -> bool:
    table = Table()
    for name in ("resnet18", "llama-2"):
        plain = best_of(1, "-c", _PLAIN_LOWERING, model_path(name))
        ours = best_of(1, "-m", "passviz", "check", model_path(name), "--numerics")
        table.row(f"check --numerics, {name}", ours.cpu_seconds, plain.cpu_seconds, "s", 2)
    return not table.missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=48)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("planted", "clean", "speed"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Runner() as runner:
        parts = {
            "planted": lambda: measure_planted(runner, Path(folder), given.faults, given.seed),
            "clean": lambda: measure_clean(runner, Path(folder)),
            "speed": measure_speed,
        }
        met = [measure() for name, measure in parts.items() if given.only in (None, name)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
