"""What recording costs beside the plain lowering: `python -m benchmarks.recording [PART...]`.

The two sides of a ratio run at the same time in fresh processes, so that they meet the same
machine, and both have the worker's tuning or neither has. The recorded side is `passviz.record()`.
Time is the CPU time of the lowering alone, without imports and loading. A row is the median of
REPEATS such pairs (3 unless set in the environment), with their range. ONLY narrows
`overhead` to the lowerings whose label holds it.
"""

from __future__ import annotations

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

import msgspec

from benchmarks.measure import ROOT, Lowering, Table, run_python
from benchmarks.models import model_path
from passviz.trace import Recipe

REPEATS = int(os.environ.get("REPEATS", "3"))
LOWERINGS = (
    ("resnet18", "xnnpack"),
    ("mobilenet-v3", "xnnpack"),
    ("resnet18", "ethos-u55"),
    ("llama-2", "xnnpack"),
)


class Side(NamedTuple):
    """One side of a ratio."""

    way: str
    recipe: Recipe
    tuned: bool = False

    def lower(self) -> Lowering:
        tuning, recipe = "tuned" if self.tuned else "untuned", msgspec.json.encode(self.recipe)
        cost = run_python("-m", "benchmarks.lower_once", self.way, tuning, recipe.decode())
        lowering = msgspec.json.decode(cost.output.splitlines()[-1], type=Lowering)
        return replace(lowering, megabytes=cost.megabytes)


Pairs = list[tuple[Lowering, ...]]


def recipe_of(name: str, **options: Any) -> Recipe:
    return Recipe(model=str(model_path(name)), directory=str(ROOT), **options)


def side_by_side(ours: Side, theirs: Side, repeats: int = REPEATS) -> Pairs:
    with ThreadPoolExecutor() as pool:
        return [tuple(pool.map(Side.lower, (ours, theirs))) for _ in range(repeats)]


def beside_plain(recipe: Recipe, tuned: bool, repeats: int = REPEATS) -> Pairs:
    pairs = side_by_side(Side("recorded", recipe, tuned), Side("plain", recipe, tuned), repeats)
    if any(ours.program != plain.program for ours, plain in pairs):
        sys.exit(f"Recording changed the program of {recipe.title} on {recipe.backend}.")
    return pairs


def seconds(pairs: Pairs) -> list[tuple[float, float]]:
    return [(ours.seconds, theirs.seconds) for ours, theirs in pairs]


def megabytes(pairs: Pairs) -> list[tuple[float, float]]:
    return [(ours.megabytes, theirs.megabytes) for ours, theirs in pairs]


def overhead(table: Table) -> None:
    for name, backend in LOWERINGS:
        if os.environ.get("ONLY", "") not in f"{name}, {backend}":
            continue
        recipe = recipe_of(name, backend=backend, quantize=backend == "ethos-u55")
        untuned, tuned = beside_plain(recipe, False), beside_plain(recipe, True)
        label = f"{name}, {backend}"
        table.spread(f"{label}: time, neither tuned", seconds(untuned), "s", 1.10)
        table.spread(f"{label}: time, both tuned", seconds(tuned), "s", 1.05)
        table.spread(f"{label}: peak memory", megabytes(untuned), "MB", 1.10)
        with_it, without = (median(pair[1].seconds for pair in each) for each in (tuned, untuned))
        table.row(f"{label}: the tuning alone, on the plain lowering", with_it, without, "s", None)


def rivals(table: Table) -> None:
    recipe = recipe_of("resnet18")
    for way, words in ("printed", "printing each graph"), ("observed", "GraphTransformObserver"):
        pairs = side_by_side(Side("recorded", recipe, True), Side(way, recipe, True))
        table.spread(f"resnet18: time beside {words}, both tuned", seconds(pairs), "s", 1.10)


def scaling(table: Table) -> None:
    options = {"backend": "none", "dialect": "aten", "passes": ("benchmarks.passes:PASSES",)}
    # One after the other: the small one would have a core's cache to itself for most of the time.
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


PARTS = {"overhead": overhead, "rivals": rivals, "scaling": scaling, "weights": weights}

if __name__ == "__main__":
    results = Table()
    for part in sys.argv[1:] or PARTS:
        PARTS[part](results)
    sys.exit(results.exit_code)
