"""What recording costs beside the plain lowering: `python -m benchmarks.recording [PART...]`.

The two lowerings of a row run at the same time in fresh processes, so that they meet the same
machine. Time is the CPU time of the lowering alone, without imports and loading. The recorded one
has the tuning of the worker.
"""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from benchmarks.measure import ROOT, Table, run_python
from benchmarks.models import model_path
from passviz.trace import Recipe


class Lowering(NamedTuple):
    seconds: float
    megabytes: float
    program: str  # its hash
    own_seconds: float  # in the recorder


def side_by_side(ways: tuple[str, ...], name: str, **options: object) -> list[Lowering]:
    recipe = Recipe(model=str(model_path(name)), directory=str(ROOT), **options)

    def lower(way: str) -> Lowering:
        cost = run_python("-m", "benchmarks.lower_once", way, msgspec.json.encode(recipe).decode())
        seconds, own, program = cost.output.splitlines()[-1].split()
        return Lowering(float(seconds), cost.megabytes, program, float(own))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(lower, ways))


def overhead(table: Table) -> None:
    for name, backend in (
        ("resnet18", "xnnpack"),
        ("mobilenet-v3", "xnnpack"),
        ("resnet18", "ethos-u55"),
        ("llama-2", "xnnpack"),
    ):
        options = {"backend": backend, "quantize": backend == "ethos-u55"}
        ours, plain = side_by_side(("recorded", "plain"), name, **options)
        if ours.program != plain.program:
            sys.exit(f"Recording changed the program of {name} on {backend}.")
        table.row(f"{name}, {backend}: time", ours.seconds, plain.seconds, "s", 1.10)
        table.row(f"{name}, {backend}: peak memory", ours.megabytes, plain.megabytes, "MB", 1.25)


def rivals(table: Table) -> None:
    for way, words in ("printed", "printing each graph"), ("observed", "GraphTransformObserver"):
        ours, theirs = side_by_side(("recorded", way), "resnet18")
        table.row(f"resnet18: time beside {words}", ours.seconds, theirs.seconds, "s", 1.10)


def scaling(table: Table) -> None:
    options = {"backend": "none", "dialect": "aten", "passes": ("benchmarks.passes:PASSES",)}
    (small,), (large,) = (
        side_by_side(("recorded",), name, **options) for name in ("llama-30", "llama-300")
    )
    # At 3,700 nodes, the difference between two runs is smaller than their noise.
    label = "ten times the nodes"
    table.row(f"{label}: the recorder's own time", large.own_seconds, small.own_seconds, "s", 12)
    table.row(f"{label}: peak memory while recording", large.megabytes, small.megabytes, "MB", 12)


PARTS = {"overhead": overhead, "rivals": rivals, "scaling": scaling}

if __name__ == "__main__":
    results = Table()
    for part in sys.argv[1:] or PARTS:
        PARTS[part](results)
    sys.exit(results.exit_code)
