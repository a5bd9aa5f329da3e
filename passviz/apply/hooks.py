"""Installs the hooks that find passes, without those that record graphs."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import fx

from passviz.apply.inductor import InductorSwitching
from passviz.apply.runner import SwitchingRunner
from passviz.capture.functions import intercepted
from passviz.capture.hooks.executorch import functions
from passviz.capture.hooks.fx import pass_lists
from passviz.capture.hooks.fx import passes as fx_passes
from passviz.capture.hooks.inductor import caches
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.injected import InjectedPass
from passviz.capture.patches import Patches
from passviz.switches.program import ProgramSwitches

_PROGRAM = "executorch.exir.program._program"
# These set a flag of the runner's thread while they run.
_SCOPES = {
    # torch runs passes in these on graphs that are half made, or that are only patterns.
    "torch.export._trace:_export": "muted",
    "torch.export.exported_program:ExportedProgram.run_decompositions": "muted",
    "torch._inductor.pattern_matcher:fwd_only": "muted",
    "torch._inductor.pattern_matcher:joint_fwd_bwd": "muted",
    "executorch.exir.capture._capture:capture": "muted",
    "executorch.exir.backend.partitioner:Partitioner.__call__": "lowering",
    "torch._inductor.compile_fx:compile_fx": "compiling",
    "torch._inductor.compile_fx:fx_codegen_and_compile": "compiling",
    "torch._functorch.aot_autograd:aot_module_simplified": "compiling",
}
# A pass or a partitioner calls these only to lower a pattern of its own.
_FIRST_STAGES = (f"{_PROGRAM}:to_edge", f"{_PROGRAM}:ExirExportedProgram.to_edge")


@contextmanager
def hooked(program: ProgramSwitches, extras: Sequence[InjectedPass] = ()) -> Iterator[None]:
    patches, runner = Patches(), SwitchingRunner(program, extras)
    try:
        _install(HookInstaller(patches, warnings.warn), runner)
        yield
    finally:
        patches.remove()


def _install(installer: HookInstaller, runner: SwitchingRunner) -> None:
    fx_passes.install(installer, runner)
    fx_passes.hook_pass_classes(installer, runner, functions.PROGRAM_PASS, None)
    for path in (pass_lists.MANAGER, pass_lists.LEGACY_MANAGER, functions.PROGRAM_MANAGER):
        installer.hook(path, None, partial(_manage, runner))
    for path, idle_result in (functions.FUNCTIONS | functions.NEWER_FUNCTIONS).items():
        installer.hook(path, None, partial(fx_passes.run_function, runner, idle_result))
    installer.hook("torch.fx.interpreter:Transformer.transform", None, partial(_transform, runner))
    installer.hook("torch.fx.subgraph_rewriter:_replace_pattern", None, partial(_replace, runner))
    for path, flag in _SCOPES.items():
        installer.hook(path, None, partial(_scope, runner, flag))
    for path in _FIRST_STAGES:
        installer.hook(path, None, partial(_first_stage, runner))
    InductorSwitching(runner).install(installer)
    # A cache hit would run no pass, so it could neither apply a switch nor confirm its name.
    caches.install(installer)
    intercepted.install(installer, runner)


def _manage(
    runner: SwitchingRunner, original: Any, manager: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if pass_lists.is_watched(manager):
        return original(manager, *args, **kwargs)
    with pass_lists.watching(manager, original.__code__, runner):
        return original(manager, *args, **kwargs)


def _transform(runner: SwitchingRunner, original: Any, transformer: Any) -> Any:
    module = transformer.module
    return runner.run(transformer, module, partial(original, transformer), lambda: module)


def _replace(runner: SwitchingRunner, original: Any, /, gm: Any, *args: Any, **kwargs: Any) -> Any:
    proceed = partial(original, gm, *args, **kwargs)
    if not runner.is_idle:
        return proceed()
    return runner.run(inspect.unwrap(fx.subgraph_rewriter.replace_pattern), gm, proceed, list)


def _scope(runner: SwitchingRunner, flag: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with runner.setting(**{flag: True}):
        return original(*args, **kwargs)


def _first_stage(runner: SwitchingRunner, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if runner.is_idle and not runner.thread.lowering:
        return original(*args, **kwargs)
    return _scope(runner, "muted", original, *args, **kwargs)
