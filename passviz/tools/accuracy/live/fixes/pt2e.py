"""Searches for fixes to a PT2E quantization, by changing the user's own quantizer."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from passviz.tools.accuracy.live.fixes.caching import cached_quantization
from passviz.tools.accuracy.live.fixes.lowering import PipelineChanges
from passviz.tools.accuracy.live.fixes.requantizer import Requantized, Requantizer
from passviz.tools.accuracy.live.fixes.search import FixSearch
from passviz.tools.accuracy.live.fixes.settings import config_settings
from passviz.tools.accuracy.live.fixes.trial import Budget, Candidate, Trials, tried_fix
from passviz.tools.accuracy.live.method import MeasuredMethod
from passviz.tools.accuracy.live.pairing import module_of
from passviz.tools.accuracy.live.watching.pt2e import Quantization
from passviz.tools.accuracy.result import FixKind, StageLoss

_SAME = 0.5  # quantizing again must reproduce the user's SQNR to within this many decibels
_CONFIG_TRIALS = 4
_SKIPPING = """\
import passviz
with passviz.apply_switches({}):
    ...  # the call of prepare_pt2e"""


def pt2e_trials(
    measured: MeasuredMethod,
    source: Quantization,
    stages: Sequence[StageLoss],
    changes: PipelineChanges,
    budget: Budget,
) -> Trials:
    if source.is_trained:
        return Trials(no_fix="trained")
    if source.has_new_weights:
        return Trials(no_fix="unrepeatable")
    if source.error:
        return Trials(no_fix="trial-failed", error=source.error)
    with cached_quantization():
        return _trials(measured, source, stages, Requantizer(source, measured, changes), budget)


def _trials(
    measured: MeasuredMethod,
    source: Quantization,
    stages: Sequence[StageLoss],
    requantizer: Requantizer,
    budget: Budget,
) -> Trials:
    again = requantizer.attempt("")
    if again is None:
        return Trials(no_fix="trial-failed", error=requantizer.error)
    before = again.score.worst
    if len(source.calls) == source.call_count and abs(before - measured.score.worst) > _SAME:
        return Trials(no_fix="unrepeatable")

    def replacements(setting: str, by: Requantizer = requantizer) -> dict[int, object]:
        with cached_quantization():
            return {source.result_id: by.converted(setting)}

    def candidate(kind: FixKind, result: Requantized, layers: tuple[str, ...]) -> Candidate:
        facts = {"quantizer": type(source.quantizer).__name__, "calibrated_on": len(source.calls)}
        fix = tried_fix(kind, result.setting, result.score, before, layers=layers, **facts)
        return Candidate(fix, lambda: replacements(result.setting))

    trials = Trials(lambda: replacements(""))
    budget.begin_search()
    for stage in (each for each in stages if each.kind == "preparing" and each.step):
        setting = _SKIPPING.format(json.dumps(f"{stage.name}:off"))
        skipping = requantizer.skipping(stage.name)
        if budget.spend() and (result := skipping.attempt("")):
            fix = candidate("skip-pass", result, (stage.name,)).fix
            fix = replace(fix, setting=setting, placement="prepare")
            trials.candidates.append(Candidate(fix, partial(replacements, "", skipping)))
    search = FixSearch(
        measured.layers, requantizer, before, budget, min(_CONFIG_TRIALS, budget.limit // 3)
    )
    best = search.run()
    trials.gains = {layer: (search.gain(own), own.names) for layer, own in search.by_layer.items()}
    if best:
        trials.candidates.append(candidate("float", best, best.names))

    budget.begin_search()
    worst = best.in_float if best else ()
    nodes, modules = requantizer.members(worst), [module_of(layer.head) for layer in worst]
    names = {
        "global": (),
        "node": best.names if best else (),
        "module": tuple(dict.fromkeys(modules)),
    }
    for kind, setting, scope in config_settings(
        source.quantizer, requantizer.prepared, nodes, modules
    ):
        if budget.spend() and (result := requantizer.attempt(setting)):
            trials.candidates.append(candidate(kind, result, names[scope]))
    trials.error = requantizer.error
    return trials
