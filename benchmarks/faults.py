"""How often `passviz check --numerics` names the right pass, and what it costs.

    python -m benchmarks.faults [--faults 24] [--seed N] [--only planted|clean|scripts|speed]

It plants faults at random places in real pipelines, half in passes of their own and half inside
ExecuTorch's. Then it checks healthy models, and whole healthy scripts, for false alarms.
Each run draws a new seed and prints it.
Seeds below 100 are for development, and their results are not to be reported.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

import torch
from msgspec.structs import replace

from benchmarks import healthy_scripts
from benchmarks.measure import Table, at_once, run_python
from benchmarks.models import model_path
from benchmarks.plain import plain_cost
from benchmarks.planting import PLANTS, pass_option
from passviz.analysis.compare import compare
from passviz.analysis.pass_runs import outermost_pass
from passviz.protocol.request import Numerics, Request
from passviz.scratch import scratch_folder
from passviz.session.runner import Runner
from passviz.tools.check import findings, verdict
from passviz.tools.check.culprits import add_findings, confirm_culprits
from passviz.trace import Finding, Recipe, Trace
from tests import models
from tests.tools.check import healthy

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
    (healthy.prefill, "xnnpack", False),
    (healthy.nested_branches, "portable", False),
]
CLEAN = [
    *((model, "xnnpack", False) for model in models.VARIED),
    *((model, "xnnpack", True) for model in (models.classifier, models.audio, models.transformer)),
    *((model, "portable", False) for model in (models.branching, models.mixed_types)),
    *((m, "portable" if m in healthy.LOOPING else "xnnpack", False) for m in healthy.HEALTHY),
    (models.classifier, "arm-tosa", False),
    (models.classifier, "ethos-u55", True),
    (models.audio, "vulkan", False),
]
_DEVELOPMENT_SEEDS = 100
_PASS_PACKAGES = {
    "portable": "executorch.exir",
    "xnnpack": "executorch.backends.xnnpack._passes",
    "arm-tosa": "executorch.backends.arm._passes",
}
_RIGHT_SHARE = 0.95
_VERDICTS = ("right", "only a note", "missed", "WRONG")
_ASIDES = ("false-modified", "undone")


@dataclass(frozen=True)
class Planted:
    recipe: Recipe  # with the fault in it
    name: str  # of the fault
    kinds: tuple[str, ...]
    anchor: str
    clean: Trace  # the same lowering without it
    marker: Path | None = None  # a file in a scratch folder, written when a fault is planted inside

    @property
    def culprit(self) -> str:
        return self.anchor if self.marker else self.name


def recipe_for(pipeline: tuple, folder: Path) -> Recipe:
    model, backend, quantize = pipeline
    path = folder / f"{model.__name__}.pt2"
    if not path.exists():
        torch.manual_seed(0)
        models.saved(model(), path)
    return Recipe(model=str(path), backend=backend, quantize=quantize)


def checked(runner: Runner, recipe: Recipe) -> Trace:
    """Check a lowering as the command does, re-runs included."""

    def record(request: Request) -> Trace:
        with runner.start(request) as recording:
            return recording.wait()

    request = Request(recipe, check=True, numerics=Numerics())
    trace = record(request)
    return add_findings(trace, list(confirm_culprits(trace, request, record)))


def plantings(runner: Runner, folder: Path, seed: int, inside: bool = False) -> Iterator[Planted]:
    """Yield faults endlessly. The kinds take turns, and the pipeline and place are random."""
    draw = random.Random(f"{seed} {inside}")
    clean: dict[int, Trace] = {}
    kinds = [kind for kind, plant in PLANTS.items() if plant.fits_inside or not inside]
    for kind in cycle(draw.sample(kinds, len(kinds))):
        index, shows_as = draw.randrange(len(PIPELINES)), PLANTS[kind].kinds
        recipe = recipe_for(PIPELINES[index], folder)
        if index not in clean:
            clean[index] = checked(runner, recipe)
        anchors = _anchors(clean[index], "numerics" in shows_as)
        anchor = draw.choice([each for each in anchors if each[0].isupper() or not inside])
        name, marker = f"{kind}_{draw.randrange(1000)}", None
        if inside:
            marker = folder / f"{name}_in_{anchor}_{index}"
            given = (anchor, _PASS_PACKAGES[recipe.backend], name, str(marker))
            file = marker.with_suffix(".py")
            file.write_text(
                f"from benchmarks.planting import plant_inside\nplant_inside{given!r}\n"
            )
            recipe = replace(recipe, imports=(str(file),), directory=str(Path(__file__).parents[1]))
        else:
            recipe = replace(recipe, passes=(pass_option(name, anchor),))
        yield Planted(recipe, name, shows_as, anchor, clean[index], marker)


def took_root(trace: Trace, name: str) -> bool:
    """Return whether the fault was planted, which needs a node that it fits."""
    runs = [step for step in trace.steps if step.kind == "pass" and step.name == name]
    return any(step.status != "unchanged" or trace.children(step) for step in runs)


def _is_in_the_model(planted: Planted, trace: Trace) -> bool:
    if planted.marker is None:
        return took_root(trace, planted.name)
    # The host may also run on a pattern that another pass lowers for its own use.
    failed = trace.outcome is None or trace.outcome.status != "done"
    return planted.marker.exists() and (failed or bool(compare(planted.clean, trace).divergence))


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


def _grade(planted: Planted, trace: Trace) -> str:
    known = {(f.kind, f.culprit, f.severity) for f in _accusations(planted.clean)}
    new = [f for f in _accusations(trace) if (f.kind, f.culprit, f.severity) not in known]
    if others := sorted({f"{f.culprit} ({f.kind})" for f in new if f.culprit != planted.culprit}):
        return f"WRONG: {', '.join(others)}"
    named = {f.severity for f in new if f.kind in planted.kinds}
    return "right" if named - {"note"} else "only a note" if named else "missed"


def measure_planted(runner: Runner, folder: Path, count: int, seed: int) -> bool:
    print("| fault | model | backend | where | verdict |\n|---|---|---|---|---|")
    verdicts: dict[bool, list[str]] = {False: [], True: []}
    for inside, found in verdicts.items():
        faults = plantings(runner, folder, seed, inside)
        while len(found) < (count + inside) // 2:
            planted = next(faults)
            trace = checked(runner, planted.recipe)
            if not _is_in_the_model(planted, trace):
                continue
            found.append(_grade(planted, trace))
            recipe, where = planted.recipe, f"{'inside' if inside else 'after'} {planted.anchor}"
            backend = recipe.backend + ", quantized" * recipe.quantize
            row = (planted.name, recipe.title, backend, where, found[-1])
            print(f"| {' | '.join(row)} |", flush=True)
    print(f"\nSeed {seed}" + ", which is for development only" * (seed < _DEVELOPMENT_SEEDS))
    for inside, found in verdicts.items():
        tally = Counter(grade.partition(":")[0] for grade in found)
        told = ", ".join(f"{tally[v]} {v.lower()}" for v in _VERDICTS)
        print(f"Of {len(found)} faults in {'upstream' if inside else 'user'} passes: {told}.")
    every = [*verdicts[False], *verdicts[True]]
    named = every.count("right") + every.count("only a note")
    return named >= _RIGHT_SHARE * count and not any(v.startswith("WRONG") for v in every)


def measure_clean(runner: Runner, recipes: Sequence[Recipe]) -> bool:
    print("| model or script | backend | verdict | errors |\n|---|---|---|---|")
    alarms = 0
    for recipe in recipes:
        trace = checked(runner, recipe)
        errors = [f for f in findings(trace) if f.severity == "error"]
        alarms += len(errors)
        listed = "; ".join(f.message.splitlines()[0] for f in errors) or "none"
        name = recipe.script[-1] if recipe.script else recipe.title
        backend = recipe.backend + ", quantized" * recipe.quantize
        print(f"| {name} | {backend} | {verdict(trace)} | {listed} |", flush=True)
    print(f"\n{alarms} errors in {len(recipes)} healthy lowerings.\n")
    return not alarms


def script_recipe(name: str) -> Recipe:
    return Recipe(script=(healthy_scripts.__file__, name), backend="")


def smoke() -> None:
    with scratch_folder() as folder, Runner() as runner:
        assert measure_planted(runner, Path(folder), 1, seed=1)
        assert measure_clean(runner, [script_recipe("training_between_fx_passes")])


def measure_speed() -> bool:
    table = Table()
    for name in ("resnet18", "llama-2"):
        recipe = Recipe(model=str(model_path(name)))
        command = ("-m", "passviz", "check", str(recipe.model), "--numerics")
        sides = partial(run_python, *command), partial(plain_cost, recipe)
        costs = [at_once(*sides) for _ in range(3)]
        pairs = [(checking.cpu_seconds, plain.cpu_seconds) for checking, plain in costs]
        table.spread(f"check --numerics, {name}, both tuned", pairs, "s", 2)
    return not table.missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=24)
    parser.add_argument("--seed", type=int, default=random.randrange(_DEVELOPMENT_SEEDS, 10**6))
    parser.add_argument("--only", choices=("planted", "clean", "scripts", "speed"))
    given = parser.parse_args()
    with scratch_folder() as folder, Runner() as runner:
        parts = {
            "planted": lambda: measure_planted(runner, Path(folder), given.faults, given.seed),
            "clean": lambda: measure_clean(runner, [recipe_for(p, Path(folder)) for p in CLEAN]),
            "scripts": lambda: measure_clean(
                runner, [*map(script_recipe, healthy_scripts.SCRIPTS)]
            ),
            "speed": measure_speed,
        }
        met = [
            parts[name]()
            for name in ([given.only] if given.only else ["planted", "clean", "scripts"])
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
