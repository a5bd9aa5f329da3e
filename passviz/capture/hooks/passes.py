"""Hooks on every way into a pass: its class, a manager's list, or a function of the flow."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from types import MethodType
from typing import Any

from torch.fx.passes.infra.pass_manager import pass_result_wrapper

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.hooks.places import Places
from passviz.capture.pass_steps import PassSteps
from passviz.capture.subjects import announces_itself, author_of, held_by, unmodified

Stand = Callable[[Any], Any] | None  # from a skipped function's input to its result


def same(given: Any) -> Any:
    return given


def nothing(given: Any) -> None:
    return None


def _with_signature(program: Any) -> Any:
    return program.graph_module, program.graph_signature


_EXIR = "executorch.exir.passes"
_BACKENDS = "executorch.backends"
_PT2E = "torchao.quantization.pt2e"

# The flow calls these directly, so no class or manager announces them.
_FUNCTIONS: dict[str, Stand] = {
    f"{_EXIR}:dead_code_elimination_pass": unmodified,
    f"{_EXIR}.remove_unused_parameters_pass:remove_unused_parameters_pass": same,
    f"{_EXIR}.constant_prop_pass:constant_prop_pass": same,
    f"{_EXIR}.convert_constant_dim_order_pass:convert_constant_dim_order_pass": same,
    f"{_EXIR}.weights_to_outputs_pass:weights_to_outputs_pass": same,
    f"{_EXIR}.insert_write_back_for_buffers_pass:insert_write_back_for_buffers_pass": (
        _with_signature
    ),
    f"{_EXIR}.external_constants_pass:external_constants_pass": unmodified,
    f"{_EXIR}.external_constants_pass:external_mutable_weights_pass": unmodified,
    f"{_EXIR}.quant_fusion_pass:quant_fusion_and_const_prop_pass": same,
    f"{_EXIR}.reinplace:reinplace_pass": same,
    "executorch.exir.program._program:lift_constant_tensor_pass": same,
    "executorch.exir.program._program:unsafe_remove_auto_functionalized_pass": same,
    f"{_BACKENDS}.xnnpack.quantizer.xnnpack_quantizer_utils:_convert_scalars_to_attrs": same,
    f"{_BACKENDS}.vulkan.quantizer.vulkan_quantizer_utils:_convert_scalars_to_attrs": same,
    f"{_BACKENDS}.vulkan._passes.insert_prepack_nodes:insert_prepack_nodes": same,
    f"{_BACKENDS}.vulkan._passes.remove_asserts:remove_asserts": same,
    f"{_PT2E}.quantize_pt2e:_fuse_conv_bn_": nothing,
    f"{_PT2E}.quantize_pt2e:_fold_conv_bn_qat": same,
    f"{_PT2E}.quantize_pt2e:_fuse_conv_bn_qat": same,
    f"{_PT2E}.quantize_pt2e:constant_fold": nothing,
    f"{_PT2E}.quantize_pt2e:prepare": None,
    f"{_PT2E}.quantize_pt2e:_convert_to_reference_decomposed_fx": None,
}
_NEWER_FUNCTIONS: dict[str, Stand] = {f"{_PT2E}.quantize_pt2e:_fuse_linear_bn_": nothing}
# A whole pipeline in the form of one pass. As a step, it would get the blame for those inside it.
_PIPELINES = ("_CortexMLoweringPass",)
_WRAPPER_CODE = pass_result_wrapper(same).__code__


def stand_in_for(name: str) -> Callable[[Any], Any]:
    """From the input of a pass that is switched off to its result."""
    stands = (_FUNCTIONS | _NEWER_FUNCTIONS).items()
    return next((s for path, s in stands if s and path.endswith(f":{name}")), unmodified)


def install(places: Places, flow: FlowSteps, passes: PassSteps) -> None:
    def entry(original: Any, subject: Any, *args: Any, **kwargs: Any) -> Any:
        if type(subject).__name__ in _PIPELINES:
            return original(subject, *args, **kwargs)
        if author_of(subject) is not subject and announces_itself(author_of(subject)):
            return original(subject, *args, **kwargs)
        given = _first(args, kwargs)
        proceed = partial(original, subject, *args, **kwargs)
        return passes.run(author_of(subject), given, proceed, partial(unmodified, given))

    def hook_class(kind: type) -> None:
        plans = any(base.__name__ == "MemoryPlanningPass" for base in kind.__mro__)
        places.hook_methods(
            kind, ("__call__", "call", "run") if plans else ("__call__", "call"), entry
        )

    hook_family = partial(places.each_subclass, use=hook_class)
    places.find("torch.fx.passes.infra.pass_base:PassBase", "passes are not recorded", hook_family)
    places.find("executorch.exir.pass_base:ExportedProgramPassBase", None, hook_family)

    def annotate(original: Any, quantizer: Any, *args: Any, **kwargs: Any) -> Any:
        method = MethodType(original, quantizer)
        return passes.run(method, _first(args, kwargs), partial(method, *args, **kwargs), None)

    def hook_quantizer(kind: type) -> None:
        places.hook_methods(kind, ("annotate",), annotate)

    places.find(
        f"{_PT2E}.quantizer.quantizer:Quantizer",
        "annotations show as made between passes",
        partial(places.each_subclass, use=hook_quantizer),
    )
    for path, stand in (_FUNCTIONS | _NEWER_FUNCTIONS).items():
        loss = "its changes show as made between passes" if path in _FUNCTIONS else None
        places.hook(path, loss, partial(run_function, passes, stand))

    loss = "functions in its list show as changes between passes"
    manage = partial(_manage, flow, passes)
    places.hook("torch.fx.passes.infra.pass_manager:PassManager.__call__", loss, manage)
    places.hook("torch.fx.passes.pass_manager:PassManager.__call__", None, manage)
    places.hook("executorch.exir.pass_manager:ExportedProgramPassManager.__call__", None, manage)
    for name in ("_transform", "_transform_with_pass_manager"):
        places.hook(f"executorch.exir.program._program:{name}", None, partial(_transform, flow))


def run_function(passes: PassSteps, stand: Stand, original: Any, *args: Any, **kwargs: Any) -> Any:
    given = _first(args, kwargs)
    skip = partial(stand, given) if stand else None
    return passes.run(inspect.unwrap(original), given, partial(original, *args, **kwargs), skip)


def _first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else next(iter(kwargs.values()), None)


def _transform(flow: FlowSteps, original: Any, program: Any, *args: Any, **kwargs: Any) -> Any:
    """Only here is a graph module's program, and so its weights, in view."""
    with flow.listening() as heard:
        track = flow.locate(held_by(program)) if heard else None
        result = original(program, *args, **kwargs)
        if track:
            flow.locate(held_by(result))
        return result


def _manage(
    flow: FlowSteps, passes: PassSteps, original: Any, manager: Any, *args: Any, **kwargs: Any
) -> Any:
    with flow.listening() as heard:
        track = flow.locate(held_by(_first(args, kwargs))) if heard else None
        # A recorder that gave up still applies the switches.
        if not (track or flow.attention.fault) or isinstance(manager.passes, _Watched):
            return original(manager, *args, **kwargs)
        legacy = not hasattr(manager, "solve_constraints")
        if not legacy and not manager._validated:
            manager.solve_constraints()  # it would replace the list that is watched
        listed, depth = manager.passes, len(flow.scopes)
        turns = getattr(manager, "steps", 1)
        rounds = _Rounds(flow, passes, track, depth, turns)
        manager.passes = _Watched(
            listed, original.__code__, rounds, partial(_watch, passes, legacy)
        )
        flow.managers += 1
        try:
            result = original(manager, *args, **kwargs)
        except BaseException as error:
            flow.close(depth, error)
            raise
        finally:
            manager.passes = listed
            flow.managers -= 1
            flow.settled = False
        flow.locate(held_by(result))
        rounds.end()
        return result


def _watch(passes: PassSteps, legacy: bool, runnable: Any) -> Any:
    if announces_itself(author_of(runnable)) or announces_itself(runnable):
        return runnable
    # The wrapper claims a change for a function that returns nothing; the function made no claim.
    wrapped = getattr(runnable, "__code__", None) is _WRAPPER_CODE
    inner = runnable.__wrapped__ if wrapped else runnable

    @wraps(inner)
    def watched(given: Any) -> Any:
        return passes.call(inner, given, legacy)

    watched.__name__ = getattr(runnable, "__name__", type(runnable).__name__)
    return pass_result_wrapper(watched) if wrapped else watched


class _Rounds:
    """A manager's own loop, where it may take more than one turn."""

    def __init__(self, flow: FlowSteps, passes: PassSteps, track: Any, depth: int, limit: int):
        self._flow, self._passes, self._track = flow, passes, track
        self._depth, self._limit = depth, limit
        self._count = self._claims = 0

    def begin(self) -> None:
        if self._limit > 1:
            self._flow.close(self._depth)
            self._count += 1
            self._claims = self._passes.claims
            self._flow.open("round", f"round {self._count}", self._track)

    def end(self) -> None:
        if len(self._flow.scopes) > self._depth:
            ran_out = self._count == self._limit and self._passes.claims > self._claims
            self._flow.scopes[-1].fields["loop_end"] = "limit" if ran_out else "converged"
            self._flow.close(self._depth)


class _Watched(list[Any]):
    """A manager's list while it runs. To all but the manager's own loop it is the same list."""

    def __init__(self, listed: Any, loop: Any, rounds: _Rounds, watch: Callable[[Any], Any]):
        super().__init__(listed)
        self._loop, self._rounds, self._watch = loop, rounds, watch

    def __iter__(self) -> Iterator[Any]:
        if sys._getframe(1).f_code is not self._loop:
            return super().__iter__()
        self._rounds.begin()
        return map(self._watch, super().__iter__())
