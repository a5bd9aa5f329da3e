"""Records the user's sources, and pairs their seeds with the flows that lower them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from passviz.errors import InputError, did_you_mean
from passviz.protocol.request import Numerics, Request
from passviz.protocol.switch_names import switchable_names
from passviz.session.trial_runner import TrialRunner
from passviz.tools.check import Fault
from passviz.tools.fuzz.jobs import CutSeeds, SeedFile
from passviz.tools.reduce import (
    Extraction,
    Lowering,
    ScriptModel,
    extract,
    trial_script,
    with_real,
)
from passviz.trace import Step, Trace

_A_WEEK = 7 * 24 * 3600.0
_MOST_SETTINGS = 3  # of one target in one script, since each takes another run of the script


@dataclass
class Setup:
    """One flow, and the seeds to be lowered with it."""

    lowering: Lowering
    extraction: Extraction | None
    seeds: list[SeedFile] = field(default_factory=list)


class Setups:
    """Gathers the setups of several sources. `problems` says why a target has no seeds."""

    def __init__(self, runner: TrialRunner, targets: Sequence[str], keep_values: bool) -> None:
        self._runner, self._targets, self._keep_values = runner, tuple(targets), keep_values
        self._numbers = count(1)
        self._by_flow: dict[object, Setup] = {}
        self._names: set[str] = set()
        self._has_patterns = False
        self._compiled: tuple[Lowering, Extraction] | None = None  # serves every saved model
        self.problems: dict[str, str] = {}
        self.fired: set[str] = set()

    @property
    def all(self) -> list[Setup]:
        return list(self._by_flow.values())

    def add(self, request: Request) -> None:
        runner, title = self._runner, request.recipe.title
        runner.watcher.say(f"Recording {title}.")
        answer = runner.folder / f"seeds_{next(self._numbers)}.json"
        inputs = request.numerics.inputs if request.numerics else None
        task = CutSeeds(self._targets, str(answer), self._keep_values, inputs)
        # The first source sets the time limit of trials, and a later source is no trial of it.
        timeout = request.timeout or (runner.timeout and _A_WEEK)
        recorded = replace(request, numerics=None, inputs=inputs, timeout=timeout)
        trace = runner.lower(recorded.with_task(task))
        if trace.outcome and trace.outcome.status != "done":
            runner.watcher.say(f"{title} did not finish. {trace.outcome.message}")
        self._names |= {name.partition("#")[0] for name in switchable_names(trace)}
        self._names |= {step.name for step in trace.steps if step.kind == "pass"}
        self._has_patterns |= any(info.role for info in trace.graphs.values())
        files = json.decode(answer.read_bytes(), type=list[SeedFile]) if answer.exists() else []
        for target in self._targets:
            if any(_firings(trace, target)):
                self.fired.add(target)
                self.problems.setdefault(target, _NO_SEED)
            for file in [each for each in files if each.target == target][:_MOST_SETTINGS]:
                self._add_seeds(request, trace, file)

    def check_names(self) -> None:
        """Raise InputError for a mistyped target. A pattern is known only once it matches."""
        for target in self._targets:
            hint = did_you_mean(target, self._names)
            if target not in self._names and (hint or not self._has_patterns):
                raise InputError(
                    f"No pass named {target} ran, and no pattern of that name matched.{hint} "
                    "`passviz switches SOURCE` lists the names, and `passviz why SOURCE NODE --by "
                    "PATTERN` shows why a pattern did not match."
                )

    def _add_seeds(self, request: Request, trace: Trace, file: SeedFile) -> None:
        numerics = replace(request.numerics or Numerics(), inputs=None, narrow=False)
        recipe = request.recipe
        extraction = None
        if recipe.script or recipe.backend == "inductor":
            found = self._extracted(request, trace, file)
            if found is None:
                return
            lowering, extraction = found
            assert lowering.flow
            key: object = trial_script(lowering.flow)
        else:
            # A seed from a quantized graph has its quantization in it.
            quantize = recipe.quantize and not file.is_quantized
            recipe = replace(recipe, quantize=quantize, calibration=None, calibration_sha256=None)
            lowering, key = Lowering(replace(request, recipe=recipe, method=None)), quantize
        lowering = Lowering(
            replace(lowering.request, numerics=numerics), lowering.flow, lowering.model
        )
        self._by_flow.setdefault(key, Setup(lowering, extraction)).seeds.append(file)

    def _extracted(
        self, request: Request, trace: Trace, file: SeedFile
    ) -> tuple[Lowering, Extraction] | None:
        if self._compiled and not request.recipe.script:
            return self._compiled
        step = trace.step(file.step)
        place = Fault("test", "", culprit=step.name, step=step.id)
        extraction = extract(self._runner, request, trace, place)
        if extraction.problem:
            self.problems[file.target] = (
                f"the calls that run it cannot be repeated on another model. {extraction.problem}"
            )
            return None
        flow = with_real(extraction.flow, [each.marker for each in extraction.flow.private])
        if flow.compile:
            # Building kernels takes seconds, and no fx pass has a part in it.
            flow = replace(flow, compile=replace(flow.compile, dynamic=False, kernels=False))
        script = Path(self._runner.folder, f"flow_{next(self._numbers)}.py")
        script.write_text(trial_script(flow), encoding="utf-8")
        model = ScriptModel(extraction.model, str(script), flow.kind)
        found = Lowering.by_flow(request, flow, model), extraction
        self._compiled = self._compiled if request.recipe.script else found
        return found


_NO_SEED = (
    "no seed could be cut from where it fired. A graph from symbolic_trace must be called once, or "
    "--inputs given, and the pass must run in the script's own process."
)


def _firings(trace: Trace, target: str) -> Iterator[Step]:
    named = (s for s in trace.steps if target in (s.pattern, s.kind == "pass" and s.name))
    return (step for step in named if step.status in ("changed", "failed"))
