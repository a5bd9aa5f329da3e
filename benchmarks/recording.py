"""Measures the overhead of recording: `python -m benchmarks.recording [PART...]`.

The two sides of a ratio run at the same time in fresh processes, and both have the worker's tuning
or neither has. The recorded side is `passviz.record()`, and time is the CPU time of the lowering
alone, without imports and loading. Only `script` times whole commands. A row is the median of
REPEATS such pairs (4 unless set in the environment), with their range. Set ONLY to run just the
lowerings whose label contains it.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchmarks.measure import ROOT, Cost, Lowering, Table, on_one_core, run_python
from benchmarks.models import model_path
from passviz.trace import Recipe

REPEATS = int(os.environ.get("REPEATS", "4"))
LOWERINGS = (
    ("resnet18", "xnnpack"),
    ("mobilenet-v3", "xnnpack"),
    ("resnet18", "ethos-u55"),
    ("llama-2", "xnnpack"),
)
_SCRIPT = """
import hashlib, torch, torchvision
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

torch.manual_seed(0)
model = torchvision.models.squeezenet1_1().eval()
program = torch.export.export(model, (torch.ones(1, 3, 224, 224),))
edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
print(hashlib.sha256(edge.to_executorch().buffer).hexdigest())
"""
_ON_ONE_STACK = """
import runpy, sys
from passviz.capture.stack_room import with_stack_room

with_stack_room(lambda: runpy.run_path(sys.argv[1], run_name="__main__"))
"""


class Side(NamedTuple):
    """One of the two lowerings that a ratio compares."""

    mode: str
    recipe: Recipe
    tuned: bool = False

    def lower(self) -> Lowering:
        tuning, recipe = "tuned" if self.tuned else "untuned", msgspec.json.encode(self.recipe)
        cost = run_python("-m", "benchmarks.lower_once", self.mode, tuning, recipe.decode())
        lowering = msgspec.json.decode(cost.output.splitlines()[-1], type=Lowering)
        return replace(lowering, megabytes=cost.megabytes)


Pairs = list[tuple[Lowering, ...]]


def recipe_of(name: str, **options: Any) -> Recipe:
    return Recipe(model=str(model_path(name)), directory=str(ROOT), **options)


def side_by_side(ours: Side, theirs: Side, repeats: int = REPEATS) -> Pairs:
    return on_one_core(repeats, ours.lower, theirs.lower)


def beside_plain(recipe: Recipe, tuned: bool, repeats: int = REPEATS) -> Pairs:
    pairs = side_by_side(Side("recorded", recipe, tuned), Side("plain", recipe, tuned), repeats)
    if any(ours.program != plain.program for ours, plain in pairs):
        sys.exit(f"Recording changed the program of {recipe.title} on {recipe.backend}.")
    return pairs


def seconds(pairs: Pairs) -> list[tuple[float, float]]:
    return [(ours.seconds, theirs.seconds) for ours, theirs in pairs]


def megabytes(pairs: Pairs) -> list[tuple[float, float]]:
    return [(ours.megabytes, theirs.megabytes) for ours, theirs in pairs]


def lowerings() -> Iterator[tuple[str, Recipe]]:
    for name, backend in LOWERINGS:
        if os.environ.get("ONLY", "") in (label := f"{name}, {backend}"):
            yield label, recipe_of(name, backend=backend, quantize=backend == "ethos-u55")


def overhead(table: Table) -> None:
    for label, recipe in lowerings():
        untuned, tuned = beside_plain(recipe, False), beside_plain(recipe, True)
        table.spread(f"{label}: time, neither tuned", seconds(untuned), "s", 1.10)
        table.spread(f"{label}: time, both tuned", seconds(tuned), "s", 1.05)
        table.spread(f"{label}: peak memory", megabytes(untuned), "MB", 1.10)


def script(table: Table) -> None:
    """Time `passviz run` as a user types it, including imports and its summary.

    `passviz run` gives the script a contiguous Python stack, which speeds it up. The second row
    gives plain Python the same stack, so it is the fair comparison.
    """

    def run(recorded: bool, *python: str) -> Cost:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "export.py")
            path.write_text(_SCRIPT)
            ours = ("-m", "passviz", "run", "-o", Path(folder, "trace.passviz"))
            return run_python(*(ours if recorded else python), path)

    for label, python in ("python", ()), ("python with the same stack", ("-c", _ON_ONE_STACK)):
        pairs = on_one_core(REPEATS, partial(run, True), partial(run, False, *python))
        if any(plain.output.split()[-1] not in ours.output for ours, plain in pairs):
            sys.exit("Recording changed the program of the script.")
        times = [(ours.cpu_seconds, plain.cpu_seconds) for ours, plain in pairs]
        table.spread(f"squeezenet: passviz run beside {label}", times, "s", None)


def tuning(table: Table) -> None:
    for label, recipe in lowerings():
        pairs = side_by_side(Side("plain", recipe, True), Side("plain", recipe))
        table.spread(f"{label}: the tuning alone, on the plain lowering", seconds(pairs), "s", None)


def rivals(table: Table) -> None:
    recipe = recipe_of("resnet18")
    for mode, words in ("printed", "printing each graph"), ("observed", "GraphTransformObserver"):
        pairs = side_by_side(Side("recorded", recipe, True), Side(mode, recipe, True))
        table.spread(f"resnet18: time beside {words}, both tuned", seconds(pairs), "s", 1.10)


def scaling(table: Table) -> None:
    options = {"backend": "none", "dialect": "aten", "passes": ("benchmarks.passes:PASSES",)}
    # These run in turn. Run concurrently, the large one would have the core's cache to itself for
    # most of the time, and the small one never.
    small, large = (
        Side("recorded", recipe_of(name, **options), True).lower()
        for name in ("llama-30", "llama-300")
    )
    label = "ten times the nodes"
    table.row(f"{label}: the recorder's own time", large.own_seconds, small.own_seconds, "s", 12)
    work = [each.own_seconds - each.collecting_seconds for each in (large, small)]
    table.row(f"{label}: the same, less garbage collection", work[0], work[1], "s", None)
    rest = [each.seconds - each.own_seconds for each in (large, small)]
    table.row(f"{label}: the passes' own time", rest[0], rest[1], "s", None)
    table.row(f"{label}: peak memory while recording", large.megabytes, small.megabytes, "MB", 12)


def weights(table: Table) -> None:
    sixty, one = (
        Side("recorded", recipe_of("weights-270", passes=(f"benchmarks.passes:{passes}",)))
        for passes in ("SIXTY_IDLE", "Idle")
    )
    pairs = side_by_side(sixty, one)
    table.spread("270 MB of weights: sixty idle passes beside one", seconds(pairs), "s", 1.15)
    pairs = beside_plain(recipe_of("weights-1000"), tuned=False, repeats=1)
    table.spread("1 GB of weights: peak memory", megabytes(pairs), "MB", 1.10)
    table.spread("1 GB of weights: time, neither tuned", seconds(pairs), "s", None)


def smoke() -> None:
    pairs = beside_plain(recipe_of("tiny", backend="portable"), tuned=True, repeats=1)
    Table().spread("tiny", seconds(pairs), "s", None)


PARTS = {part.__name__: part for part in (overhead, script, tuning, rivals, scaling, weights)}

if __name__ == "__main__":
    results = Table()
    for part in sys.argv[1:] or PARTS:
        PARTS[part](results)
    sys.exit(results.exit_code)
