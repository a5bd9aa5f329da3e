"""Takes one frame out of a script's run: Dynamo's graph, its inputs, and how it is compiled."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from passviz.capture.monitor import MonitorContext
from passviz.capture.observer import LiveGraph
from passviz.capture.snapshots.constants import outside_modes
from passviz.tools.reduce.flow import CompileCall, Extraction, Flow
from passviz.tools.reduce.jobs import Extract
from passviz.tools.reduce.live.compiled.models import as_model, save_compiled
from passviz.tools.reduce.live.compiled.patterns import UsersPatterns
from passviz.tools.reduce.live.extraction.extractor import Extractor, name_users_parts
from passviz.tools.reduce.live.extraction.saved_models import operator_names
from passviz.tools.reduce.live.source.expressions import Expressions

COMPILE_FX = "torch._inductor.compile_fx:compile_fx"

_INDUCTOR, _AUTOGRAD = "torch._inductor.config", "torch._functorch.config"
# Settings whose names contain one of these change no graph, or matter only to AOTInductor.
_IGNORED = ("cache", "compile_threads", "trace.", "aot_inductor", "cpp_wrapper")


@dataclass
class _Frame:
    """The arguments and settings of one call of Inductor."""

    module: fx.GraphModule
    given: Sequence[Any]
    settings: dict[str, dict[str, Any]]  # the changed settings of each config module
    has_grad: bool
    autocast: torch.dtype | None


class CompileExtractor(Extractor):
    """Extracts the pre-grad graph that its task names, and ends the run there."""

    def __init__(self, context: MonitorContext, task: Extract) -> None:
        super().__init__(context, task)
        self._stop = context.stop
        self._frame: _Frame | None = None
        self._patterns = UsersPatterns(self._hooks, self._calls)
        self._expressions: Expressions = Expressions(
            self._calls.construction_of,
            lambda value: self._patterns.expression(value, self._expressions),
            self._private,
        )
        self._hooks.hook(COMPILE_FX, "no frame can be reduced", self._compile)
        self._calls.start()

    def graph_appears(self, graph: LiveGraph) -> None:
        if graph.info.id == self._task.graph:
            self._calls.stop()
            self._keep_script()
            with outside_modes(), torch.autocast("cpu", enabled=False):
                self._write(self._extraction)
            self._stop("tool")

    def recording_ends(self, error: BaseException | None) -> None:
        self._calls.stop()

    def _compile(
        self, original: Any, /, model_: Any, example_inputs_: Any, *a: Any, **k: Any
    ) -> Any:
        # `compile_fx` calls itself after applying its options, so the latest call sees them all.
        settings = {name: dict(changed_settings(name)) for name in (_INDUCTOR, _AUTOGRAD)}
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        given = tuple(example_inputs_)
        self._frame = _Frame(model_, given, settings, torch.is_grad_enabled(), autocast)
        return self._unwatched(original, model_, example_inputs_, *a, **k)

    def _extraction(self) -> Extraction:
        frame, expressions = self._frame, self._expressions
        if frame is None:
            return Extraction(
                problem="Under torch.compile, only the Inductor backend is supported."
            )
        module, inputs = as_model(frame.module, frame.given)
        file = self._folder / "frame"
        save_compiled(module, inputs, file)
        name_users_parts(module, expressions.names)
        self._patterns.define(expressions)
        options, of_autograd = (
            [f"{expressions.of(key)}: {expressions.of(value)}" for key, value in each.items()]
            for each in frame.settings.values()
        )
        contexts = [] if frame.has_grad else ["torch.no_grad()"]
        if frame.autocast:
            contexts.append(f'torch.autocast("cpu", dtype={frame.autocast})')
        if of_autograd:
            config = expressions.names.imported("torch._functorch", "config", "functorch_config")
            contexts.append(f"{config}.patch({{{', '.join(of_autograd)}}})")
        casts = any(node.target is torch.amp._enter_autocast for node in module.graph.nodes)
        call = CompileCall(
            tuple(options),
            tuple(contexts),
            expressions.take_statements(),
            dynamic=any(isinstance(each, torch.SymInt) for each in frame.given),
            has_grad=frame.has_grad,
            autocasts=casts or frame.autocast is not None,
        )
        flow = Flow("compiled", compile=call)
        return Extraction(
            str(file), self._completed(flow, expressions.names, operator_names(module))
        )


def changed_settings(module: str) -> Iterator[tuple[str, Any]]:
    """Yield the settings of a config module that differ from their defaults."""
    # The config's own accessors return copies, and nothing is known of how a copy was built.
    config: Any = sys.modules[module]
    for key, entry in config._config.items():
        if entry.alias is None and not entry.hide and not any(word in key for word in _IGNORED):
            value = entry.user_override.get()
            if type(value) is not object and value != entry.default:  # a bare object means unset
                yield key, value
