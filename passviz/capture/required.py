"""The passes that `ALL: off` leaves on, because some model cannot be lowered without them.

Most of a pipeline's passes legalize some operator, so the tables name the others: those that
only tidy or speed up. A pass that a later release adds is then left on until it has been tried.
"""

from __future__ import annotations

# By the package that defines them, since names recur: Arm cannot do without its RemoveNoopPass.
_OPTIONAL = {
    "executorch.exir.": {
        "ConstPropPass",
        "DebugHandleGeneratorPass",
        "FoldRedundantDequantizeQuantizePass",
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


def is_required(name: str, subject: object) -> bool:
    """`subject` is the pass's object, class or function. A user's own pass is never required."""
    module = f"{getattr(subject, '__module__', '')}."
    for package, optional in _OPTIONAL.items():
        if module.startswith(package):
            return name not in optional
    return False
