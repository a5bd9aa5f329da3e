"""Lists the passes that `ALL: off` leaves on, because the graph cannot be lowered without them.

Most of a pipeline's passes legalize some operator, so the tables list the others: those that only
tidy or speed up the graph, and those that only some graphs need. A pass that a later release adds
is therefore treated as required.
"""

from __future__ import annotations

from typing import Any

# These are grouped by package because names recur. Arm's RemoveNoopPass, for one, is required.
_OPTIONAL = {
    "executorch.exir.": {
        "ConstPropPass",
        "DebugHandleGeneratorPass",
        "FoldRedundantDequantizeQuantizePass",
        "NormalizeTransposePass",
        "NormalizeViewCopyBasePass",
        "PruneEmptyTensorsPass",
        "RemoveMixedTypeOperators",
        "RemoveNoopPass",
        "RemoveToCopyPass",
        "ReplaceViewCopyWithViewPass",
        "ReplaceViewOpsWithViewCopyOpsPass",
        "dead_code_elimination_pass",
        "remove_unused_parameters_pass",
    },
    "executorch.backends.xnnpack.": {
        "ConvertToLinearPass",
        "ConvertToSDPAPass",
        "ConvertToUpsampleBilinear2d",
        "FuseBatchNormPass",
        "PReLUReshapePass",
        "PropagateCustomMetaPass",
        "XNNPACKRemoveCloneOpsTransform",
    },
    "executorch.backends.arm.": {
        "CanonicalizeViewCopyPermutePass",
        "FoldScalarMulIntoConvPass",
        "FuseConsecutiveClampsPass",
        "FuseConsecutiveConcatShapesPass",
        "FuseConsecutiveRescalesPass",
        "FuseConsecutiveSlicesPass",
        "FuseDuplicateUsersPass",
        "FuseEqualPlaceholdersPass",
        "FuseIdenticalInputTransformsPass",
        "FuseViewCopyTransformPass",
        "MoveDataMovementOpsToSmallerDtypePass",
        "PropagateViewCopyPermuteDownPass",
        "PropagateViewCopyPermuteUpPass",
        "RemovePermutesAroundElementwiseTosaOps",
    },
    "executorch.backends.transforms.": {"FuseClampPass", "FuseViewCopyTransform"},
    "executorch.backends.": set(),
    "torch.export.": set(),
    "torchao.": set(),
}

# These passes are needed only if the name of an operator in the graph contains one of the words.
_NEEDED_FOR: dict[str, dict[str, tuple[str, ...]]] = {
    "executorch.exir.": {
        "LegalizePortableDimOrderPass": ("avg_pool2d", "expand_copy", "mean", "sum"),
        "DimOrderOpsRevertPass": ("dim_order",),
        "PropagateDevicePass": ("call_delegate",),
        "RemoveGraphAssertsPass": ("_assert", "sym_constrain"),
        "RemoveNonCoreAtenOpGraphAssertsPass": ("_assert",),
        "ReplaceSymSizeOpPass": ("sym_",),
        "unsafe_remove_auto_functionalized_pass": ("auto_functionalized",),
    },
    "executorch.backends.xnnpack.": {
        "Conv1dUnsqueezePass": ("convolution",),
        "DecomposeBatchNorm": ("batch_norm",),
        "DecomposeConcatenate": ("cat",),
        # A quantized op and its relu have no float value between them.
        "FuseActivationPass": ("quantize",),
        "InsertPadQDQPass": ("quantize",),
        "RemoveRedundantCopyPass": ("_to_copy",),
    },
    "executorch.backends.transforms.": {
        "RemoveGetItemPass": ("getitem",),
    },
}


def is_required(name: str, subject: object, module: Any = None) -> bool:
    """Return whether a lowering needs this pass. A user's own pass is never required.

    `subject` is the pass's object, class or function, and `module` is its input, if that is known.
    """
    origin = f"{getattr(subject, '__module__', '')}."
    package = next((each for each in _OPTIONAL if origin.startswith(each)), None)
    if package is None or name in _OPTIONAL[package]:
        return False
    words = _NEEDED_FOR.get(package, {}).get(name)
    if words is None or not hasattr(module, "modules"):
        return True
    graphs = (each.graph for each in module.modules() if hasattr(each, "graph"))
    names = {getattr(node.target, "__name__", "") for graph in graphs for node in graph.nodes}
    return any(word in operator for operator in names for word in words)
