"""Hooks on Inductor's passes: those run by its observer, its matchers, and plain functions."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from passviz.capture.flow_steps import FlowSteps
from passviz.capture.functions.detected import DetectedFunctions
from passviz.capture.hooks.inductor.compiles import Compiles
from passviz.capture.hooks.inductor.entries import function_name, is_matcher
from passviz.capture.hooks.inductor.patterns import PatternSteps
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.locations import frames_from, is_framework
from passviz.capture.pass_code import PassCode, code_of
from passviz.capture.pass_objects import (
    GraphHandle,
    IdleResult,
    first_argument,
    handle_of,
    nothing,
    same,
    unwrapped_pass,
)
from passviz.capture.pass_steps import PassFacts, PassSteps
from passviz.ownership import is_users_pass

_PASSES = "torch._inductor.fx_passes"
_MATCHER = "torch._inductor.pattern_matcher"
_SORT = "stable_topological_sort"

# These passes bypass `GraphTransformObserver`. Each is listed with what it returns when it is
# switched off.
FUNCTIONS: dict[str, IdleResult] = {
    f"{_PASSES}.misc_patterns:NumpyCompatNormalization.__call__": nothing,
    f"{_PASSES}.pre_grad:sink_cat_after_pointwise": same,
    f"{_PASSES}.pre_grad:linear_permute_fusion": same,
    f"{_PASSES}.pre_grad:permute_linear_fusion": same,
    f"{_PASSES}.pre_grad:permute_matmul_fusion": same,
    f"{_PASSES}.pre_grad:remove_identity": same,
    f"{_PASSES}.pre_grad:fuse_conv_bn": same,
    f"{_PASSES}.quantization:quant_lift_up": nothing,
    f"{_PASSES}.quantization:concat_linear_woq_int4": nothing,
    f"{_PASSES}.joint_graph:canonicalize_aten_ir_passes": nothing,
    f"{_PASSES}.auto_chunker:chunk": same,
    f"{_PASSES}.replace_random:replace_random_passes": lambda given: 0,
    f"{_PASSES}.post_grad:view_to_reshape": nothing,
    f"{_PASSES}.mkldnn_fusion:grouped_gemm_pass": nothing,
    f"{_PASSES}.mkldnn_fusion:_eliminate_duplicate_packed_nodes": nothing,
    f"{_PASSES}.micro_pipeline_tp:micro_pipeline_tp_pass": nothing,
    f"{_MATCHER}:{_SORT}": nothing,
    "torch._functorch.compile_utils:fx_graph_cse": same,
    "torch._inductor.constant_folding:constant_fold": nothing,
    "torch._inductor.freezing:convert_conv_weights_to_channels_last": nothing,
    "torch._inductor.freezing:replace_params_with_constants": None,
}
# These rewrite only `meta["val"]`, between passes.
REFRESHES = (
    "torch._inductor.compile_fx:fake_tensor_prop",
    "torch._inductor.fx_utils:FakeTensorUpdater.incremental_update",
)
# These matchers bypass the observer and have no name, so they are found by their variable.
MATCHERS = {
    "early_patterns": f"{_PASSES}.joint_graph",
    "binary_folding_pass": f"{_PASSES}.freezing_patterns",
}
# Some graphs cannot be lowered without these passes, so `ALL: off` leaves them on.
REQUIRED = frozenset(
    {
        _SORT,
        "stable_sort",
        "canonicalize_aten_ir_passes",
        "replace_random_passes",
        "chain_random_ops_ordering",
        "view_to_reshape",
        "respecialize_current_device",
        "fix_auto_functionalized_dtype_views",
        "decompose_auto_functionalized",
        "decompose_triton_kernel_wrapper_functional",
        "decompose_scan_to_while_loop",
        "decompose_map_to_while_loop",
        "replace_params_with_constants",
    }
)
_RENAMED = {"NumpyCompatNormalization": "numpy_compat_normalization"}
# These passes only move nodes, which reads better as one change than as a rewrite per node.
_UNPROBED = (_SORT, "stable_sort", "reorder_for_locality", "fx_graph_cse")


class InductorPasses:
    """Records Inductor's passes, and the partitioner, as steps."""

    def __init__(
        self, flow: FlowSteps, passes: PassSteps, compiles: Compiles, detected: DetectedFunctions
    ) -> None:
        self._detected = detected
        self._flow, self._passes, self._compiles = flow, passes, compiles
        self._patterns = PatternSteps(flow)
        self._partitioner: Any = None  # the partitioner that is running

    def install(self, installer: HookInstaller) -> None:
        observer = "torch.fx.passes.graph_transform_observer:GraphTransformObserver"
        for method in ("apply_graph_pass", "apply_gm_pass"):
            installer.hook(
                f"{observer}.{method}", "Inductor's passes are not recorded", self._observed
            )
        installer.hook(
            f"{_MATCHER}:PatternMatcherPass.apply", "patterns are not recorded", self._apply
        )
        for path, idle_result in FUNCTIONS.items():
            installer.hook(
                path, None, partial(self._function, "." in path.partition(":")[2], idle_result)
            )
        for path in REFRESHES:
            installer.hook(path, None, self._refresh)
        partition = "torch._functorch._aot_autograd.graph_compile:_aot_stage2a_partition"
        installer.hook(partition, None, self._with_joint_custom_pass)
        for name in ("min_cut_rematerialization_partition", "default_partition"):
            path = f"torch._functorch.partitioners:{name}"
            installer.hook(
                path, "the partitioner is not recorded", partial(self._partitions, False)
            )

        def hook_partitioner(kind: type) -> None:
            installer.hook_methods(kind, ("__call__",), partial(self._partitions, True))

        custom = "torch._inductor.custom_graph_pass:CustomPartitionerFn"
        installer.find(custom, None, partial(installer.each_subclass, use=hook_partitioner))
        self._patterns.install(installer)

    def _partitions(self, is_method: bool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        subject = args[0] if is_method else inspect.unwrap(original)
        joint = first_argument(args[is_method:], kwargs)
        return self.partition(subject, joint, partial(original, *args, **kwargs))

    def partition(self, subject: Any, joint: Any, proceed: Callable[[], Any]) -> Any:
        """Run a partitioner as a pass on the joint graph. Its two halves are new graphs."""
        track = self._compiles.track_of(joint.graph)
        if track is None or track.compile is None or self._flow.journal.passes:
            return proceed()
        halves = []

        def run() -> None:
            self._partitioner = subject
            try:
                with self._flow.guard.muted():
                    halves.append(proceed())
            finally:
                self._partitioner = None

        facts = PassFacts(function_name(subject), True, code_of(subject))
        with self._flow.guard.unmuted():
            self._passes.run(subject, joint, run, None, facts)
        track.compile.partitioner = self._passes.latest
        return halves[0]

    def _observed(self, original: Any, observer: Any, /, pass_fn: Any) -> Any:
        owner = getattr(pass_fn, "__self__", None)
        subject: Any = owner if is_matcher(owner) else unwrapped_pass(pass_fn)
        name = observer.passname
        # Inductor names a custom pass after its config option, and sometimes sets that option
        # itself.
        if is_matcher(subject):
            name = (subject.pass_name or name) if "custom" in name else name
        elif "custom" in name or is_users_pass(subject):
            own = function_name(subject)
            name = name if getattr(subject, "__name__", "") == "<lambda>" else own

        def run(given: Any) -> Any:
            return self._run(name, subject, given, partial(pass_fn, given), lambda: None, True)

        return original(observer, run)

    def _apply(self, original: Any, matcher: Any, /, gm: Any) -> Any:
        def proceed() -> Any:
            handle = handle_of(gm)
            if handle is None or not self._flow.guard.thread.in_pass:
                return original(matcher, gm)
            return self._patterns.apply(matcher, handle.graph, partial(original, matcher, gm))

        self._detected.before_step()
        if self._passes.is_running:
            return proceed()
        return self._run(_matcher_name(matcher), matcher, gm, proceed, lambda: 0)

    def _function(
        self, is_method: bool, idle_result: IdleResult, original: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        given = first_argument(args[is_method:], kwargs)
        subject = args[0] if is_method else inspect.unwrap(original)
        name = _RENAMED.get(name := function_name(subject), name)
        skip = partial(idle_result, given) if idle_result else None
        return self._run(name, subject, given, partial(original, *args, **kwargs), skip)

    def _with_joint_custom_pass(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Record AOTAutograd's `joint_custom_pass`, which runs before Inductor's joint passes."""
        config = import_module("torch._functorch.config")
        custom = config.joint_custom_pass
        if not callable(custom):
            return original(*args, **kwargs)

        def run(module: Any, inputs: Any) -> Any:
            self._compiles.joint_begins(module)
            subject, proceed = unwrapped_pass(custom), partial(custom, module, inputs)
            return self._run(function_name(subject), subject, module, proceed, lambda: module)

        with config.patch(joint_custom_pass=run):
            return original(*args, **kwargs)

    def _refresh(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow = self._flow
        given = first_argument(args, kwargs)
        handle = handle_of(getattr(given, "gm", given))
        track = (
            self._compiles.track_of(handle.graph) if handle and not flow.journal.passes else None
        )
        result = original(*args, **kwargs)
        if track and handle:
            flow.catch_up(track, GraphHandle(handle.graph, handle.module), original.__name__)
        return result

    def _run(
        self,
        name: str,
        subject: Any,
        given: Any,
        proceed: Callable[[], Any],
        skip: Callable[[], Any] | None,
        nests: bool = False,
    ) -> Any:
        """Run one pass. `nests` is False for a function that other passes also call as a helper."""
        flow, handle = self._flow, handle_of(given)
        if handle is None:
            return proceed()
        if not flow.guard.thread.muted:
            # Scripts, other backends and torchao run these passes outside Inductor.
            self._detected.before_step()
            if not (flow.guard.thread.in_pass or self._detected.is_model(handle.graph)):
                return proceed()
        elif self._compiles.track_of(handle.graph) is None:
            return proceed()
        in_partitioner = self._partitioner is not None and self._passes.current is self._partitioner
        if self._passes.is_running and not (
            in_partitioner or (nests and flow.guard.thread.in_pass)
        ):
            return proceed()
        facts = PassFacts(
            name, name in REQUIRED and not is_users_pass(subject), _code(name, subject)
        )
        with flow.guard.unmuted():
            return self._passes.run(subject, given, proceed, skip, facts)


def _code(name: str, subject: Any) -> PassCode | None:
    """Return the code of a pass whose loops are not to be probed, or None for any other pass."""
    if is_matcher(subject):
        # A matcher has no code of its own, so its location is the line that runs it.
        frames = frames_from(sys._getframe())
        caller = next((f for f in frames if not is_framework(f.f_code.co_filename)), None)
        return PassCode((), {}, caller and (caller.f_code.co_filename, caller.f_lineno), None)
    return code_of(subject) if name in _UNPROBED else None


def _matcher_name(matcher: Any) -> str:
    for name, module in MATCHERS.items():
        if getattr(sys.modules.get(module), name, None) is matcher:
            return name
    frozen = getattr(sys.modules.get(f"{_PASSES}.freezing_patterns"), "pass_patterns", [])
    if matcher in frozen:
        return f"freezing_pattern_{frozen.index(matcher)}"
    return matcher.pass_name or "pattern_matcher"
