"""Hooks on the ways into a pass: its class, a quantizer's `annotate`, or a function of the flow."""

from __future__ import annotations

import inspect
from functools import partial
from types import MethodType
from typing import Any

from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.hooks.stand_ins import FUNCTIONS, NEWER_FUNCTIONS, PT2E, Stand
from passviz.capture.pass_objects import first_argument, has_class_hook, unmodified, unwrapped_pass
from passviz.capture.pass_steps import PassSteps

# A whole pipeline in the form of one pass. As a step, it would get the blame for those inside it.
_PIPELINES = ("_CortexMLoweringPass",)


def install(places: HookInstaller, passes: PassSteps) -> None:
    def entry(original: Any, subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(subject).__name__ in _PIPELINES:
            return original(subject, *args, **kwargs)
        if unwrapped_pass(subject) is not subject and has_class_hook(unwrapped_pass(subject)):
            return original(subject, *args, **kwargs)
        given = first_argument(args, kwargs)
        proceed = partial(original, subject, *args, **kwargs)
        return passes.run(unwrapped_pass(subject), given, proceed, partial(unmodified, given))

    def hook_class(kind: type) -> None:
        plans = any(base.__name__ == "MemoryPlanningPass" for base in kind.__mro__)
        places.hook_methods(
            kind, ("__call__", "call", "run") if plans else ("__call__", "call"), entry
        )

    hook_family = partial(places.each_subclass, use=hook_class)
    places.find("torch.fx.passes.infra.pass_base:PassBase", "passes are not recorded", hook_family)
    places.find("executorch.exir.pass_base:ExportedProgramPassBase", None, hook_family)

    def annotate(original: Any, quantizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = MethodType(original, quantizer)
        return passes.run(
            method, first_argument(args, kwargs), partial(method, *args, **kwargs), None
        )

    def hook_quantizer(kind: type) -> None:
        places.hook_methods(kind, ("annotate",), annotate)

    places.find(
        f"{PT2E}.quantizer.quantizer:Quantizer",
        "annotations show as made between passes",
        partial(places.each_subclass, use=hook_quantizer),
    )
    for path, stand in (FUNCTIONS | NEWER_FUNCTIONS).items():
        loss = "its changes show as made between passes" if path in FUNCTIONS else None
        places.hook(path, loss, partial(_run_function, passes, stand))


def _run_function(
    passes: PassSteps, stand: Stand, original: Any, /, *args: Any, **kwargs: Any
) -> Any:
    given = first_argument(args, kwargs)
    skip = partial(stand, given) if stand else None
    return passes.run(inspect.unwrap(original), given, partial(original, *args, **kwargs), skip)
