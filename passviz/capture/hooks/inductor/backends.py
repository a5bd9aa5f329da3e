"""Follows a `torch.compile` whose backend is not Inductor, such as `aot_eager` or the user's own.

Dynamo's graph is the pre-grad stage. If the backend gives it to AOTAutograd, the joint, forward and
backward stages follow as they do under Inductor. The recorder is muted for AOTAutograd's own work,
and records whatever the backend's functions do.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from torch import fx

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.hooks.inductor.compiles import Compiles
from passviz.capture.hooks.inductor.passes import InductorPasses
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.observer import INDUCTOR, LiveCompile
from passviz.capture.pass_objects import unwrapped_pass
from passviz.trace.graph import GraphRole

_AUTOGRAD = "torch._functorch._aot_autograd.graph_compile"
_LOSS = "the stages of backends other than Inductor are not recorded"


class OtherBackends:
    """Opens the stages of such a compile."""

    def __init__(self, flow: FlowSteps, compiles: Compiles, passes: InductorPasses) -> None:
        self._flow, self._compiles, self._passes = flow, compiles, passes
        self._traced: LiveCompile | None = None  # the compile whose graph AOTAutograd is tracing

    def install(self, installer: HookInstaller) -> None:
        dynamo = "torch._dynamo.output_graph:OutputGraph._call_user_compiler"
        installer.hook(dynamo, _LOSS, self._call_backend)
        installer.hook("torch._functorch.aot_autograd:aot_module_simplified", _LOSS, self._autograd)
        installer.hook(f"{_AUTOGRAD}:aot_stage2_compile", None, self._compile_traced)

    def _call_backend(self, original: Any, output: Any, /, gm: Any, example_inputs: Any) -> Any:
        proceed = partial(original, output, gm, example_inputs)
        backend = _backend_name(output.compiler_fn)
        if backend == INDUCTOR or output.export:
            return proceed()
        live = partial(self._compiles.new_compile, example_inputs, backend)
        return self._compiles.run_backend(live, "pre-grad", gm, proceed)

    def _autograd(self, original: Any, /, mod: Any, args: Any, *rest: Any, **named: Any) -> Any:
        """Another graph than Dynamo's has other inputs, so it is no stage of this compile."""
        proceed = partial(original, mod, args, *rest, **named)
        track = self._compiles.backend_stage
        graph, tracks = getattr(mod, "graph", None), self._flow.tracks
        descent = tracks.descent(graph) if track and isinstance(graph, fx.Graph) else None
        if not (track and track.compile and descent and descent.track is track):
            return proceed()
        if len(args) != len(track.compile.inputs) or not self._compiles.leave_backend(mod):
            return proceed()
        self._traced = track.compile
        try:
            with self._flow.guard.muted():
                return proceed()
        finally:
            self._traced = None

    def _compile_traced(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        live, self._traced = self._traced, None
        if live is None:
            return original(*args, **kwargs)
        call = inspect.signature(original).bind(*args, **kwargs)
        given = call.arguments
        forward = given["fw_compiler"]
        given.update(
            partition_fn=self._partitioner(given["partition_fn"]),
            fw_compiler=self._compiler(live, "forward", forward),
            bw_compiler=self._compiler(live, "backward", given.get("bw_compiler") or forward),
            inference_compiler=self._compiler(
                live, "forward", given.get("inference_compiler") or forward, is_joint=True
            ),
        )
        return original(*call.args, **call.kwargs)

    def _partitioner(self, partition: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(partition)
        def run(joint: Any, *args: Any, **kwargs: Any) -> Any:
            self._compiles.joint_begins(joint)
            proceed = partial(partition, joint, *args, **kwargs)
            halves = self._passes.partition(unwrapped_pass(partition), joint, proceed)
            self._compiles.end_stage()
            return halves

        return run

    def _compiler(
        self, live: LiveCompile, role: GraphRole, compiler: Any, is_joint: bool = False
    ) -> Callable[..., Any]:
        def run(module: Any, inputs: Any) -> Any:
            if is_joint:  # Inference has no backward, so its joint graph is its forward graph.
                self._compiles.joint_begins(module)
            proceed = partial(compiler, module, inputs)
            return self._compiles.run_backend(lambda: live, role, module, proceed)

        return run


def _backend_name(compiler: Any) -> str:
    name = getattr(compiler, "_compiler_name", None) or getattr(compiler, "compiler_name", None)
    return str(name or getattr(compiler, "__name__", type(compiler).__name__))
