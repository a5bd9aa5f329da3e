"""Finds and names Inductor's passes: those run by its observer, matchers, and plain functions."""

from __future__ import annotations

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from passviz.capture.hooks.inductor.entries import function_name, is_matcher
from passviz.capture.hooks.installer import HookInstaller
from passviz.capture.pass_objects import IdleResult, first_argument, nothing, same, unwrapped_pass
from passviz.capture.pass_runner import Skip
from passviz.ownership import is_users_pass

_PASSES = "torch._inductor.fx_passes"
_MATCHER = "torch._inductor.pattern_matcher"
SORT = "stable_topological_sort"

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
    f"{_MATCHER}:{SORT}": nothing,
    "torch._functorch.compile_utils:fx_graph_cse": same,
    "torch._inductor.constant_folding:constant_fold": nothing,
    "torch._inductor.freezing:convert_conv_weights_to_channels_last": nothing,
    "torch._inductor.freezing:replace_params_with_constants": None,
}
# These matchers bypass the observer and have no name, so they are found by their variable.
MATCHERS = {
    "early_patterns": f"{_PASSES}.joint_graph",
    "binary_folding_pass": f"{_PASSES}.freezing_patterns",
}
# Some graphs cannot be lowered without these passes, so `ALL: off` leaves them on.
REQUIRED = frozenset(
    {
        SORT,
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


class InductorPassCalls(ABC):
    """Hooks each call of an Inductor pass. A subclass records the pass, or only switches it."""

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
        partition = "torch._functorch._aot_autograd.graph_compile:_aot_stage2a_partition"
        installer.hook(partition, None, self._with_joint_custom_pass)

    @abstractmethod
    def _run(
        self,
        name: str,
        subject: Any,
        given: Any,
        proceed: Callable[[], Any],
        skip: Skip,
        nests: bool = False,
    ) -> Any:
        """Run one pass. `nests` is False for a function that other passes also call as a helper."""

    @abstractmethod
    def _apply(self, original: Any, matcher: Any, /, gm: Any) -> Any:
        """Run a `PatternMatcherPass`."""

    @abstractmethod
    def _joint_begins(self, module: Any) -> None:
        """Note that the first pass on a joint graph is about to run."""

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

    def _function(
        self, is_method: bool, idle_result: IdleResult, original: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        given = first_argument(args[is_method:], kwargs)
        subject = args[0] if is_method else inspect.unwrap(original)
        name = _RENAMED.get(name := function_name(subject), name)
        skip = partial(idle_result, given) if idle_result else None
        return self._run(name, subject, given, partial(original, *args, **kwargs), skip)

    def _with_joint_custom_pass(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Hook AOTAutograd's `joint_custom_pass`, which runs before Inductor's joint passes."""
        config = import_module("torch._functorch.config")
        custom = config.joint_custom_pass
        if not callable(custom):
            return original(*args, **kwargs)

        def run(module: Any, inputs: Any) -> Any:
            self._joint_begins(module)
            subject, proceed = unwrapped_pass(custom), partial(custom, module, inputs)
            return self._run(function_name(subject), subject, module, proceed, lambda: module)

        with config.patch(joint_custom_pass=run):
            return original(*args, **kwargs)


def is_required(name: str, subject: Any) -> bool:
    return name in REQUIRED and not is_users_pass(subject)


def matcher_name(matcher: Any) -> str:
    for name, module in MATCHERS.items():
        if getattr(sys.modules.get(module), name, None) is matcher:
            return name
    frozen = getattr(sys.modules.get(f"{_PASSES}.freezing_patterns"), "pass_patterns", [])
    if matcher in frozen:
        return f"freezing_pattern_{frozen.index(matcher)}"
    return matcher.pass_name or "pattern_matcher"
