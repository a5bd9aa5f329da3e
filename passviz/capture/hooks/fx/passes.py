"""Hooks on pass classes, and on the functions that a lowering calls as passes."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from passviz.capture.frameworks import entry_methods, is_pipeline
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.pass_objects import (
    IdleResult,
    first_argument,
    has_class_hook,
    unmodified,
    unwrapped_pass,
)
from passviz.capture.pass_runner import PassRunner


def install(installer: HookInstaller, passes: PassRunner) -> None:
    base = "torch.fx.passes.infra.pass_base:PassBase"
    hook_pass_classes(installer, passes, base, "passes are not recorded")


def hook_pass_classes(
    installer: HookInstaller, passes: PassRunner, base: str, loss: str | None
) -> None:
    """Record every instance of the class at the path `base`, and of its subclasses, as a pass."""

    def entry(original: Any, subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        inner = unwrapped_pass(subject)
        if is_pipeline(subject) or (inner is not subject and has_class_hook(inner)):
            return original(subject, *args, **kwargs)
        given = first_argument(args, kwargs)
        proceed = partial(original, subject, *args, **kwargs)
        return passes.run(inner, given, proceed, partial(unmodified, given))

    def hook_class(kind: type) -> None:
        installer.hook_methods(kind, ("__call__", "call", *entry_methods(kind)), entry)

    installer.find(base, loss, partial(installer.each_subclass, use=hook_class))


def run_function(
    passes: PassRunner, idle_result: IdleResult, original: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Run a function as a pass over its first argument."""
    given = first_argument(args, kwargs)
    skip = partial(idle_result, given) if idle_result else None
    return passes.run(inspect.unwrap(original), given, partial(original, *args, **kwargs), skip)
