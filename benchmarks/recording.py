"""What recording costs beside the plain lowering: `python -m benchmarks.recording [PART...]`.

The two sides of a ratio run at the same time in fresh processes, and both have the worker's tuning
or neither has. On Linux they take turns on one core, since two virtual cores can differ in speed by
more than recording costs. The recorded side is `passviz.record()`. Time is the CPU time of the
lowering alone, without imports and loading. A row is the median of REPEATS such pairs (4 unless set
in the environment), with their range. ONLY picks the lowerings whose label holds it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue
from typing import Any, NamedTuple

import msgspec

from benchmarks.measure import ROOT, Lowering, Table, run_python
from benchmarks.models import model_path
from passviz.trace import Recipe

REPEATS = int(os.environ.get("REPEATS", "4"))
_PAIRS_AT_ONCE = 2  # more could run out of memory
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
    can_pin = sys.platform == "linux"
    cores = sorted(os.sched_getaffinity(0))[:_PAIRS_AT_ONCE] if can_pin else [0]
    free: SimpleQueue[int] = SimpleQueue()
    for core in cores:
        free.put(core)

    def pair(_: int) -> tuple[Lowering, ...]:
        core = free.get()
        try:
            if can_pin:
                os.sched_setaffinity(0, {core})  # of this thread, and of what it starts
            with ThreadPoolExecutor() as sides:
                return tuple(sides.map(Side.lower, (ours, theirs)))
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(cores)) as pool:
        return [*pool.map(pair, range(repeats))]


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


def tuning(table: Table) -> None:
    for label, recipe in lowerings():
        pairs = side_by_side(Side("plain", recipe, True), Side("plain", recipe))
        table.spread(f"{label}: the tuning alone, on the plain lowering", seconds(pairs), "s", None)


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


PARTS = {part.__name__: part for part in (overhead, tuning, rivals, scaling, weights)}

if __name__ == "__main__":
    results = Table()
    for part in sys.argv[1:] or PARTS:
        PARTS[part](results)
    sys.exit(results.exit_code)
