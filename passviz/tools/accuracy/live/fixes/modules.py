"""Searches for fixes to a model whose modules were quantized before it was exported."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torchao.quantization import quantize_

from passviz.diagnostics import log
from passviz.errors import InputError
from passviz.interpret.text import error_text
from passviz.tools.accuracy.live.copying import frozen_program, shared_copy
from passviz.tools.accuracy.live.fixes.configs import EIGHT_BIT_WEIGHTS, ConfigCode, better_configs
from passviz.tools.accuracy.live.fixes.llm import better_options, options_text, with_options
from passviz.tools.accuracy.live.fixes.trial import (
    GAINS_WANTED,
    Budget,
    Candidate,
    Trials,
    tried_fix,
)
from passviz.tools.accuracy.live.meter import Score
from passviz.tools.accuracy.live.method import MeasuredMethod
from passviz.tools.accuracy.live.watching.exports import ModuleExport
from passviz.tools.accuracy.live.watching.swaps import Statement, Swap
from passviz.tools.accuracy.result import FixKind, Placement

# A fix for a few layers takes the worst ones, up to this share of the noise and this number.
_MOST_OF_THE_NOISE, _MOST_LAYERS = 0.75, 8

_ModelOf = Callable[[ModuleExport], nn.Module]
_Layers = dict[Swap, nn.Module]


@dataclass(frozen=True)
class _Change:
    """Another way to quantize a model, and the code for it."""

    kind: FixKind
    setting: str
    placement: Placement
    model_of: _ModelOf
    layers: tuple[str, ...] = ()
    at: str = ""


class ModuleSearch:
    """Tries each change on the method's model. A change also applies to the other `exports` that
    share its layers, as it would in the script."""

    def __init__(self, measured: MeasuredMethod, exports: Sequence[ModuleExport]) -> None:
        assert measured.method.export
        self._measured, self._export = measured, measured.method.export
        own = set(self._export.swaps.values())
        self._sharing = [e for e in exports if e is self._export or own & set(e.swaps.values())]
        self._trials = Trials(partial(self._replacements, lambda each: each.with_layers({})))
        self._programs: dict[_ModelOf, ExportedProgram] = {}  # kept for lowering
        self._noise: dict[str, float] = {}  # by path, the worst first
        for loss in measured.layers.losses:
            if (path := measured.module_of(loss)) is not None and loss.output_sqnr is not None:
                self._noise[path] = 10 ** (-loss.output_sqnr / 10)

    def run(self, budget: Budget) -> Trials:
        before, trials = self._measured.score.worst, self._trials
        changes, floats = list(self._changes()), dict[tuple[str, ...], Score]()
        budget.begin_search()
        for change in changes:
            if score := self._score(change.model_of, budget):
                facts = {"layers": change.layers, "placement": change.placement, "at": change.at}
                fix = tried_fix(change.kind, change.setting, score, before, **facts)
                trials.candidates.append(
                    Candidate(fix, partial(self._replacements, change.model_of))
                )
                floats |= {change.layers: score} if change.kind == "float" else {}
        for loss in self._measured.layers.losses[:GAINS_WANTED]:
            if (path := self._measured.module_of(loss)) in self._noise:
                in_float = partial(_with_changed, {self._export.swaps[path]}, lambda layers: layers)
                if score := floats.get((path,)) or self._score(in_float, budget):
                    trials.gains[loss.layer] = score.worst - before, (path,)
        if not changes:
            is_known = self._export.llm or any(s.statement for s in self._export.swaps.values())
            trials.no_fix = "nothing-to-try" if is_known else "own-code"
        return trials

    def _score(self, model_of: _ModelOf, budget: Budget) -> Score | None:
        if not budget.spend():
            return None
        try:
            program = self._export.exported(model_of(self._export))
            self._programs[model_of] = program
            return self._measured.score_of(frozen_program(program))
        except InputError:
            raise
        except Exception as error:  # such as a group size that does not divide a weight's rows
            log.exception("quantizing the modules again failed")
            self._trials.error = error_text(error)
            return None

    def _replacements(self, model_of: _ModelOf) -> dict[int, Any]:
        measured = {self._export: self._programs.pop(model_of, None)}
        return {
            id(each.program): measured.get(each) or each.exported(model_of(each))
            for each in self._sharing
        }

    def _changes(self) -> Iterator[_Change]:
        """Yield the changes that the user has a way to make, the most promising first."""
        if (llm := self._export.llm) and llm.transforms_for:
            for kind, options in better_options(llm.options):
                yield _Change(kind, options_text(options), "option", partial(with_options, options))
        swaps = (self._export.swaps[path] for path in self._noise)
        if worst := next((swap for swap in swaps if swap.statement), None):
            yield from self._statement_changes(worst)

    def _statement_changes(self, worst: Swap) -> Iterator[_Change]:
        """Yield changes to the statement that quantizes the worst layer.

        A fix has one statement and one config, so it is for the layers that share them.
        """
        swaps, statement = self._export.swaps, worst.statement
        assert statement
        key = statement, worst.config
        alike = [path for path, swap in swaps.items() if (swap.statement, swap.config) == key]
        configs = _configs_to_try(worst)
        sets = self._worst_sets(alike) if statement.variable and worst.path else []
        takes_config = statement.placement is not None
        # If the statement takes the config, changing all of its layers needs no code around it.
        parts = [paths for paths in sets if not takes_config or len(paths) < len(alike)]
        # Leaving every layer in float would be exact, and no fix.
        floats = [paths for paths in sets if len(paths) < len(swaps)]

        def around(kind: FixKind, config: Any, each: list[tuple[str, ...]]) -> list[_Change]:
            return [self._around(kind, config, paths, statement) for paths in each]

        for kind, config in configs:
            if kind == "8-bit":
                yield from around(kind, config, parts[:1])
            if takes_config:
                yield _for_all(kind, config, {swaps[path] for path in alike}, statement)
        yield from around("float", None, floats[:1])
        # The same fixes for the worst layer alone gain less, so they come last.
        if configs:
            yield from around(*configs[0], parts[1:])
        yield from around("float", None, floats[1:])

    def _worst_sets(self, among: Sequence[str]) -> list[tuple[str, ...]]:
        """Return the few layers that make most of the noise, and then the worst one alone."""
        paths = [path for path in self._noise if path in among][:_MOST_LAYERS]
        enough = sum(self._noise.values()) * _MOST_OF_THE_NOISE
        count = 1 + sum(total < enough for total in accumulate(map(self._noise.__getitem__, paths)))
        return list(dict.fromkeys([tuple(paths[:count]), tuple(paths[:1])]))

    def _around(
        self, kind: FixKind, config: Any, paths: tuple[str, ...], statement: Statement
    ) -> _Change:
        """Build the change that sets some layers aside, and puts them back after the statement."""
        swaps, model = [self._export.swaps[path] for path in paths], statement.variable
        code = ConfigCode(config, quantize_) if config else None
        names = [json.dumps(swap.path) for swap in swaps]
        statement_line = f"...  # the statement at {statement.at}"
        lines = ["import copy", *([*code.imports, f"better = {code.expression}"] if code else ())]
        requantize = ["quantize_(layer, better, lambda *_: True)"] * bool(code)
        if len(names) == 1:
            lines += [f"layer = copy.deepcopy({model}.get_submodule({names[0]}))", statement_line]
            lines += [*requantize, f"{model}.set_submodule({names[0]}, layer)"]
        else:
            lines += ["names = [", *(f"    {name}," for name in names), "]"]
            lines += [f"kept = [copy.deepcopy({model}.get_submodule(name)) for name in names]"]
            lines += [statement_line, "for name, layer in zip(names, kept):"]
            lines += [
                f"    {each}" for each in (*requantize, f"{model}.set_submodule(name, layer)")
            ]
        setting = "\n".join(lines)
        model_of = partial(_with_changed, set(swaps), partial(_run_around, setting, model))
        return _Change(kind, setting, "around", model_of, paths, statement.at)


def _configs_to_try(swap: Swap) -> list[tuple[FixKind, Any]]:
    if swap.config:
        return list(better_configs(swap.config))
    is_supported = isinstance(swap.float_module, nn.Linear | nn.Embedding)
    return [("8-bit", EIGHT_BIT_WEIGHTS)] if is_supported else []


def _with_changed(
    swaps: set[Swap], change: Callable[[_Layers], _Layers], export: ModuleExport
) -> nn.Module:
    """Return an export's model, with some layers made anew from their float versions."""
    paths = {swap: path for path, swap in export.swaps.items() if swap in swaps}
    # They are quantized in the dtype that they had then, and converted as the script did later.
    layers = change({swap: shared_copy(swap.float_module) for swap in paths})
    return export.with_layers({paths[swap]: layer for swap, layer in layers.items()})


def _for_all(kind: FixKind, config: Any, swaps: set[Swap], statement: Statement) -> _Change:
    code = ConfigCode(config)
    setting = "\n".join([*code.imports, f"better = {code.expression}"])

    def change(layers: _Layers) -> _Layers:
        holder = nn.ModuleList(layers.values())
        quantize_(holder, _executed(setting)["better"], lambda module, name: name.isdigit())
        return dict(zip(layers, holder, strict=True))

    assert statement.placement
    model_of = partial(_with_changed, swaps, change)
    return _Change(kind, setting, statement.placement, model_of, at=statement.at)


def _run_around(setting: str, variable: str, layers: _Layers) -> _Layers:
    """Run a fix's code on a stand-in for the user's model, which has only these layers."""
    model = nn.Module()
    for swap, layer in layers.items():
        *parents, name = swap.path.split(".")
        parent = model
        for each in parents:
            parent = parent._modules.setdefault(each, nn.Module())
        parent._modules[name] = layer
    _executed(setting, **{variable: model})
    return {swap: model.get_submodule(swap.path) for swap in layers}


def _executed(setting: str, **names: Any) -> dict[str, Any]:
    scope = {"torch": torch, **names}
    exec(setting, scope)
    return scope
