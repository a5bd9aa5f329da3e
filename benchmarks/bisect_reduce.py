"""Measures how many runs `bisect` needs to name a pass, and how far and how fast `reduce` shrinks.

python -m benchmarks.bisect_reduce [--faults 13] [--seed 0] [--only planted|upstream|blind|reduce]
"""

from __future__ import annotations

import argparse
import json
import math
import random
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from msgspec.structs import replace
from torch import nn
from torch.export import ExportedProgram, export

from benchmarks.faults import plantings, recipe_for, took_root
from benchmarks.llama import Llama
from benchmarks.measure import ROOT
from benchmarks.plain import plain_cost
from passviz.errors import InputError
from passviz.protocol.request import Request
from passviz.scratch import scratch_folder
from passviz.session.runner import Runner
from passviz.session.trial_runner import TrialRunner
from passviz.tools.bisect.result import Bisection
from passviz.tools.bisect.search import bisect
from passviz.tools.reduce.result import node_count
from passviz.tools.reduce.search import reduce
from passviz.trace import Recipe
from tests import models
from tests.tools.bisect import passes
from tests.tools.check import cases

# Faults that ship in ExecuTorch 1.5.1, and the pass that causes each.
UPSTREAM = [
    ((cases.two_activations, "xnnpack", False), "FuseActivationPass"),
    ((cases.softmax_over_width, "xnnpack", False), "ChannelsLastTaggedReshapePass"),
    ((cases.weighted_addmm, "xnnpack", False), None),
    ((cases.shared_conv1d, "xnnpack", False), "Conv1dUnsqueezePass"),
    ((cases.shifted_lookup, "xnnpack", True), "_convert_scalars_to_attrs"),
    ((cases.precise_factor, "portable", False), "ScalarToTensorPass"),
    ((cases.cat_with_nothing, "portable", False), "PruneEmptyTensorsPass"),
    ((cases.previous_total, "portable", False), "RemoveToCopyPass"),
    ((cases.rounding_of_halves, "arm-tosa", False), "DecomposeRoundPass"),
    ((cases.grand_total, "arm-tosa", False), "InsertConstShapesPass"),
]
_MOST_NODES, _MOST_LOWERINGS = 10, 20


class Scores:
    """Prints a table of faults, each of which is bisected and then reduced."""

    def __init__(self, runner: Runner, folder: Path) -> None:
        self._runner, self._folder = runner, folder
        self.missed = 0
        print("| fault | bisect | runs | at most | step | switch | reduce |")
        print("|---|---|---|---|---|---|---|")

    def bisected(self, recipe: Recipe, test: list[str] | None = None) -> Bisection:
        with TrialRunner(self._runner) as trial_runner:
            found = bisect(trial_runner, Request(recipe), test or ())
        if found.stopped:
            raise KeyboardInterrupt
        return found

    def row(self, title: str, found: Bisection, guilty: str | None, reduces: bool = True) -> None:
        most = int(math.log2(sum(step.kind == "pass" for step in found.trace.steps)) + 3)
        verdict: str = "right" if found.culprit == guilty else found.answer
        verdict = f"WRONG: {found.culprit}" if found.culprit not in (guilty, None) else verdict
        if verdict == "absent" and any(f"warns: {guilty}" in note for note in found.notes):
            verdict = "only a warning"
        self.missed += verdict.startswith("WRONG") or found.runs > most
        self.missed += found.fault is not None and verdict != "right"
        switch = "avoids it" if found.workaround else "required" if found.why_required else ""
        smaller = self._reduced(found.trace.recipe) if reduces and found.fault else ""
        cells = (title, verdict, found.runs, most, found.step.kind if found.step else "", switch)
        print(f"| {' | '.join(map(str, cells))} | {smaller} |", flush=True)

    def _reduced(self, recipe: Recipe) -> str:
        try:
            with TrialRunner(self._runner) as trial_runner:
                reduced = reduce(trial_runner, Request(recipe), self._folder / "reduced.pt2")
        except InputError as error:
            self.missed += 1
            return str(error)
        if reduced.stopped:
            raise KeyboardInterrupt
        verified = reduced.script.verified if reduced.script else None
        script = {True: "shows it", False: "DOES NOT SHOW IT", None: "none"}[verified]
        self.missed += verified is False
        return f"{reduced.nodes_before} to {node_count(reduced.trace)} nodes, script {script}"


def measure_planted(runner: Runner, folder: Path, count: int, seed: int) -> bool:
    scores = Scores(runner, folder)
    for planted in plantings(runner, folder, seed):
        found = scores.bisected(planted.recipe)
        if took_root(found.trace, planted.name):
            title = f"{planted.name} after {planted.anchor}, {planted.recipe.title}"
            scores.row(f"{title}, {planted.recipe.backend}", found, planted.name)
            count -= 1
        if count == 0:
            break
    return not scores.missed


def measure_upstream(runner: Runner, folder: Path) -> bool:
    scores = Scores(runner, folder)
    for pipeline, guilty in UPSTREAM:
        scores.row(pipeline[0].__name__, scores.bisected(recipe_for(pipeline, folder)), guilty)
    return not scores.missed


def measure_blind(runner: Runner, folder: Path, seed: int) -> bool:
    """Bisect faults that no check sees, among many passes that all change the graph."""
    scores, draw = Scores(runner, folder), random.Random(seed)
    recipe = recipe_for((passes.wave, "portable", False), folder)
    for count in (3, 15, 40):
        names = [f"Harmless{number}" for number in range(count)]
        names.insert(place := draw.randrange(count + 1), "ByIdentities")
        with_passes = replace(recipe, passes=tuple(f"{passes.__file__}:{name}" for name in names))
        found = scores.bisected(with_passes, ["sh", "-c", '! grep -q aten::cos "$0"'])
        scores.row(f"pass {place + 1} of {count + 1}", found, "ByIdentities", reduces=False)
    return not scores.missed


def tower(odd_one: Callable[[], nn.Module]) -> ExportedProgram:
    """Return a stack of 50 convolution blocks, one of which contains `odd_one`."""
    blocks = [[nn.Conv2d(4, 4, 3, padding=1), models.norm(4), nn.ReLU()] for _ in range(50)]
    for conv, _, _ in blocks:
        nn.init.kaiming_normal_(conv.weight)  # so that the fault reaches the output
    blocks[37] = [nn.Conv2d(4, 4, 1), odd_one()]
    return models.exported(nn.Sequential(*(each for block in blocks for each in block)), 1, 4, 8, 8)


def llama() -> ExportedProgram:
    model = Llama(4).eval()
    return export(model, model.example_inputs())


LARGE: dict[str, tuple[Callable[[], ExportedProgram], str, tuple[str, ...]]] = {
    "softmax in a conv tower": (partial(tower, partial(nn.Softmax, -1)), "xnnpack", ()),
    "crash in llama": (llama, "xnnpack", ("benchmarks/planting.py:Raises_3",)),
    "wrong op in llama": (llama, "portable", ("benchmarks/planting.py:DropsOp_1",)),
}


def measure_reduce(folder: Path, count: int) -> bool:
    """Time whole commands by the wall clock, since a worker's forks report no CPU time."""
    print("| fault | nodes | runs | seconds | plain lowering | ratio | script |")
    print("|---|---|---|---|---|---|---|")
    met = True
    for title, (build, backend, planted) in list(LARGE.items())[:count]:
        torch.manual_seed(0)
        model = models.saved(build(), folder / "large.pt2")
        recipe = Recipe(model=str(model), backend=backend, passes=tuple(planted))
        plain = plain_cost(recipe, may_fail=True).wall_seconds
        command = [sys.executable, "-m", "passviz", "reduce", model, "-o", folder / "small.pt2"]
        command += ["--json", "--backend", backend, *(f"--pass={each}" for each in planted)]
        start = time.perf_counter()
        said = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False).stdout
        seconds, reduced = time.perf_counter() - start, json.loads(said)
        met &= reduced["nodes_after"] <= _MOST_NODES and seconds <= _MOST_LOWERINGS * plain
        met &= reduced["verified"] is True
        print(
            f"| {title} | {reduced['nodes_before']} to {reduced['nodes_after']} "
            f"| {reduced['runs']} | {seconds:.0f} | {plain:.0f} | {seconds / plain:.1f} "
            f"| {'shows it' if reduced['verified'] else 'DOES NOT SHOW IT'} |",
            flush=True,
        )
    return met


def smoke() -> None:
    with scratch_folder() as name, Runner() as runner:
        scores = Scores(runner, Path(name))
        recipe = recipe_for((passes.wave, "none", False), Path(name))
        recipe = replace(recipe, passes=(f"{passes.__file__}:TanhIsSigmoid",))
        scores.row("tanh becomes sigmoid", scores.bisected(recipe), "TanhIsSigmoid")
    assert not scores.missed, "bisect or reduce gave a wrong answer"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=13, help="the most planted or large faults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("planted", "upstream", "blind", "reduce"))
    given = parser.parse_args()
    with scratch_folder() as name, Runner() as runner:
        folder = Path(name)
        parts = {
            "planted": lambda: measure_planted(runner, folder, given.faults, given.seed),
            "upstream": lambda: measure_upstream(runner, folder),
            "blind": lambda: measure_blind(runner, folder, given.seed),
            "reduce": lambda: measure_reduce(folder, given.faults),
        }
        met = [measure() for part, measure in parts.items() if given.only in (None, part)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
